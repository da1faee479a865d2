import { once, setMaxListeners } from "node:events";
import { Batcher } from "./batcher.js";
import { checkCount, checkMs } from "./checks.js";
import { Dispatcher } from "./dispatcher.js";
import { MAX_RESPONSE_BYTES } from "./endpoint.js";
import { describe } from "./failure.js";
import type { Gateways } from "./gateways.js";
import * as pb from "./gen/ackgate/v1/gateway.js";
import { LeaseManager } from "./lease-manager.js";
import type { Lease } from "./lease.js";
import { type Logger, quote } from "./log.js";
import type { Message } from "./message.js";
import type { BatchHandler, BatchOptions } from "./options.js";
import { retryPolicy } from "./request.js";
import { REQUEUE } from "./settlement.js";
import { type ConsumerState, stateOf } from "./state.js";
import { Subscriber } from "./subscriber.js";
import { MAX_LEASE_MS, now, Notifier, toDuration } from "./time.js";

/** After the stop timeout: how long aborted handlers get to end, and when the wait for answers ends. */
const HANDLER_GRACE_MS = 2000;
const FINAL_ANSWER_MS = 5000;

/** Runs one consumer: it connects the parts, and stops them in order. */
export class ConsumerTask {
  readonly done: Promise<void>;
  readonly #stopTimeoutMs: number;
  readonly #progress = new Notifier();
  readonly #dispatcher: Dispatcher;
  readonly #leases: LeaseManager;
  readonly #subscriber: Subscriber;
  readonly #stopping = new AbortController();
  #error: Error | undefined;

  constructor(
    gateways: Gateways,
    queue: string,
    clientId: string,
    private readonly logger: Required<Logger>,
    handler: BatchHandler | undefined,
    private readonly options: BatchOptions,
  ) {
    const leaseMs = checkMs("leaseDurationMs", options.leaseDurationMs ?? 30_000, 1, MAX_LEASE_MS);
    const concurrency = checkCount("concurrency", options.concurrency ?? 10);
    const batcher = new Batcher(options);
    this.#stopTimeoutMs = checkMs("stopTimeoutMs", options.stopTimeoutMs ?? 25_000);
    const subscribe = pb.Subscribe.create({
      queue,
      clientId,
      prefetchBytes: BigInt(checkCount("prefetchBytes", options.prefetchBytes ?? 0, 0)),
      leaseDuration: toDuration(leaseMs),
      linger: toDuration(checkMs("lingerMs", options.lingerMs ?? 5000)),
      maxResponseBytes: MAX_RESPONSE_BYTES,
      retry: retryPolicy(options),
    });
    // Throws now for a value that would otherwise fail every stream.
    pb.Subscribe.encode(subscribe);
    this.#dispatcher = new Dispatcher(handler, concurrency, batcher, logger, this.#progress);
    // Every handler may listen to it.
    setMaxListeners(0, this.#stopping.signal);
    this.#leases = new LeaseManager(gateways, queue, leaseMs, logger, this.#stopping.signal, {
      settled: (lease) => this.#settled(lease),
      revoked: (leases, why) => this.#revoked(leases, why),
      failed: (error) => this.stop(error),
    });
    this.#subscriber = new Subscriber(
      gateways,
      subscribe,
      this.#leases,
      this.#dispatcher,
      logger,
      this.#progress,
    );
    this.done = this.#run();
  }

  get state(): ConsumerState {
    if (this.#error) return stateOf("failed", describe(this.#error));
    if (this.#stopping.signal.aborted) return stateOf("stopped");
    return this.#dispatcher.paused ? stateOf("paused") : this.#subscriber.state;
  }

  setPaused(paused: boolean): void {
    if (this.#stopping.signal.aborted || paused === this.#dispatcher.paused) return;
    // The stream first, or the gateway would deliver the requeued messages here again.
    this.#subscriber.setPaused(paused);
    this.#dispatcher.setPaused(paused);
  }

  setConcurrency(concurrency: number): void {
    this.#dispatcher.resize(checkCount("concurrency", concurrency));
    this.#subscriber.delivering?.resize(this.#dispatcher.prefetch);
  }

  stop(error?: Error): void {
    if (error && !this.#error) {
      this.#error = error;
      this.logger.error(`the consumer has failed: ${quote(describe(error))}`);
    }
    if (this.#stopping.signal.aborted) return;
    // Pause first, or the gateway would deliver the requeued messages here again.
    this.#subscriber.delivering?.setPaused(true);
    this.#stopping.abort();
    this.#dispatcher.close();
  }

  async *messages(): AsyncGenerator<Message, void, undefined> {
    try {
      for (let message; (message = await this.#dispatcher.take());) yield message;
      if (this.#error) throw this.#error;
    } finally {
      this.stop();
    }
  }

  async #run(): Promise<void> {
    const { signal } = this.options;
    const stop = () => this.stop();
    const stopped = once(this.#stopping.signal, "abort");
    signal?.addEventListener("abort", stop);
    if (signal?.aborted) stop();
    this.#subscriber
      .run(this.#stopping.signal, this.options.waitForQueue)
      .catch((error: Error) => this.stop(error));
    await stopped;
    signal?.removeEventListener("abort", stop);

    await this.#progress.until(() => this.#dispatcher.idle, this.#stopTimeoutMs);
    const deadline = now() + FINAL_ANSWER_MS;
    await this.#revokeRemaining();
    // A handler may have blocked the event loop for longer than HANDLER_GRACE_MS.
    const left = Math.max(deadline - now(), FINAL_ANSWER_MS - HANDLER_GRACE_MS);
    const answered = () => this.#leases.empty && (this.#subscriber.delivering?.paused ?? true);
    await this.#progress.until(answered, left);
    this.#leases.close();
    this.#subscriber.close();
    if (this.#error) throw this.#error;
  }

  /** Aborts the handlers, lets them end, and requeues what they have not acked. */
  async #revokeRemaining(): Promise<void> {
    const remaining = this.#leases.revokeRemaining("the consumer has stopped");
    this.#dispatcher.abortAll("the consumer has stopped");
    await this.#progress.until(
      () => remaining.every((lease) => lease.settlement),
      HANDLER_GRACE_MS,
    );
    for (const lease of remaining) lease.settle(REQUEUE);
  }

  #settled({ message, settlement, outcome }: Lease): void {
    const { action } = settlement!;
    if (outcome !== "ok") {
      this.logger.warn(`the ${action} of message ${quote(message.messageId)} was ${outcome}`);
    }
    const logFailure = (error: unknown) =>
      this.logger.warn(`onSettled failed: ${quote(describe(error))}`);
    try {
      const result = this.options.onSettled?.(message, action, outcome!);
      if (result instanceof Promise) result.catch(logFailure);
    } catch (error) {
      logFailure(error);
    }
    this.#progress.notify();
  }

  #revoked(leases: Lease[], why: string): void {
    this.logger.warn(`${leases.length} message(s) may go to another worker, as ${why}`);
    this.#dispatcher.dropEnded();
    for (const lease of leases) lease.call?.update(why);
    this.#progress.notify();
  }
}
