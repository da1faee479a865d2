package io.ackgate;

import io.grpc.Status;
import java.util.List;

/** The broker did not confirm every message. The code is that of a failed call, or ABORTED. */
public final class PublishException extends AckgateException {
  private static final long serialVersionUID = 1;

  private final PublishResult[] results;

  PublishException(List<PublishResult> results, AckgateException cause) {
    super(cause == null ? Status.Code.ABORTED : cause.code(), describe(results), cause);
    this.results = results.toArray(PublishResult[]::new);
  }

  /** One result for each message, confirmed or not, in the order given. */
  public List<PublishResult> results() {
    return List.of(results);
  }

  private static String describe(List<PublishResult> results) {
    var failed = results.stream().filter(r -> r.outcome() != PublishOutcome.CONFIRMED).toList();
    var first = failed.get(0);
    return "%d of %d messages were not confirmed; the first, %s, is %s: %s"
        .formatted(
            failed.size(),
            results.size(),
            Log.quote(first.messageId()),
            first.outcome(),
            first.detail());
  }
}
