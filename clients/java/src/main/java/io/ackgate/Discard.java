package io.ackgate;

/** Thrown by a handler to throw a message away. */
public final class Discard extends SettlementException {
  private static final long serialVersionUID = 1;

  /** No dead letter is kept. */
  public Discard() {
    super(Settlement.DISCARD);
  }
}
