package io.ackgate;

/** Works on one message. Its thread is interrupted if the message's lease is revoked. */
@FunctionalInterface
public interface Handler {
  /**
   * Returning acks the message, and an exception retries it. To choose otherwise, throw {@link
   * Retry}, {@link Reject}, {@link Requeue} or {@link Discard}.
   */
  void handle(Message message) throws Exception;
}
