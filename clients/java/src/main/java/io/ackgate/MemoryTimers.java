package io.ackgate;

import io.ackgate.v1.Publication;
import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Consumer;

/** The clock and the scheduled messages of a {@link MemoryClient}, whose lock guards it. */
final class MemoryTimers {
  /** How long a gateway answers that a cancellation is too late. */
  private static final Duration FIRED_MEMORY = Duration.ofDays(1);

  private record Key(String exchange, String routingKey, String messageId) {}

  private record Timer(Key key, Publication sent, Instant due) {}

  private final Consumer<Publication> onDue;

  /** Soonest first. */
  private final List<Timer> timers = new ArrayList<>();

  private final Set<Key> cancelled = new HashSet<>();
  private final Map<Key, Instant> firedAt = new HashMap<>();
  private Instant now = Instant.now().truncatedTo(ChronoUnit.SECONDS);

  MemoryTimers(Consumer<Publication> onDue) {
    this.onDue = onDue;
  }

  Instant now() {
    return now;
  }

  List<Publication> waiting() {
    return timers.stream().map(Timer::sent).toList();
  }

  void schedule(Publication sent) {
    var key = new Key(sent.getExchange(), sent.getRoutingKey(), sent.getMessage().getMessageId());
    var at = sent.getDeliverAt();
    var due =
        sent.hasDelay()
            ? now.plus(Durations.fromProto(sent.getDelay()))
            : Instant.ofEpochSecond(at.getSeconds(), at.getNanos());
    cancelled.remove(key);
    timers.removeIf(timer -> timer.key().equals(key));
    timers.add(new Timer(key, sent, due.isBefore(now) ? now : due));
    timers.sort(Comparator.comparing(Timer::due));
    advance(Duration.ZERO);
  }

  CancelOutcome cancel(String exchange, String routingKey, String messageId) {
    var key = new Key(exchange, routingKey, messageId);
    if (timers.removeIf(timer -> timer.key().equals(key)) || cancelled.contains(key)) {
      cancelled.add(key);
      return CancelOutcome.CANCELLED;
    }
    var fired = firedAt.get(key);
    boolean remembered = fired != null && now.isBefore(fired.plus(FIRED_MEMORY));
    return remembered ? CancelOutcome.TOO_LATE : CancelOutcome.NOT_FOUND;
  }

  void advance(Duration duration) {
    now = now.plus(duration);
    while (!timers.isEmpty() && !timers.get(0).due().isAfter(now)) {
      var timer = timers.remove(0);
      firedAt.put(timer.key(), timer.due());
      onDue.accept(timer.sent());
    }
  }
}
