import { AsyncResource } from "node:async_hooks";
import type { Batch, Batcher } from "./batcher.js";
import { EventLoopGuard } from "./event-loop-guard.js";
import { HandlerCall } from "./handler-call.js";
import type { Lease, LeaseStream } from "./lease.js";
import type { Logger } from "./log.js";
import type { Message } from "./message.js";
import type { BatchHandler } from "./options.js";
import { REQUEUE } from "./settlement.js";
import type { Notifier } from "./time.js";

const newContext = () => new AsyncResource("ackgate.handler");

/** Gives deliveries to the user's code as slots come free. No handler means manual mode. */
export class Dispatcher {
  #waiting: Lease[] = [];
  readonly #calls = new Set<HandlerCall>();
  readonly #takers: ((message: Message | undefined) => void)[] = [];
  readonly #wake = () => this.#dispatch();
  readonly #guard = new EventLoopGuard(this.#wake);
  /** The asynchronous context in which the consumer was made. */
  readonly #context = new AsyncResource("ackgate.consumer");
  #closed = false;
  #paused = false;

  constructor(
    private readonly handler: BatchHandler | undefined,
    private concurrency: number,
    private readonly batcher: Batcher,
    private readonly logger: Logger,
    private readonly progress: Notifier,
  ) {}

  get idle(): boolean {
    return this.#calls.size === 0;
  }

  get prefetch(): number {
    return Math.min(this.concurrency * this.batcher.size, 2 ** 32 - 1);
  }

  get paused(): boolean {
    return this.#paused;
  }

  setPaused(paused: boolean): void {
    this.#paused = paused;
    if (paused) this.#requeueUnstarted();
    else this.#dispatch();
  }

  setGrantedPrefetch(prefetch: number): void {
    this.batcher.setGrantedPrefetch(prefetch);
    this.#dispatch();
  }

  resize(concurrency: number): void {
    this.concurrency = concurrency;
    this.#dispatch();
  }

  offer(leases: Lease[]): void {
    this.batcher.received(leases);
    this.#waiting = this.#waiting.concat(leases);
    if (this.#closed || this.#paused) this.requeueWaiting();
    else this.#dispatch();
  }

  /** Manual mode's next message, or nothing once closed. */
  take(): Promise<Message | undefined> {
    return new Promise((resolve) => {
      if (this.#closed) return resolve(undefined);
      this.#takers.push(resolve);
      this.#dispatch();
    });
  }

  /** Requeues what has not started: one stream's, or all. */
  requeueWaiting(stream?: LeaseStream): void {
    for (const lease of this.#waiting) {
      if (!stream || lease.stream === stream) lease.settle(REQUEUE);
    }
    this.dropEnded();
  }

  dropEnded(): void {
    this.#waiting = this.#waiting.filter((lease) => lease.live);
  }

  close(): void {
    this.#closed = true;
    this.#requeueUnstarted();
    this.batcher.close();
    for (const resolve of this.#takers.splice(0)) resolve(undefined);
  }

  /** Aborts every running handler, even one that has settled all its messages. */
  abortAll(why: string): void {
    for (const call of this.#calls) call.abort(why);
  }

  #requeueUnstarted(): void {
    this.batcher.requeueHalves();
    this.requeueWaiting();
  }

  #dispatch(): void {
    const { batcher, handler } = this;
    while ((this.#waiting.length > 0 || batcher.hasHalves) && this.#calls.size < this.concurrency) {
      if (!this.#guard.mayStart()) return;
      if (handler) {
        const batch = batcher.take(this.#waiting, this.#wake);
        if (!batch) return;
        this.#run(handler, batch);
      } else if (this.#takers.length > 0) this.#giveToTaker(this.#waiting.shift()!);
      else return;
    }
  }

  #run(handler: BatchHandler, batch: Batch): void {
    const call = new HandlerCall(batch.leases);
    this.#calls.add(call);
    // A context of its own, so that no other handler sees what it puts in an AsyncLocalStorage.
    const context = this.#context.runInAsyncScope(newContext);
    void context
      .runInAsyncScope(() => call.run(handler, this.logger, this.batcher.splitsFailed))
      .then((rerun) => {
        this.batcher.callEnded(batch, rerun);
        if (this.#closed || this.#paused) this.batcher.requeueHalves();
        this.#release(call);
      });
  }

  #giveToTaker(lease: Lease): void {
    const call: HandlerCall = new HandlerCall([lease], () => this.#release(call));
    this.#calls.add(call);
    this.#takers.shift()?.(lease.message);
  }

  #release(call: HandlerCall): void {
    this.#calls.delete(call);
    this.#dispatch();
    this.progress.notify();
  }
}
