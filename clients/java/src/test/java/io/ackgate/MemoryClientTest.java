package io.ackgate;

import static io.ackgate.CancelOutcome.CANCELLED;
import static io.ackgate.CancelOutcome.NOT_FOUND;
import static io.ackgate.CancelOutcome.TOO_LATE;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;

class MemoryClientTest {
  private static final Duration MINUTE = Duration.ofMinutes(1);

  private final MemoryClient client = new MemoryClient();

  private static Publication job(String id) {
    return Publication.toQueue("jobs").messageId(id);
  }

  private static List<String> ids(List<TestMessage.FollowUp> sent) {
    return sent.stream().map(each -> each.message().messageId()).toList();
  }

  @Test
  void itRecordsWhatIsPublishedAndRoutesOnlyTheDefaultExchange() throws Exception {
    var id = client.publish(Publication.toExchange("shop", "jobs").text("first"));

    assertEquals(List.of(id), ids(client.published()));
    assertEquals("first", client.published().get(0).message().text());
    assertEquals(List.of(), client.run("jobs", message -> {}));
  }

  @Test
  void badArgumentsAreRefused() {
    var list = List.of(job("a"), job("b").delay(MINUTE));
    assertThrows(IllegalArgumentException.class, () -> client.publish(list, PublishOption.ORDERED));
    assertEquals(List.of(), client.published());
    assertThrows(IllegalArgumentException.class, () -> client.advance(MINUTE.negated()));
    assertThrows(IllegalArgumentException.class, () -> new MemoryClient(0));
  }

  @Test
  void scheduledMessagesArePublishedWhenTheyAreDue() throws Exception {
    client.publish(job("replaced").delay(Duration.ofSeconds(1)));
    client.publish(job("replaced").delay(Duration.ofHours(1)));
    client.publish(job("sooner").deliverAt(client.now().plus(MINUTE)));
    client.publish(job("past").deliverAt(client.now().minus(MINUTE)));
    client.advance(MINUTE.minusNanos(1));
    assertEquals(List.of("past"), ids(client.published()));
    assertEquals(List.of("sooner", "replaced"), ids(client.scheduled()));

    client.advance(Duration.ofMinutes(59).plusNanos(1));
    assertEquals(List.of("past", "sooner", "replaced"), ids(client.published()));
    assertEquals(List.of(), client.scheduled());
  }

  @Test
  void cancellationsAreAnsweredTruthfully() throws Exception {
    client.publish(List.of(job("a").delay(MINUTE), job("b").delay(MINUTE)));
    assertEquals(NOT_FOUND, client.cancelScheduled("jobs", "a", "shop"));
    assertEquals(
        List.of(CANCELLED, CANCELLED, NOT_FOUND),
        client.cancelScheduled("jobs", List.of("a", "a", "c")));
    client.advance(MINUTE);
    assertEquals(List.of(CANCELLED, TOO_LATE), client.cancelScheduled("jobs", List.of("a", "b")));
    assertEquals(List.of("b"), ids(client.published()));

    client.publish(job("a").delay(MINUTE));
    client.advance(Duration.ofDays(1));
    assertEquals(List.of(TOO_LATE, NOT_FOUND), client.cancelScheduled("jobs", List.of("a", "b")));
  }

  @Test
  void aJobKeepsItsProgressBetweenRuns() throws Exception {
    var seen = new ArrayList<List<?>>();
    Handler handler =
        message -> {
          seen.add(
              List.of(
                  message.attempt(),
                  message.checkpointText(),
                  message.lastFailure(),
                  message.fence()));
          message.saveCheckpoint("saved");
          message.publishOnAck(Publication.toQueue("next").messageId("after-" + seen.size()));
          if (seen.size() == 1) {
            throw new IOException("busy");
          } else if (seen.size() == 2) {
            throw new Snooze(MINUTE, "snoozed".getBytes(StandardCharsets.UTF_8));
          }
        };
    client.publish(job("job"));

    assertEquals(Action.RETRY, client.run("jobs", handler).get(0).action());
    assertEquals(Action.SNOOZE, client.run("jobs", handler).get(0).action());
    assertEquals(List.of(), client.run("jobs", handler));
    client.advance(MINUTE);
    assertEquals(Action.ACK, client.run("jobs", handler).get(0).action());

    assertEquals(
        List.of(
            List.of(1, "", "", 1L),
            List.of(2, "saved", "busy", 2L),
            List.of(2, "snoozed", "busy", 3L)),
        seen);
    assertEquals(List.of("job", "after-3"), ids(client.published()));
    client.publish(job("job"));
    assertEquals(List.of(), client.run("jobs", handler));
  }

  @Test
  void rejectionsAndLastAttemptsAreDeadLettered() throws Exception {
    var strict = new MemoryClient(2);
    strict.publish(List.of(job("fails"), job("rejected"), job("discarded")));
    Handler handler =
        message -> {
          switch (message.messageId()) {
            case "rejected" -> throw new Reject("no");
            case "discarded" -> throw new Discard();
            default -> throw new IOException("no");
          }
        };
    for (int ready : List.of(3, 1, 0)) {
      assertEquals(ready, strict.run("jobs", handler).size());
    }
    assertEquals(
        List.of("rejected", "fails"),
        strict.deadLettered().stream().map(Message::messageId).toList());
  }

  @Test
  void aHandlerCanUseItsClient() throws Exception {
    client.publish(job("first"));
    client.run(
        "jobs",
        message -> {
          client.publish(job("second"));
          message.publishOnAck(Publication.toQueue("jobs").delay(MINUTE));
        });

    assertEquals(List.of("first", "second"), ids(client.published()));
    assertFalse(ids(client.scheduled()).get(0).isEmpty());
  }
}
