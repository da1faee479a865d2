package io.ackgate;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.Predicate;

/** The messages that have not started, and the slots that they wait for. */
final class Inbox {
  /** Completes once it is closed and every slot is free. */
  final CompletableFuture<Void> idle = new CompletableFuture<>();

  private final ArrayDeque<Lease> waiting = new ArrayDeque<>();
  private int slots;
  private int taken;
  private boolean closed;

  Inbox(int slots) {
    this.slots = slots;
  }

  /** Returns false, and takes none, if it is closed. */
  synchronized boolean offer(List<Lease> leases) {
    if (!closed) {
      waiting.addAll(leases);
      notifyAll();
    }
    return !closed;
  }

  synchronized List<Lease> withdraw(Predicate<Lease> which) {
    var withdrawn = waiting.stream().filter(which).toList();
    waiting.removeIf(which);
    return withdrawn;
  }

  synchronized boolean hasWork() {
    return !closed && taken < slots && !waiting.isEmpty();
  }

  /** Takes one slot with up to {@code max} messages, or nothing. */
  synchronized List<Lease> poll(int max) {
    if (!hasWork()) {
      return List.of();
    }
    taken++;
    var leases = new ArrayList<Lease>(Math.min(max, waiting.size()));
    while (leases.size() < max && !waiting.isEmpty()) {
      leases.add(waiting.remove());
    }
    return leases;
  }

  /** As {@link #poll}, for one message, but waits until there is one or it is closed. */
  synchronized List<Lease> await(long nanos) throws InterruptedException {
    long start = System.nanoTime();
    for (long left = nanos; left > 0 && !closed && !hasWork(); ) {
      TimeUnit.NANOSECONDS.timedWait(this, left);
      left = nanos - (System.nanoTime() - start);
    }
    return poll(1);
  }

  synchronized void freeSlot() {
    taken--;
    changed();
  }

  synchronized void setSlots(int newSlots) {
    slots = newSlots;
    changed();
  }

  synchronized void close() {
    closed = true;
    changed();
  }

  private void changed() {
    notifyAll();
    if (closed && taken == 0) {
      idle.complete(null);
    }
  }
}
