package io.ackgate;

import java.time.Duration;

/** Thrown by a handler for a failed attempt, as any exception is, but it can name a delay. */
public final class Retry extends SettlementException {
  private static final long serialVersionUID = 1;

  /** Retries after the queue's delay. */
  public Retry(String reason) {
    this(reason, null);
  }

  /** Retries after at least {@code delay}, which may be up to 30 days. */
  public Retry(String reason, Duration delay) {
    super(new Settlement(Action.RETRY, reason, delay));
  }

  /** The same, and saves a checkpoint as {@link Requeue#Requeue(byte[])} does. */
  public Retry(String reason, Duration delay, byte[] checkpoint) {
    super(new Settlement(Action.RETRY, reason, delay), Checkpoints.check(checkpoint));
  }
}
