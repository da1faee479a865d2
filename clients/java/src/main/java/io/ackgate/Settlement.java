package io.ackgate;

import java.io.Serializable;
import java.nio.ByteBuffer;
import java.nio.CharBuffer;
import java.nio.charset.CodingErrorAction;
import java.nio.charset.StandardCharsets;
import java.time.Duration;

/**
 * What the gateway is asked to do with a message.
 *
 * @param action what the gateway is asked to do
 * @param reason kept with a retried or rejected message, and cut to 1 KiB; empty if there is none
 * @param delay the wait of a retry or a snooze, up to 30 days; null for the queue's retry delay
 */
public record Settlement(Action action, String reason, Duration delay) implements Serializable {
  private static final int MAX_REASON_BYTES = 1024;
  private static final Duration MAX_DELAY = Duration.ofDays(30);

  static final Settlement ACK = new Settlement(Action.ACK, "", null);
  static final Settlement REQUEUE = new Settlement(Action.REQUEUE, "", null);
  static final Settlement DISCARD = new Settlement(Action.DISCARD, "", null);

  /** Refuses a bad delay here, because the gateway would end the whole stream for it. */
  public Settlement {
    if (delay != null && (delay.isNegative() || delay.compareTo(MAX_DELAY) > 0)) {
      throw new IllegalArgumentException("delay must be from 0 to 30 days, not " + delay);
    }
    if (action == Action.SNOOZE && delay == null) {
      throw new IllegalArgumentException("a snooze needs a delay");
    }
    reason = reason == null ? "" : cut(reason);
  }

  private static String cut(String reason) {
    var characters = CharBuffer.wrap(reason);
    StandardCharsets.UTF_8
        .newEncoder()
        .onMalformedInput(CodingErrorAction.REPLACE)
        .encode(characters, ByteBuffer.allocate(MAX_REASON_BYTES), true);
    return reason.substring(0, characters.position());
  }
}
