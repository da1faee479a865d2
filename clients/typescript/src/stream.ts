import type { ClientDuplexStream, StatusObject } from "@grpc/grpc-js";
import type { Endpoint } from "./endpoint.js";
import { fromStatus, GatewayError, isStopping, mayConcernFollowUps } from "./errors.js";
import * as pb from "./gen/ackgate/v1/gateway.js";
import type { Lease, LeaseStream } from "./lease.js";
import {
  checkpointRequest,
  extensions,
  followUpsOf,
  outcomeOf,
  type Request,
  settlements,
} from "./request.js";
import type { Outcome } from "./settlement.js";
import { now, toMs } from "./time.js";

const SUBSCRIBE_MS = 15_000;
/** How long the event loop gets to read what has arrived, before a silent stream is closed. */
const CATCH_UP_MS = 50;
/** A timer that is later than this shows that a handler blocked the event loop. */
const BLOCKED_MS = 200;
const MISSED_HEARTBEATS = 3;

export interface StreamListener {
  subscribed(stream: Stream, settings: pb.Subscribed): void;
  delivered(stream: Stream, deliveries: pb.Delivery[]): void;
  answered(request: Request, results: pb.LeaseResult[]): void;
  revoked(revoked: pb.Revoked): void;
  notice(stream: Stream, notice: pb.Notice): void;
  /** The consumer needs another stream. Called once, with no error if the gateway is draining. */
  retired(stream: Stream, error?: GatewayError): void;
  ended(stream: Stream): void;
}

/** One Consume call. */
export class Stream implements LeaseStream {
  open = true;
  retired = false;
  /** Whether the gateway has answered the pause, after which no delivery follows. */
  paused = false;
  /** Its error may be about one ack's follow-ups, and then says nothing about the consumer. */
  refusedFollowUps = false;
  #held = 0;
  readonly #generation: number;
  readonly #call: ClientDuplexStream<pb.ConsumeRequest, pb.ConsumeResponse>;
  #outbox: Lease[] = [];
  readonly #unanswered = new Map<number, Request>();
  readonly #saves = new Map<Request, (outcome: Outcome) => void>();
  #lastId = 0;
  #pauseId: number | undefined;
  #silence = this.#expectWithin(SUBSCRIBE_MS);
  #responses = 0;
  /** The count of responses when the last renewal was sent. */
  #responsesAtRenewal = -1;

  constructor(
    readonly endpoint: Endpoint,
    subscribe: pb.Subscribe,
    private readonly listener: StreamListener,
  ) {
    this.#generation = endpoint.generation;
    this.#call = endpoint.consume();
    this.#call.on("data", (response: pb.ConsumeResponse) => this.#receive(response));
    // Errors are handled as "status", which is also emitted when the stream ends with OK.
    this.#call.on("error", () => {});
    this.#call.on("status", (status: StatusObject) => this.close(fromStatus(status)));
    this.#write({ $case: "subscribe", value: subscribe });
  }

  resize(prefetch: number): void {
    this.#write({ $case: "flow", value: { prefetch } });
  }

  setPaused(paused: boolean): void {
    const id = this.#write({ $case: "flow", value: { prefetch: 0, paused } });
    this.#pauseId = paused ? id : undefined;
    this.paused &&= paused;
  }

  /** Everything settled in one turn of the event loop goes out together. */
  settle(lease: Lease): void {
    if (this.#outbox.push(lease) > 1) return;
    setImmediate(() => {
      const leases = this.#outbox;
      this.#outbox = [];
      this.#send(settlements("", leases));
    });
  }

  /** Sends Extends. If nothing has arrived since the last ones, the stream is dead. */
  renew(leases: Lease[]): void {
    if (this.#responsesAtRenewal === this.#responses) this.#closeIfStillSilent();
    this.#responsesAtRenewal = this.#responses;
    this.#send(extensions("", leases));
  }

  save(lease: Lease, checkpoint: Buffer): Promise<Outcome> {
    const request = checkpointRequest("", lease, checkpoint);
    this.#send([request]);
    return new Promise((resolve) => this.#saves.set(request, resolve));
  }

  /** Counts the leases that it holds, so that a draining stream closes after the last. */
  count(change: number): void {
    this.#held += change;
    if (this.retired && this.#held === 0) this.close();
  }

  close(error?: GatewayError): void {
    if (!this.open) return;
    this.open = false;
    clearTimeout(this.#silence);
    this.refusedFollowUps =
      mayConcernFollowUps(error) &&
      [...this.#unanswered.values()].some((request) => followUpsOf(request).length > 0);
    this.#unanswered.clear();
    for (const resolve of this.#saves.values()) resolve("unavailable");
    this.#saves.clear();
    this.#call.cancel();
    if (error && isStopping(error)) this.endpoint.redial(this.#generation);
    this.#retire(error);
    this.listener.ended(this);
  }

  #retire(error?: GatewayError): void {
    if (this.retired) return;
    this.retired = true;
    this.listener.retired(this, error);
  }

  #expectWithin(ms: number): NodeJS.Timeout {
    return setTimeout(() => this.#closeIfStillSilent(), ms);
  }

  /** Waits a moment first: after a blocked event loop, timers run before responses are read. */
  #closeIfStillSilent(): void {
    const responses = this.#responses;
    const due = now() + CATCH_UP_MS;
    setTimeout(() => {
      if (!this.open || this.#responses !== responses) return;
      if (now() - due > BLOCKED_MS) return this.#closeIfStillSilent();
      this.close(new GatewayError("UNAVAILABLE", "the gateway has gone silent"));
      this.endpoint.redial(this.#generation);
    }, CATCH_UP_MS);
  }

  #send(requests: Request[]): void {
    if (!this.open) return;
    for (const request of requests) this.#unanswered.set(this.#write(request.kind), request);
  }

  #write(kind: pb.ConsumeRequest["kind"]): number {
    const requestId = (this.#lastId = (this.#lastId + 1) >>> 0);
    if (this.open) this.#call.write({ kind, requestId });
    return requestId;
  }

  #receive({ kind, requestId }: pb.ConsumeResponse): void {
    if (!this.open) return;
    this.#responses++;
    this.#silence.refresh();
    switch (kind?.$case) {
      case "subscribed":
        clearTimeout(this.#silence);
        this.#silence = this.#expectWithin(
          MISSED_HEARTBEATS * (toMs(kind.value.heartbeatInterval) || SUBSCRIBE_MS),
        );
        this.paused ||= requestId === this.#pauseId;
        return this.listener.subscribed(this, kind.value);
      case "batch":
        return this.listener.delivered(this, kind.value.deliveries);
      case "answer": {
        const request = this.#unanswered.get(requestId);
        if (!request) return;
        this.#unanswered.delete(requestId);
        this.#saves.get(request)?.(outcomeOf(kind.value.results[0]));
        this.#saves.delete(request);
        return this.listener.answered(request, kind.value.results);
      }
      case "revoked":
        return this.listener.revoked(kind.value);
      case "notice":
        this.listener.notice(this, kind.value);
        if (kind.value.state !== pb.StreamState.DRAINING) return;
        this.endpoint.redial(this.#generation);
        this.#retire();
        return this.count(0);
    }
  }
}
