package io.ackgate;

import java.util.List;

/**
 * Publishes and cancels messages. It is an {@link Ackgate}, or in a test a {@link MemoryClient}.
 */
public interface MessagePublisher {
  /**
   * Publishes a message, and returns its ID once the broker has confirmed it.
   *
   * @throws PublishException if it was not confirmed
   */
  default String publish(Publication publication) throws InterruptedException {
    return publish(List.of(publication)).get(0);
  }

  /**
   * Publishes messages, and returns their IDs once the broker has confirmed them all.
   *
   * @throws PublishException if any was not confirmed
   */
  default List<String> publish(List<Publication> publications) throws InterruptedException {
    return publish(publications, new PublishOption[0]);
  }

  /** The same, with options such as {@link PublishOption#ORDERED}. */
  List<String> publish(List<Publication> publications, PublishOption... options)
      throws InterruptedException;

  /** Cancels a message that was scheduled on the default exchange. It is safe to repeat. */
  default CancelOutcome cancelScheduled(String routingKey, String messageId)
      throws InterruptedException {
    return cancelScheduled(routingKey, messageId, "");
  }

  /** The same, for a message that was scheduled on this exchange. */
  default CancelOutcome cancelScheduled(String routingKey, String messageId, String exchange)
      throws InterruptedException {
    return cancelScheduled(routingKey, List.of(messageId), exchange).get(0);
  }

  /** Cancels any number of messages on the default exchange, and returns an outcome for each. */
  default List<CancelOutcome> cancelScheduled(String routingKey, List<String> messageIds)
      throws InterruptedException {
    return cancelScheduled(routingKey, messageIds, "");
  }

  /** The same, for messages that were scheduled on this exchange. */
  List<CancelOutcome> cancelScheduled(String routingKey, List<String> messageIds, String exchange)
      throws InterruptedException;
}
