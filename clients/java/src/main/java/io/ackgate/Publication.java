package io.ackgate;

import com.fasterxml.jackson.core.JsonProcessingException;
import com.google.protobuf.ByteString;
import io.ackgate.v1.AmqpMessage;
import java.time.Duration;
import java.time.Instant;
import java.util.Map;
import java.util.UUID;

/** A message to publish, and where to. It is persistent by default. */
public final class Publication {
  static final Duration MAX_SCHEDULE = Duration.ofDays(366);

  private final String exchange;
  private final String routingKey;
  private final AmqpMessage.Builder message = AmqpMessage.newBuilder();
  private boolean allowUnroutable;
  private Duration delay;
  private Instant deliverAt;

  private Publication(String exchange, String routingKey) {
    this.exchange = exchange;
    this.routingKey = routingKey;
  }

  /** A message that goes straight to a queue. */
  public static Publication toQueue(String queue) {
    return new Publication("", queue);
  }

  /** A message that an exchange routes. */
  public static Publication toExchange(String exchange, String routingKey) {
    return new Publication(exchange, routingKey);
  }

  /** Sets the body. */
  public Publication body(byte[] body) {
    message.setBody(ByteString.copyFrom(body));
    return this;
  }

  /** Sets the body to this text in UTF-8. */
  public Publication text(String text) {
    message.setBody(ByteString.copyFromUtf8(text));
    return this;
  }

  /** Sets the body to this value in JSON, and the content type to match. */
  public Publication json(Object value) {
    try {
      return body(Json.MAPPER.writeValueAsBytes(value)).contentType("application/json");
    } catch (JsonProcessingException error) {
      throw new IllegalArgumentException(error.getOriginalMessage(), error);
    }
  }

  /** Adds a header of a type that {@link Message#headers} gives, or of a narrower number. */
  public Publication header(String name, Object value) {
    message.putHeaders(name, Headers.toProto(name, value));
    return this;
  }

  /** Adds headers, as {@link #header} does. */
  public Publication headers(Map<String, ?> headers) {
    message.putAllHeaders(Headers.toProto(headers));
    return this;
  }

  /**
   * Sets the {@code message_id} property. It is a random UUID unless you set it, which makes it
   * safe for your own code to publish the message again.
   */
  public Publication messageId(String messageId) {
    message.setMessageId(messageId);
    return this;
  }

  /** Sets the {@code correlation_id} property. */
  public Publication correlationId(String correlationId) {
    message.setCorrelationId(correlationId);
    return this;
  }

  /** Sets the {@code content_type} property. */
  public Publication contentType(String contentType) {
    message.setContentType(contentType);
    return this;
  }

  /** Sets the {@code content_encoding} property. */
  public Publication contentEncoding(String contentEncoding) {
    message.setContentEncoding(contentEncoding);
    return this;
  }

  /** Sets the {@code type} property. */
  public Publication type(String type) {
    message.setType(type);
    return this;
  }

  /** Sets the {@code reply_to} property. */
  public Publication replyTo(String replyTo) {
    message.setReplyTo(replyTo);
    return this;
  }

  /** Sets the {@code app_id} property. */
  public Publication appId(String appId) {
    message.setAppId(appId);
    return this;
  }

  /** Sets the {@code user_id} property. */
  public Publication userId(String userId) {
    message.setUserId(userId);
    return this;
  }

  /** Sets the {@code priority} property, from 0 to 255. */
  public Publication priority(int priority) {
    message.setPriority(priority);
    return this;
  }

  /** Sets the {@code timestamp} property, by convention in seconds since 1970. */
  public Publication timestamp(long timestamp) {
    message.setTimestamp(timestamp);
    return this;
  }

  /** Sets how long the message may wait in a queue. */
  public Publication ttl(Duration ttl) {
    message.setTtl(Durations.toProto(ttl));
    return this;
  }

  /** Lets the broker lose the message in a restart. */
  public Publication asTransient() {
    message.setTransient(true);
    return this;
  }

  /**
   * Schedules the message, up to 366 days ahead. That replaces a scheduled message with the same
   * exchange, routing key and ID. {@link Ackgate#cancelScheduled(String, String)} cancels it.
   */
  public Publication delay(Duration delay) {
    if (Durations.notNegative("delay", delay).compareTo(MAX_SCHEDULE) > 0) {
      throw new IllegalArgumentException("delay must be at most 366 days, not " + delay);
    }
    refuseBoth(deliverAt);
    this.delay = delay;
    return this;
  }

  /** Schedules the message for a time, instead of a {@link #delay}. A past time means now. */
  public Publication deliverAt(Instant time) {
    refuseBoth(delay);
    deliverAt = time.isBefore(Instant.EPOCH) ? Instant.EPOCH : time;
    return this;
  }

  private static void refuseBoth(Object other) {
    if (other != null) {
      throw new IllegalArgumentException("set either delay or deliverAt, not both");
    }
  }

  /** Counts the message as confirmed even if no queue takes it. */
  public Publication allowUnroutable() {
    allowUnroutable = true;
    return this;
  }

  boolean allowsUnroutable() {
    return allowUnroutable;
  }

  boolean isScheduled() {
    return delay != null || deliverAt != null;
  }

  /** With no ID of its own, each call gives another message. */
  io.ackgate.v1.Publication toProto() {
    var built = message.build();
    if (built.getMessageId().isEmpty()) {
      built = built.toBuilder().setMessageId(UUID.randomUUID().toString()).build();
    }
    return toProto(built);
  }

  /** Leaves a missing ID empty. */
  io.ackgate.v1.Publication toProtoAsGiven() {
    return toProto(message.build());
  }

  private io.ackgate.v1.Publication toProto(AmqpMessage built) {
    var proto =
        io.ackgate.v1.Publication.newBuilder()
            .setExchange(exchange)
            .setRoutingKey(routingKey)
            .setMessage(built);
    if (delay != null) {
      proto.setDelay(Durations.toProto(delay));
    } else if (deliverAt != null) {
      proto
          .getDeliverAtBuilder()
          .setSeconds(deliverAt.getEpochSecond())
          .setNanos(deliverAt.getNano());
    }
    return proto.build();
  }
}
