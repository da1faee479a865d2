import type { Dispatcher } from "./dispatcher.js";
import { isStopping, isTransient } from "./errors.js";
import type { Gateways } from "./gateways.js";
import * as pb from "./gen/ackgate/v1/gateway.js";
import type { LeaseManager } from "./lease-manager.js";
import { type Logger, quote } from "./log.js";
import { REQUEUE } from "./settlement.js";
import { type ConsumerState, stateAfter, stateOf } from "./state.js";
import { Stream, type StreamListener } from "./stream.js";
import { type Notifier, now } from "./time.js";

/** After a stream has lasted this long, the pauses between reconnections start short again. */
const STABLE_STREAM_MS = 5000;

/**
 * Keeps one stream delivering, at whichever gateway works. It passes what the streams receive to
 * the lease manager and the dispatcher.
 */
export class Subscriber {
  /** The open ones: at most one that delivers, and any that are draining. */
  readonly #streams = new Set<Stream>();
  #onResume: (() => void) | undefined;
  state: ConsumerState = stateOf("connecting");

  constructor(
    private readonly gateways: Gateways,
    private readonly subscribe: pb.Subscribe,
    private readonly leases: LeaseManager,
    private readonly dispatcher: Dispatcher,
    private readonly logger: Logger,
    private readonly progress: Notifier,
  ) {}

  get delivering(): Stream | undefined {
    return [...this.#streams].find((stream) => !stream.retired);
  }

  setPaused(paused: boolean): void {
    this.delivering?.setPaused(paused);
    if (!paused) this.#onResume?.();
  }

  close(): void {
    for (const stream of this.#streams) stream.close();
  }

  /** Reconnects until `stopping` is aborted, or throws an error that is not retried. */
  async run(stopping: AbortSignal, waitForQueue = false): Promise<void> {
    const backoff = this.gateways.backoff();
    for (;;) {
      // Pending acks go first, or the new stream could deliver their messages again.
      await this.leases.tried();
      if (stopping.aborted) return;
      if (this.dispatcher.paused) {
        // A stream cannot begin paused, so it would be handed messages only to return them.
        await new Promise<void>((resolve) => (this.#onResume = resolve));
        continue;
      }
      const endpoint = this.gateways.current;
      const openedAt = now();
      const [stream, error] = await new Promise<Parameters<StreamListener["retired"]>>(
        (resolve) => {
          const subscribe = { ...this.subscribe, prefetch: this.dispatcher.prefetch };
          const listener = this.#listener((...retired) => resolve(retired));
          this.#streams.add(new Stream(endpoint, subscribe, listener));
        },
      );
      if (stopping.aborted) return;
      if (stream.refusedFollowUps) this.leases.knownRoutes.forget();
      const waitsForQueue = error?.code === "NOT_FOUND" && waitForQueue;
      const mayRetry: boolean = waitsForQueue || stream.refusedFollowUps || isTransient(error);
      if (error && !mayRetry) throw error;
      const draining = !error || isStopping(error);
      if (draining) this.logger.info(`${endpoint.address} is draining, so the consumer moves on`);
      else this.logger.warn(`reconnecting after ${endpoint.address} gave ${quote(error.message)}`);
      if (now() - openedAt >= STABLE_STREAM_MS) backoff.reset();
      await backoff.pause(stopping, Infinity, draining);
    }
  }

  #listener(onRetired: StreamListener["retired"]): StreamListener {
    return {
      subscribed: (stream, { prefetch }) => {
        if (!stream.paused && prefetch < this.dispatcher.prefetch) {
          this.logger.info(`the gateway has set the prefetch to ${prefetch}`);
        }
        if (!stream.retired) {
          if (this.state.status === "connecting") this.state = stateOf("flowing");
          this.dispatcher.setGrantedPrefetch(prefetch);
        }
        this.progress.notify();
      },
      delivered: (stream, deliveries) => {
        const leases = this.leases.hold(stream, deliveries);
        if (stream.retired) for (const lease of leases) lease.settle(REQUEUE);
        else this.dispatcher.offer(this.leases.requeueDuplicates(leases));
      },
      answered: (request, results) => this.leases.answered(request, results),
      revoked: ({ leaseIds, reason }) =>
        this.leases.revokeIds(
          leaseIds,
          `the gateway revoked the lease: ${pb.RevokeReason[reason] ?? reason}`,
        ),
      notice: (stream, notice) => {
        const { state, detail } = notice;
        if (!stream.retired) this.state = stateAfter(notice);
        if (state === pb.StreamState.DRAINING) return;
        const routine = state === pb.StreamState.FLOWING || state === pb.StreamState.ISOLATING;
        const level = routine ? "info" : "warn";
        this.logger[level](`${pb.StreamState[state] ?? state}: ${quote(detail)}`);
      },
      retired: (stream, error) => {
        if (error) this.state = stateOf("connecting", error.message);
        const failsOver = error ? isTransient(error) : stream.open;
        if (failsOver) this.gateways.failOver(stream.endpoint);
        this.dispatcher.requeueWaiting(stream);
        onRetired(stream, error);
      },
      ended: (stream) => {
        this.#streams.delete(stream);
        this.leases.streamEnded(stream);
        this.progress.notify();
      },
    };
  }
}
