import io.ackgate.Ackgate;
import io.ackgate.Message;
import io.ackgate.Reject;
import java.io.IOException;

/** A complete worker, which finishes its running work on SIGTERM. Arguments: ADDRESSES QUEUE. */
public final class Worker {
  record Order(String id, boolean cancelled) {}

  static void handle(Message message) throws IOException {
    var order = message.json(Order.class);
    if (order.cancelled()) {
      throw new Reject("order was cancelled");
    }
    System.out.println("fulfilled " + order.id());
  }

  public static void main(String[] args) throws InterruptedException {
    try (var client = Ackgate.connect(args[0])) {
      client.declareQueue(args[1]);
      Runtime.getRuntime().addShutdownHook(new Thread(client::close));
      client.consumer(args[1]).concurrency(16).start(Worker::handle).awaitTermination();
    }
  }
}
