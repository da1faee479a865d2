import com.fasterxml.jackson.databind.JsonNode;
import io.ackgate.Binding;
import io.ackgate.Message;
import io.ackgate.Publication;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.time.Duration;
import java.time.Instant;
import java.util.Base64;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;

/** Converts between the library's values and the driver protocol's JSON. */
final class Wire {
  private Wire() {}

  static Optional<JsonNode> field(JsonNode object, String name) {
    return Optional.ofNullable(object.get(name)).filter(value -> !value.isNull());
  }

  static Optional<Duration> duration(JsonNode object, String name) {
    return field(object, name).map(Wire::duration);
  }

  static Duration duration(JsonNode seconds) {
    return Duration.ofMillis(Math.round(seconds.asDouble() * 1000));
  }

  static Optional<byte[]> checkpoint(JsonNode command) {
    return field(command, "checkpoint").map(text -> Base64.getDecoder().decode(text.asText()));
  }

  static String name(Enum<?> constant) {
    return constant.name().toLowerCase(Locale.ROOT);
  }

  static Publication publication(JsonNode json) {
    var publication =
        Publication.toExchange(json.path("exchange").asText(), json.path("routing_key").asText())
            .body(Base64.getDecoder().decode(json.path("body").asText()))
            .messageId(json.path("message_id").asText())
            .correlationId(json.path("correlation_id").asText())
            .contentType(json.path("content_type").asText())
            .contentEncoding(json.path("content_encoding").asText())
            .type(json.path("type").asText())
            .replyTo(json.path("reply_to").asText())
            .appId(json.path("app_id").asText())
            .userId(json.path("user_id").asText())
            .headers(untagAll(json.path("headers")));
    field(json, "json").ifPresent(publication::json);
    field(json, "priority").ifPresent(priority -> publication.priority(priority.asInt()));
    field(json, "timestamp").ifPresent(timestamp -> publication.timestamp(timestamp.asLong()));
    duration(json, "ttl").ifPresent(publication::ttl);
    duration(json, "delay").ifPresent(publication::delay);
    field(json, "deliver_at")
        .ifPresent(
            at -> publication.deliverAt(Instant.EPOCH.plusNanos(Math.round(at.asDouble() * 1e9))));
    return json.path("transient").asBoolean() ? publication.asTransient() : publication;
  }

  static Binding binding(JsonNode json) {
    return new Binding(
        json.get("exchange").asText(),
        json.path("exchange_type").asText(),
        json.path("routing_key").asText(),
        Map.of());
  }

  static List<Map<String, Object>> describe(List<Message> messages) {
    return messages.stream().map(Wire::describe).toList();
  }

  private static Map<String, Object> describe(Message message) {
    var json = new LinkedHashMap<String, Object>();
    json.put("body", Base64.getEncoder().encodeToString(message.body()));
    json.put("exchange", message.exchange());
    json.put("routing_key", message.routingKey());
    json.put("message_id", message.messageId());
    json.put("correlation_id", message.correlationId());
    json.put("content_type", message.contentType());
    json.put("content_encoding", message.contentEncoding());
    json.put("type", message.type());
    json.put("reply_to", message.replyTo());
    json.put("app_id", message.appId());
    json.put("user_id", message.userId());
    message.priority().ifPresent(priority -> json.put("priority", priority));
    message.timestamp().ifPresent(timestamp -> json.put("timestamp", timestamp));
    message.ttl().ifPresent(ttl -> json.put("ttl", ttl.toMillis() / 1000.0));
    json.put("transient", message.isTransient());
    json.put("headers", tagAll(message.headers()));
    json.put("lease_id", message.leaseId());
    json.put("queue", message.queue());
    json.put("attempt", message.attempt());
    json.put("redelivered", message.redelivered());
    json.put("last_failure", message.lastFailure());
    json.put("dedup_key", message.dedupKey());
    json.put("order_key", message.orderKey());
    json.put("fence", message.fence());
    if (message.checkpoint().length > 0) {
      json.put("checkpoint", Base64.getEncoder().encodeToString(message.checkpoint()));
    }
    if (message.contentType().equals("application/json")) {
      try {
        json.put("json", message.json());
      } catch (IOException error) {
        throw new UncheckedIOException(error);
      }
    }
    return json;
  }

  private static Map<Object, Object> tagAll(Map<?, ?> table) {
    var tagged = new LinkedHashMap<Object, Object>();
    table.forEach((name, value) -> tagged.put(name, tag(value)));
    return tagged;
  }

  private static Object tag(Object value) {
    if (value instanceof String) {
      return Map.of("string", value);
    } else if (value instanceof byte[] bytes) {
      return Map.of("bytes", Base64.getEncoder().encodeToString(bytes));
    } else if (value instanceof Long || value instanceof BigInteger) {
      return Map.of("int", value.toString());
    } else if (value instanceof Double) {
      return Map.of("double", value);
    } else if (value instanceof Boolean) {
      return Map.of("bool", value);
    } else if (value instanceof Instant time) {
      return Map.of("timestamp", Long.toString(time.getEpochSecond()));
    } else if (value instanceof BigDecimal decimal) {
      return Map.of("decimal", decimal.toPlainString());
    } else if (value instanceof List<?> list) {
      return Map.of("list", list.stream().map(Wire::tag).toList());
    }
    return value == null ? null : Map.of("table", tagAll((Map<?, ?>) value));
  }

  static Map<String, Object> untagAll(JsonNode table) {
    var values = new LinkedHashMap<String, Object>();
    table.forEachEntry((name, value) -> values.put(name, untag(value)));
    return values;
  }

  private static Object untag(JsonNode tagged) {
    if (tagged.isNull()) {
      return null;
    }
    var tag = tagged.fieldNames().next();
    var value = tagged.get(tag);
    return switch (tag) {
      case "string" -> value.asText();
      case "bytes" -> Base64.getDecoder().decode(value.asText());
      case "int" -> new BigInteger(value.asText());
      case "double" -> value.asDouble();
      case "bool" -> value.asBoolean();
      case "timestamp" -> Instant.ofEpochSecond(Long.parseLong(value.asText()));
      case "decimal" -> new BigDecimal(value.asText());
      case "list" -> value.valueStream().map(Wire::untag).toList();
      case "table" -> untagAll(value);
      default -> throw new IllegalArgumentException("there is no tag " + tag);
    };
  }
}
