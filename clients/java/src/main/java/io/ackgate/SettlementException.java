package io.ackgate;

/** Thrown by a handler to say what becomes of its message. */
public abstract sealed class SettlementException extends RuntimeException
    permits Retry, Reject, Requeue, Discard {
  private static final long serialVersionUID = 1;

  final Settlement settlement;

  SettlementException(Settlement settlement) {
    super(settlement.reason(), null, true, false);
    this.settlement = settlement;
  }
}
