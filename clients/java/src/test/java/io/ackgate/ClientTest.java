package io.ackgate;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.grpc.Status;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class ClientTest {
  @Test
  void pausesBeginOnceEveryAddressHasFailedAndDoubleToTheLimit() {
    var backoff = new Backoff(2, Backoff.SHORT);
    for (int most : List.of(100, 200, 400, 800, 1000, 1000)) {
      assertEquals(Duration.ZERO, backoff.afterFailure());
      long pause = backoff.afterFailure().toMillis();
      assertTrue(most / 2 <= pause && pause <= most, pause + " for " + most);
    }
  }

  @Test
  void badSettingsAreRefusedAtOnce() {
    for (var address :
        List.of("", "localhost", "amqp://guest:secret@localhost:1", "localhost:1,")) {
      var error = assertThrows(IllegalArgumentException.class, () -> Ackgate.connect(address));
      assertFalse(error.getMessage().contains("secret"));
    }
    var error =
        assertThrows(
            IllegalArgumentException.class, () -> Ackgate.builder("localhost:1").token("secret\n"));
    assertFalse(error.getMessage().contains("secret"));
  }

  @Test
  void aKeyInAnotherFormatIsRefusedWithTheRemedy(@TempDir Path folder) throws IOException {
    var key = Files.writeString(folder.resolve("tls.key"), "-----BEGIN RSA PRIVATE KEY-----");
    var builder = Ackgate.builder("localhost:1");
    var error =
        assertThrows(IllegalArgumentException.class, () -> builder.clientCertificate(key, key));
    assertTrue(error.getMessage().contains("openssl pkcs8"));
  }

  @Test
  void aClosedClientRefusesWork() {
    var client = Ackgate.connect("localhost:1");
    client.close();
    assertThrows(AckgateException.class, () -> client.consumer("orders").startManual());
    var error = assertThrows(AckgateException.class, () -> client.declareQueue("orders"));
    assertEquals(Status.Code.FAILED_PRECONDITION, error.code());
  }
}
