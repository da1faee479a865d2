package io.ackgate;

import io.ackgate.v1.LeaseResult;
import java.time.Duration;
import java.util.Collection;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import java.util.function.BiConsumer;
import java.util.function.Consumer;

/**
 * Keeps a consumer's leases alive: on their streams, and by unary calls for the orphans, whose
 * streams have ended. Only the loop uses it.
 */
final class Renewal implements Courier.Errand {
  private final Duration leaseDuration;
  private final List<Subscription> streams;
  private final BiConsumer<List<Lease>, String> onLost;
  private final Consumer<AckgateException> onRefused;
  private final Set<Lease> orphans = new LinkedHashSet<>();
  private final Courier courier;
  private final Loop.Timer nextRenewal;
  private final Loop.Timer nextExpiry;

  Renewal(
      Gateways gateways,
      Loop loop,
      Duration leaseDuration,
      List<Subscription> streams,
      BiConsumer<List<Lease>, String> onLost,
      Consumer<AckgateException> onRefused) {
    this.leaseDuration = leaseDuration;
    this.streams = streams;
    this.onLost = onLost;
    this.onRefused = onRefused;
    courier = new Courier(gateways, loop, this);
    nextRenewal = loop.timer();
    nextExpiry = loop.timer();
  }

  /** Renews now, and every third of a lease from now on. */
  void renew() {
    nextRenewal.set(leaseDuration.dividedBy(3), this::renew);
    List.copyOf(streams).forEach(stream -> stream.renew(leaseDuration));
    courier.add(orphans);
  }

  void stop() {
    nextRenewal.cancel();
    nextExpiry.cancel();
    orphans.clear();
  }

  void hold(Subscription stream, List<Lease> leases) {
    long expiresAt = System.nanoTime() + leaseDuration.toNanos();
    for (var lease : leases) {
      lease.stream = stream;
      lease.expiresAt = expiresAt;
      stream.held.put(lease.id, lease);
    }
  }

  /** Takes over the leases of a stream that has ended, and extends them before they lapse. */
  void adopt(Subscription stream) {
    orphans.addAll(stream.held.values());
    courier.add(stream.held.values());
    stream.held.clear();
    expire();
  }

  void release(Lease lease) {
    if (lease.stream.held.remove(lease.id) == null) {
      orphans.remove(lease);
    }
  }

  List<Lease> held() {
    var leases = new LinkedHashSet<>(orphans);
    streams.forEach(stream -> leases.addAll(stream.held.values()));
    return List.copyOf(leases);
  }

  private void expire() {
    long now = System.nanoTime();
    var expired = orphans.stream().filter(lease -> lease.expiresAt - now <= 0).toList();
    onLost.accept(expired, "no gateway renewed them in time");
    orphans.stream()
        .mapToLong(lease -> lease.expiresAt - now)
        .min()
        .ifPresent(left -> nextExpiry.set(Duration.ofNanos(left), this::expire));
  }

  @Override
  public List<Batch> requests(Collection<Lease> leases) {
    return Batch.extending(leases, leaseDuration);
  }

  @Override
  public boolean isWanted(Lease lease) {
    return lease.stream.held.containsKey(lease.id) || orphans.contains(lease);
  }

  @Override
  public void answered(Lease lease, LeaseResult result) {
    switch (Outcome.of(result)) {
      case OK ->
          lease.expiresAt = System.nanoTime() + Durations.fromProto(result.getTimeLeft()).toNanos();
      case UNAVAILABLE -> courier.add(List.of(lease));
      default -> onLost.accept(List.of(lease), "the gateway did not renew them");
    }
  }

  @Override
  public void refused(List<Lease> leases, AckgateException error) {
    onRefused.accept(error);
  }
}
