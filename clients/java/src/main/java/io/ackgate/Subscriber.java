package io.ackgate;

import io.ackgate.v1.Delivery;
import io.ackgate.v1.Flow;
import io.ackgate.v1.LeaseResult;
import io.grpc.Status;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;

/**
 * Keeps one stream delivering, at whichever gateway works. It passes what the streams receive to
 * the lease manager and the dispatcher. Only the loop uses it.
 */
final class Subscriber implements Stream.Listener {
  /** After a stream has lasted this long, the pauses between reconnections start short again. */
  private static final Duration STABLE_STREAM_AGE = Duration.ofSeconds(5);

  private final Gateways gateways;
  private final EventLoop loop;
  private final ConsumerOptions options;
  private final LeaseManager leases;
  private final Dispatcher dispatcher;
  private final Consumer<AckgateException> onFailure;
  private final Runnable onProgress;
  private final Backoff backoff;
  private final EventLoop.Timer nextTry;

  /** The one that delivers, and any that are draining. */
  private final List<Stream> streams = new ArrayList<>();

  /** That of the delivering stream, or else why there is none. Any thread may read it. */
  volatile ConsumerState state = ConsumerState.of(ConsumerState.Status.CONNECTING, "");

  private Stream delivering;
  private boolean paused;
  private boolean connectsOnResume;
  private boolean stopped;

  Subscriber(
      Gateways gateways,
      EventLoop loop,
      ConsumerOptions options,
      LeaseManager leases,
      Dispatcher dispatcher,
      Consumer<AckgateException> onFailure,
      Runnable onProgress) {
    this.gateways = gateways;
    this.loop = loop;
    this.options = options;
    this.leases = leases;
    this.dispatcher = dispatcher;
    this.onFailure = onFailure;
    this.onProgress = onProgress;
    backoff = gateways.backoff(Backoff.LONG);
    nextTry = loop.timer();
  }

  /** Pending acks go first, or the new stream could deliver their messages again. */
  void connect() {
    var selection = gateways.current();
    leases.whenTried(
        () -> {
          if (stopped) {
            return;
          }
          if (paused) {
            connectsOnResume = true;
          } else if (selection.isCurrent()) {
            var subscribe =
                options.subscribe().toBuilder().setPrefetch(dispatcher.prefetch()).build();
            delivering = new Stream(selection, loop, subscribe, this);
            streams.add(delivering);
            leases.streamOpened(delivering);
          } else {
            nextTry.set(backoff.afterFailure(), this::connect);
          }
        });
  }

  void updatePrefetch() {
    if (delivering != null) {
      delivering.flow(Flow.newBuilder().setPrefetch(dispatcher.prefetch()));
    }
  }

  /** While paused, it keeps the stream that it has, but opens no other. */
  void setPaused(boolean pauses) {
    if (paused == pauses) {
      return;
    }
    paused = pauses;
    if (delivering != null) {
      delivering.flow(Flow.newBuilder().setPaused(pauses));
    } else if (connectsOnResume) {
      connectsOnResume = false;
      connect();
    }
  }

  /** Pauses the delivering stream, and opens no other. */
  void stop() {
    stopped = true;
    nextTry.cancel();
    if (delivering != null) {
      delivering.flow(Flow.newBuilder().setPaused(true));
      delivering = null;
    }
  }

  boolean awaitsAnswers() {
    return streams.stream().anyMatch(Stream::awaitsAnswers);
  }

  void closeDrainedStreams() {
    for (var stream : List.copyOf(streams)) {
      if (stream.isDraining() && stream.held.isEmpty() && !stream.awaitsAnswers()) {
        stream.close();
      }
    }
  }

  void close() {
    List.copyOf(streams).forEach(Stream::close);
  }

  @Override
  public void delivered(Stream stream, List<Delivery> deliveries) {
    var delivered = leases.hold(stream, deliveries);
    if (stream.isDraining() || !dispatcher.offer(delivered)) {
      delivered.forEach(lease -> lease.settle(Settlement.REQUEUE));
    }
  }

  @Override
  public void answered(Request request, List<LeaseResult> results) {
    leases.answered(request, results);
  }

  @Override
  public void revoked(List<Lease> revoked, String why) {
    leases.revoke(revoked, why);
  }

  @Override
  public void granted(Stream stream, int prefetch) {
    if (stream == delivering) {
      dispatcher.granted(prefetch);
    }
  }

  @Override
  public void stateChanged(Stream stream, ConsumerState newState) {
    if (stream == delivering) {
      state = newState;
    }
  }

  @Override
  public void draining(Stream stream, String detail) {
    dispatcher.requeueWaiting(lease -> lease.stream == stream);
    if (retire(stream, detail)) {
      leaveStoppingGateway(stream);
    }
  }

  @Override
  public void ended(Stream stream, AckgateException error) {
    streams.remove(stream);
    boolean recovers =
        !retire(stream, error == null ? "" : error.getMessage()) || reconnect(stream, error);
    dispatcher.requeueWaiting(lease -> lease.stream == stream);
    leases.streamEnded(stream);
    if (!recovers) {
      onFailure.accept(error);
    }
    loop.execute(onProgress);
  }

  @Override
  public void progressed() {
    onProgress.run();
  }

  private void leaveStoppingGateway(Stream stream) {
    stream.selection.failOver(true);
    nextTry.set(backoff.afterStopping(), this::connect);
  }

  /** Returns false if the error is one that ends the consumer. */
  private boolean reconnect(Stream stream, AckgateException error) {
    if (error.code() == Status.Code.NOT_FOUND && options.waitForQueue()) {
      Log.info("waiting for the queue " + stream);
      nextTry.set(backoff.pause(), this::connect);
    } else if (stream.followUpsRefused(error)) {
      // Unary calls will show which ack was refused.
      Log.warn(stream + " refused a follow-up, reconnecting: " + Log.quote(error.getMessage()));
      nextTry.set(backoff.afterFailure(), this::connect);
    } else if (error.isPermanent()) {
      return false;
    } else if (error.isStopping()) {
      Log.info(stream + " is draining, so the consumer moves on");
      leaveStoppingGateway(stream);
    } else {
      Log.warn("no stream for " + stream + ", reconnecting: " + Log.quote(error.getMessage()));
      stream.selection.failOver(false);
      nextTry.set(backoff.afterFailure(), this::connect);
    }
    return true;
  }

  /** Returns whether it was the delivering stream, so that another must be opened. */
  private boolean retire(Stream stream, String why) {
    if (stream != delivering) {
      return false;
    }
    delivering = null;
    state = ConsumerState.of(ConsumerState.Status.CONNECTING, why);
    if (stream.hasLasted(STABLE_STREAM_AGE)) {
      backoff.reset();
    }
    return true;
  }
}
