package io.ackgate;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Predicate;

/**
 * Gives deliveries to the user's code as slots come free. It is called from any thread.
 *
 * <p>It starts one worker thread at a time, and each starts the next when it takes a message. So
 * slow handlers soon fill every slot, while quick ones run back to back on a few threads.
 */
final class Dispatcher {
  /** Its threads are daemons, so a handler that ignores its interrupt cannot hold up an exit. */
  static final Executor SHARED_POOL =
      Executors.newCachedThreadPool(
          task -> {
            var thread = new Thread(task, "ackgate-handler");
            thread.setDaemon(true);
            return thread;
          });

  /** Completes once it is closed and every slot is free. */
  final CompletableFuture<Void> idle = new CompletableFuture<>();

  private final BatchHandler handler;
  private final Batching batching;
  private final Executor executor;
  private final AtomicBoolean startingWorker = new AtomicBoolean();

  // This object's lock guards these.
  private final ArrayDeque<Lease> waiting = new ArrayDeque<>();
  private int slots;
  private int taken;

  /** The halves of failed batches that have not started. They are here so as to be withdrawn. */
  private final Set<Lease> awaitingRerun = new LinkedHashSet<>();

  /** Below the batch size if the gateway's prefetch would never let a batch reach that. */
  private int fullBatch;

  private boolean timerIsSet;
  private boolean paused;
  private boolean closed;

  /** A null handler means manual mode, where the user's threads call {@link #take}. */
  Dispatcher(BatchHandler handler, int concurrency, Batching batching, Executor executor) {
    this.handler = handler;
    this.batching = batching;
    this.executor = executor;
    slots = concurrency;
    fullBatch = batching.size();
  }

  /** Returns false, and takes none, if it is closed or paused. */
  boolean offer(List<Lease> leases) {
    synchronized (this) {
      if (closed || paused) {
        return false;
      }
      waiting.addAll(leases);
      notifyAll();
    }
    dispatch();
    return true;
  }

  /** Removes the leases that match and have not started. */
  synchronized List<Lease> withdraw(Predicate<Lease> which) {
    var withdrawn = new ArrayList<>(awaitingRerun);
    withdrawn.addAll(waiting);
    withdrawn.removeIf(which.negate());
    awaitingRerun.removeIf(which);
    waiting.removeIf(which);
    return withdrawn;
  }

  void requeueWaiting(Predicate<Lease> which) {
    withdraw(which).forEach(lease -> lease.settle(Settlement.REQUEUE));
  }

  void resize(int concurrency) {
    synchronized (this) {
      slots = concurrency;
      changed();
    }
    dispatch();
  }

  /** Takes the prefetch that the gateway has set. */
  void granted(int prefetch) {
    synchronized (this) {
      fullBatch = Math.min(batching.size(), prefetch);
    }
    dispatch();
  }

  /** A pause returns the leases that have not started. */
  synchronized List<Lease> setPaused(boolean pauses) {
    paused = pauses;
    return withdraw(lease -> pauses);
  }

  synchronized boolean isPaused() {
    return paused;
  }

  synchronized int prefetch() {
    return (int) Math.min((long) slots * batching.size(), Integer.MAX_VALUE);
  }

  /**
   * Waits for manual mode's next message, which keeps its slot until it is settled or revoked.
   * Returns null after the timeout, or once it is closed.
   */
  Message take(long timeoutNanos) throws InterruptedException {
    var leases = await(timeoutNanos);
    if (leases.isEmpty()) {
      return null;
    }
    var freed = new AtomicBoolean();
    var lease = leases.get(0);
    lease.watch(
        () -> {
          if (!freed.getAndSet(true)) {
            freeSlot();
          }
        });
    return lease.message;
  }

  synchronized void freeSlot() {
    taken--;
    changed();
  }

  synchronized void close() {
    closed = true;
    changed();
  }

  synchronized boolean hasWork() {
    return !closed && taken < slots && !waiting.isEmpty() && !waitsToFill();
  }

  /** If the next batch must wait, this also sets a timer for the end of that. */
  private boolean waitsToFill() {
    if (waiting.size() >= fullBatch) {
      return false;
    }
    long waited = System.nanoTime() - waiting.element().arrivedAt;
    long left = TimeUnit.NANOSECONDS.convert(batching.maxWait()) - waited;
    // A timer that is already set was for an earlier message, so it is not late for this one.
    if (left > 0 && !timerIsSet) {
      timerIsSet = true;
      CompletableFuture.delayedExecutor(left, TimeUnit.NANOSECONDS, Runnable::run)
          .execute(this::timerFired);
    }
    return left > 0;
  }

  private void timerFired() {
    synchronized (this) {
      timerIsSet = false;
    }
    dispatch();
  }

  private void dispatch() {
    if (handler != null
        && !startingWorker.get()
        && hasWork()
        && startingWorker.compareAndSet(false, true)) {
      try {
        executor.execute(this::work);
      } catch (RuntimeException | OutOfMemoryError error) {
        startingWorker.set(false);
        Log.warn("could not start another handler", error);
      }
    }
  }

  private void work() {
    startingWorker.set(false);
    for (var leases = poll(); !leases.isEmpty(); leases = poll()) {
      try {
        dispatch();
        if (batching.splitsFailed()) {
          runAndSplit(leases);
        } else {
          new HandlerCall(leases).run(handler);
        }
      } finally {
        freeSlot();
      }
    }
  }

  private void runAndSplit(List<Lease> leases) {
    if (leases.isEmpty()) {
      return;
    }
    var failed = new HandlerCall(leases).runOrGiveBack(handler);
    if (holdForRerun(failed)) {
      int middle = failed.size() / 2;
      runAndSplit(takeForRerun(failed.subList(0, middle)));
      runAndSplit(takeForRerun(failed.subList(middle, failed.size())));
    } else {
      failed.forEach(lease -> lease.settle(Settlement.REQUEUE));
    }
  }

  private synchronized boolean holdForRerun(List<Lease> leases) {
    if (closed || paused) {
      return false;
    }
    awaitingRerun.addAll(leases);
    return true;
  }

  /** Takes those that were not withdrawn. Once it is closed, it leaves them for the stop. */
  private synchronized List<Lease> takeForRerun(List<Lease> half) {
    var leases = new ArrayList<Lease>();
    for (var lease : half) {
      if (!closed && awaitingRerun.remove(lease) && lease.isActive()) {
        leases.add(lease);
      }
    }
    return leases;
  }

  /** Takes one slot with up to a batch of messages, or nothing. */
  private synchronized List<Lease> poll() {
    if (!hasWork()) {
      return List.of();
    }
    taken++;
    var leases = new ArrayList<Lease>(Math.min(batching.size(), waiting.size()));
    while (leases.size() < batching.size() && !waiting.isEmpty()) {
      leases.add(waiting.remove());
    }
    return leases;
  }

  private synchronized List<Lease> await(long nanos) throws InterruptedException {
    long start = System.nanoTime();
    for (long left = nanos; left > 0 && !closed && !hasWork(); ) {
      TimeUnit.NANOSECONDS.timedWait(this, left);
      left = nanos - (System.nanoTime() - start);
    }
    return poll();
  }

  private void changed() {
    notifyAll();
    if (closed && taken == 0) {
      idle.complete(null);
    }
  }
}
