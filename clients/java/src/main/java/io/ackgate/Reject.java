package io.ackgate;

/** Thrown by a handler to dead-letter a message that can never succeed. */
public final class Reject extends SettlementException {
  private static final long serialVersionUID = 1;

  /** The reason is kept with the dead letter. */
  public Reject(String reason) {
    super(new Settlement(Action.REJECT, reason, null));
  }
}
