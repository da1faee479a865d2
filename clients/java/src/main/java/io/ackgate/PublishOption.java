package io.ackgate;

/** Changes how a list of messages is published. */
public enum PublishOption {
  /**
   * A later message never overtakes an earlier one that is sent again, and nothing is sent after a
   * message that is refused or unroutable.
   */
  ORDERED
}
