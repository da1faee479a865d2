/** Consume from and publish to RabbitMQ through a gateway. Start at {@link io.ackgate.Ackgate}. */
package io.ackgate;
