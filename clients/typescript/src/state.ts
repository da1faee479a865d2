import * as pb from "./gen/ackgate/v1/gateway.js";

export type ConsumerStatus = "connecting" | "flowing" | "paused" | "stalled" | "stopped" | "failed";

/** A consumer's state at one moment. */
export interface ConsumerState {
  readonly status: ConsumerStatus;
  /** When stalled: the gateway's stream state, such as `store_down`, or `unknown`. */
  readonly reason: string;
  /** For people: the error when failed, or why it is connecting or stalled. */
  readonly detail: string;
  /** True when flowing. It suits a readiness probe. */
  readonly isReady: boolean;
}

/** @internal */
export function stateOf(status: ConsumerStatus, detail = "", reason = ""): ConsumerState {
  return Object.freeze({ status, reason, detail, isReady: status === "flowing" });
}

/** @internal */
export function stateAfter({ state, detail }: pb.Notice): ConsumerState {
  if (state === pb.StreamState.FLOWING) return stateOf("flowing");
  if (state === pb.StreamState.DRAINING) return stateOf("connecting", detail);
  const name = state > pb.StreamState.UNSPECIFIED ? pb.StreamState[state] : undefined;
  return stateOf("stalled", detail, name?.toLowerCase() ?? "unknown");
}
