// Polls the gateway, and shows what it says.

import { NotSignedIn, call, forgetToken, hasToken, keepToken, reason } from "./api.js";
import { badge, byId, empty, h, show } from "./dom.js";
import { follow } from "./letters.js";
import { linkTo, queueLine, queueView } from "./queue.js";
import { refreshScheduled } from "./scheduled.js";
import { count } from "./words.js";

const POLL_MILLIS = 2000;
const SAMPLES = 150;
const LEASES = 5;
const STALL_BANNERS = 5;
const THEME = "ackgate-theme";

const search = /** @type {HTMLInputElement} */ (byId("search"));
const signIn = /** @type {HTMLFormElement} */ (byId("sign-in"));

/** @type {Status} */
let status = { replicas: [], unanswered: [], queues: [] };
/** @type {Lease[]} */
let leases = [];
/** @type {Map<string, Sample[]>} */
let history = new Map();
let fault = "";
let firstQueue = "";

function chosen() {
  const name = new URLSearchParams(location.hash.slice(1)).get("queue") ?? firstQueue;
  const queue = status.queues.find(({ queue }) => queue === name) ?? status.queues.at(0);
  firstQueue = queue?.queue ?? "";
  return queue;
}

/** @param {"sign-in" | "no-queues" | "console" | "nothing"} screen */
function open(screen) {
  for (const id of ["sign-in", "no-queues", "console"]) byId(id).hidden = id !== screen;
  byId("sign-out").hidden = !hasToken();
}

function banners() {
  const faults = status.replicas.flatMap(({ name, broker_fault, store_fault }) =>
    [broker_fault, store_fault].filter(Boolean).map((why) => `${name}: ${why}`),
  );
  const stalled = status.queues.filter(({ stall }) => stall);
  const unnamed = stalled.length - STALL_BANNERS;
  const warnings = status.unanswered.map(
    ({ replica, reason }) =>
      `${replica} did not answer, so its clients are missing here: ${reason}`,
  );
  return [
    ...(fault ? [`Not up to date: ${fault}. Trying again.`] : faults).map((text) =>
      h("p", { class: "bad" }, text),
    ),
    ...warnings.map((text) => h("p", { class: "warn" }, text)),
    ...stalled
      .slice(0, STALL_BANNERS)
      .map(({ queue, stall }) =>
        h("p", { class: "warn" }, h("a", { href: linkTo(queue) }, queue), ` is stalled: ${stall}`),
      ),
    unnamed > 0 && h("p", { class: "warn" }, `And ${count(unnamed, "other stalled queue")}.`),
  ];
}

function health() {
  if (fault) return [badge("bad", "disconnected")];
  /** @param {string} name @param {"broker_fault" | "store_fault"} field */
  const service = (name, field) =>
    status.replicas.some((replica) => replica[field])
      ? badge("bad", `${name} down`)
      : badge("good", `${name} up`);
  const names = status.replicas.map(({ name }) => name);
  return [
    badge(
      status.unanswered.length ? "warn" : "faint",
      count(names.length, "replica"),
      names.join(", "),
    ),
    service("broker", "broker_fault"),
    service("store", "store_fault"),
  ];
}

function render() {
  const queue = chosen();
  open(queue ? "console" : fault ? "nothing" : "no-queues");
  show(byId("health"), ...health());
  show(byId("banners"), ...banners());
  if (!queue) return;
  const lines = status.queues
    .filter((one) => one.queue.toLowerCase().includes(search.value.toLowerCase()))
    .map((one) => queueLine(one, history.get(one.queue) ?? [], one === queue));
  show(byId("queues"), ...(lines.length ? lines : [h("li", {}, empty("No queue matches."))]));
  const own = leases.filter((lease) => lease.queue === queue.queue);
  show(byId("queue"), ...queueView(queue, history.get(queue.queue) ?? [], own));
  follow(queue);
}

async function loadLeases() {
  const queue = chosen()?.queue;
  if (queue) ({ leases } = await call("list-leases", { queue, limit: LEASES }));
}

async function poll() {
  try {
    status = await call("get-status", {});
    const earlier = history;
    history = new Map();
    for (const queue of status.queues) {
      const sample = {
        ...queue,
        consumers: undefined,
        order: undefined,
        fair: undefined,
        at: Date.now(),
      };
      history.set(queue.queue, [...(earlier.get(queue.queue) ?? []), sample].slice(-SAMPLES));
    }
    await Promise.all([loadLeases(), refreshScheduled()]);
    fault = "";
  } catch (error) {
    if (error instanceof NotSignedIn) return askForToken(hasToken() ? error.message : "");
    fault = reason(error);
  }
  render();
  setTimeout(poll, POLL_MILLIS);
}

/** @param {string} refusal */
function askForToken(refusal) {
  forgetToken();
  open("sign-in");
  byId("scheduled").hidden = true;
  show(byId("health"));
  show(byId("banners"));
  show(byId("refusal"), refusal);
  signIn.querySelector("input")?.focus();
}

signIn.addEventListener("submit", (event) => {
  event.preventDefault();
  keepToken(String(new FormData(signIn).get("token")).trim());
  signIn.reset();
  void poll();
});

byId("sign-out").onclick = () => {
  forgetToken();
  location.reload();
};

const { style } = document.documentElement;
style.colorScheme = localStorage.getItem(THEME) ?? "";
byId("theme").onclick = () => {
  const byDefault = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  style.colorScheme = (style.colorScheme || byDefault) === "dark" ? "light" : "dark";
  localStorage.setItem(THEME, style.colorScheme);
};

search.oninput = render;
// A failure here shows at the next poll.
onhashchange = () => loadLeases().then(render, render);
void poll();
