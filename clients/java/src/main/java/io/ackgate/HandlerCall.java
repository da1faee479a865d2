package io.ackgate;

import com.google.protobuf.ByteString;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;

/** One call of a handler, on the thread that runs it. */
final class HandlerCall {
  private final List<Lease> leases;

  /** Set only while the handler runs, so that no interrupt reaches the thread's next task. */
  private Thread thread;

  /** The checkpoint that the handler's exception carries, or null. */
  private ByteString checkpoint;

  HandlerCall(List<Lease> leases) {
    this.leases = leases;
  }

  static BatchHandler single(Handler handler) {
    Objects.requireNonNull(handler, "handler");
    return messages -> handler.handle(messages.get(0));
  }

  /** Calls the handler, and settles what it leaves unsettled. */
  void run(BatchHandler handler) {
    var settlement = call(handler);
    leases.forEach(lease -> settle(lease, settlement));
  }

  /** As {@link #run}, but if several messages fail, it returns their leases to be run again. */
  List<Lease> runOrGiveBack(BatchHandler handler) {
    var settlement = call(handler);
    boolean failed = settlement.action() == Action.RETRY || settlement.action() == Action.REJECT;
    var again = new ArrayList<Lease>();
    for (var lease : leases) {
      if (failed && leases.size() > 1 && lease.prepareRerun()) {
        again.add(lease);
      } else {
        settle(lease, settlement);
      }
    }
    return again;
  }

  private void settle(Lease lease, Settlement settlement) {
    // After a lease has ended, an ack still marks its key as done, but a nack does nothing.
    if (settlement == Settlement.ACK || !lease.isLost()) {
      lease.settle(settlement, checkpoint);
    }
  }

  private Settlement call(BatchHandler handler) {
    var messages = new Message[leases.size()];
    synchronized (this) {
      thread = Thread.currentThread();
    }
    Runnable watcher = this::interruptIfRevoked;
    for (int i = 0; i < messages.length; i++) {
      messages[i] = leases.get(i).message;
      leases.get(i).call = this;
      leases.get(i).watch(watcher);
    }
    try {
      try {
        handler.handle(List.of(messages));
      } finally {
        synchronized (this) {
          thread = null;
        }
        Thread.interrupted();
      }
      return Settlement.ACK;
    } catch (Throwable failure) {
      var chosen = Failures.findNack(failure);
      if (chosen == null) {
        if (!(failure instanceof InterruptedException && onlyRevokedLeft())) {
          Log.warn("the handler failed on " + subject(), failure);
        }
        return new Settlement(Action.RETRY, Failures.describe(failure), null);
      }
      if (!chosen.settlement.reason().isEmpty()) {
        Log.warn(
            subject() + ": " + chosen.settlement.action() + " " + Log.quote(chosen.getMessage()));
      }
      if (leases.size() == 1) {
        checkpoint = chosen.checkpoint;
      } else if (chosen.checkpoint != null) {
        Log.warn(subject() + ": the checkpoint is left out, since it cannot belong to a batch");
      }
      return chosen.settlement;
    }
  }

  /**
   * Fails the attempt if the handler is in {@code System.exit}, which never returns, and reports
   * whether it was. A shutdown hook that stops the consumer would otherwise count no attempt.
   */
  boolean failIfExiting() {
    synchronized (this) {
      if (thread == null || Arrays.stream(thread.getStackTrace()).noneMatch(HandlerCall::isExit)) {
        return false;
      }
      thread = null;
    }
    var settlement = new Settlement(Action.RETRY, "the handler called System.exit", null);
    Log.warn(subject() + ": " + settlement.reason());
    leases.forEach(lease -> lease.settle(settlement));
    return true;
  }

  private static boolean isExit(StackTraceElement frame) {
    return frame.getClassName().equals("java.lang.Runtime") && frame.getMethodName().equals("exit");
  }

  private synchronized void interruptIfRevoked() {
    if (thread != null && onlyRevokedLeft()) {
      thread.interrupt();
      thread = null;
    }
  }

  private boolean onlyRevokedLeft() {
    boolean revoked = false;
    // Backwards, because handlers settle from the front and an active lease ends the search.
    for (int i = leases.size() - 1; i >= 0; i--) {
      var lease = leases.get(i);
      if (lease.isActive()) {
        return false;
      }
      revoked |= lease.settlement() == null;
    }
    return revoked;
  }

  private String subject() {
    var first = leases.get(0).message;
    return leases.size() == 1 ? first.toString() : first + " and " + (leases.size() - 1) + " more";
  }
}
