package io.ackgate;

import io.ackgate.v1.Delivery;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;

/**
 * A message for unit tests, which needs no gateway.
 *
 * <pre>{@code
 * var message = TestMessage.of(Publication.toQueue("orders").json(cancelledOrder));
 * assertEquals(Action.REJECT, message.handleWith(handler).action());
 * }</pre>
 */
public final class TestMessage {
  private static final LeaseOwner NO_GATEWAY =
      new LeaseOwner() {
        @Override
        public void settle(Lease lease) {
          var ended = lease.settlement().action() == Action.ACK ? Outcome.LATE : Outcome.GONE;
          lease.answer(lease.isRevoked() ? ended : Outcome.OK);
        }

        @Override
        public CompletableFuture<Outcome> extend(Lease lease, Duration duration) {
          return CompletableFuture.completedFuture(lease.isActive() ? Outcome.OK : Outcome.GONE);
        }
      };

  final Lease lease;

  private TestMessage(Lease lease) {
    this.lease = lease;
  }

  /** The first delivery of this publication, from a queue named as its routing key. */
  public static TestMessage of(Publication publication) {
    return of(publication, 1, "");
  }

  /** A later attempt at it. */
  public static TestMessage of(Publication publication, int attempt, String lastFailure) {
    return of(publication, attempt, lastFailure, "");
  }

  /** An attempt at it on a queue that keeps order by key. */
  public static TestMessage of(
      Publication publication, int attempt, String lastFailure, String orderKey) {
    var sent = publication.toProto();
    var delivery =
        Delivery.newBuilder()
            .setLeaseId(UUID.randomUUID().toString())
            .setMessage(sent.getMessage())
            .setExchange(sent.getExchange())
            .setRoutingKey(sent.getRoutingKey())
            .setAttempt(attempt)
            .setRedelivered(attempt > 1)
            .setLastFailure(lastFailure)
            .setOrderKey(orderKey)
            .setDedupKey(sent.getMessage().getMessageId());
    return new TestMessage(new Lease(NO_GATEWAY, sent.getRoutingKey(), delivery.build()));
  }

  /** Runs a batch handler on this thread, and returns each message's {@link #settlement}. */
  public static List<Settlement> handleBatch(BatchHandler handler, TestMessage... messages) {
    new HandlerCall(Arrays.stream(messages).map(message -> message.lease).toList()).run(handler);
    return Arrays.stream(messages).map(TestMessage::settlement).toList();
  }

  /** Runs a handler on this thread as a consumer would, and returns the {@link #settlement}. */
  public Settlement handleWith(Handler handler) {
    return handleBatch(HandlerCall.single(handler), this).get(0);
  }

  /** The message, for code that settles it by hand. */
  public Message message() {
    return lease.message;
  }

  /** What the gateway would have been sent, or null if nothing. */
  public Settlement settlement() {
    return lease.settlement();
  }

  /** Revokes the lease, which interrupts a running handler. */
  public void revoke() {
    lease.revoke();
  }
}
