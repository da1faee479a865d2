import { LeaseRevoked } from "./errors.js";
import { chosenSettlement, failedAttempt, stackOf } from "./failure.js";
import type { Lease, LeaseCall } from "./lease.js";
import { type Logger, quote } from "./log.js";
import type { BatchHandler } from "./options.js";
import { ACK, type Settlement, withoutCheckpoint } from "./settlement.js";

/** Takes one slot. It is a running handler, or a message taken in manual mode. */
export class HandlerCall implements LeaseCall {
  /** Made only when asked for: a signal costs as much as the rest of a message's handling. */
  #controller: AbortController | undefined;
  #revocation: string | undefined;

  constructor(
    readonly leases: Lease[],
    private readonly onUpdate?: () => void,
  ) {
    for (const lease of leases) lease.call = this;
  }

  get signal(): AbortSignal {
    return (this.#controller ??= new AbortController()).signal;
  }

  abort(why: string): void {
    (this.#controller ??= new AbortController()).abort(new LeaseRevoked(why));
  }

  /** Called when one of its leases is settled, or with the cause when one is revoked. */
  update(revocation?: string): void {
    this.#revocation ??= revocation;
    if (this.#revocation !== undefined) {
      const unsettled = this.leases.filter((lease) => !lease.settlement);
      if (unsettled.length > 0 && unsettled.every((lease) => lease.revoked)) {
        this.abort(this.#revocation);
      }
    }
    this.onUpdate?.();
  }

  /**
   * Calls the handler, and settles what it left unsettled. If the batch fails and is to be split,
   * those messages are returned instead.
   */
  async run(handler: BatchHandler, logger?: Logger, splitsFailed = false): Promise<Lease[]> {
    let settlement = ACK;
    try {
      await handler(
        this.leases.map((lease) => lease.message),
        this,
      );
    } catch (error) {
      const chosen = chosenSettlement(error);
      settlement = chosen ?? failedAttempt(error);
      const rerun = splitsFailed ? this.#toRerun(settlement) : [];
      if (rerun.length > 0) {
        const reason = quote(settlement.reason ?? "");
        logger?.warn(`a batch of ${this.leases.length} failed, and is split: ${reason}`);
        return rerun;
      }
      if (settlement.checkpoint && this.leases.length > 1) {
        logger?.warn("a checkpoint belongs to one message, so that of a batch is left out");
        settlement = withoutCheckpoint(settlement);
      }
      if (!chosen && !this.#controller?.signal.aborted) {
        const id = quote(this.leases[0]?.message.messageId ?? "");
        const trace = stackOf(error) ?? settlement.reason;
        logger?.warn(`the handler failed on message ${id}: ${quote(trace ?? "")}`);
      }
    }
    this.#revocation = undefined;
    for (const lease of this.leases) {
      // After a lease has ended, an ack still marks its key as done, but a nack does nothing.
      if (settlement === ACK || !lease.revoked || lease.revokedByStop) lease.settle(settlement);
    }
    return [];
  }

  #toRerun({ action }: Settlement): Lease[] {
    const blamesMessage = action === "retry" || action === "reject";
    return blamesMessage && this.leases.length > 1 ? this.leases.filter(({ live }) => live) : [];
  }
}
