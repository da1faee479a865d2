package io.ackgate;

import io.ackgate.v1.Notice;
import io.ackgate.v1.StreamState;
import java.util.Locale;

/**
 * A consumer's status at one moment, with its cause. Absent text is empty.
 *
 * @param status whether it can get messages
 * @param reason when stalled, the gateway's stream state, such as {@code store_down}, or {@code
 *     unknown} for a state that only a newer gateway has
 * @param detail for people: the error when failed, and the cause when connecting or stalled
 */
public record ConsumerState(Status status, String reason, String detail) {
  /** Whether a consumer can get messages. */
  public enum Status {
    /** No gateway has accepted its stream yet, or it is reconnecting. */
    CONNECTING,
    /** It gets messages if the queue has any. */
    FLOWING,
    /** {@link Consumer#pause} was called. */
    PAUSED,
    /** It is connected, but the gateway hands nothing out. */
    STALLED,
    /** It is stopping, or has stopped. */
    STOPPED,
    /** An error is ending it, or has ended it. */
    FAILED
  }

  /** Whether the consumer is flowing, for a readiness probe. */
  public boolean isReady() {
    return status == Status.FLOWING;
  }

  static ConsumerState of(Status status, String detail) {
    return new ConsumerState(status, "", detail);
  }

  static ConsumerState after(Notice notice) {
    var state = notice.getState();
    if (state == StreamState.STREAM_STATE_FLOWING) {
      return of(Status.FLOWING, "");
    }
    var name = state.name().replace("STREAM_STATE_", "").toLowerCase(Locale.ROOT);
    var reason = state == StreamState.UNRECOGNIZED ? "unknown" : name;
    return new ConsumerState(Status.STALLED, reason, notice.getDetail());
  }
}
