// What the conformance suite's driver cannot reach. ACKGATE_TEST_ADDRESS names a running gateway.
import assert from "node:assert/strict";
import { AsyncLocalStorage } from "node:async_hooks";
import { randomUUID } from "node:crypto";
import { EventEmitter, once } from "node:events";
import { createServer } from "node:net";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { connect, GatewayError, PublishError } from "ackgate";

const address = process.env.ACKGATE_TEST_ADDRESS;
assert.ok(address, "set ACKGATE_TEST_ADDRESS to a gateway's address");

/** A client, and a new queue that holds these messages. */
async function setUp(t, ...messageIds) {
  const warnings = [];
  const logger = { info() {}, warn: (text) => warnings.push(text) };
  const client = await connect(address, { logger });
  t.after(() => client.close());
  const queue = `typescript-${randomUUID()}`;
  await client.declareQueue(queue, { arguments: { "x-queue-type": "classic" } });
  await client.publish(messageIds.map((messageId) => ({ routingKey: queue, messageId })));
  return { client, queue, warnings };
}

test("bad options are refused by name, and a token is never quoted", async (t) => {
  await assert.rejects(connect(" , "), /needs an address/);
  await assert.rejects(connect(address, { token: "se\ncret" }), {
    message: "the token must be printable ASCII",
  });
  const { client, queue } = await setUp(t);
  assert.throws(() => client.consume(queue), /must be a function/);
  const batchOptions = ["batchSize", "batchWaitMs", "splitFailedBatch"];
  for (const name of [
    "concurrency",
    "leaseDurationMs",
    "lingerMs",
    "maxAttempts",
    ...batchOptions,
  ]) {
    for (const bad of [-1, "5", NaN]) {
      assert.throws(() => client.consumeBatch(queue, () => {}, { [name]: bad }), RegExp(name));
    }
  }
});

test("a logger with no error method is warned of a failed consumer", async (t) => {
  const { client, queue, warnings } = await setUp(t);

  const consumer = client.consume(`${queue}-missing`, () => {});
  assert.equal(consumer.state.status, "connecting");
  await assert.rejects(consumer, { code: "NOT_FOUND" });

  assert.equal(consumer.state.status, "failed");
  assert.equal(warnings.filter((text) => text.includes("has failed")).length, 1);
});

test("a signal stops the consumer, and leaves its handler to finish", async (t) => {
  const { client, queue } = await setUp(t, "first", "second");
  const stop = new AbortController();
  const seen = [];
  const handle = async (_, { signal }) => {
    stop.abort();
    await sleep(1, undefined, { signal });
  };
  const onSettled = (message, action, outcome) => seen.push([message.messageId, action, outcome]);

  await client.consume(queue, handle, { concurrency: 1, signal: stop.signal, onSettled });

  assert.deepEqual(seen[0], ["first", "ack", "ok"]);
  const [left] = await client.lease(queue, { waitMs: 30_000 });
  assert.deepEqual([left.messageId, left.attempt], ["second", 1]);
  assert.equal(await left.ack(), "ok");
});

test("closing finishes running work, and then refuses more", async (t) => {
  const { client, queue } = await setUp(t, "only");
  const events = new EventEmitter();
  let outcome;
  const consumer = client.consume(queue, async (message) => {
    events.emit("started");
    await once(events, "closing");
    await client.publish({ routingKey: queue });
    outcome = await message.ack();
  });
  await once(events, "started");

  const closed = client.close();
  events.emit("closing");
  await Promise.all([closed, consumer]);

  assert.equal(outcome, "ok");
  assert.throws(() => client.subscribe(queue), /closed/);
  await assert.rejects(client.getQueue(queue), /closed/);
});

test("leaving a subscription's loop stops it, and its errors end the loop", async (t) => {
  const { client, queue } = await setUp(t, "only");
  const subscription = client.subscribe(queue);
  for await (const message of subscription) {
    assert.equal(await message.reject("no"), "ok");
    break;
  }
  assert.ok((await subscription[Symbol.asyncIterator]().next()).done);
  while ((await client.getQueue(queue)).deadLettered !== 1) await sleep(20);

  const missing = client.subscribe(`${queue}-missing`)[Symbol.asyncIterator]();
  await assert.rejects(missing.next(), { name: "GatewayError", code: "NOT_FOUND" });
});

test("a failing onSettled is logged, and the consumer carries on", async (t) => {
  const { client, queue, warnings } = await setUp(t, "first", "last");
  const consumer = client.consume(queue, () => {}, {
    concurrency: 1,
    onSettled({ messageId }) {
      if (messageId === "first") throw new Error("a bug");
      void consumer.stop();
    },
  });
  await consumer;
  assert.match(warnings.join(), /onSettled failed.*a bug/);
});

test("a signal abandons a call", async (t) => {
  const { client, queue } = await setUp(t);
  const waiting = client.lease(queue, { waitMs: 60_000, signal: AbortSignal.timeout(20) });
  await assert.rejects(waiting, { name: "TimeoutError" });
});

test("a publish that reaches no gateway gives the IDs to send again", async (t) => {
  const server = createServer((socket) => socket.destroy()).listen(0, "127.0.0.1");
  await once(server, "listening");
  const client = await connect(`127.0.0.1:${server.address().port}`, { timeoutMs: 200 });
  t.after(() => client.close().then(() => server.close()));

  const error = await client.publish([{ messageId: "mine" }, {}]).catch((error) => error);

  assert.ok(error instanceof PublishError && error.cause instanceof GatewayError);
  const [mine, madeUp] = error.results;
  assert.deepEqual([mine.messageId, mine.outcome, madeUp.outcome], ["mine", "unknown", "unknown"]);
  assert.equal(madeUp.messageId.length, 36);
});

const numbered = (count) => Array.from({ length: count }, (_, n) => `m${n}`);
const block = (ms) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);

/** Runs the handler until that many settlements are answered, and returns them. */
async function settlements(client, queue, handler, count, options) {
  const settled = [];
  const consumer = client.consume(queue, handler, {
    ...options,
    onSettled: (_, action, outcome) =>
      settled.push(`${action} ${outcome}`) === count && void consumer.stop(),
  });
  await consumer;
  return settled;
}

test("handlers that block the event loop run once", async (t) => {
  const { client, queue } = await setUp(t, ...numbered(10));
  const runs = [];
  const handle = ({ messageId }) => runs.push(messageId) && block(600);

  const settled = await settlements(client, queue, handle, 10, { leaseDurationMs: 3000 });

  assert.deepEqual(runs, numbered(10));
  assert.deepEqual(settled, Array(10).fill("ack ok"));
});

test("a subscription's loop that blocks keeps its leases", async (t) => {
  const { client, queue } = await setUp(t, ...numbered(6));
  const answers = [];

  for await (const message of client.subscribe(queue, { leaseDurationMs: 3000 })) {
    block(600);
    if (answers.push(message.ack()) === 6) break;
  }

  assert.deepEqual(await Promise.all(answers), Array(6).fill("ok"));
});

test("copies that overtake their acks are not run", async (t) => {
  const { client, queue } = await setUp(t, ...numbered(4));
  const events = new EventEmitter();
  const allStarted = once(events, "started");
  const runs = [];
  const handle = async ({ messageId }) => {
    if (runs.push(messageId) === 4) events.emit("started");
    await allStarted;
    block(800);
  };

  // Each message has an ack, and a requeue of its copy.
  const settled = await settlements(client, queue, handle, 8, { leaseDurationMs: 1500 });

  assert.deepEqual(runs, numbered(4));
  assert.equal(settled.filter((each) => each.startsWith("requeue")).length, 4);
});

test("each handler starts in the context of its consumer", async (t) => {
  const { client, queue } = await setUp(t, ...numbered(100));
  const tenant = new AsyncLocalStorage();
  const seen = [];
  const handle = ({ messageId }) => {
    seen.push(tenant.getStore());
    tenant.enterWith(messageId);
  };

  await tenant.run("shop", () => settlements(client, queue, handle, 100));

  assert.deepEqual(seen, Array(100).fill("shop"));
});

test("a generator, which would never run, is refused as a handler", async (t) => {
  const { client, queue } = await setUp(t);
  assert.throws(() => client.consume(queue, async function* () {}), /generator/);
});
