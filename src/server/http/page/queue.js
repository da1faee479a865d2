// One queue: its line in the list, and its own view.

import { call } from "./api.js";
import { chart, sparkline } from "./chart.js";
import { ask, badge, button, empty, failed, h, table } from "./dom.js";
import { limitsView, tenantsView } from "./limits.js";
import { age, count, number } from "./words.js";

/** @type {import("./chart.js").Series[]} */
const RATES = [
  { name: "delivered", tone: "accent", of: ({ rates }) => rates.delivered },
  { name: "acked", tone: "good", of: ({ rates }) => rates.acked },
  { name: "retried", tone: "warn", of: ({ rates }) => rates.retried },
  { name: "dead", tone: "bad", of: ({ rates }) => rates.dead_lettered },
];

/** @type {import("./chart.js").Series[]} */
const BACKLOG = [
  { name: "ready", tone: "accent", of: ({ ready }) => ready },
  { name: "held", tone: "good", of: ({ held }) => held },
];

/** @param {string} queue */
export const linkTo = (queue) => `#${new URLSearchParams({ queue })}`;

/** @param {Queue} queue */
function condition({ paused, stall, held, rates, limits }) {
  if (paused) return badge("warn", "paused");
  if (stall) return badge("bad", "stalled");
  if (limits && limits.held_by !== "unspecified") return badge("warn", "limited");
  return held || rates.delivered ? badge("good", "flowing") : badge("faint", "idle");
}

/** @param {Queue} queue @param {Sample[]} samples @param {boolean} chosen */
export function queueLine(queue, samples, chosen) {
  const dead = queue.dead_lettered ? `, ${number(queue.dead_lettered)} dead` : "";
  const link = h(
    "a",
    { href: linkTo(queue.queue), "aria-current": chosen },
    h("strong", { title: queue.queue }, queue.queue),
    condition(queue),
    h("small", { class: "faint" }, `${number(queue.ready)} ready${dead}`),
    sparkline(samples, RATES[1]),
  );
  return h("li", {}, link);
}

/** @param {Queue} queue @param {Sample[]} samples @param {Lease[]} leases */
export function queueView(queue, samples, leases) {
  const toggle = button(queue.paused ? "Resume" : "Pause", queue.queue, () => setPaused(queue));
  const tiles = [
    ["Ready", number(queue.ready)],
    ["Held by workers", number(queue.held)],
    ["Acked a second", number(queue.rates.acked)],
    ["Oldest lease", queue.held ? age(queue.oldest_lease_seconds) : "–"],
    ["Dead letters", number(queue.dead_lettered)],
  ].map(([name, value]) => h("div", { class: "card" }, h("dt", {}, name), h("dd", {}, value)));
  /** @param {string} title @param {Node} content */
  const card = (title, content) =>
    h("section", { class: "card", "aria-label": title }, h("h3", {}, title), content);
  return [
    h("div", { class: "title" }, h("h2", {}, queue.queue), condition(queue), toggle),
    h("dl", { class: "tiles" }, ...tiles),
    queue.unpublished_follow_ups > 0 &&
      h(
        "p",
        { class: "card bad" },
        `The broker has not taken the follow-ups of ${count(queue.unpublished_follow_ups, "ack")}.`,
      ),
    h(
      "div",
      { class: "pair" },
      chart("Messages a second", samples, RATES),
      chart("Backlog", samples, BACKLOG),
    ),
    h(
      "div",
      { class: "pair" },
      card("Clients", clients(queue)),
      card("Oldest leases", oldest(leases)),
    ),
    ...(queue.limits ? [card("Limits", limitsView(queue.queue, queue.limits))] : []),
    ...(queue.fair ? [card("Busiest tenants", tenantsView(queue.fair))] : []),
    ...(queue.order ? [card("Blocked keys", blockedKeys(queue.queue, queue.order))] : []),
  ];
}

/** @param {Queue} queue */
function clients({ consumers, consumer_count }) {
  if (!consumers.length) return empty("No client is consuming.");
  const rows = consumers.map(
    ({ client, replica, stream, held, prefetch, paused, state, detail }) => [
      client || (stream ? "unnamed" : "Lease calls"),
      replica,
      stream
        ? [h("progress", { value: held, max: prefetch }), `${held} of ${prefetch}`]
        : `${held} held`,
      (state === "flowing" || state === "isolating") && !paused
        ? badge("good", state, detail)
        : badge("warn", paused ? "paused itself" : state.replace("_", " "), detail),
    ],
  );
  const unlisted = consumer_count - consumers.length;
  const more = unlisted > 0 && empty(`And ${count(unlisted, "other")}.`);
  return h("div", {}, table(["Client", "Replica", "Window", "State"], rows), more);
}

/** @param {Lease[]} leases */
function oldest(leases) {
  if (!leases.length) return empty("No worker holds a message.");
  const rows = leases.map((lease) => [
    lease.message_id || "no ID",
    lease.client || "unnamed",
    String(lease.attempt),
    [
      `${age(lease.held_seconds)} `,
      lease.detached && badge("faint", "detached", "Its message waits in the timer queues."),
    ],
    button("Release", lease.message_id, () => release(lease)),
  ]);
  return table(["Message", "Client", "Attempt", "Held for", ""], rows);
}

/** @param {string} queue @param {Order} order */
function blockedKeys(queue, { reader, waiting, look_ahead, blocked_keys, warning, unordered }) {
  const rows = blocked_keys.map((key) => [
    key.order_key,
    number(key.waiting),
    key.message_id || "no ID",
    String(key.attempt),
    key.last_failure ? `${key.reason}; it last failed with: ${key.last_failure}` : key.reason,
    [
      button("Retry now", key.order_key, () => unblock(queue, key, false)),
      button("Dead-letter", key.order_key, () => unblock(queue, key, true)),
    ],
  ]);
  const headings = ["Order key", "Behind it", "First message", "Attempt", "Why", ""];
  return h(
    "div",
    {},
    warning !== "" && h("p", { class: "bad" }, `It may be out of order: ${warning}.`),
    unordered > 0 && empty(`${number(unordered)} had no order key, and ran in no order.`),
    rows.length ? table(headings, rows) : empty("No key is blocked."),
    empty(
      `${reader} reads it, and ${number(waiting)} of at most ${number(look_ahead)} wait there.`,
    ),
  );
}

/** @param {Queue} queue */
async function setPaused({ queue, paused }) {
  const effect = h("p", {}, "No replica hands out its messages until you resume it.");
  if (paused || (await ask(`Pause ${queue}?`, "Pause", effect))) {
    await call("set-paused", { queue, paused: !paused }).catch(failed);
  }
}

/** @param {string} queue @param {BlockedKey} key @param {boolean} dead_letter */
async function unblock(queue, { order_key, message_id }, dead_letter) {
  const effect = h("p", {}, "The key moves on without it. A redrive puts it behind the others.");
  const question = `Dead-letter the first message of ${order_key}?`;
  if (!dead_letter || (await ask(question, "Dead-letter", effect))) {
    await call("unblock-key", { queue, order_key, dead_letter, message_id }).catch(failed);
  }
}

/** @param {Lease} lease */
async function release({ lease_id, queue, message_id }) {
  const effect = h("p", {}, "It goes out again, so its work may run twice if its worker is alive.");
  if (!(await ask(`Release ${message_id || "this message"}?`, "Release", effect))) return;
  try {
    const { outcome } = await call("release-lease", { lease_id, queue });
    if (outcome === "gone") await failed("The lease had already ended.");
    else if (outcome !== "ok") await failed("Its replica or the store did not answer. Try again.");
  } catch (error) {
    await failed(error);
  }
}
