// The client that stands in for a gateway in users' unit tests.
import assert from "node:assert/strict";
import { test } from "node:test";
import { Client, Discard, Reject, Snooze } from "ackgate";
import { MemoryClient } from "ackgate/testing";

const DAY_MS = 24 * 3600 * 1000;
const ids = (messages) => messages.map(({ messageId }) => messageId);
const to = (messageId, fields) => ({ routingKey: "q", messageId, ...fields });

test("it is a client, and records what is published", async () => {
  const client = new MemoryClient();
  assert.ok(client instanceof Client);
  assert.deepEqual([await client.declareQueue("q"), await client.declareQueue("q")], [true, false]);

  const messageId = await client.publish({ exchange: "shop", routingKey: "q", body: "hello" });
  await client.close();

  const body = Buffer.from("hello");
  assert.deepEqual(client.published, [{ exchange: "shop", routingKey: "q", body, messageId }]);
  assert.deepEqual(await client.run("q", () => {}), []);
});

test("scheduled messages are published in time order", async () => {
  const client = new MemoryClient();
  await client.publish([
    to("last", { delayMs: 300 }),
    to("second", { deliverAt: new Date(client.now.getTime() + 250) }),
    to("past", { deliverAt: new Date(0) }),
  ]);

  client.advance(249);
  assert.deepEqual([ids(client.published), ids(client.scheduled)], [["past"], ["second", "last"]]);
  assert.equal(client.scheduled[1].delayMs, 300);

  client.advance(51);
  assert.deepEqual([ids(client.published), client.scheduled], [["past", "second", "last"], []]);
});

test("scheduling an ID again replaces it on that route only", async () => {
  const client = new MemoryClient();
  await client.publish(to("a", { body: "old", delayMs: 10 }));
  await client.publish(to("a", { body: "other route", exchange: "shop", delayMs: 10 }));
  await client.publish(to("a", { body: "new", delayMs: 20 }));

  client.advance(20);

  const bodies = client.published.map(({ body }) => String(body));
  assert.deepEqual(bodies, ["other route", "new"]);
});

test("a cancellation gets a true answer", async () => {
  const client = new MemoryClient();
  await client.publish([to("a", { delayMs: 10 }), to("b", { delayMs: 10 })]);
  assert.equal(await client.cancelScheduled("q", "a", { exchange: "shop" }), "not_found");
  assert.equal(await client.cancelScheduled("q", "a"), "cancelled");

  client.advance(10);
  const outcomes = await client.cancelScheduled("q", ["a", "b", "c"]);
  assert.deepEqual(outcomes, ["cancelled", "too_late", "not_found"]);
  assert.deepEqual(ids(client.published), ["b"]);

  await client.publish(to("a", { delayMs: DAY_MS }));
  client.advance(DAY_MS);
  assert.deepEqual(await client.cancelScheduled("q", ["a", "b"]), ["too_late", "not_found"]);
});

test("a job keeps its checkpoint, attempt and snooze between runs", async () => {
  const client = new MemoryClient();
  const seen = [];
  async function job(message) {
    seen.push([String(message.checkpoint), message.attempt, message.lastFailure, message.fence]);
    message.publishOnAck({ routingKey: "notify", json: seen.length });
    if (seen.length === 1) {
      await message.saveCheckpoint("one");
      throw new Error("disk full");
    }
    if (seen.length === 2) throw new Snooze(60_000, { checkpoint: "two" });
  }
  const run = async () => (await client.run("q", job)).map(({ action }) => action);

  await client.publish(to("job"));
  assert.deepEqual([await run(), await run(), await run()], [["retry"], ["snooze"], []]);
  client.advance(60_000);
  assert.deepEqual(await run(), ["ack"]);

  assert.deepEqual(seen, [
    ["", 1, "", 1],
    ["one", 2, "disk full", 2],
    ["two", 2, "disk full", 3],
  ]);
  const notified = [];
  await client.run("notify", (message) => notified.push([message.messageId, message.json()]));
  assert.deepEqual(notified, [["job-0", 3]]);
});

test("rejected and exhausted messages are dead-lettered", async () => {
  const client = new MemoryClient({ maxAttempts: 2 });
  const endings = { fails: Error, rejected: Reject, discarded: Discard };
  const handle = ({ messageId }) => Promise.reject(new endings[messageId]());
  await client.publish(Object.keys(endings).map((id) => to(id)));

  for (const count of [3, 1, 0]) assert.equal((await client.run("q", handle)).length, count);

  assert.deepEqual(ids(client.deadLettered), ["rejected", "fails"]);
});

test("a duplicate is recorded but not run", async () => {
  const client = new MemoryClient();
  await client.publish([to("a"), to("a")]);

  assert.deepEqual(await client.run("q", () => {}), [{ action: "ack" }]);
  assert.deepEqual(ids(client.published), ["a", "a"]);
});

test("mistakes are named", async () => {
  const client = new MemoryClient();
  assert.throws(() => client.advance(-1), /the duration must be/);
  assert.throws(() => client.consume("q", () => {}), /use run/);
  await assert.rejects(client.publish([to("a", { delayMs: 1 })], { ordered: true }), /ordered/);
  await assert.rejects(client.run("q"), /must be a function/);
});
