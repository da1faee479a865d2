package io.ackgate;

import com.google.protobuf.ByteString;

/** Thrown by a handler to say what becomes of its message. */
public abstract sealed class SettlementException extends RuntimeException
    permits Retry, Reject, Requeue, Discard, Snooze {
  private static final long serialVersionUID = 1;

  final Settlement settlement;

  /** Null if there is none. */
  final ByteString checkpoint;

  SettlementException(Settlement settlement) {
    this(settlement, null);
  }

  SettlementException(Settlement settlement, ByteString checkpoint) {
    super(settlement.reason(), null, true, false);
    this.settlement = settlement;
    this.checkpoint = checkpoint;
  }
}
