import com.google.protobuf.Duration;
import io.ackgate.v1.AckRequest;
import io.ackgate.v1.GatewayServiceGrpc;
import io.ackgate.v1.LeaseRequest;
import io.ackgate.v1.NackRequest;
import io.ackgate.v1.Outcome;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;

/** Leases and acks by unary calls, with nothing but generated stubs. Arguments: ADDRESS QUEUE. */
public final class RawLease {
  public static void main(String[] args) throws Exception {
    var queue = args[1];
    var channel = Grpc.newChannelBuilder(args[0], InsecureChannelCredentials.create()).build();
    var gateway = GatewayServiceGrpc.newBlockingV2Stub(channel);
    // Work that may outlast its lease calls Extend meanwhile.
    var poll =
        LeaseRequest.newBuilder()
            .setQueue(queue)
            .setWait(Duration.newBuilder().setSeconds(20))
            .setLeaseDuration(Duration.newBuilder().setSeconds(30))
            .build();

    while (true) {
      for (var delivery : gateway.lease(poll).getDeliveriesList()) {
        var id = delivery.getLeaseId();
        try {
          System.out.println(delivery.getMessage().getBody().toStringUtf8());
        } catch (RuntimeException error) {
          // It comes again after a delay, and is dead-lettered after the last attempt.
          var nack = NackRequest.newBuilder().setQueue(queue).addLeaseIds(id);
          gateway.nack(nack.setReason(error.toString()).build());
          continue;
        }
        var ack = gateway.ack(AckRequest.newBuilder().setQueue(queue).addLeaseIds(id).build());
        if (ack.getResults(0).getOutcome() != Outcome.OUTCOME_OK) {
          System.err.println("it may run twice: " + ack.getResults(0).getOutcome());
        }
      }
    }
  }
}
