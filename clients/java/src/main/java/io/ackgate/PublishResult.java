package io.ackgate;

import java.io.Serializable;

/**
 * What became of one published message.
 *
 * @param messageId under which it is safe to send it again
 * @param outcome whether the broker took it
 * @param detail the cause in words, unless it was confirmed
 */
public record PublishResult(String messageId, PublishOutcome outcome, String detail)
    implements Serializable {}
