package io.ackgate;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.time.Instant;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;

class MessageTest {
  record Order(String id, BigDecimal total) {}

  private final Publication publication = Publication.toQueue("orders");

  private Message received() {
    return TestMessage.of(publication).message();
  }

  @Test
  void jsonKeepsNumbersExactAndIgnoresUnknownFields() throws IOException {
    publication.text("{\"id\": \"a\", \"total\": 12.50, \"serial\": 9007199254740993}");
    assertEquals(new Order("a", new BigDecimal("12.50")), received().json(Order.class));
    assertEquals(new BigDecimal("12.50"), received().json().get("total").decimalValue());
    assertEquals(9007199254740993L, received().json().get("serial").longValue());
  }

  @Test
  void aBodyThatIsNotOneJsonValueFails() {
    for (var body : List.of("", "{", "{} {}")) {
      publication.text(body);
      assertThrows(IOException.class, () -> received().json(), body);
    }
  }

  @Test
  void headersKeepTheirTypes() {
    Map<String, Object> headers =
        Map.of(
            "int",
            Long.MIN_VALUE,
            "time",
            Instant.ofEpochSecond(1_700_000_000),
            "decimal",
            new BigDecimal("12.50"),
            "table",
            Map.of("list", Arrays.asList("a", 1.5, true, null)));
    publication.headers(headers);
    assertEquals(headers, received().headers());
    publication.header("bytes", new byte[] {-1});
    assertArrayEquals(new byte[] {-1}, (byte[]) received().headers().get("bytes"));
  }

  @Test
  void aTimestampTooLargeForAnInstantIsAnInteger() {
    var value = io.ackgate.v1.HeaderValue.newBuilder();
    var table =
        Map.of(
            "nanos",
            value.setTimestampValue(1L << 60).build(),
            "max",
            value.setTimestampValue(-1).build());
    assertEquals(
        Map.of("nanos", 1L << 60, "max", new BigInteger("18446744073709551615")),
        Headers.fromProto(table));
  }

  @Test
  void aHeaderThatAmqpCannotCarryIsRefusedByName() {
    for (var value : List.of(new Object(), BigInteger.ONE.shiftLeft(63), Instant.MIN)) {
      var error =
          assertThrows(IllegalArgumentException.class, () -> publication.header("odd", value));
      assertTrue(error.getMessage().contains("\"odd\""), error.getMessage());
    }
  }

  @Test
  void aPublicationWithNoIdIsAnotherMessageEachTime() {
    assertNotEquals(received().messageId(), received().messageId());
  }

  @Test
  void anIdCannotForgeALogLine() {
    publication.messageId("a\nb");
    assertEquals("message \"a\\nb\" of \"orders\"", received().toString());
  }

  @Test
  void aTestMessageHasAnOrderKeyOnlyIfGiven() {
    var event = Publication.toQueue("events");
    assertEquals("", TestMessage.of(event).message().orderKey());
    assertEquals("account-7", TestMessage.of(event, 1, "", "account-7").message().orderKey());
  }
}
