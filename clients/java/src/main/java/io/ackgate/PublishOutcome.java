package io.ackgate;

/** Whether the broker took a published message. */
public enum PublishOutcome {
  /** The broker has taken responsibility for it. */
  CONFIRMED,
  /** No queue is bound to take it. */
  UNROUTABLE,
  /** The broker declined it: a full queue or a missing exchange, for example. */
  REFUSED,
  /** No answer came. Send it again under the same ID. */
  UNKNOWN,
  /** An {@link PublishOption#ORDERED} publish stopped before this message. */
  NOT_SENT;

  static PublishOutcome of(io.ackgate.v1.PublishResult result) {
    return switch (result.getOutcome()) {
      case PUBLISH_OUTCOME_CONFIRMED -> CONFIRMED;
      case PUBLISH_OUTCOME_UNROUTABLE -> UNROUTABLE;
      case PUBLISH_OUTCOME_REFUSED -> REFUSED;
      case PUBLISH_OUTCOME_NOT_SENT -> NOT_SENT;
      default -> UNKNOWN;
    };
  }
}
