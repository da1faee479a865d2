import { MAX_TIMER_MS } from "./time.js";

/** @internal */
export function checkMs(name: string, value: number, least = 0, most = MAX_TIMER_MS): number {
  if (typeof value === "number" && value >= least && value <= most) return value;
  throw new RangeError(`${name} must be a number from ${least} to ${most}, not ${value}`);
}

/** @internal */
export function checkCount(name: string, value: number, least = 1): number {
  if (Number.isInteger(value) && value >= least) return value;
  throw new RangeError(`${name} must be a whole number of at least ${least}, not ${value}`);
}

/** @internal */
export function checkFlag(name: string, value: boolean): boolean {
  if (typeof value === "boolean") return value;
  throw new TypeError(`${name} must be true or false, not ${String(value)}`);
}
