package io.ackgate;

import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.Executor;
import java.util.function.Consumer;

/**
 * Passes settled leases to the loop. Those settled before it next runs go in one batch, but one
 * that is still saving a checkpoint waits for that.
 */
final class Outbox {
  private final Executor loop;
  private final Consumer<List<Lease>> sink;
  private List<Lease> leases = new ArrayList<>();

  /** Only the loop uses it. */
  private final Set<Lease> awaitingSave = new HashSet<>();

  Outbox(Executor loop, Consumer<List<Lease>> sink) {
    this.loop = loop;
    this.sink = sink;
  }

  void add(Lease lease) {
    boolean first;
    synchronized (this) {
      first = leases.isEmpty();
      leases.add(lease);
    }
    if (first) {
      loop.execute(this::flush);
    }
  }

  /** Only the loop calls it. */
  void flush() {
    List<Lease> gathered;
    synchronized (this) {
      if (leases.isEmpty()) {
        return;
      }
      gathered = leases;
      leases = new ArrayList<>();
    }
    gathered.removeIf(this::deferIfSaving);
    sink.accept(gathered);
  }

  /** Whether a settlement is waiting for a save. Only the loop calls it. */
  boolean awaitsSaves() {
    return !awaitingSave.isEmpty();
  }

  /** Removes the leases that are waiting for a save. Only the loop calls it. */
  List<Lease> abandon() {
    var abandoned = List.copyOf(awaitingSave);
    awaitingSave.clear();
    return abandoned;
  }

  private boolean deferIfSaving(Lease lease) {
    var save = lease.pendingSave();
    if (save == null) {
      return false;
    }
    awaitingSave.add(lease);
    save.thenRunAsync(
        () -> {
          if (awaitingSave.remove(lease)) {
            sink.accept(List.of(lease));
          }
        },
        loop);
    return true;
  }
}
