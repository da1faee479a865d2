package io.ackgate;

import java.time.Duration;

/** How a {@link Dispatcher} groups messages into handler calls. */
record Batching(int size, Duration maxWait, boolean splitsFailed) {
  static final Batching NONE = new Batching(1, Duration.ZERO, false);
}
