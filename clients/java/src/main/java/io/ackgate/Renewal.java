package io.ackgate;

import io.ackgate.v1.LeaseResult;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import java.util.function.BiConsumer;
import java.util.function.Consumer;

/**
 * The part of a {@link LeaseManager} that renews leases: on their streams, or by unary calls once
 * those have ended. Only the loop uses it.
 */
final class Renewal implements RetryTask {
  private final Duration leaseDuration;
  private final List<Stream> streams = new ArrayList<>();
  private final BiConsumer<List<Lease>, String> onLost;
  private final Consumer<AckgateException> onRefused;
  private final Set<Lease> streamless = new LinkedHashSet<>();
  private final UnaryRetrier retrier;
  private final EventLoop.Timer nextRenewal;
  private final EventLoop.Timer nextExpiry;

  Renewal(
      Gateways gateways,
      EventLoop loop,
      Duration leaseDuration,
      BiConsumer<List<Lease>, String> onLost,
      Consumer<AckgateException> onRefused) {
    this.leaseDuration = leaseDuration;
    this.onLost = onLost;
    this.onRefused = onRefused;
    retrier = new UnaryRetrier(gateways, loop, this);
    nextRenewal = loop.timer();
    nextExpiry = loop.timer();
  }

  /** Renews now, and every third of a lease from now on. */
  void renew() {
    nextRenewal.set(leaseDuration.dividedBy(3), this::renew);
    List.copyOf(streams).forEach(stream -> stream.renew(leaseDuration));
    retrier.send(streamless);
  }

  void stop() {
    nextRenewal.cancel();
    nextExpiry.cancel();
    streamless.clear();
  }

  void streamOpened(Stream stream) {
    streams.add(stream);
  }

  void hold(Stream stream, List<Lease> leases) {
    long now = System.nanoTime();
    for (var lease : leases) {
      lease.stream = stream;
      lease.arrivedAt = now;
      lease.expiresAt = now + leaseDuration.toNanos();
      stream.held.put(lease.id, lease);
    }
  }

  void streamEnded(Stream stream) {
    streams.remove(stream);
    streamless.addAll(stream.held.values());
    retrier.send(stream.held.values());
    stream.held.clear();
    expire();
  }

  void release(Lease lease) {
    if (lease.stream.held.remove(lease.id) == null) {
      streamless.remove(lease);
    }
  }

  List<Lease> held() {
    var leases = new LinkedHashSet<>(streamless);
    streams.forEach(stream -> leases.addAll(stream.held.values()));
    return List.copyOf(leases);
  }

  /** Revokes leases with no stream when their time is up, since no gateway can report it. */
  private void expire() {
    long now = System.nanoTime();
    var expired = streamless.stream().filter(lease -> lease.expiresAt - now <= 0).toList();
    onLost.accept(expired, "no gateway renewed them in time");
    streamless.stream()
        .mapToLong(lease -> lease.expiresAt - now)
        .min()
        .ifPresent(left -> nextExpiry.set(Duration.ofNanos(left), this::expire));
  }

  @Override
  public List<Request> plan(Collection<Lease> leases) {
    return Request.extensions(leases, leaseDuration);
  }

  @Override
  public boolean isWanted(Lease lease) {
    return lease.stream.held.containsKey(lease.id) || streamless.contains(lease);
  }

  @Override
  public void answered(Lease lease, LeaseResult result) {
    switch (Outcome.of(result)) {
      case OK ->
          lease.expiresAt = System.nanoTime() + Durations.fromProto(result.getTimeLeft()).toNanos();
      case UNAVAILABLE -> retrier.send(List.of(lease));
      default -> onLost.accept(List.of(lease), "the gateway did not renew them");
    }
  }

  @Override
  public void failed(List<Lease> leases, AckgateException error) {
    onRefused.accept(error);
  }
}
