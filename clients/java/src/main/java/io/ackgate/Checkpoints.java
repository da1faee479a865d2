package io.ackgate;

import com.google.protobuf.ByteString;
import io.grpc.Status;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;

/** Checks and saves checkpoints. The gateway would end the whole stream for a bad one. */
final class Checkpoints {
  private static final int MAX_BYTES = 64 << 10;

  private Checkpoints() {}

  static ByteString check(byte[] checkpoint) {
    if (checkpoint.length == 0) {
      throw new IllegalArgumentException("a checkpoint must not be empty");
    }
    if (checkpoint.length > MAX_BYTES) {
      throw new IllegalArgumentException(
          "the checkpoint has " + checkpoint.length + " bytes, over the limit of 64 KiB");
    }
    return ByteString.copyFrom(checkpoint);
  }

  /** Waits for the save. An interrupt ends the wait, but the save goes on. */
  static void save(Lease lease, byte[] data) throws InterruptedException {
    var checkpoint = check(data);
    if (lease.message.dedupKey().isEmpty()) {
      throw new IllegalStateException("a checkpoint needs a message with a de-duplication key");
    }
    lease.owner.checkMayWait();
    var ended = new CompletableFuture<Void>();
    var answer = lease.queueSave(ended).thenCompose(previous -> send(lease, checkpoint));
    answer.whenComplete((outcome, error) -> ended.complete(null));
    Outcome outcome;
    try {
      outcome = answer.get();
    } catch (ExecutionException failure) {
      var error = (AckgateException) failure.getCause();
      // A new one, so that the stack trace is the caller's.
      throw new AckgateException(error.code(), error.getMessage(), error.getCause());
    }
    if (outcome == Outcome.UNAVAILABLE && !lease.isLost()) {
      throw new AckgateException(
          Status.UNAVAILABLE.withDescription("no gateway saved the checkpoint in time"));
    } else if (outcome != Outcome.OK) {
      throw new LeaseLostException(lease.message);
    }
  }

  private static CompletableFuture<Outcome> send(Lease lease, ByteString checkpoint) {
    if (lease.isLost()) {
      return CompletableFuture.completedFuture(Outcome.GONE);
    }
    return lease
        .owner
        .save(lease, checkpoint)
        .thenApply(
            outcome -> {
              if (outcome == Outcome.OK) {
                lease.savedCheckpoint = checkpoint;
              }
              return outcome;
            });
  }
}
