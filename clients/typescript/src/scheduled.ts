import { GatewayError } from "./errors.js";
import type { Gateways } from "./gateways.js";
import * as pb from "./gen/ackgate/v1/gateway.js";
import type { CallOptions } from "./options.js";

/**
 * - `cancelled`: the message will never be published.
 * - `too_late`: it has been published, or is being published.
 * - `not_found`: no such message is known on this exchange and routing key.
 */
export type CancelOutcome = "cancelled" | "too_late" | "not_found";

export interface CancelOptions extends CallOptions {
  /** As the message was published. Default: the default exchange. */
  exchange?: string;
}

const MAX_IDS = 10_000;

const OUTCOMES: Partial<Record<pb.CancelOutcome, CancelOutcome>> = {
  [pb.CancelOutcome.CANCELLED]: "cancelled",
  [pb.CancelOutcome.TOO_LATE]: "too_late",
  [pb.CancelOutcome.NOT_FOUND]: "not_found",
};

/** @internal */
export async function cancelScheduled(
  gateways: Gateways,
  routingKey: string,
  messageIds: readonly string[],
  { exchange = "", signal }: CancelOptions,
): Promise<CancelOutcome[]> {
  const method = pb.GatewayServiceService.cancelScheduled;
  const outcomes: CancelOutcome[] = [];
  for (let start = 0; start < messageIds.length; start += MAX_IDS) {
    const request = { exchange, routingKey, messageIds: messageIds.slice(start, start + MAX_IDS) };
    for (const { outcome } of (await gateways.call(method, () => request, { signal })).results) {
      const known = OUTCOMES[outcome];
      if (!known)
        throw new GatewayError(
          "UNKNOWN",
          `this library does not know the cancel outcome ${outcome}`,
        );
      outcomes.push(known);
    }
  }
  return outcomes;
}
