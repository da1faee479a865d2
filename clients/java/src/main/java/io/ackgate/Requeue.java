package io.ackgate;

/** Thrown by a handler to give back a message that it has not started on, or at a stop. */
public final class Requeue extends SettlementException {
  private static final long serialVersionUID = 1;

  /** No attempt is counted. */
  public Requeue() {
    super(Settlement.REQUEUE);
  }

  /**
   * The same, and saves a checkpoint of 1 byte to 64 KiB. That is left out, with a warning in the
   * log, for a batch of several messages or a message with no de-duplication key.
   */
  public Requeue(byte[] checkpoint) {
    super(Settlement.REQUEUE, Checkpoints.check(checkpoint));
  }
}
