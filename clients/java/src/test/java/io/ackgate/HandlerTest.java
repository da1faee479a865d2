package io.ackgate;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.io.IOException;
import java.lang.reflect.InvocationTargetException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ExecutionException;
import org.junit.jupiter.api.Test;

class HandlerTest {
  private static TestMessage order() {
    return TestMessage.of(Publication.toQueue("orders").text("order"));
  }

  private static Settlement throwing(Exception error) {
    return order()
        .handleWith(
            message -> {
              throw error;
            });
  }

  @Test
  void returningAcks() {
    assertEquals(Action.ACK, order().handleWith(message -> {}).action());
  }

  @Test
  void anExceptionRetriesWithItsText() {
    assertEquals(new Settlement(Action.RETRY, "down", null), throwing(new IOException("down")));
    assertEquals("java.io.IOException", throwing(new IOException()).reason());
  }

  @Test
  void theLibrarysExceptionsChooseTheAction() {
    var minute = Duration.ofMinutes(1);
    assertEquals(new Settlement(Action.RETRY, "busy", minute), throwing(new Retry("busy", minute)));
    assertEquals(new Settlement(Action.REJECT, "bad", null), throwing(new Reject("bad")));
    assertEquals(Action.REQUEUE, throwing(new Requeue()).action());
    assertEquals(Action.DISCARD, throwing(new Discard()).action());
  }

  @Test
  void aChoiceIsFoundInsideWhatWrapsIt() {
    var wrapped = new ExecutionException(new CompletionException(new Reject("bad")));
    assertEquals(new Settlement(Action.REJECT, "bad", null), throwing(wrapped));
    assertEquals("down", throwing(new InvocationTargetException(new IOException("down"))).reason());
  }

  @Test
  void anErrorRetriesWithItsClass() {
    Handler handler =
        message -> {
          throw new NoClassDefFoundError("Bank");
        };
    assertEquals(
        new Settlement(Action.RETRY, "java.lang.NoClassDefFoundError: Bank", null),
        order().handleWith(handler));
  }

  private static final class Unreadable extends Exception {
    private static final long serialVersionUID = 1;

    @Override
    public String getMessage() {
      throw new AssertionError("unreadable");
    }
  }

  @Test
  void anExceptionThatCannotBeReadStillRetries() {
    assertEquals(
        new Settlement(Action.RETRY, Unreadable.class.getName(), null), throwing(new Unreadable()));
    var cycle = new IOException();
    cycle.initCause(new IOException(null, cycle));
    assertEquals(new Settlement(Action.RETRY, "java.io.IOException", null), throwing(cycle));
  }

  @Test
  void theFirstSettlementStands() {
    var order = order();
    assertEquals(Action.REJECT, order.handleWith(message -> message.reject("bad")).action());
    assertEquals(Outcome.OK, order.message().ack().join());
    assertEquals(Action.REJECT, order.settlement().action());
  }

  @Test
  void aReasonIsCutBetweenCharacters() {
    assertEquals("a" + "😀".repeat(255), throwing(new Reject("a" + "😀".repeat(300))).reason());
  }

  @Test
  void aDelayThatWouldEndTheStreamIsRefused() {
    assertThrows(IllegalArgumentException.class, () -> new Retry("", Duration.ofDays(31)));
    assertThrows(IllegalArgumentException.class, () -> new Retry("", Duration.ofSeconds(-1)));
    assertThrows(IllegalArgumentException.class, () -> new Snooze(Duration.ofDays(31)));
    assertThrows(IllegalArgumentException.class, () -> new Snooze(null));
  }

  @Test
  void aRevokedHandlerIsInterruptedAndItsFailureIsNotSent() {
    var order = order();
    assertNull(
        order.handleWith(
            message -> {
              order.revoke();
              Thread.sleep(60_000);
            }));
  }

  @Test
  void aRevokedHandlerThatReturnsStillAcksAndLeavesNoInterrupt() {
    var order = order();
    assertEquals(Action.ACK, order.handleWith(message -> order.revoke()).action());
    assertEquals(Outcome.LATE, order.message().ack().join());
    assertFalse(Thread.interrupted());
  }

  @Test
  void aBatchsFailureSettlesWhatItLeft() {
    var settlements =
        TestMessage.handleBatch(
            batch -> {
              batch.get(0).ack();
              throw new IOException("down");
            },
            order(),
            order());
    assertEquals(
        List.of(Action.ACK, Action.RETRY), settlements.stream().map(Settlement::action).toList());
  }

  @Test
  void aBatchIsInterruptedOnceAllItsUnsettledMessagesAreRevoked() {
    var first = order();
    var interrupts = new ArrayList<Boolean>();
    TestMessage.handleBatch(
        batch -> {
          first.revoke();
          interrupts.add(Thread.interrupted());
          batch.get(1).ack();
          interrupts.add(Thread.interrupted());
        },
        first,
        order());
    assertEquals(List.of(false, true), interrupts);
  }
}
