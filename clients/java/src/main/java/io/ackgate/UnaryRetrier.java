package io.ackgate;

import io.ackgate.v1.AckResponse;
import io.ackgate.v1.ExtendResponse;
import io.ackgate.v1.GatewayServiceGrpc;
import io.ackgate.v1.LeaseResult;
import io.ackgate.v1.NackResponse;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;

/**
 * Sends requests about leases by unary calls, in rounds, until each is answered. Whatever gathers
 * during one round goes in the next. Only the loop uses it.
 */
final class UnaryRetrier {
  private static final Duration TRY_TIMEOUT = Duration.ofSeconds(5);

  private final Gateways gateways;
  private final EventLoop loop;
  private final RetryTask retryTask;
  private final Backoff backoff;
  private final EventLoop.Timer nextRound;
  private final Set<Lease> unanswered = new LinkedHashSet<>();
  private List<Runnable> waitingForNextRound = new ArrayList<>();
  private boolean inRound;

  UnaryRetrier(Gateways gateways, EventLoop loop, RetryTask retryTask) {
    this.gateways = gateways;
    this.loop = loop;
    this.retryTask = retryTask;
    backoff = gateways.backoff(Backoff.SHORT);
    nextRound = loop.timer();
  }

  void send(Collection<Lease> leases) {
    boolean idle = !inRound && unanswered.isEmpty();
    if (unanswered.addAll(leases) && idle) {
      nextRound.set(Duration.ZERO, this::round);
    }
  }

  boolean isEmpty() {
    return unanswered.isEmpty();
  }

  /** Runs the task once all that is unanswered now has had one more try, which starts at once. */
  void whenTried(Runnable task) {
    waitingForNextRound.add(task);
    if (!inRound) {
      nextRound.set(Duration.ZERO, this::round);
    }
  }

  /** Stops trying, and returns the leases that had no answer. */
  List<Lease> abandon() {
    var leases = List.copyOf(unanswered);
    unanswered.clear();
    return leases;
  }

  private void round() {
    inRound = true;
    var waiting = waitingForNextRound;
    waitingForNextRound = new ArrayList<>();
    unanswered.removeIf(lease -> !retryTask.isWanted(lease));
    var selection = gateways.current();
    var requests = retryTask.plan(unanswered);
    CompletableFuture.allOf(requests.stream().map(this::attempt).toArray(CompletableFuture[]::new))
        .thenRunAsync(
            () -> {
              endRound(requests, selection);
              waiting.forEach(Runnable::run);
              retryTask.progressed();
            },
            loop);
  }

  private void endRound(List<Request> sent, Gateways.Selection selection) {
    inRound = false;
    var pause = Duration.ZERO;
    if (sent.stream()
        .flatMap(request -> request.leases().stream())
        .noneMatch(unanswered::contains)) {
      backoff.reset();
    } else if (waitingForNextRound.isEmpty()) {
      pause = selection.isCurrent() ? backoff.pause() : backoff.afterFailure();
    }
    if (!unanswered.isEmpty() || !waitingForNextRound.isEmpty()) {
      nextRound.set(pause, this::round);
    }
  }

  private CompletableFuture<Void> attempt(Request request) {
    return call(request)
        .handleAsync(
            (results, thrown) -> {
              if (thrown == null) {
                request.match(results, this::take);
              } else if (thrown.getCause() instanceof AckgateException error
                  && error.isPermanent()) {
                refused(request, error);
              }
              return null;
            },
            loop);
  }

  private void refused(Request request, AckgateException error) {
    if (request.followUpsRefused(error)) {
      // The lease stays unanswered, and the next round sends a retry in place of the ack.
      request.leases().get(0).refuseFollowUps(error);
    } else {
      request.leases().forEach(unanswered::remove);
      retryTask.failed(request.leases(), error);
    }
  }

  private void take(Lease lease, LeaseResult result) {
    if (Outcome.of(result) != Outcome.UNAVAILABLE && unanswered.remove(lease)) {
      retryTask.answered(lease, result);
    }
  }

  private CompletableFuture<List<LeaseResult>> call(Request request) {
    var proto = request.proto();
    var deadline = Gateways.deadline(TRY_TIMEOUT);
    return switch (proto.getKindCase()) {
      case ACK ->
          gateways
              .attempt(GatewayServiceGrpc.getAckMethod(), proto.getAck(), deadline)
              .thenApply(AckResponse::getResultsList);
      case NACK ->
          gateways
              .attempt(GatewayServiceGrpc.getNackMethod(), proto.getNack(), deadline)
              .thenApply(NackResponse::getResultsList);
      default ->
          gateways
              .attempt(GatewayServiceGrpc.getExtendMethod(), proto.getExtend(), deadline)
              .thenApply(ExtendResponse::getResultsList);
    };
  }
}
