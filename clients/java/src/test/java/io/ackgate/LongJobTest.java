package io.ackgate;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;

class LongJobTest {
  private static final Duration MINUTE = Duration.ofMinutes(1);

  private static void transcode(Message message) throws InterruptedException {
    for (int part = Integer.parseInt("0" + message.checkpointText()) + 1; part <= 3; part++) {
      if (message.isStopping()) {
        throw new Requeue(Integer.toString(part).getBytes(UTF_8));
      }
      message.saveCheckpoint(Integer.toString(part));
    }
    message.publishOnAck(
        next().text(message.checkpointText() + " under " + message.fence()).delay(MINUTE));
  }

  private static TestMessage job() {
    return TestMessage.of(Publication.toQueue("videos"));
  }

  private static Publication next() {
    return Publication.toQueue("notify");
  }

  private static List<String> checkpoints(TestMessage job) {
    return job.checkpoints().stream().map(bytes -> new String(bytes, UTF_8)).toList();
  }

  @Test
  void aJobResumesFromItsCheckpointAndPublishesWithItsAck() {
    var job = job().withCheckpoint("1").withFence(7);
    assertEquals(Action.ACK, job.handleWith(LongJobTest::transcode).action());
    assertEquals(List.of("2", "3"), checkpoints(job));
    var followUp = job.followUps().get(0);
    assertEquals("3 under 7", followUp.message().text());
    assertEquals("", followUp.message().messageId());
    assertEquals(MINUTE, followUp.delay());
  }

  @Test
  void aStoppingJobRequeuesWithItsCheckpoint() {
    var job = job();
    job.stop();
    assertEquals(Action.REQUEUE, job.handleWith(LongJobTest::transcode).action());
    assertEquals(List.of("1"), checkpoints(job));
  }

  @Test
  void aBatchsSnoozeSendsNeitherItsCheckpointNorFollowUps() {
    var first = job();
    BatchHandler handler =
        batch -> {
          batch.get(0).publishOnAck(next());
          throw new Snooze(MINUTE, new byte[1]);
        };
    var snooze = new Settlement(Action.SNOOZE, "", MINUTE);
    assertEquals(List.of(snooze, snooze), TestMessage.handleBatch(handler, first, job()));
    assertEquals(List.of(), first.checkpoints());
    assertEquals(List.of(), first.followUps());
  }

  @Test
  void aBadSaveFailsAtTheCall() {
    var job = job();
    var message = job.message();
    assertThrows(IllegalArgumentException.class, () -> message.saveCheckpoint(""));
    assertThrows(IllegalArgumentException.class, () -> message.saveCheckpoint(new byte[65_537]));
    job.revoke();
    assertThrows(LeaseLostException.class, () -> message.saveCheckpoint("1"));
    assertNull(job.settlement());
    message.ack();
    assertThrows(IllegalStateException.class, () -> message.saveCheckpoint("1"));
  }

  @Test
  void aBadFollowUpFailsAtTheCall() {
    var message = job().message();
    for (var bad :
        List.of(
            Publication.toQueue("é".repeat(128)),
            next().priority(256),
            next().header("a", List.of(Double.NaN)),
            next().deliverAt(Instant.now().plus(Duration.ofDays(367))),
            next().allowUnroutable(),
            next().body(new byte[1 << 20]))) {
      assertThrows(IllegalArgumentException.class, () -> message.publishOnAck(bad));
    }
    for (int i = 0; i < 100; i++) {
      message.publishOnAck(next());
    }
    assertThrows(IllegalArgumentException.class, () -> message.publishOnAck(next()));
    message.ack();
    assertThrows(IllegalStateException.class, () -> message.publishOnAck(next()));
  }

  @Test
  void aBadScheduleIsRefused() {
    assertThrows(IllegalArgumentException.class, () -> next().delay(Duration.ofDays(367)));
    assertThrows(
        IllegalArgumentException.class, () -> next().delay(MINUTE).deliverAt(Instant.now()));
    assertThrows(
        IllegalArgumentException.class,
        () -> new Publisher(List.of(next().delay(MINUTE)), PublishOption.ORDERED));
  }

  @Test
  void aSettlementWithFollowUpsOrACheckpointHasItsOwnRequest() {
    var leases = Leases.of(6);
    leases.get(0).message.publishOnAck(next());
    leases.get(1).message.publishOnAck(next());
    leases.get(2).message.requeueWithCheckpoint(new byte[1]);
    leases.get(3).message.requeue();
    leases.forEach(lease -> lease.message.ack());
    var sizes = Request.settlements(leases).stream().map(request -> request.leases().size());
    assertEquals(List.of(1, 1, 1, 1, 2), sizes.toList());
  }

  @Test
  void aSettlementWaitsForASaveThatIsUnderWay() {
    var sent = new ArrayList<Lease>();
    var outbox = new Outbox(Runnable::run, sent::addAll);
    var leases = Leases.of(2);
    var saved = new CompletableFuture<Void>();
    leases.get(0).queueSave(saved);
    leases.forEach(outbox::add);
    assertEquals(List.of(leases.get(1)), sent);
    saved.complete(null);
    assertEquals(List.of(leases.get(1), leases.get(0)), sent);
  }
}
