package io.ackgate;

import com.google.protobuf.ByteString;
import io.ackgate.TestMessage.FollowUp;
import io.ackgate.v1.Delivery;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.UUID;

/**
 * Stands in for {@link Ackgate} in unit tests, with no gateway. Only the default exchange routes
 * messages to queues, and no message is unroutable. It is safe to share between threads.
 *
 * <pre>{@code
 * var client = new MemoryClient();
 * client.publish(Publication.toQueue("expire").json(order).delay(Duration.ofMinutes(30)));
 * client.advance(Duration.ofMinutes(30));
 * assertEquals(Action.ACK, client.run("expire", handler).get(0).action());
 * }</pre>
 */
public final class MemoryClient implements MessagePublisher {
  private record Queued(Delivery.Builder delivery, Instant readyAt) {}

  private record DoneKey(String queue, String dedupKey) {}

  private final int maxAttempts;

  // This object's lock guards these.
  private final MemoryTimers timers = new MemoryTimers(this::route);
  private final List<FollowUp> published = new ArrayList<>();
  private final List<Message> deadLettered = new ArrayList<>();
  private final List<Queued> queued = new ArrayList<>();
  private final Set<DoneKey> done = new HashSet<>();
  private long lastFence;

  /** A client that dead-letters a message after 5 failed attempts, as a gateway does by default. */
  public MemoryClient() {
    this(5);
  }

  /** A client that dead-letters a message after this many failed attempts. */
  public MemoryClient(int maxAttempts) {
    this.maxAttempts = ConsumerBuilder.positive("maxAttempts", maxAttempts);
  }

  @Override
  public synchronized List<String> publish(
      List<Publication> publications, PublishOption... options) {
    var messages = new Publisher(publications, options).messages;
    messages.forEach(this::accept);
    return messages.stream().map(sent -> sent.getMessage().getMessageId()).toList();
  }

  @Override
  public synchronized List<CancelOutcome> cancelScheduled(
      String routingKey, List<String> messageIds, String exchange) {
    return messageIds.stream().map(id -> timers.cancel(exchange, routingKey, id)).toList();
  }

  /** The client's clock. It starts at the real time, and only {@link #advance} moves it. */
  public synchronized Instant now() {
    return timers.now();
  }

  /** Moves the clock, and publishes the scheduled messages that become due. */
  public synchronized void advance(Duration duration) {
    timers.advance(Durations.notNegative("duration", duration));
  }

  /** What has been published, oldest first. A scheduled message is added when it is due. */
  public synchronized List<FollowUp> published() {
    return List.copyOf(published);
  }

  /** The scheduled messages that are still waiting, soonest first. */
  public synchronized List<FollowUp> scheduled() {
    return timers.waiting().stream().map(TestMessage::followUp).toList();
  }

  /** The messages that were rejected, or that failed their last attempt. */
  public synchronized List<Message> deadLettered() {
    return List.copyOf(deadLettered);
  }

  /**
   * Runs the handler on this thread, once for each message of the queue that is ready now. It
   * returns the settlements, and applies them as a gateway would, except that a retry with no delay
   * is ready for the next run.
   */
  public List<Settlement> run(String queue, Handler handler) {
    Objects.requireNonNull(handler, "handler");
    var settlements = new ArrayList<Settlement>();
    for (var delivery : takeReady(queue)) {
      var message = handOut(delivery);
      if (message != null) {
        // With no lock held, since the handler's other threads may use this client.
        settlements.add(message.handleWith(handler));
        settle(delivery, message);
      }
    }
    return List.copyOf(settlements);
  }

  private void accept(io.ackgate.v1.Publication sent) {
    if (sent.getMessage().getMessageId().isEmpty()) {
      var message = sent.getMessage().toBuilder().setMessageId(UUID.randomUUID().toString());
      sent = sent.toBuilder().setMessage(message).build();
    }
    if (sent.hasDelay() || sent.hasDeliverAt()) {
      timers.schedule(sent);
    } else {
      route(sent);
    }
  }

  private void route(io.ackgate.v1.Publication sent) {
    published.add(TestMessage.followUp(sent));
    if (sent.getExchange().isEmpty()) {
      var delivery = TestMessage.deliveryOf(sent).setDedupKey(sent.getMessage().getMessageId());
      queued.add(new Queued(delivery.setAttempt(1), now()));
    }
  }

  private synchronized List<Delivery.Builder> takeReady(String queue) {
    var ready =
        queued.stream()
            .filter(each -> each.delivery().getRoutingKey().equals(queue))
            .filter(each -> !each.readyAt().isAfter(now()))
            .toList();
    queued.removeAll(Set.copyOf(ready));
    return ready.stream().map(Queued::delivery).toList();
  }

  /** Returns null for a duplicate of a message that is done. */
  private synchronized TestMessage handOut(Delivery.Builder delivery) {
    if (done.contains(new DoneKey(delivery.getRoutingKey(), delivery.getDedupKey()))) {
      return null;
    }
    return new TestMessage(delivery.setLeaseId(UUID.randomUUID().toString()).setFence(++lastFence));
  }

  private synchronized void settle(Delivery.Builder delivery, TestMessage message) {
    var settlement = message.settlement();
    var action = settlement.action();
    boolean failed = action == Action.RETRY;
    if (action == Action.ACK) {
      done.add(new DoneKey(delivery.getRoutingKey(), delivery.getDedupKey()));
      message.lease.followUps().forEach(this::accept);
    } else if (action == Action.REJECT || (failed && delivery.getAttempt() >= maxAttempts)) {
      deadLettered.add(message.message());
    } else if (action != Action.DISCARD) {
      message.checkpoints().forEach(saved -> delivery.setCheckpoint(ByteString.copyFrom(saved)));
      if (failed) {
        delivery.setAttempt(delivery.getAttempt() + 1).setLastFailure(settlement.reason());
      }
      var delay = Objects.requireNonNullElse(settlement.delay(), Duration.ZERO);
      queued.add(new Queued(delivery.setRedelivered(true), now().plus(delay)));
    }
  }
}
