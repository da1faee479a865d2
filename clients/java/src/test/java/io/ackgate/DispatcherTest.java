package io.ackgate;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import java.time.Duration;
import java.time.temporal.ChronoUnit;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.Semaphore;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

@Timeout(60)
class DispatcherTest {
  @Test
  void slowHandlersFillEverySlotAndNoMore() throws Exception {
    var started = new Semaphore(0);
    var finish = new CountDownLatch(1);
    var dispatcher =
        new Dispatcher(
            batch -> {
              started.release();
              finish.await();
            },
            20,
            Batching.NONE,
            Dispatcher.SHARED_POOL);
    dispatcher.offer(Leases.of(50));
    started.acquire(20);
    assertFalse(dispatcher.hasWork());

    dispatcher.resize(30);
    started.acquire(10);
    dispatcher.close();
    assertEquals(20, dispatcher.withdraw(lease -> true).size());
    assertFalse(dispatcher.idle.isDone());
    finish.countDown();
    dispatcher.idle.get();
  }

  @Test
  void anErrorSplitsABatchAndAnInterruptDoesNotReachTheNextHalf() {
    var leases = Leases.of(4);
    var bad = leases.get(1).message;
    BatchHandler handler =
        batch -> {
          assertFalse(Thread.currentThread().isInterrupted());
          if (batch.contains(bad)) {
            Thread.currentThread().interrupt();
            throw new StackOverflowError();
          }
        };
    new Dispatcher(handler, 1, new Batching(4, Duration.ZERO, true), Dispatcher.SHARED_POOL)
        .offer(leases);

    leases.forEach(lease -> lease.outcome.join());
    assertEquals(
        List.of(Action.ACK, Action.RETRY, Action.ACK, Action.ACK),
        leases.stream().map(lease -> lease.settlement().action()).toList());
  }

  @Test
  void aWaitOfAnyLengthEndsWhenTheBatchIsFull() throws Exception {
    var sizes = new LinkedBlockingQueue<Integer>();
    var batching = new Batching(3, ChronoUnit.FOREVER.getDuration(), false);
    var dispatcher =
        new Dispatcher(batch -> sizes.add(batch.size()), 1, batching, Dispatcher.SHARED_POOL);
    var leases = Leases.of(3);
    leases.forEach(lease -> lease.arrivedAt = System.nanoTime());

    dispatcher.offer(leases.subList(0, 2));
    assertFalse(dispatcher.hasWork());
    dispatcher.offer(leases.subList(2, 3));
    assertEquals(3, sizes.take());
  }

  @Test
  void noMessageIsLeftWaitingWhileSlotsAreFree() {
    var dispatcher =
        new Dispatcher(
            batch -> {}, 3, new Batching(2, Duration.ZERO, false), Dispatcher.SHARED_POOL);
    for (int round = 0; round < 2000; round++) {
      var leases = Leases.of(1 + round % 7);
      dispatcher.offer(leases);
      leases.forEach(lease -> assertEquals(Outcome.OK, lease.outcome.join()));
    }
  }
}
