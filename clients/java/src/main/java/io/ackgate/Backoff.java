package io.ackgate;

import java.time.Duration;
import java.util.concurrent.ThreadLocalRandom;

/** Jittered pauses that double from 100 ms. */
final class Backoff {
  static final Duration LONG = Duration.ofSeconds(5);
  static final Duration SHORT = Duration.ofSeconds(1);

  private static final long FIRST_MILLIS = 100;
  private static final int QUICK_ROUNDS = 10;

  private final int addresses;
  private final long maxMillis;
  private long millis = FIRST_MILLIS;
  private int failures;
  private int quickRounds;

  Backoff(int addresses, Duration max) {
    this.addresses = addresses;
    maxMillis = max.toMillis();
  }

  /** The pause after an address has failed: none until every address has failed. */
  Duration afterFailure() {
    return ++failures < addresses ? Duration.ZERO : pause();
  }

  /**
   * The same after a gateway that is stopping. The first pauses stay short, since a load balancer
   * may give the next connection to another gateway.
   */
  Duration afterStopping() {
    if (failures + 1 < addresses || quickRounds == QUICK_ROUNDS) {
      return afterFailure();
    }
    quickRounds++;
    failures = 0;
    return jittered(FIRST_MILLIS);
  }

  Duration after(AckgateException error) {
    return error.isStopping() ? afterStopping() : afterFailure();
  }

  Duration pause() {
    var pause = jittered(millis);
    millis = Math.min(2 * millis, maxMillis);
    failures = 0;
    return pause;
  }

  void reset() {
    millis = FIRST_MILLIS;
    failures = 0;
    quickRounds = 0;
  }

  private static Duration jittered(long millis) {
    return Duration.ofMillis(ThreadLocalRandom.current().nextLong(millis / 2, millis + 1));
  }
}
