// Leases and acks by unary calls, with nothing but stubs generated from the proto.
// Usage: node raw-lease.mjs [ADDRESS [QUEUE]]
import { promisify } from "node:util";
import { credentials } from "@grpc/grpc-js";
import * as pb from "ackgate/stubs";

const [address = "localhost:50051", queue = "orders"] = process.argv.slice(2);

function work(delivery: pb.Delivery): void {
  console.log("done", delivery.message?.messageId, delivery.message?.body.toString());
}

const gateway = new pb.GatewayServiceClient(address, credentials.createInsecure());
const lease = promisify<pb.LeaseRequest, pb.LeaseResponse>(gateway.lease.bind(gateway));
const ack = promisify<pb.AckRequest, pb.AckResponse>(gateway.ack.bind(gateway));
const nack = promisify<pb.NackRequest, pb.NackResponse>(gateway.nack.bind(gateway));

// Work that may outlast its lease calls Extend meanwhile.
const poll = pb.LeaseRequest.create({
  queue,
  wait: { seconds: 20n },
  leaseDuration: { seconds: 30n },
});

for (;;) {
  const [delivery] = (await lease(poll)).deliveries;
  if (!delivery) continue;
  const leaseIds = [delivery.leaseId];
  try {
    work(delivery);
  } catch (error) {
    // It comes again after a delay, and is dead-lettered after the last attempt.
    await nack(pb.NackRequest.create({ queue, leaseIds, reason: String(error) }));
    continue;
  }
  for (const { outcome } of (await ack(pb.AckRequest.create({ queue, leaseIds }))).results) {
    if (outcome !== pb.Outcome.OK) console.error("it may run twice:", pb.Outcome[outcome]);
  }
}
