package io.ackgate;

import io.ackgate.v1.CancelResult;
import io.grpc.Status;

/** What became of a scheduled message that was to be cancelled. */
public enum CancelOutcome {
  /** It will never be published. */
  CANCELLED,
  /** It has been published, or is being published. */
  TOO_LATE,
  /** No such message is known on this exchange and routing key. */
  NOT_FOUND;

  static CancelOutcome of(CancelResult result) {
    return switch (result.getOutcome()) {
      case CANCEL_OUTCOME_CANCELLED -> CANCELLED;
      case CANCEL_OUTCOME_TOO_LATE -> TOO_LATE;
      case CANCEL_OUTCOME_NOT_FOUND -> NOT_FOUND;
      default ->
          throw new AckgateException(
              Status.UNKNOWN.withDescription("this library does not know the gateway's outcome"));
    };
  }
}
