package io.ackgate;

/** Sees the gateway's answer to each settlement. */
@FunctionalInterface
public interface SettlementListener {
  /** Runs on the thread that renews the client's leases, so it must not block. */
  void onSettled(Message message, Action action, Outcome outcome);
}
