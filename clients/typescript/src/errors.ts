import { status, type StatusObject } from "@grpc/grpc-js";

/** The name of a gRPC status code, such as `"NOT_FOUND"`. */
export type Code = keyof typeof status;

/** The gateway refused a call, or could not be reached in time. */
export class GatewayError extends Error {
  override readonly name = "GatewayError";

  constructor(
    readonly code: Code,
    readonly detail: string,
  ) {
    super(`${code}: ${detail}`);
  }
}

/**
 * The lease has ended, and its message may go to another worker. It is the reason of a handler's
 * aborted signal, and an error of `saveCheckpoint`.
 */
export class LeaseRevoked extends Error {
  override readonly name = "LeaseRevoked";
}

/** @internal */
export function fromStatus({ code, details }: StatusObject): GatewayError {
  return new GatewayError(status[code] as Code, details);
}

const FINAL: ReadonlySet<Code> = new Set([
  "NOT_FOUND",
  "INVALID_ARGUMENT",
  "UNAUTHENTICATED",
  "PERMISSION_DENIED",
  "FAILED_PRECONDITION",
  "OUT_OF_RANGE",
  "UNIMPLEMENTED",
]);

/** @internal Whether the gateway said no because it is draining. */
export function isStopping(error: GatewayError): boolean {
  return error.code === "UNAVAILABLE" && error.detail.includes("gateway is stopping");
}

/** @internal Whether a working gateway said no, so that a call is not tried again. */
export function isRefusal(error: GatewayError): boolean {
  return FINAL.has(error.code) || error.code === "RESOURCE_EXHAUSTED";
}

/** @internal Whether another try, here or at another gateway, could end differently. */
export function isTransient(error: unknown): error is GatewayError {
  return error instanceof GatewayError && !FINAL.has(error.code);
}

/** @internal Whether this is how a gateway refuses a follow-up's route, or one of its fields. */
export function mayConcernFollowUps(error: unknown): error is GatewayError {
  return (
    error instanceof GatewayError &&
    (error.code === "PERMISSION_DENIED" || error.code === "INVALID_ARGUMENT")
  );
}
