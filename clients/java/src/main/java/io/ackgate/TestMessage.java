package io.ackgate;

import com.google.protobuf.ByteString;
import io.ackgate.v1.Delivery;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.time.Instant;
import java.util.Arrays;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;

/**
 * A message for unit tests, which needs no gateway.
 *
 * <pre>{@code
 * var message = TestMessage.of(Publication.toQueue("orders").json(cancelledOrder));
 * assertEquals(Action.REJECT, message.handleWith(handler).action());
 * }</pre>
 */
public final class TestMessage {
  /**
   * A message that was sent with the ack, or published to a {@link MemoryClient}.
   *
   * @param message its address, body and properties
   * @param delay null unless it was scheduled so
   * @param deliverAt null unless it was scheduled so
   */
  public record FollowUp(Message message, Duration delay, Instant deliverAt) {}

  /** Answers as a gateway would. */
  private final class Owner implements LeaseOwner {
    @Override
    public void settle(Lease lease) {
      if (lease.nackCheckpoint() != null && !lease.isRevoked()) {
        checkpoints.add(lease.nackCheckpoint());
      }
      var ended = lease.settlement().action() == Action.ACK ? Outcome.LATE : Outcome.GONE;
      lease.answer(lease.isRevoked() ? ended : Outcome.OK);
    }

    @Override
    public CompletableFuture<Outcome> extend(Lease lease, Duration duration) {
      return CompletableFuture.completedFuture(lease.isActive() ? Outcome.OK : Outcome.GONE);
    }

    @Override
    public CompletableFuture<Outcome> save(Lease lease, ByteString checkpoint) {
      checkpoints.add(checkpoint);
      return CompletableFuture.completedFuture(Outcome.OK);
    }

    @Override
    public boolean isStopping() {
      return stopping;
    }
  }

  final Lease lease;

  private final Delivery delivery;
  private final List<ByteString> checkpoints = new CopyOnWriteArrayList<>();
  private volatile boolean stopping;

  TestMessage(Delivery.Builder delivery) {
    this.delivery = delivery.build();
    lease = new Lease(new Owner(), delivery.getRoutingKey(), this.delivery);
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
    return new TestMessage(
        deliveryOf(sent)
            .setAttempt(attempt)
            .setRedelivered(attempt > 1)
            .setLastFailure(lastFailure)
            .setOrderKey(orderKey)
            .setDedupKey(sent.getMessage().getMessageId()));
  }

  static Delivery.Builder deliveryOf(io.ackgate.v1.Publication sent) {
    return Delivery.newBuilder()
        .setLeaseId(UUID.randomUUID().toString())
        .setMessage(sent.getMessage())
        .setExchange(sent.getExchange())
        .setRoutingKey(sent.getRoutingKey());
  }

  /** A new test message with the same content, which arrives with this checkpoint. */
  public TestMessage withCheckpoint(byte[] checkpoint) {
    return new TestMessage(delivery.toBuilder().setCheckpoint(ByteString.copyFrom(checkpoint)));
  }

  /** The same, for text in UTF-8. */
  public TestMessage withCheckpoint(String checkpoint) {
    return withCheckpoint(checkpoint.getBytes(StandardCharsets.UTF_8));
  }

  /** A new test message with the same content, which arrives with this fence. */
  public TestMessage withFence(long fence) {
    return new TestMessage(delivery.toBuilder().setFence(fence));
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

  /** The checkpoints that were saved or sent with the nack, oldest first. */
  public List<byte[]> checkpoints() {
    return checkpoints.stream().map(ByteString::toByteArray).toList();
  }

  /** The messages that were sent with the ack. There are none unless it was acked. */
  public List<FollowUp> followUps() {
    return lease.followUps().stream().map(TestMessage::followUp).toList();
  }

  static FollowUp followUp(io.ackgate.v1.Publication sent) {
    var at = sent.getDeliverAt();
    return new FollowUp(
        new TestMessage(deliveryOf(sent)).message(),
        sent.hasDelay() ? Durations.fromProto(sent.getDelay()) : null,
        sent.hasDeliverAt() ? Instant.ofEpochSecond(at.getSeconds(), at.getNanos()) : null);
  }

  /** Makes {@link Message#isStopping} true. */
  public void stop() {
    stopping = true;
  }

  /** Revokes the lease, which interrupts a running handler. */
  public void revoke() {
    lease.revoke();
  }
}
