import { GatewayError, LeaseRevoked } from "./errors.js";
import type { Gateways } from "./gateways.js";
import type { Lease } from "./lease.js";
import { checkpointRequest, outcomeOf } from "./request.js";
import type { Outcome } from "./settlement.js";
import { type RetryTask, UnaryRetrier } from "./unary-retrier.js";

const hasEnded = (lease: Lease) => lease.revoked && !lease.revokedByStop;

/** Sends checkpoints until they are answered. `Lease` gives it one at a time for each message. */
export class CheckpointSaver {
  #closed = false;

  /** @param extended Takes the results of unary saves, since each also extends its lease. */
  constructor(
    private readonly gateways: Gateways,
    private readonly timeoutMs: number,
    private readonly extended?: RetryTask["answered"],
  ) {}

  async save(lease: Lease, checkpoint: Buffer): Promise<void> {
    let outcome: Outcome = "unavailable";
    if (lease.stream?.open && !hasEnded(lease))
      outcome = await lease.stream.save(lease, checkpoint);
    if (outcome === "unavailable") outcome = await this.#sendUnary(lease, checkpoint);
    if (outcome === "unavailable") {
      throw new GatewayError("UNAVAILABLE", "no gateway confirmed the checkpoint");
    }
    if (outcome !== "ok")
      throw new LeaseRevoked("the lease has ended, so the checkpoint is not saved");
  }

  /** Saves that are unanswered fail in place of their next try. */
  close(): void {
    this.#closed = true;
  }

  #sendUnary(lease: Lease, checkpoint: Buffer): Promise<Outcome> {
    return new Promise((resolve, reject) => {
      const task: RetryTask = {
        plan: () => {
          if (hasEnded(lease)) resolve("gone");
          else if (this.#closed) resolve("unavailable");
          else return [checkpointRequest(lease.owner.queue, lease, checkpoint)];
          return [];
        },
        answered: (request, results) => {
          this.extended?.(request, results);
          if (outcomeOf(results[0]) !== "unavailable") resolve(outcomeOf(results[0]));
        },
        failed: (_, error) => (error ? reject(error) : resolve("unavailable")),
      };
      new UnaryRetrier(this.gateways, task, this.timeoutMs).send(lease);
    });
  }
}
