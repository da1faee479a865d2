/** Runs handlers with no gateway, under a consumer's own rules. */
import { randomUUID } from "node:crypto";
import { HandlerCall } from "./handler-call.js";
import { type LeaseOwner, Lease } from "./lease.js";
import type { BatchHandler, Handler } from "./options.js";
import { encodePublication, type Publication } from "./publication.js";
import type { Settlement } from "./settlement.js";

export interface TestMessage extends Publication {
  /** Default: `test`. */
  queue?: string;
  /** Default: 1. */
  attempt?: number;
  redelivered?: boolean;
  lastFailure?: string;
  /** Default: the message's ID. */
  dedupKey?: string;
  orderKey?: string;
}

export interface TestOptions {
  /** Aborting it revokes the leases. */
  revoke?: AbortSignal;
}

function testLease(fields: TestMessage): Lease {
  const { queue = "test", attempt = 1, redelivered = attempt > 1, lastFailure = "" } = fields;
  const publication = encodePublication(fields);
  const owner: LeaseOwner = {
    queue,
    settle: (lease) =>
      lease.answer(!lease.revoked ? "ok" : lease.settlement?.action === "ack" ? "late" : "gone"),
    extend: (lease) => Promise.resolve(lease.live ? "ok" : "gone"),
  };
  const dedupKey = fields.dedupKey ?? publication.message.messageId;
  return new Lease(owner, {
    ...publication,
    leaseId: randomUUID(),
    attempt,
    redelivered,
    lastFailure,
    dedupKey,
    orderKey: fields.orderKey ?? "",
  });
}

/** What a consumer would send for each message: nothing, if the handler failed once revoked. */
export async function runBatchHandler(
  handler: BatchHandler,
  messages: readonly TestMessage[],
  { revoke }: TestOptions = {},
): Promise<(Settlement | undefined)[]> {
  const call = new HandlerCall(messages.map(testLease));
  const revokeAll = () => {
    for (const lease of call.leases) lease.revoked = !lease.settlement;
    call.update("the test revoked the lease");
  };
  revoke?.addEventListener("abort", revokeAll);
  if (revoke?.aborted) revokeAll();
  await call.run(handler);
  revoke?.removeEventListener("abort", revokeAll);
  return call.leases.map(({ settlement }) => settlement && { ...settlement });
}

/** What a consumer would send for the message: nothing, if the handler failed once revoked. */
export async function runHandler(
  handler: Handler,
  message: TestMessage = {},
  options?: TestOptions,
): Promise<Settlement | undefined> {
  const each: BatchHandler = (messages, context) => handler(messages[0]!, context);
  return (await runBatchHandler(each, [message], options))[0];
}
