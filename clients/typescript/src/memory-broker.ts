import type { Publication } from "./publication.js";
import type { CancelOutcome } from "./scheduled.js";
import type { TestMessage, TestResult } from "./test-run.js";
import { DAY_MS } from "./time.js";

/** A message that the tested code has sent, without empty fields. */
export type SentMessage = Publication & { body: Buffer; messageId: string };

/** @internal */
export interface Queued {
  message: TestMessage & SentMessage & { queue: string; attempt: number };
  readyAt: number;
}

const keyOf = (...parts: string[]) => JSON.stringify(parts);

/** @internal The queues and timers of a `MemoryClient`. */
export class MemoryBroker {
  readonly published: SentMessage[] = [];
  readonly deadLettered: SentMessage[] = [];
  now = Date.now();
  readonly #queues = new Map<string, Set<Queued>>();
  readonly #done = new Set<string>();
  #lastFence = 0;
  readonly #timers = new Map<string, { due: number; message: SentMessage }>();
  readonly #cancelled = new Set<string>();
  readonly #firedAt = new Map<string, number>();

  constructor(private readonly maxAttempts: number) {}

  get scheduled(): SentMessage[] {
    return this.#soonestFirst().map(([, { message }]) => message);
  }

  declare(queue: string): boolean {
    if (this.#queues.has(queue)) return false;
    this.#queues.set(queue, new Set());
    return true;
  }

  publish(message: SentMessage): void {
    const { exchange = "", routingKey = "", messageId, delayMs, deliverAt } = message;
    if (delayMs === undefined && !deliverAt) return this.#route(message);
    const due = Math.max(deliverAt?.getTime() ?? this.now + delayMs!, this.now);
    const key = keyOf(exchange, routingKey, messageId);
    this.#cancelled.delete(key);
    this.#timers.delete(key);
    this.#timers.set(key, { due, message });
    if (due === this.now) this.advance(0);
  }

  cancel(exchange: string, routingKey: string, messageId: string): CancelOutcome {
    const key = keyOf(exchange, routingKey, messageId);
    if (this.#timers.delete(key)) this.#cancelled.add(key);
    if (this.#cancelled.has(key)) return "cancelled";
    return this.now < (this.#firedAt.get(key) ?? -Infinity) + DAY_MS ? "too_late" : "not_found";
  }

  advance(ms: number): void {
    this.now += ms;
    for (const [key, { due, message }] of this.#soonestFirst()) {
      if (due > this.now) return;
      this.#timers.delete(key);
      this.#firedAt.set(key, due);
      this.#route(message);
    }
  }

  /** Each message that is ready now, once. Give each to `settle` before taking the next. */
  *handOut(queue: string): Generator<Queued> {
    const waiting = this.#queues.get(queue) ?? new Set();
    for (const queued of [...waiting].filter(({ readyAt }) => readyAt <= this.now)) {
      // Another run may have taken it meanwhile.
      if (!waiting.delete(queued)) continue;
      if (this.#done.has(keyOf(queue, queued.message.messageId))) continue;
      queued.message.fence = ++this.#lastFence;
      yield queued;
    }
  }

  settle({ message }: Queued, result: TestResult): void {
    const { action, reason, delayMs = 0, checkpoint, checkpoints, followUps = [] } = result;
    if (action === "ack") {
      this.#done.add(keyOf(message.queue, message.messageId));
      followUps.forEach((each, n) =>
        this.publish({ ...each, messageId: each.messageId ?? `${message.messageId}-${n}` }),
      );
    } else if (action === "reject" || (action === "retry" && message.attempt >= this.maxAttempts)) {
      this.deadLettered.push(message);
    } else if (action !== "discard") {
      const next = {
        ...message,
        redelivered: true,
        checkpoint: checkpoint ?? checkpoints?.at(-1) ?? message.checkpoint,
        ...(action === "retry" && { attempt: message.attempt + 1, lastFailure: reason }),
      };
      this.#queues.get(message.queue)!.add({ message: next, readyAt: this.now + delayMs });
    }
  }

  #soonestFirst() {
    return [...this.#timers].sort(([, a], [, b]) => a.due - b.due);
  }

  #route(message: SentMessage): void {
    this.published.push(message);
    if (message.exchange) return;
    const queue = message.routingKey ?? "";
    const delivered = { ...message, delayMs: undefined, deliverAt: undefined, queue, attempt: 1 };
    this.declare(queue);
    this.#queues.get(queue)!.add({ message: delivered, readyAt: this.now });
  }
}
