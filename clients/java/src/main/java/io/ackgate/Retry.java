package io.ackgate;

import java.time.Duration;

/** Thrown by a handler for a failed attempt, as any exception is, but it can name a delay. */
public final class Retry extends SettlementException {
  private static final long serialVersionUID = 1;

  /** Retries after the queue's delay. */
  public Retry(String reason) {
    this(reason, null);
  }

  /** Retries after at least {@code delay}, which may be up to 24 hours. */
  public Retry(String reason, Duration delay) {
    super(new Settlement(Action.RETRY, reason, delay));
  }
}
