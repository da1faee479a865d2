// Checkpoints, snoozes and follow-ups. ACKGATE_TEST_ADDRESS names a running gateway.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { test } from "node:test";
import { connect, LeaseRevoked, Requeue, Snooze } from "ackgate";
import { runHandler } from "ackgate/testing";

async function transcode(message) {
  for (let part = Number(message.checkpoint.toString()); part < 3; part++) {
    if (message.stopping) throw new Requeue({ checkpoint: String(part) });
    await message.saveCheckpoint(String(part + 1));
  }
  message.publishOnAck({ routingKey: "notify", body: `${message.fence}`, delayMs: 60_000 });
}

test("the helper shows checkpoints and follow-ups", async () => {
  assert.deepEqual(await runHandler(transcode, { checkpoint: "1", fence: 7 }), {
    action: "ack",
    checkpoints: [Buffer.from("2"), Buffer.from("3")],
    followUps: [{ routingKey: "notify", body: Buffer.from("7"), delayMs: 60_000 }],
  });
});

test("the helper can stop a job, at once or while it runs", async () => {
  const { action, checkpoint } = await runHandler(transcode, {}, { stopping: true });
  assert.deepEqual([action, String(checkpoint)], ["requeue", "0"]);

  const stop = new AbortController();
  const untilStopped = ({ stopSignal }) => once(stopSignal, "abort");
  const running = runHandler(untilStopped, {}, { stopping: stop.signal });
  stop.abort();
  assert.deepEqual(await running, { action: "ack" });
});

test("a snooze drops the follow-ups", async () => {
  const result = await runHandler((message) => {
    message.publishOnAck({ routingKey: "ship" });
    throw new Snooze(90_000);
  });
  assert.deepEqual(result, { action: "snooze", reason: "", delayMs: 90_000 });
});

test("a handler may reuse its buffer after each call", async () => {
  const buffer = Buffer.from("a");
  const { checkpoints, followUps } = await runHandler((message) => {
    void message.saveCheckpoint(buffer);
    message.publishOnAck({ routingKey: "ship", body: buffer });
    buffer.write("b");
  });
  assert.deepEqual([String(checkpoints), String(followUps[0].body)], ["a", "a"]);
});

test("a mistake is named", async () => {
  for (const [handler, words] of [
    [(message) => message.saveCheckpoint(7), /a string or a Uint8Array/],
    [(message) => message.saveCheckpoint("é".repeat(32769)), /not 65538/],
    [(message) => message.publishOnAck("ship"), /takes one/],
    [(message) => message.publishOnAck({ priority: 256 }), /priority/],
    [(message) => message.publishOnAck({ headers: { n: [NaN] } }), /finite/],
    [(message) => message.publishOnAck({ deliverAt: new Date(NaN) }), /valid Date/],
  ]) {
    assert.match((await runHandler(handler)).reason, words);
  }
});

test("a save fails once the lease is revoked", async () => {
  const save = (message) => assert.rejects(message.saveCheckpoint("1"), LeaseRevoked);
  assert.deepEqual(await runHandler(save, {}, { revoke: AbortSignal.abort() }), { action: "ack" });
});

test("closing sends the saves that nobody awaited, and then the settlement", async (t) => {
  const address = process.env.ACKGATE_TEST_ADDRESS;
  const [first, second] = [await connect(address), await connect(address)];
  t.after(() => second.close());
  const queue = `typescript-${randomUUID()}`;
  await first.declareQueue(queue, { arguments: { "x-queue-type": "classic" } });
  await first.publish({ routingKey: queue });
  const [message] = await first.lease(queue, { waitMs: 30_000, leaseDurationMs: 120_000 });

  for (let part = 0; part < 20; part++) void message.saveCheckpoint(String(part));
  void message.requeue();
  await first.close();

  const [again] = await second.lease(queue, { waitMs: 30_000 });
  assert.deepEqual([String(message.checkpoint), String(again.checkpoint)], ["19", "19"]);
  assert.equal(await again.ack(), "ok");
});
