package io.ackgate;

import com.google.protobuf.ByteString;
import io.ackgate.v1.HeaderList;
import io.ackgate.v1.HeaderTable;
import io.ackgate.v1.HeaderValue;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.time.Instant;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** Converts between AMQP field values and Java's own. */
final class Headers {
  private Headers() {}

  static Map<String, Object> fromProto(Map<String, HeaderValue> table) {
    var values = new LinkedHashMap<String, Object>();
    table.forEach((name, value) -> values.put(name, fromProto(value)));
    return Collections.unmodifiableMap(values);
  }

  private static Object fromProto(HeaderValue value) {
    return switch (value.getKindCase()) {
      case STRING_VALUE -> value.getStringValue();
      case BYTES_VALUE -> value.getBytesValue().toByteArray();
      case INT_VALUE -> value.getIntValue();
      case DOUBLE_VALUE -> value.getDoubleValue();
      case BOOL_VALUE -> value.getBoolValue();
      case TIMESTAMP_VALUE -> timestamp(value.getTimestampValue());
      case DECIMAL_VALUE -> new BigDecimal(value.getDecimalValue());
      case LIST_VALUE ->
          value.getListValue().getValuesList().stream().map(Headers::fromProto).toList();
      case TABLE_VALUE -> fromProto(value.getTableValue().getFieldsMap());
      case KIND_NOT_SET -> null;
    };
  }

  private static Object timestamp(long unsignedSeconds) {
    if (unsignedSeconds < 0) {
      return new BigInteger(Long.toUnsignedString(unsignedSeconds));
    }
    return unsignedSeconds > Instant.MAX.getEpochSecond()
        ? unsignedSeconds
        : Instant.ofEpochSecond(unsignedSeconds);
  }

  static Map<String, HeaderValue> toProto(Map<?, ?> table) {
    var values = new LinkedHashMap<String, HeaderValue>();
    table.forEach((name, value) -> values.put(name.toString(), toProto(name, value)));
    return values;
  }

  static HeaderValue toProto(Object name, Object value) {
    var proto = HeaderValue.newBuilder();
    if (value instanceof String text) {
      proto.setStringValue(text);
    } else if (value instanceof byte[] bytes) {
      proto.setBytesValue(ByteString.copyFrom(bytes));
    } else if (isInt64(value)) {
      proto.setIntValue(((Number) value).longValue());
    } else if (value instanceof Double || value instanceof Float) {
      proto.setDoubleValue(((Number) value).doubleValue());
    } else if (value instanceof Boolean flag) {
      proto.setBoolValue(flag);
    } else if (value instanceof Instant time && time.getEpochSecond() >= 0) {
      proto.setTimestampValue(time.getEpochSecond());
    } else if (value instanceof BigDecimal decimal) {
      proto.setDecimalValue(decimal.toPlainString());
    } else if (value instanceof List<?> list) {
      var values = list.stream().map(item -> toProto(name, item)).toList();
      proto.setListValue(HeaderList.newBuilder().addAllValues(values));
    } else if (value instanceof Map<?, ?> table) {
      proto.setTableValue(HeaderTable.newBuilder().putAllFields(toProto(table)));
    } else if (value != null) {
      throw new IllegalArgumentException(
          "AMQP cannot carry this %s in the field %s"
              .formatted(value.getClass().getName(), Log.quote(name.toString())));
    }
    return proto.build();
  }

  private static boolean isInt64(Object value) {
    return value instanceof Long
        || value instanceof Integer
        || value instanceof Short
        || value instanceof Byte
        || value instanceof BigInteger big && big.bitLength() < Long.SIZE;
  }
}
