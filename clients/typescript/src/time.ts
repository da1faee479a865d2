import type { Duration } from "./gen/google/protobuf/duration.js";

export const DAY_MS = 24 * 3600 * 1000;
/** The most that a queue's `max_hold` can be. */
export const MAX_LEASE_MS = 30 * DAY_MS;
/** Past this, Node's timers fire at once. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

export const now = (): number => performance.now();

export function toDuration(ms: number | undefined): Duration | undefined {
  if (ms === undefined) return undefined;
  return { seconds: BigInt(Math.trunc(ms / 1000)), nanos: Math.trunc((ms % 1000) * 1e6) };
}

export function toMs(duration: Duration | undefined): number {
  return duration ? Number(duration.seconds) * 1000 + duration.nanos / 1e6 : 0;
}

/** Lets one task await a condition on state that others change. */
export class Notifier {
  #check: (() => void) | undefined;

  notify(): void {
    this.#check?.();
  }

  async until(condition: () => boolean, timeoutMs: number): Promise<void> {
    if (condition()) return;
    let timer: NodeJS.Timeout | undefined;
    await new Promise<void>((resolve) => {
      timer = setTimeout(resolve, timeoutMs);
      this.#check = () => condition() && resolve();
    });
    clearTimeout(timer);
    this.#check = undefined;
  }
}
