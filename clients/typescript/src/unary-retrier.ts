import { setImmediate } from "node:timers/promises";
import type { Endpoint, Method } from "./endpoint.js";
import { isTransient } from "./errors.js";
import type { Gateways } from "./gateways.js";
import * as pb from "./gen/ackgate/v1/gateway.js";
import type { Lease } from "./lease.js";
import { followUpsOf, outcomeOf, type Request } from "./request.js";
import { now } from "./time.js";

const TRY_TIMEOUT_MS = 5000;
const MAX_PAUSE_MS = 1000;

type LeaseMethod = Method<Request["kind"]["value"], pb.AckResponse>;

/** What a retrier sends, and what is done with the results. */
export interface RetryTask {
  /** The requests for those of the leases that still need one. */
  plan(leases: Lease[]): Request[];
  /** Takes the results. The retrier itself sends the unavailable ones again. */
  answered(request: Request, results: pb.LeaseResult[]): void;
  /** No answer will come: a gateway refused the call, or (with no error) the time is up. */
  failed(leases: Lease[], error?: Error): void;
  /** The retrier has begun to send, and `finished` resolves once nothing is pending. */
  started?(finished: Promise<void>): void;
}

/** Sends requests about leases by unary calls, in batches, until each is answered. */
export class UnaryRetrier {
  /** When each was handed in. A lease stays here during its try, so it is never sent twice at once. */
  readonly #pending = new Map<Lease, number>();
  #waiters: (() => void)[] = [];
  #running = false;

  constructor(
    private readonly gateways: Gateways,
    private readonly task: RetryTask,
    public timeoutMs = Infinity,
  ) {}

  send(lease: Lease): void {
    if (!this.#pending.has(lease)) this.#pending.set(lease, now());
    if (this.#running) return;
    const finished = this.#run();
    this.task.started?.(finished);
  }

  /** Resolves once every pending lease has been tried at the current address. */
  tried(): Promise<void> {
    return new Promise((resolve) => (this.#running ? this.#waiters.push(resolve) : resolve()));
  }

  async #run(): Promise<void> {
    this.#running = true;
    const backoff = this.gateways.backoff(MAX_PAUSE_MS);
    while (this.#pending.size > 0) {
      await setImmediate();
      const endpoint = this.gateways.current;
      const waiters = this.#waiters.length;
      const leases = [...this.#pending.keys()];
      const tries = this.task.plan(leases).map((request) => this.#try(endpoint, request));
      const again = new Set((await Promise.all(tries)).flat());
      for (const lease of leases) if (!again.has(lease)) this.#pending.delete(lease);
      if (endpoint === this.gateways.current) this.#wake(waiters);
      if (again.size === 0) backoff.reset();
      else await backoff.pause(this.gateways.closed);
    }
    this.#running = false;
    this.#wake(Infinity);
  }

  #wake(count: number): void {
    for (const resolve of this.#waiters.splice(0, count)) resolve();
  }

  /** Returns the leases to try again. */
  async #try(endpoint: Endpoint, request: Request): Promise<Lease[]> {
    const method = pb.GatewayServiceService[request.kind.$case] as LeaseMethod;
    let results: pb.LeaseResult[] = [];
    try {
      ({ results } = await endpoint.call(
        method,
        request.kind.value,
        Math.min(TRY_TIMEOUT_MS, this.timeoutMs),
      ));
    } catch (error) {
      if (followUpsOf(request).length > 0 && request.leases[0]!.retryIfFollowUpsRefused(error)) {
        return request.leases;
      }
      if (!isTransient(error)) {
        this.task.failed(request.leases, error as Error);
        return [];
      }
      this.gateways.failOver(endpoint);
    }
    this.task.answered(request, results);
    const unanswered = request.leases.filter((_, i) => outcomeOf(results[i]) === "unavailable");
    const cutoff = now() - this.timeoutMs;
    const overdue = unanswered.filter((lease) => this.#pending.get(lease)! <= cutoff);
    if (overdue.length > 0) this.task.failed(overdue);
    return unanswered.filter((lease) => this.#pending.get(lease)! > cutoff);
  }
}
