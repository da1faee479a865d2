package io.ackgate;

import java.util.List;
import java.util.stream.Stream;

/** Leases with no gateway behind them. */
final class Leases {
  private Leases() {}

  static List<Lease> of(int count) {
    return Stream.generate(() -> TestMessage.of(Publication.toQueue("orders")).lease)
        .limit(count)
        .toList();
  }
}
