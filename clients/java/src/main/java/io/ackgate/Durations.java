package io.ackgate;

import java.time.Duration;

/** Converts and checks durations. */
final class Durations {
  private Durations() {}

  static com.google.protobuf.Duration toProto(Duration duration) {
    return com.google.protobuf.Duration.newBuilder()
        .setSeconds(notNegative("a duration", duration).getSeconds())
        .setNanos(duration.getNano())
        .build();
  }

  static Duration fromProto(com.google.protobuf.Duration duration) {
    return Duration.ofSeconds(duration.getSeconds(), duration.getNanos());
  }

  static Duration notNegative(String name, Duration duration) {
    if (duration.isNegative()) {
      throw new IllegalArgumentException(name + " must not be negative, but is " + duration);
    }
    return duration;
  }

  static Duration positive(String name, Duration duration) {
    if (notNegative(name, duration).isZero()) {
      throw new IllegalArgumentException(name + " must not be zero");
    }
    return duration;
  }
}
