package io.ackgate;

/** What a settlement does with a message. */
public enum Action {
  /** The work is done. */
  ACK,
  /** A failed attempt: it comes again after a delay, or is dead-lettered after the last. */
  RETRY,
  /** It can never succeed, and is dead-lettered now. */
  REJECT,
  /** It goes back, with no attempt counted. */
  REQUEUE,
  /** It is thrown away. */
  DISCARD,
  /** It comes again after a delay, with no attempt counted. */
  SNOOZE
}
