export { Client, connect } from "./client.js";
export type {
  Binding,
  Consumer,
  ConsumerControls,
  DeclareOptions,
  QueueCounts,
  Subscription,
} from "./client.js";
export { type Code, GatewayError, LeaseRevoked } from "./errors.js";
export { Decimal, type Headers, type HeaderValue } from "./headers.js";
export type { Logger } from "./log.js";
export { Message } from "./message.js";
export type {
  BatchHandler,
  BatchOptions,
  CallOptions,
  ConnectOptions,
  ConsumeOptions,
  Handler,
  HandlerContext,
  LeaseOptions,
  RetryPolicy,
  TlsOptions,
} from "./options.js";
export type { Publication } from "./publication.js";
export {
  PublishError,
  type PublishOptions,
  type PublishOutcome,
  type PublishResult,
} from "./publisher.js";
export type { CancelOptions, CancelOutcome } from "./scheduled.js";
export {
  type Action,
  type CheckpointOptions,
  Discard,
  type Outcome,
  Reject,
  Requeue,
  Retry,
  type RetryOptions,
  type Settlement,
  Snooze,
  type Verdict,
} from "./settlement.js";
export type { ConsumerState, ConsumerStatus } from "./state.js";
