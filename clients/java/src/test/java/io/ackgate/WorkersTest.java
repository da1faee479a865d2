package io.ackgate;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Semaphore;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

@Timeout(60)
class WorkersTest {
  @Test
  void slowHandlersFillEverySlotAndNoMore() throws Exception {
    var started = new Semaphore(0);
    var finish = new CountDownLatch(1);
    var inbox = new Inbox(20);
    var workers =
        new Workers(
            inbox,
            batch -> {
              started.release();
              finish.await();
            },
            1,
            Workers.SHARED_POOL);
    inbox.offer(Leases.of(50));
    workers.wake();
    started.acquire(20);
    assertFalse(inbox.hasWork());

    inbox.setSlots(30);
    workers.wake();
    started.acquire(10);
    inbox.close();
    assertEquals(20, inbox.withdraw(lease -> true).size());
    assertFalse(inbox.idle.isDone());
    finish.countDown();
    inbox.idle.get();
  }

  @Test
  void noMessageIsLeftWaitingWhileSlotsAreFree() {
    var inbox = new Inbox(3);
    var workers = new Workers(inbox, batch -> {}, 2, Workers.SHARED_POOL);
    for (int round = 0; round < 2000; round++) {
      var leases = Leases.of(1 + round % 7);
      inbox.offer(leases);
      workers.wake();
      leases.forEach(lease -> assertEquals(Outcome.OK, lease.outcome.join()));
    }
  }
}
