package io.ackgate;

import java.time.Duration;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;

/**
 * A running consumer. It renews its leases and reconnects, and keeps the JVM alive until it ends.
 */
public sealed class Consumer implements AutoCloseable permits ManualConsumer {
  final Session session;

  Consumer(Session session) {
    this.session = session;
  }

  /** Changes how many handlers run at once, and the prefetch with it. */
  public void setConcurrency(int concurrency) {
    session.setConcurrency(ConsumerBuilder.positive("concurrency", concurrency));
  }

  /**
   * Begins to stop, and returns at once. The consumer takes no new work, gives back what has not
   * started, lets running handlers finish, and waits for the answers to its settlements.
   */
  public void stop() {
    session.stop();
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
    session.loop.checkMayWait();
    try {
      session.ended.get(TimeUnit.NANOSECONDS.convert(timeout), TimeUnit.NANOSECONDS);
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
    session.loop.checkMayWait();
    stop();
    session.ended.exceptionally(error -> null).join();
  }
}
