import io.ackgate.v1.AckRequest;
import io.ackgate.v1.ConsumeRequest;
import io.ackgate.v1.ConsumeResponse;
import io.ackgate.v1.GatewayServiceGrpc;
import io.ackgate.v1.NackRequest;
import io.ackgate.v1.Subscribe;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;

/** Consumes a queue over a stream, with nothing but generated stubs. Arguments: ADDRESS QUEUE. */
public final class RawStream {
  public static void main(String[] args) throws Exception {
    var channel = Grpc.newChannelBuilder(args[0], InsecureChannelCredentials.create()).build();
    var stream = GatewayServiceGrpc.newBlockingV2Stub(channel).consume();
    // The request side stays open: closing it ends the stream and gives back what it holds.
    var subscribe = Subscribe.newBuilder().setQueue(args[1]).setPrefetch(100);
    stream.write(ConsumeRequest.newBuilder().setSubscribe(subscribe).build());

    for (ConsumeResponse response; (response = stream.read()) != null; ) {
      if (response.hasNotice()) {
        System.err.println("gateway: " + response.getNotice().getDetail());
      }
      var done = AckRequest.newBuilder();
      for (var delivery : response.getBatch().getDeliveriesList()) {
        try {
          System.out.println(delivery.getMessage().getBody().toStringUtf8());
          done.addLeaseIds(delivery.getLeaseId());
        } catch (RuntimeException error) {
          // It comes again after a delay, and is dead-lettered after the last attempt.
          var nack = NackRequest.newBuilder().addLeaseIds(delivery.getLeaseId());
          nack.setReason(error.toString());
          stream.write(ConsumeRequest.newBuilder().setNack(nack).build());
        }
      }
      if (done.getLeaseIdsCount() > 0) {
        stream.write(ConsumeRequest.newBuilder().setAck(done).build());
      }
    }
  }
}
