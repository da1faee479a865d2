// Consumes a queue over a stream, with nothing but stubs generated from the proto.
// Usage: node raw-stream.mjs [ADDRESS [QUEUE]]
import { credentials } from "@grpc/grpc-js";
import * as pb from "ackgate/stubs";

const [address = "localhost:50051", queue = "orders"] = process.argv.slice(2);

function work(delivery: pb.Delivery): void {
  console.log("done", delivery.message?.messageId, delivery.message?.body.toString());
}

const gateway = new pb.GatewayServiceClient(address, credentials.createInsecure());
// The request side stays open: closing it ends the stream and gives back what it holds.
const stream = gateway.consume();
const send = (kind: pb.ConsumeRequest["kind"]) => stream.write({ kind, requestId: 0 });
send({ $case: "subscribe", value: pb.Subscribe.create({ queue, prefetch: 100 }) });

for await (const { kind } of stream as AsyncIterable<pb.ConsumeResponse>) {
  if (kind?.$case === "notice") console.error("gateway:", kind.value.detail);
  if (kind?.$case !== "batch") continue;
  const done = [];
  for (const delivery of kind.value.deliveries) {
    try {
      work(delivery);
      done.push(delivery.leaseId);
    } catch (error) {
      // It comes again after a delay, and is dead-lettered after the last attempt.
      const nack = pb.NackRequest.create({ leaseIds: [delivery.leaseId], reason: String(error) });
      send({ $case: "nack", value: nack });
    }
  }
  if (done.length > 0) send({ $case: "ack", value: pb.AckRequest.create({ leaseIds: done }) });
}
