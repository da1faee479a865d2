package io.ackgate;

/** Thrown by a handler to give back a message that it has not started on. */
public final class Requeue extends SettlementException {
  private static final long serialVersionUID = 1;

  /** No attempt is counted. */
  public Requeue() {
    super(Settlement.REQUEUE);
  }
}
