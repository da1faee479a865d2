// What a handler's result means, and what it is given. None of this needs a gateway.
import assert from "node:assert/strict";
import { once } from "node:events";
import { createRequire } from "node:module";
import { test } from "node:test";
import { runInNewContext } from "node:vm";
import { Decimal, Discard, LeaseRevoked, Reject, Requeue, Retry } from "ackgate";
import { runBatchHandler, runHandler } from "ackgate/testing";

const settlementOn = (error) => runHandler(() => Promise.reject(error));

async function received(fields) {
  let message;
  await runHandler((given) => (message = given), fields);
  return message;
}

test("a return acks, and what is thrown chooses the rest", async () => {
  assert.deepEqual(await runHandler(() => false), { action: "ack" });
  for (const [error, settlement] of [
    [new Error("down"), { action: "retry", reason: "down" }],
    [new RangeError(), { action: "retry", reason: "RangeError" }],
    ["plain text", { action: "retry", reason: "plain text" }],
    [undefined, { action: "retry", reason: "undefined" }],
    [new Retry("busy", { delayMs: 1500 }), { action: "retry", reason: "busy", delayMs: 1500 }],
    [new Reject("cancelled"), { action: "reject", reason: "cancelled" }],
    [new Requeue(), { action: "requeue", reason: "" }],
    [new Discard(), { action: "discard", reason: "" }],
  ]) {
    assert.deepEqual(await settlementOn(error), settlement);
  }
});

test("a nack is fitted to the gateway's limits", async () => {
  assert.equal((await settlementOn(new Error("€".repeat(1000)))).reason, "€".repeat(341));
  for (const [delayMs, fitted] of [
    [-1, 0],
    [NaN, 0],
    [Infinity, 30 * 86_400_000],
  ]) {
    assert.equal((await settlementOn(new Retry("", { delayMs }))).delayMs, fitted);
  }
});

test("a batch's result settles only what its handler left", async () => {
  const settlements = await runBatchHandler(
    ([first]) => {
      void first.ack();
      void first.reject("too late");
      throw new Error("down");
    },
    [{}, {}],
  );
  assert.deepEqual(settlements, [{ action: "ack" }, { action: "retry", reason: "down" }]);
});

test("once revoked, a return still acks and a failure sends nothing", async () => {
  const revoking = new AbortController();
  const finishing = runHandler((_, { signal }) => once(signal, "abort"), undefined, {
    revoke: revoking.signal,
  });
  revoking.abort();
  assert.deepEqual(await finishing, { action: "ack" });

  let reason;
  const fail = (message) => {
    reason = message.signal.reason;
    message.signal.throwIfAborted();
  };
  assert.equal(await runHandler(fail, {}, { revoke: revoking.signal }), undefined);
  assert.ok(reason instanceof LeaseRevoked);
});

test("a body that is not JSON stays out of the reason", async () => {
  const settlement = await runHandler((message) => message.json(), { body: "secret" });
  assert.deepEqual(settlement, { action: "retry", reason: "the body is not valid JSON" });
  assert.deepEqual((await received({ json: { id: 7 } })).json(), { id: 7 });
});

test("headers keep their types, and integers are exact", async () => {
  const headers = {
    ["__proto__"]: "an ordinary name",
    safe: Number.MAX_SAFE_INTEGER,
    large: 2n ** 63n - 1n,
    double: 1.5,
    nested: { list: [null, true, Buffer.from([255]), new Date(1000), new Decimal("12.50")] },
  };
  const message = await received({ headers: { ...headers, absent: undefined } });
  assert.deepEqual(message.headers, headers);
});

test("a value that AMQP cannot carry is refused by name", async () => {
  const cycle = {};
  cycle.bad = cycle;
  for (const bad of [2n ** 63n, new Date(-1000), new Date(NaN), new Map(), () => {}, cycle]) {
    await assert.rejects(received({ headers: { bad } }), /^TypeError: header "bad"/);
  }
  await assert.rejects(received({ body: { id: 7 } }), /use json/);
  await assert.rejects(received({ body: "", json: 7 }), /not both/);
});

test("CommonJS gets the same classes as import", () => {
  assert.equal(createRequire(import.meta.url)("ackgate").Reject, Reject);
});

test("a choice is found inside what wraps it, and the safest of several wins", async () => {
  const wrapped = (cause) => new Error("wrapped", { cause });
  for (const [error, settlement] of [
    [wrapped(wrapped(new Reject("bad"))), { action: "reject", reason: "bad" }],
    [new AggregateError([null, wrapped(new Reject("bad"))]), { action: "reject", reason: "bad" }],
    [new AggregateError([new Discard(), new Retry("busy")]), { action: "retry", reason: "busy" }],
    [new Reject("outer", { cause: new Retry("inner") }), { action: "reject", reason: "outer" }],
  ]) {
    assert.deepEqual(await settlementOn(error), settlement);
  }
});

test("any value that is thrown fails the attempt with a reason", async () => {
  const { proxy, revoke } = Proxy.revocable({}, {});
  revoke();
  const unreadable = { get: () => assert.fail("unreadable") };
  const cycle = new AggregateError([], "round");
  cycle.errors.push((cycle.cause = cycle));
  const endless = () => Object.defineProperty(new Error("endless"), "cause", { get: endless });
  for (const [error, reason] of [
    [null, /^null$/],
    ["", /^''$/],
    [7n, /^7n$/],
    [Symbol("odd"), /odd/],
    [Object.assign(Object.create(null), { status: 503 }), /503/],
    [proxy, /./],
    [Object.defineProperty(new RangeError(), "message", unreadable), /^RangeError$/],
    [Object.assign(new Error(), { message: Object.create(null), stack: 7n }), /cannot be printed/],
    [runInNewContext("new Error('another realm')"), /^another realm$/],
    [new AggregateError([new Error("down"), "busy"], "all failed"), /^all failed: down; busy$/],
    [cycle, /^round/],
    [endless(), /^endless$/],
  ]) {
    const settlement = await runHandler(() => {
      throw error;
    });
    assert.equal(settlement.action, "retry");
    assert.match(settlement.reason, reason);
  }
});

test("a test message has an order key only if given", async () => {
  const keys = [];
  await runBatchHandler(
    (messages) => keys.push(...messages.map((each) => each.orderKey)),
    [{}, { orderKey: "account-7" }],
  );
  assert.deepEqual(keys, ["", "account-7"]);
});
