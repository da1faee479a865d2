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
 * Takes leases' requests to the current gateway by unary calls, in rounds, until each is answered.
 * Whatever gathers during one round goes in the next. Only the loop uses it.
 */
final class Courier {
  private static final Duration EACH_TRY = Duration.ofSeconds(5);

  /** What is carried, and what becomes of the answers. */
  interface Errand {
    List<Batch> requests(Collection<Lease> leases);

    /** Asked before each try. */
    boolean isWanted(Lease lease);

    /** Gets every result but UNAVAILABLE. */
    void answered(Lease lease, LeaseResult result);

    /** The call failed in a way that is not tried again. */
    void refused(List<Lease> leases, AckgateException error);

    /** Follows each round. */
    default void progressed() {}
  }

  private final Gateways gateways;
  private final Loop loop;
  private final Errand errand;
  private final Backoff backoff;
  private final Loop.Timer nextRound;
  private final Set<Lease> unanswered = new LinkedHashSet<>();
  private List<Runnable> waitingForNextRound = new ArrayList<>();
  private boolean inRound;

  Courier(Gateways gateways, Loop loop, Errand errand) {
    this.gateways = gateways;
    this.loop = loop;
    this.errand = errand;
    backoff = gateways.backoff(Backoff.SHORT);
    nextRound = loop.timer();
  }

  void add(Collection<Lease> leases) {
    boolean idle = !inRound && unanswered.isEmpty();
    if (unanswered.addAll(leases) && idle) {
      nextRound.set(Duration.ZERO, this::round);
    }
  }

  boolean isEmpty() {
    return unanswered.isEmpty();
  }

  /** Runs the task once all that is unanswered now has had one more try, which starts at once. */
  void afterOneTry(Runnable task) {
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
    unanswered.removeIf(lease -> !errand.isWanted(lease));
    var turn = gateways.current();
    var batches = errand.requests(unanswered);
    CompletableFuture.allOf(batches.stream().map(this::send).toArray(CompletableFuture[]::new))
        .thenRunAsync(
            () -> {
              endRound(batches, turn);
              waiting.forEach(Runnable::run);
              errand.progressed();
            },
            loop);
  }

  private void endRound(List<Batch> sent, Gateways.Turn turn) {
    inRound = false;
    var pause = Duration.ZERO;
    if (sent.stream().flatMap(batch -> batch.leases().stream()).noneMatch(unanswered::contains)) {
      backoff.reset();
    } else if (waitingForNextRound.isEmpty()) {
      pause = turn.isCurrent() ? backoff.pause() : backoff.afterFailure();
    }
    if (!unanswered.isEmpty() || !waitingForNextRound.isEmpty()) {
      nextRound.set(pause, this::round);
    }
  }

  private CompletableFuture<Void> send(Batch batch) {
    return call(batch)
        .handleAsync(
            (results, thrown) -> {
              if (thrown == null) {
                batch.match(results, this::take);
              } else if (thrown.getCause() instanceof AckgateException error
                  && error.isPermanent()) {
                batch.leases().forEach(unanswered::remove);
                errand.refused(batch.leases(), error);
              }
              return null;
            },
            loop);
  }

  private void take(Lease lease, LeaseResult result) {
    if (Outcome.of(result) != Outcome.UNAVAILABLE && unanswered.remove(lease)) {
      errand.answered(lease, result);
    }
  }

  private CompletableFuture<List<LeaseResult>> call(Batch batch) {
    var request = batch.request();
    var deadline = Gateways.deadline(EACH_TRY);
    return switch (request.getKindCase()) {
      case ACK ->
          gateways
              .attempt(GatewayServiceGrpc.getAckMethod(), request.getAck(), deadline)
              .thenApply(AckResponse::getResultsList);
      case NACK ->
          gateways
              .attempt(GatewayServiceGrpc.getNackMethod(), request.getNack(), deadline)
              .thenApply(NackResponse::getResultsList);
      default ->
          gateways
              .attempt(GatewayServiceGrpc.getExtendMethod(), request.getExtend(), deadline)
              .thenApply(ExtendResponse::getResultsList);
    };
  }
}
