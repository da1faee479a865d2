package io.ackgate;

import java.time.Duration;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;

/**
 * A running consumer. It renews its leases and reconnects, and keeps the JVM alive until it ends.
 */
public sealed class Consumer implements AutoCloseable permits ManualConsumer {
  final ConsumerTask task;

  Consumer(ConsumerTask task) {
    this.task = task;
  }

  /** Changes how many handlers run at once, and the prefetch with it. */
  public void setConcurrency(int concurrency) {
    task.setConcurrency(ConsumerBuilder.positive("concurrency", concurrency));
  }

  /**
   * Returns at once, and no further handler is started until {@link #resume}. Running handlers
   * finish, and messages that have not started go back with no attempt counted. It is safe to
   * repeat.
   */
  public void pause() {
    task.setPaused(true);
  }

  /** Ends a pause, if there is one. It does not undo a stop. */
  public void resume() {
    task.setPaused(false);
  }

  /** Whether the consumer can get messages now, and if not, why. */
  public ConsumerState state() {
    return task.state();
  }

  /**
   * Begins to stop, and returns at once. The consumer takes no new work, requeues what has not
   * started, lets running handlers finish, and waits for the answers to its settlements.
   */
  public void stop() {
    task.stop();
  }

  /**
   * Waits for the consumer to end.
   *
   * @throws AckgateException if an error ended it, such as a missing queue or a wrong token
   */
  public void awaitTermination() throws InterruptedException {
    awaitTermination(Duration.ofNanos(Long.MAX_VALUE));
  }

  /** As {@link #awaitTermination()}, but returns false if it still runs after the timeout. */
  public boolean awaitTermination(Duration timeout) throws InterruptedException {
    task.loop.checkMayWait();
    try {
      task.ended.get(TimeUnit.NANOSECONDS.convert(timeout), TimeUnit.NANOSECONDS);
      return true;
    } catch (TimeoutException stillRunning) {
      return false;
    } catch (ExecutionException failure) {
      throw (AckgateException) failure.getCause();
    }
  }

  /** Stops, and waits for the end. From its own handler, call {@link #stop} instead. */
  @Override
  public void close() {
    task.loop.checkMayWait();
    stop();
    task.ended.exceptionally(error -> null).join();
  }
}
