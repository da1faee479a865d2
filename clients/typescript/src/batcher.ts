import { checkCount, checkFlag, checkMs } from "./checks.js";
import type { Lease } from "./lease.js";
import type { BatchOptions } from "./options.js";
import { REQUEUE } from "./settlement.js";
import { now } from "./time.js";

export interface Batch {
  readonly leases: Lease[];
  /** The other parts of a failed batch, which have not run yet. The next one is last. */
  halves?: Lease[][];
}

const liveOf = (leases: Lease[]) => leases.filter((lease) => lease.live);

/** Chooses each batch's messages: it waits for a batch to fill, and halves one that failed. */
export class Batcher {
  readonly size: number;
  readonly splitsFailed: boolean;
  readonly #waitMs: number;
  #fullAt: number;
  #timer: NodeJS.Timeout | undefined;
  /** Halves stay with their batch while it runs, so that only one of them runs at a time. */
  readonly #inCalls = new Set<Lease[][]>();
  readonly #betweenCalls: Lease[][][] = [];

  constructor(options: BatchOptions) {
    this.size = this.#fullAt = checkCount("batchSize", options.batchSize ?? 1);
    this.#waitMs = checkMs("batchWaitMs", options.batchWaitMs ?? 0);
    this.splitsFailed = checkFlag("splitFailedBatch", options.splitFailedBatch ?? false);
  }

  get hasHalves(): boolean {
    return this.#betweenCalls.length > 0;
  }

  /** A batch cannot grow past the prefetch, so waiting for more would only delay it. */
  setGrantedPrefetch(prefetch: number): void {
    this.#fullAt = Math.min(this.size, prefetch || this.size);
  }

  received(leases: Lease[]): void {
    if (this.#waitMs === 0) return;
    const receivedAt = now();
    for (const lease of leases) lease.receivedAt = receivedAt;
  }

  /** Takes the next batch. If it is still filling, `wake` is called when its time is up. */
  take(waiting: Lease[], wake: () => void): Batch | undefined {
    for (let halves; (halves = this.#betweenCalls.at(-1));) {
      const leases = liveOf(halves.pop() ?? []);
      if (leases.length > 0 || halves.length === 0) this.#betweenCalls.pop();
      if (leases.length === 0) continue;
      this.#inCalls.add(halves);
      return { leases, halves };
    }
    if (waiting.length === 0 || this.#isFilling(waiting, wake)) return undefined;
    return { leases: waiting.splice(0, this.size) };
  }

  /** `rerun` has the messages of a failed call that are to be split. */
  callEnded({ halves }: Batch, rerun: Lease[]): void {
    if (halves) this.#inCalls.delete(halves);
    if (rerun.length > 0) {
      for (const lease of rerun) lease.followUps = lease.call = undefined;
      const middle = Math.floor(rerun.length / 2);
      (halves ??= []).push(rerun.slice(middle), rerun.slice(0, middle));
    }
    if (halves?.length) this.#betweenCalls.push(halves);
  }

  requeueHalves(): void {
    for (const halves of [...this.#inCalls, ...this.#betweenCalls.splice(0)]) {
      for (const lease of liveOf(halves.splice(0).reverse().flat())) lease.settle(REQUEUE);
    }
  }

  close(): void {
    clearTimeout(this.#timer);
  }

  #isFilling(waiting: Lease[], wake: () => void): boolean {
    if (this.#waitMs === 0 || waiting.length >= this.#fullAt) return false;
    const left = waiting[0]!.receivedAt + this.#waitMs - now();
    if (left <= 0) return false;
    // A timer that is already set was set for an older message, so it is never late.
    this.#timer ??= setTimeout(() => {
      this.#timer = undefined;
      wake();
    }, Math.ceil(left));
    return true;
  }
}
