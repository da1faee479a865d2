/** Runs handlers with no gateway, under a consumer's own rules. */
import { randomUUID } from "node:crypto";
import { LeaseRevoked } from "./errors.js";
import type * as pb from "./gen/ackgate/v1/gateway.js";
import { HandlerCall } from "./handler-call.js";
import { decodeHeaders } from "./headers.js";
import { type LeaseOwner, Lease } from "./lease.js";
import type { BatchHandler, Handler } from "./options.js";
import { encodePublication, type Publication } from "./publication.js";
import type { Outcome, Settlement } from "./settlement.js";
import { toMs } from "./time.js";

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
  checkpoint?: Uint8Array | string;
  fence?: number;
}

/** A settlement, with what else the handler did. A list that would be empty is left out. */
export interface TestResult extends Settlement {
  /** What was given to `saveCheckpoint`, oldest first. */
  readonly checkpoints?: Buffer[];
  /** What an ack would publish, without empty fields. Each can be given to `runHandler`. */
  readonly followUps?: (Publication & { body: Buffer })[];
}

export interface TestOptions {
  /** Aborting it revokes the leases. */
  revoke?: AbortSignal;
  /** Whether the consumer is stopping, or a signal that is aborted when it begins to. */
  stopping?: boolean | AbortSignal;
}

/** Stands in for the gateway, for one message. */
class TestOwner implements LeaseOwner {
  readonly logger = undefined;
  readonly checkpoints: Buffer[] = [];

  constructor(
    readonly queue: string,
    readonly stopSignal: AbortSignal,
  ) {}

  settle(lease: Lease): void {
    lease.answer(!lease.revoked ? "ok" : lease.settlement?.action === "ack" ? "late" : "gone");
  }

  save(lease: Lease, checkpoint: Buffer): Promise<void> {
    if (lease.revoked) return Promise.reject(new LeaseRevoked("the test revoked the lease"));
    this.checkpoints.push(checkpoint);
    return Promise.resolve();
  }

  extend(lease: Lease): Promise<Outcome> {
    return Promise.resolve(lease.live ? "ok" : "gone");
  }
}

/** @internal */
export function decodePublication({
  message,
  delay,
  ...route
}: pb.Publication): Publication & { body: Buffer } {
  const { body, headers, ttl, ...properties } = message!;
  const fields = {
    ...route,
    ...properties,
    headers: headers.size > 0 ? decodeHeaders(headers) : undefined,
    ttlMs: ttl && toMs(ttl),
    delayMs: delay && toMs(delay),
  };
  const given = Object.entries(fields).filter(([, value]) => value || value === 0);
  return { ...Object.fromEntries(given), body };
}

function resultOf({ settlement, followUps, owner }: Lease): TestResult | undefined {
  const { checkpoints } = owner as TestOwner;
  return (
    settlement && {
      ...settlement,
      ...(checkpoints.length > 0 && { checkpoints }),
      ...(followUps &&
        settlement.action === "ack" && {
          followUps: followUps.publications.map(decodePublication),
        }),
    }
  );
}

function testLease(fields: TestMessage, stopSignal: AbortSignal): Lease {
  const { queue = "test", attempt = 1, redelivered = attempt > 1, lastFailure = "" } = fields;
  const publication = encodePublication(fields);
  const dedupKey = fields.dedupKey ?? publication.message.messageId;
  return new Lease(new TestOwner(queue, stopSignal), {
    ...publication,
    leaseId: randomUUID(),
    attempt,
    redelivered,
    lastFailure,
    dedupKey,
    orderKey: fields.orderKey ?? "",
    checkpoint: Buffer.from(fields.checkpoint ?? ""),
    fence: BigInt(fields.fence ?? 0),
  });
}

/** What a consumer would send for each message: nothing, if the handler failed once revoked. */
export async function runBatchHandler(
  handler: BatchHandler,
  messages: readonly TestMessage[],
  { revoke, stopping = false }: TestOptions = {},
): Promise<(TestResult | undefined)[]> {
  const stopSignal =
    stopping === true ? AbortSignal.abort() : stopping || new AbortController().signal;
  const call = new HandlerCall(messages.map((fields) => testLease(fields, stopSignal)));
  const revokeAll = () => {
    for (const lease of call.leases) lease.revoked = !lease.settlement;
    call.update("the test revoked the lease");
  };
  revoke?.addEventListener("abort", revokeAll);
  if (revoke?.aborted) revokeAll();
  await call.run(handler);
  revoke?.removeEventListener("abort", revokeAll);
  for (const { saving } of call.leases) await saving;
  return call.leases.map(resultOf);
}

/** What a consumer would send for the message: nothing, if the handler failed once revoked. */
export async function runHandler(
  handler: Handler,
  message: TestMessage = {},
  options?: TestOptions,
): Promise<TestResult | undefined> {
  const each: BatchHandler = (messages, context) => handler(messages[0]!, context);
  return (await runBatchHandler(each, [message], options))[0];
}
