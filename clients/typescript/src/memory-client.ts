import { credentials } from "@grpc/grpc-js";
import { checkCount, checkMs } from "./checks.js";
import { checkHandler, Client } from "./client.js";
import { Gateways } from "./gateways.js";
import { stderrLogger } from "./log.js";
import { MemoryBroker, type SentMessage } from "./memory-broker.js";
import type { Handler } from "./options.js";
import { encodePublication, type Publication } from "./publication.js";
import { checkOrdered, type PublishOptions } from "./publisher.js";
import type { CancelOptions, CancelOutcome } from "./scheduled.js";
import { decodePublication, runHandler, type TestResult } from "./test-run.js";

export interface MemoryClientOptions {
  /** A message is dead-lettered when this many attempts have failed. Default: 5. */
  maxAttempts?: number;
}

function unsupported(): never {
  throw new Error(
    "a MemoryClient cannot consume, lease or count messages; use run(queue, handler)",
  );
}

/** Stands in for `Client`. Only the default exchange routes messages to queues. */
export class MemoryClient extends Client {
  readonly #broker: MemoryBroker;

  constructor({ maxAttempts = 5 }: MemoryClientOptions = {}) {
    // It has no address, and overrides every method that would use one.
    super(new Gateways([], credentials.createInsecure(), undefined, 1), "memory", stderrLogger);
    this.#broker = new MemoryBroker(checkCount("maxAttempts", maxAttempts));
  }

  /** What has been published, oldest first. A scheduled message is added when it is due. */
  get published(): SentMessage[] {
    return [...this.#broker.published];
  }

  /** The scheduled messages that are still waiting, soonest first. */
  get scheduled(): SentMessage[] {
    return this.#broker.scheduled;
  }

  /** The messages that were rejected, or that failed their last attempt. */
  get deadLettered(): SentMessage[] {
    return [...this.#broker.deadLettered];
  }

  /** The client's clock. It starts at the real time, and only `advance` moves it. */
  get now(): Date {
    return new Date(this.#broker.now);
  }

  /** Moves the clock, and publishes the scheduled messages that become due. */
  advance(ms: number): void {
    this.#broker.advance(checkMs("the duration", ms, 0, Number.MAX_SAFE_INTEGER));
  }

  /** Runs the handler once on each message that is ready, and resolves to the settlements. */
  async run(queue: string, handler: Handler): Promise<TestResult[]> {
    checkHandler(handler);
    const results = [];
    for (const queued of this.#broker.handOut(queue)) {
      const result = (await runHandler(handler, queued.message))!;
      this.#broker.settle(queued, result);
      results.push(result);
    }
    return results;
  }

  override publish(message: Publication, options?: PublishOptions): Promise<string>;
  override publish(messages: readonly Publication[], options?: PublishOptions): Promise<string[]>;
  override publish(
    messages: Publication | readonly Publication[],
    options: PublishOptions = {},
  ): Promise<string | string[]> {
    // Inside the promise, so that a mistake rejects it, as it does with the real client.
    return new Promise((resolve) => {
      if (typeof messages !== "object") throw new TypeError("publish takes { routingKey, body }");
      options.signal?.throwIfAborted();
      const encoded = [messages].flat().map((each) => encodePublication(each));
      for (const each of encoded) checkOrdered(each, options);
      const ids = encoded.map((each) => {
        const { messageId, body } = each.message;
        // A copy, since the caller may reuse its buffer.
        this.#broker.publish({ ...decodePublication(each), messageId, body: Buffer.from(body) });
        return messageId;
      });
      resolve(Array.isArray(messages) ? ids : ids[0]!);
    });
  }

  override cancelScheduled(
    routingKey: string,
    messageId: string,
    options?: CancelOptions,
  ): Promise<CancelOutcome>;
  override cancelScheduled(
    routingKey: string,
    messageIds: readonly string[],
    options?: CancelOptions,
  ): Promise<CancelOutcome[]>;
  override cancelScheduled(
    routingKey: string,
    ids: string | readonly string[],
    { exchange = "" }: CancelOptions = {},
  ): Promise<CancelOutcome | CancelOutcome[]> {
    const outcomes = [ids].flat().map((id) => this.#broker.cancel(exchange, routingKey, id));
    return Promise.resolve(Array.isArray(ids) ? outcomes : outcomes[0]!);
  }

  override declareQueue: Client["declareQueue"] = (queue) =>
    Promise.resolve(this.#broker.declare(queue));

  override consume: Client["consume"] = unsupported;
  override consumeBatch: Client["consumeBatch"] = unsupported;
  override subscribe: Client["subscribe"] = unsupported;
  override lease: Client["lease"] = unsupported;
  override getQueue: Client["getQueue"] = unsupported;
}
