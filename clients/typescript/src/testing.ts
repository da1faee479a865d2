/** Runs handlers with no gateway, under a consumer's own rules. */
import { randomUUID } from "node:crypto";
import { Job } from "./job.js";
import { type Holder, Lease } from "./lease.js";
import type { BatchHandler, Handler } from "./options.js";
import { encodePublication, type Publication } from "./publication.js";
import type { Verdict } from "./verdict.js";

export interface TestMessage extends Publication {
  /** Default: `test`. */
  queue?: string;
  /** Default: 1. */
  attempt?: number;
  redelivered?: boolean;
  lastFailure?: string;
  /** Default: the message's ID. */
  dedupKey?: string;
}

export interface TestOptions {
  /** Aborting it revokes the leases. */
  revoke?: AbortSignal;
}

function testLease(fields: TestMessage): Lease {
  const { queue = "test", attempt = 1, redelivered = attempt > 1, lastFailure = "" } = fields;
  const publication = encodePublication(fields);
  const holder: Holder = {
    queue,
    settle: (lease) =>
      lease.answer(!lease.revoked ? "ok" : lease.verdict?.action === "ack" ? "late" : "gone"),
    extend: (lease) => Promise.resolve(lease.live ? "ok" : "gone"),
  };
  const dedupKey = fields.dedupKey ?? publication.message.messageId;
  return new Lease(holder, {
    ...publication,
    leaseId: randomUUID(),
    attempt,
    redelivered,
    lastFailure,
    dedupKey,
  });
}

/** What a consumer would send for each message: nothing, if the handler failed once revoked. */
export async function runBatchHandler(
  handler: BatchHandler,
  messages: readonly TestMessage[],
  { revoke }: TestOptions = {},
): Promise<(Verdict | undefined)[]> {
  const job = new Job(messages.map(testLease));
  const revokeAll = () => {
    for (const lease of job.leases) lease.revoked = !lease.verdict;
    job.update("the test revoked the lease");
  };
  revoke?.addEventListener("abort", revokeAll);
  if (revoke?.aborted) revokeAll();
  await job.run(handler);
  revoke?.removeEventListener("abort", revokeAll);
  return job.leases.map(({ verdict }) => verdict && { ...verdict });
}

/** What a consumer would send for the message: nothing, if the handler failed once revoked. */
export async function runHandler(
  handler: Handler,
  message: TestMessage = {},
  options?: TestOptions,
): Promise<Verdict | undefined> {
  const each: BatchHandler = (messages, context) => handler(messages[0]!, context);
  return (await runBatchHandler(each, [message], options))[0];
}
