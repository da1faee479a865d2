package io.ackgate;

import java.util.Map;

/**
 * Routes an exchange's messages to a queue.
 *
 * @param exchange created, durable, if it is missing
 * @param exchangeType such as "topic", "direct", "fanout" or "headers"
 * @param routingKey the key or pattern
 * @param arguments the binding's AMQP arguments, with values as in headers
 */
public record Binding(
    String exchange, String exchangeType, String routingKey, Map<String, ?> arguments) {
  /** A binding to a topic exchange. */
  public Binding(String exchange, String routingKey) {
    this(exchange, "topic", routingKey, Map.of());
  }

  io.ackgate.v1.Binding toProto() {
    return io.ackgate.v1.Binding.newBuilder()
        .setExchange(exchange)
        .setExchangeType(exchangeType)
        .setRoutingKey(routingKey)
        .putAllArguments(Headers.toProto(arguments))
        .build();
  }
}
