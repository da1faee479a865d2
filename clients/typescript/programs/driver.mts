// Lets the conformance suite steer the library. tests/conformance/README.md has the protocol.
import { createInterface } from "node:readline";
import * as ackgate from "ackgate";
import { type Command, describe, ms, toHeaders, toPublication } from "./protocol.mjs";

let client: ackgate.Client;
let consumer: ackgate.ConsumerControls;
const messages = new Map<string, ackgate.Message>();
const finishers = new Map<string, (command: Command) => void>();

function emit(event: string, fields: object): void {
  process.stdout.write(`${JSON.stringify({ event, ...fields })}\n`);
}

function remember(received: ackgate.Message[]): { messages: object[] } {
  for (const message of received) messages.set(message.leaseId, message);
  return { messages: received.map(describe) };
}

async function awaitFinish(message: ackgate.Message, signal: AbortSignal): Promise<void> {
  const { leaseId, stopSignal } = message;
  const revoked = () => emit("revoked", { lease_id: leaseId });
  const stopping = () => emit("stopping", { lease_id: leaseId });
  signal.addEventListener("abort", revoked);
  stopSignal.addEventListener("abort", stopping);
  const command = await new Promise<Command>((resolve) => finishers.set(leaseId, resolve));
  signal.removeEventListener("abort", revoked);
  stopSignal.removeEventListener("abort", stopping);
  const { action, reason, delay } = command;
  const checkpoint = command.checkpoint && Buffer.from(command.checkpoint, "base64");
  if (action === "retry") throw new ackgate.Retry(reason, { delayMs: ms(delay), checkpoint });
  if (action === "snooze") throw new ackgate.Snooze(ms(delay)!, { checkpoint });
  if (action === "reject") throw new ackgate.Reject(reason);
  if (action === "requeue") throw new ackgate.Requeue({ checkpoint });
  if (action === "discard") throw new ackgate.Discard();
  if (action === "fail") throw new Error(reason);
}

async function consume(command: Command): Promise<void> {
  const options: ackgate.BatchOptions = {
    concurrency: command.concurrency,
    batchSize: command.batch_size,
    batchWaitMs: ms(command.batch_wait),
    splitFailedBatch: command.split_failed_batch,
    leaseDurationMs: ms(command.lease_duration),
    lingerMs: ms(command.linger),
    maxAttempts: command.max_attempts,
    retryDelaysMs: command.retry_delays?.map((seconds) => seconds * 1000),
    waitForQueue: command.wait_for_queue,
    stopTimeoutMs: ms(command.stop_timeout),
    onSettled: ({ leaseId, messageId }, action, outcome) =>
      emit("settled", { lease_id: leaseId, message_id: messageId, action, outcome }),
  };
  if (command.mode === "manual") {
    const subscription = (consumer = client.subscribe(command.queue, options));
    for await (const message of subscription) emit("started", remember([message]));
    return subscription.stop();
  }
  const handle: ackgate.BatchHandler = async (batch, { signal }) => {
    emit("started", remember(batch));
    if (!command.auto) await awaitFinish(batch[0]!, signal);
  };
  await (consumer =
    command.mode === "batch"
      ? client.consumeBatch(command.queue, handle, options)
      : client.consume(command.queue, (message, context) => handle([message], context), options));
}

function settle({ lease_id, action, reason, delay }: Command): Promise<ackgate.Outcome> {
  const message = messages.get(lease_id)!;
  if (action === "retry" || action === "fail") return message.retry(reason, { delayMs: ms(delay) });
  if (action === "snooze") return message.snooze(ms(delay)!);
  return action === "reject" ? message.reject(reason) : message[action]();
}

async function execute(command: Command): Promise<object | void> {
  switch (command.op) {
    case "connect": {
      const { addresses, token, timeout, tls } = command;
      client = await ackgate.connect(addresses, {
        token,
        timeoutMs: ms(timeout),
        tls: tls && { caFile: tls.ca_file, certFile: tls.cert_file, keyFile: tls.key_file },
      });
      return;
    }
    case "consume":
      return consume(command);
    case "set_concurrency":
      return consumer.setConcurrency(command.concurrency!);
    case "pause":
      return consumer.pause();
    case "resume":
      return consumer.resume();
    case "state": {
      const { isReady, ...state } = consumer.state;
      return { ...state, is_ready: isReady };
    }
    case "stop":
      // The reply to `consume` carries any error.
      return void consumer.stop().catch(() => {});
    case "close":
      void messages.get(command.lease_id)!.ack();
      return client.close();
    case "finish":
      return finishers.get(command.lease_id)!(command);
    case "settle":
      return { outcome: await settle(command) };
    case "lease":
      return remember(
        await client.lease(command.queue, {
          maxMessages: command.max_messages,
          waitMs: ms(command.wait),
          leaseDurationMs: ms(command.lease_duration),
          maxAttempts: command.max_attempts,
          retryDelaysMs: command.retry_delays?.map((seconds) => seconds * 1000),
        }),
      );
    case "extend":
      return { outcome: await messages.get(command.lease_id)!.extend(ms(command.lease_duration)) };
    case "save_checkpoint":
      return messages
        .get(command.lease_id)!
        .saveCheckpoint(Buffer.from(command.checkpoint ?? "", "base64"));
    case "publish_on_ack":
      for (const each of command.messages)
        messages.get(command.lease_id)!.publishOnAck(toPublication(each));
      return;
    case "cancel_scheduled": {
      const { exchange, routing_key: key, message_ids: ids } = command;
      if (ids.length === 1)
        return { outcomes: [await client.cancelScheduled(key, ids[0]!, { exchange })] };
      return { outcomes: await client.cancelScheduled(key, ids, { exchange }) };
    }
    case "publish": {
      const list = command.messages.map(toPublication);
      const options = { allowUnroutable: command.allow_unroutable, ordered: command.ordered };
      if (list.length === 1) return { message_ids: [await client.publish(list[0]!, options)] };
      return { message_ids: await client.publish(list, options) };
    }
    case "declare_queue": {
      const bindings = command.bindings?.map(({ exchange, exchange_type, routing_key }) => ({
        exchange,
        exchangeType: exchange_type,
        routingKey: routing_key,
      }));
      const options = { arguments: toHeaders(command.arguments), bindings };
      return { created: await client.declareQueue(command.queue, options) };
    }
    case "get_queue": {
      const { deadLettered, ...counts } = await client.getQueue(command.queue);
      return { ...counts, dead_lettered: deadLettered };
    }
    default:
      throw new Error(`unknown op ${command.op}`);
  }
}

function describeError(error: unknown): object {
  const text = String(error);
  if (error instanceof ackgate.PublishError) {
    return { code: "PUBLISH", text, outcomes: error.results.map((result) => result.outcome) };
  }
  return { code: error instanceof ackgate.GatewayError ? error.code : "OTHER", text };
}

createInterface({ input: process.stdin })
  .on("line", (line) => {
    const command = JSON.parse(line) as Command;
    execute(command).then(
      (reply) => emit("reply", { id: command.id, ...reply }),
      (error) => emit("reply", { id: command.id, error: describeError(error) }),
    );
  })
  .on("close", () => process.exit());
