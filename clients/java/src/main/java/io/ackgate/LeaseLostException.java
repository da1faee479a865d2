package io.ackgate;

/** A checkpoint was not saved, because the lease has ended. The handler must stop. */
public final class LeaseLostException extends RuntimeException {
  private static final long serialVersionUID = 1;

  LeaseLostException(Message message) {
    super("the lease on " + message + " is gone, so its checkpoint was not saved");
  }
}
