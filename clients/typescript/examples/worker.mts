// A complete worker. Usage: node worker.mjs [ADDRESSES [QUEUE]]
import { connect, type Message, Reject } from "ackgate";

const [addresses = "localhost:50051", queue = "orders"] = process.argv.slice(2);

function handle(message: Message): void {
  const order = message.json<{ id: string; cancelled?: boolean }>();
  if (order.cancelled) throw new Reject("order was cancelled");
  console.log("fulfilled", order.id);
}

const client = await connect(addresses);
await client.declareQueue(queue);
const consumer = client.consume(queue, handle, { concurrency: 16 });
for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => void consumer.stop());
await consumer;
await client.close();
