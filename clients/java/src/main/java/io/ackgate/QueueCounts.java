package io.ackgate;

/**
 * The broker's counts for a queue, which lag a little.
 *
 * @param ready messages that wait for a worker
 * @param retrying messages in its retry queues
 * @param deadLettered messages in its dead-letter queue
 * @param consumers its consumers at the broker
 */
public record QueueCounts(long ready, long retrying, long deadLettered, int consumers) {}
