package io.ackgate;

import java.time.Duration;

/** Thrown by a handler whose work cannot go on yet. No attempt is counted. */
public final class Snooze extends SettlementException {
  private static final long serialVersionUID = 1;

  /** The message comes again after {@code delay}, which may be up to 30 days. */
  public Snooze(Duration delay) {
    super(new Settlement(Action.SNOOZE, "", delay));
  }

  /** The same, and saves a checkpoint as {@link Requeue#Requeue(byte[])} does. */
  public Snooze(Duration delay, byte[] checkpoint) {
    super(new Settlement(Action.SNOOZE, "", delay), Checkpoints.check(checkpoint));
  }
}
