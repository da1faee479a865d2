import io.ackgate.Ackgate;
import io.ackgate.Handler;
import io.ackgate.Publication;
import io.ackgate.Reject;
import java.io.FileOutputStream;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;

/** One stage of the order pipeline. Arguments: ADDRESSES QUEUE RECORD_FILE [NEXT_QUEUE]. */
public final class DemoWorker {
  public static void main(String[] args) throws Exception {
    var queue = args[1];
    try (var record = new FileOutputStream(args[2], true);
        var client = Ackgate.connect(args[0])) {
      Handler handler =
          message -> {
            var order = message.json();
            if (queue.equals(order.path("reject_at").asText())) {
              throw new Reject("order was cancelled");
            }
            if (queue.equals(order.path("fail_at").asText()) && message.attempt() == 1) {
              throw new IOException("service timed out");
            }
            Thread.sleep(order.path("work_ms").asLong());
            if (args.length > 3) {
              message.publishOnAck(
                  Publication.toQueue(args[3]).body(message.body()).messageId(message.messageId()));
            }
            record.write((order.get("id").asText() + "\n").getBytes(StandardCharsets.UTF_8));
          };
      var consumer =
          client.consumer(queue).concurrency(4).leaseDuration(Duration.ofSeconds(6)).start(handler);
      Runtime.getRuntime().addShutdownHook(new Thread(consumer::close));
      consumer.awaitTermination();
    }
  }
}
