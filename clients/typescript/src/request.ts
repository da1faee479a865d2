import { checkCount, checkMs } from "./checks.js";
import * as pb from "./gen/ackgate/v1/gateway.js";
import type { Lease } from "./lease.js";
import type { RetryPolicy } from "./options.js";
import { ACK, MAX_DELAY_MS, type Outcome, type Settlement } from "./settlement.js";
import { now, toDuration } from "./time.js";

const MAX_LEASES = 10_000;
const NO_CHECKPOINT = Buffer.alloc(0);

const NACK_ACTIONS = {
  retry: pb.NackAction.RETRY,
  snooze: pb.NackAction.SNOOZE,
  reject: pb.NackAction.REJECT,
  requeue: pb.NackAction.REQUEUE,
  discard: pb.NackAction.DISCARD,
};

const OUTCOMES: Partial<Record<pb.Outcome, Outcome>> = {
  [pb.Outcome.OK]: "ok",
  [pb.Outcome.LATE]: "late",
  [pb.Outcome.GONE]: "gone",
  [pb.Outcome.INVALID]: "invalid",
};

/** An outcome that only a newer gateway knows counts as unavailable, so it is retried. */
export function outcomeOf(result: pb.LeaseResult | undefined): Outcome {
  return (result && OUTCOMES[result.outcome]) ?? "unavailable";
}

type Kind = Extract<pb.ConsumeRequest["kind"], { $case: "ack" | "nack" | "extend" }>;

/** An Ack, Nack or Extend, for a stream or a unary call. Results come in the leases' order. */
export interface Request {
  leases: Lease[];
  kind: Kind;
  madeAt: number;
}

function split(leases: Lease[], kindFor: (leaseIds: string[]) => Kind): Request[] {
  const requests = [];
  for (let start = 0; start < leases.length; start += MAX_LEASES) {
    const part = leases.slice(start, start + MAX_LEASES);
    requests.push({ leases: part, kind: kindFor(part.map((lease) => lease.id)), madeAt: now() });
  }
  return requests;
}

export function extensions(queue: string, leases: Lease[], durationMs?: number): Request[] {
  const leaseDuration = toDuration(durationMs);
  return split(leases, (leaseIds) => ({
    $case: "extend",
    value: { queue, leaseIds, leaseDuration, checkpoint: NO_CHECKPOINT },
  }));
}

export function checkpointRequest(queue: string, lease: Lease, checkpoint: Buffer): Request {
  const value = { queue, leaseIds: [lease.id], leaseDuration: undefined, checkpoint };
  return { leases: [lease], kind: { $case: "extend", value }, madeAt: now() };
}

export function followUpsOf({ kind }: Request): pb.Publication[] {
  return kind.$case === "ack" ? kind.value.publications : [];
}

/** Leases with equal keys share a request. Follow-ups and checkpoints go with exactly one lease. */
function groupKey(lease: Lease, settlement: Settlement): Lease | string {
  if (settlement === ACK) return lease.followUps ? lease : "";
  const { action, delayMs, reason, checkpoint } = settlement;
  return checkpoint ? lease : `${action} ${delayMs} ${reason}`;
}

/** The fewest requests that carry these leases' settlements. */
export function settlements(queue: string, leases: Lease[]): Request[] {
  const groups = new Map<Lease | string, { settlement: Settlement; leases: Lease[] }>();
  for (const lease of leases) {
    const settlement = lease.settlement!;
    const key = groupKey(lease, settlement);
    const group = groups.get(key);
    if (group) group.leases.push(lease);
    else groups.set(key, { settlement, leases: [lease] });
  }
  return [...groups.values()].flatMap(({ settlement, leases }) =>
    split(leases, (leaseIds) => {
      const { action, reason = "", delayMs, checkpoint = NO_CHECKPOINT } = settlement;
      const value = { queue, leaseIds, multiple: false };
      if (action === "ack") {
        const publications = leases[0]!.followUps?.publications ?? [];
        return { $case: "ack", value: { ...value, publications } };
      }
      const details = {
        action: NACK_ACTIONS[action],
        reason,
        delay: toDuration(delayMs),
        checkpoint,
      };
      return { $case: "nack", value: { ...value, ...details } };
    }),
  );
}

export function retryPolicy({ maxAttempts = 0, retryDelaysMs = [] }: RetryPolicy): pb.RetryPolicy {
  return {
    maxAttempts: checkCount("maxAttempts", maxAttempts, 0),
    delays: retryDelaysMs.map((ms) => toDuration(checkMs("retryDelaysMs", ms, 0, MAX_DELAY_MS))!),
  };
}
