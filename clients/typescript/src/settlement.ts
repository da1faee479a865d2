import { types } from "node:util";
import { DAY_MS } from "./time.js";

export type Action = "ack" | "retry" | "snooze" | "reject" | "requeue" | "discard";

/** What the gateway is asked to do with a message. */
export interface Settlement {
  readonly action: Action;
  readonly reason?: string;
  readonly delayMs?: number;
  readonly checkpoint?: Buffer;
}

/** Another name for `Settlement`. */
export type Verdict = Settlement;

/**
 * The gateway's answer about a lease.
 *
 * - `ok`: it took effect.
 * - `late`: the ack is recorded, but another worker may have had the message.
 * - `gone`: the lease had ended, and the message goes out again.
 * - `invalid`: the gateway does not know this as a lease of the queue.
 * - `unavailable`: no answer came in time.
 */
export type Outcome = "ok" | "late" | "gone" | "invalid" | "unavailable";

export interface CheckpointOptions {
  /** Progress for the next hand-out of a keyed message, up to 64 KiB. A string is sent as UTF-8. */
  checkpoint?: Uint8Array | string;
}

export interface RetryOptions extends CheckpointOptions {
  /** Waits at least this long, up to 30 days. Default: the queue's delay. */
  delayMs?: number;
}

/** @internal */
export const ACK: Settlement = { action: "ack" };
/** @internal */
export const REQUEUE: Settlement = { action: "requeue" };

/** @internal */
export const MAX_DELAY_MS = 30 * DAY_MS;
const MAX_CHECKPOINT_BYTES = 64 * 1024;
const reasonBytes = new Uint8Array(1024);

/** @internal Returns a copy. The gateway would end the stream over a bad one. */
export function checkCheckpoint(data: Uint8Array | string): Buffer {
  if (typeof data !== "string" && !types.isUint8Array(data)) {
    throw new TypeError("a checkpoint must be a string or a Uint8Array");
  }
  const bytes = Buffer.from(data);
  if (bytes.length > 0 && bytes.length <= MAX_CHECKPOINT_BYTES) return bytes;
  throw new RangeError(
    `a checkpoint must have 1 to ${MAX_CHECKPOINT_BYTES} bytes, not ${bytes.length}`,
  );
}

/** @internal Fits a nack to the gateway's limits, since a malformed one would end the stream. */
export function nack(action: Action, reason: unknown = "", options?: RetryOptions): Settlement {
  const text = String(reason);
  // A snooze needs a delay.
  const { delayMs = action === "snooze" ? 0 : undefined, checkpoint } = options ?? {};
  return {
    action,
    reason: text.slice(0, new TextEncoder().encodeInto(text, reasonBytes).read),
    ...(delayMs !== undefined && { delayMs: delayMs > 0 ? Math.min(delayMs, MAX_DELAY_MS) : 0 }),
    ...(checkpoint !== undefined && { checkpoint: checkCheckpoint(checkpoint) }),
  };
}

/** @internal */
export function withoutCheckpoint(settlement: Settlement): Settlement {
  return nack(settlement.action, settlement.reason, { delayMs: settlement.delayMs });
}

/** What a handler throws to choose what becomes of its message. */
export abstract class Nack extends Error {
  /** @internal */
  readonly settlement: Settlement;

  protected constructor(action: Action, reason?: string, options?: RetryOptions & ErrorOptions) {
    super(reason, options);
    this.name = new.target.name;
    this.settlement = nack(action, reason, options);
  }
}

/** Fails this attempt, like any other error, and may choose the delay before the next. */
export class Retry extends Nack {
  constructor(reason?: string, options?: RetryOptions & ErrorOptions) {
    super("retry", reason, options);
  }
}

/** The message comes again after `delayMs`, up to 30 days, with no attempt counted. */
export class Snooze extends Nack {
  constructor(delayMs: number, options?: CheckpointOptions) {
    super("snooze", undefined, { delayMs, checkpoint: options?.checkpoint });
  }
}

/** Dead-letters the message now. */
export class Reject extends Nack {
  constructor(reason?: string, options?: ErrorOptions) {
    super("reject", reason, options);
  }
}

/** Gives the message back, with no attempt counted. */
export class Requeue extends Nack {
  constructor(options?: CheckpointOptions) {
    super("requeue", undefined, { checkpoint: options?.checkpoint });
  }
}

/** Throws the message away. */
export class Discard extends Nack {
  constructor() {
    super("discard");
  }
}
