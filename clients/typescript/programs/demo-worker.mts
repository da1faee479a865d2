// A stage of ./dev demo. Usage: node demo-worker.mjs ADDRESSES QUEUE RECORD_FILE [NEXT_QUEUE]
import { appendFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { connect, type Handler, Reject } from "ackgate";

interface Order {
  id: string;
  work_ms?: number;
  fail_at?: string;
  reject_at?: string;
}

const [addresses, queue, recordFile, nextQueue] = process.argv.slice(2);
if (!addresses || !queue || !recordFile) {
  throw new Error("usage: demo-worker ADDRESSES QUEUE RECORD_FILE [NEXT_QUEUE]");
}

const client = await connect(addresses);

const handle: Handler = async (message, { signal }) => {
  const order = message.json<Order>();
  if (order.reject_at === queue) throw new Reject("order was cancelled");
  if (order.fail_at === queue && message.attempt === 1) throw new Error("service timed out");
  await sleep(order.work_ms, undefined, { signal });
  if (nextQueue) {
    const { body, messageId } = message;
    message.publishOnAck({ routingKey: nextQueue, body, messageId });
  }
  appendFileSync(recordFile, `${order.id}\n`);
};

const consumer = client.consume(queue, handle, { concurrency: 4, leaseDurationMs: 6000 });
process.once("SIGTERM", () => void consumer.stop());
await consumer;
await client.close();
