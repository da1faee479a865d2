package io.ackgate;

import io.ackgate.v1.Subscribe;
import java.time.Duration;

/** What a {@link ConsumerBuilder} has gathered. {@code subscribe} lacks only its prefetch. */
record ConsumerOptions(
    Subscribe subscribe,
    int concurrency,
    int batchSize,
    boolean waitForQueue,
    Duration stopTimeout,
    SettlementListener listener) {

  Duration leaseDuration() {
    return Durations.fromProto(subscribe.getLeaseDuration());
  }

  int prefetchFor(int handlers) {
    return (int) Math.min((long) handlers * batchSize, Integer.MAX_VALUE);
  }
}
