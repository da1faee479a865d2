package io.ackgate;

import io.ackgate.ConsumerState.Status;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;

/** Runs one consumer: it connects the parts, and stops them in order. */
final class ConsumerTask implements LeaseManager.Listener {
  // After the stop timeout: how long interrupted handlers get to end, and when the wait for answers
  // ends.
  private static final Duration HANDLER_GRACE = Duration.ofSeconds(2);
  private static final Duration FINAL_ANSWER_TIMEOUT = Duration.ofSeconds(5);

  private enum Phase {
    RUNNING,
    AWAITING_HANDLERS,
    AWAITING_ANSWERS,
    ENDED
  }

  final Dispatcher dispatcher;
  final EventLoop loop;

  /** Fails with the error that ended it, if one did. */
  final CompletableFuture<Void> ended = new CompletableFuture<>();

  /** The error that is stopping it, if any. It is set before {@link #ended} completes. */
  volatile AckgateException failure;

  private final ConsumerOptions options;

  /** What handlers see. It is set after the pause is asked for, since they may requeue at once. */
  private volatile boolean stopping;

  // Only the loop uses these.
  private final LeaseManager leases;
  private final Subscriber subscriber;
  private final EventLoop.Timer phaseTimeout;
  private final EventLoop.Timer graceTimeout;
  private List<Lease> revokedByStop = List.of();
  private Phase phase = Phase.RUNNING;

  ConsumerTask(
      Gateways gateways,
      EventLoop loop,
      UnaryLeaseManager unaryLeases,
      ConsumerOptions options,
      Dispatcher dispatcher) {
    this.loop = loop;
    this.options = options;
    this.dispatcher = dispatcher;
    leases = new LeaseManager(gateways, loop, unaryLeases, options, this);
    subscriber =
        new Subscriber(gateways, loop, options, leases, dispatcher, this::failed, this::progressed);
    phaseTimeout = loop.timer();
    graceTimeout = loop.timer();
  }

  // ---- From any thread

  void start() {
    loop.execute(
        () -> {
          leases.start();
          subscriber.connect();
        });
  }

  void setConcurrency(int concurrency) {
    loop.execute(
        () -> {
          dispatcher.resize(concurrency);
          subscriber.updatePrefetch();
        });
  }

  /** The lock makes the loop see pauses and resumes in the order that the dispatcher did. */
  synchronized void setPaused(boolean paused) {
    var withdrawn = dispatcher.setPaused(paused);
    loop.execute(
        () -> {
          // Pause first, or the gateway would deliver the requeued messages here again.
          subscriber.setPaused(paused);
          withdrawn.stream()
              .filter(lease -> !lease.isLost())
              .forEach(lease -> lease.settle(Settlement.REQUEUE));
        });
  }

  ConsumerState state() {
    // A failure sets stopping too, but only after itself.
    boolean stopped = stopping;
    if (failure != null) {
      return ConsumerState.of(Status.FAILED, failure.getMessage());
    } else if (stopped) {
      return ConsumerState.of(Status.STOPPED, "");
    }
    return dispatcher.isPaused() ? ConsumerState.of(Status.PAUSED, "") : subscriber.state;
  }

  void stop() {
    dispatcher.close();
    loop.execute(this::awaitHandlers);
    stopping = true;
  }

  // ---- LeaseManager.Listener

  @Override
  public void settled(Lease lease, Outcome outcome) {
    try {
      options.listener().onSettled(lease.message, lease.settlement().action(), outcome);
    } catch (Throwable error) {
      Log.warn("onSettled failed for " + lease.message, error);
    }
  }

  @Override
  public void revoked(List<Lease> revoked, String why) {
    dispatcher.withdraw(Lease::isRevoked);
    Log.warn(
        "%d leases were revoked, first that of %s: %s"
            .formatted(revoked.size(), revoked.get(0).message, why));
  }

  @Override
  public void progressed() {
    subscriber.closeDrainedStreams();
    if (phase == Phase.AWAITING_ANSWERS) {
      boolean allSettled = revokedByStop.stream().allMatch(lease -> lease.outcome.isDone());
      if (leases.flush() && allSettled && !subscriber.awaitsAnswers()) {
        end();
      }
    }
  }

  @Override
  public void failed(AckgateException error) {
    if (phase == Phase.RUNNING) {
      Log.error(
          "the consumer of "
              + Log.quote(options.subscribe().getQueue())
              + " has failed: "
              + Log.quote(error.getMessage()));
      failure = error;
      dispatcher.close();
      awaitHandlers();
    }
  }

  @Override
  public boolean isStopping() {
    return stopping;
  }

  // ---- Stopping

  private void awaitHandlers() {
    if (phase == Phase.RUNNING) {
      phase = Phase.AWAITING_HANDLERS;
      subscriber.stop();
      stopping = true;
      dispatcher.requeueWaiting(lease -> true);
      failExitingHandlers();
      phaseTimeout.set(options.stopTimeout(), this::awaitAnswers);
      dispatcher.idle.thenRunAsync(this::awaitAnswers, loop);
    }
  }

  private void awaitAnswers() {
    if (phase == Phase.AWAITING_HANDLERS) {
      phase = Phase.AWAITING_ANSWERS;
      failExitingHandlers();
      revokeRemaining();
      phaseTimeout.set(FINAL_ANSWER_TIMEOUT, this::end);
      progressed();
    }
  }

  private void failExitingHandlers() {
    leases.held().stream()
        .map(lease -> lease.call)
        .filter(call -> call != null && call.failIfExiting())
        .forEach(call -> dispatcher.freeSlot());
  }

  /** Interrupts the handlers, lets them end, and requeues what they have not acked. */
  private void revokeRemaining() {
    revokedByStop = leases.revokeRemaining();
    if (!revokedByStop.isEmpty()) {
      Log.warn(
          "%d messages have outlasted the stop timeout, and go back to their queue, first %s"
              .formatted(revokedByStop.size(), revokedByStop.get(0).message));
      graceTimeout.set(
          HANDLER_GRACE, () -> revokedByStop.forEach(lease -> lease.settle(Settlement.REQUEUE)));
    }
  }

  private void end() {
    phase = Phase.ENDED;
    phaseTimeout.cancel();
    graceTimeout.cancel();
    subscriber.close();
    leases.close();
    if (failure == null) {
      ended.complete(null);
    } else {
      ended.completeExceptionally(failure);
    }
  }
}
