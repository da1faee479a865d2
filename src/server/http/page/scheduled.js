// The scheduled messages of all queues. A search reads the whole list, so it runs only on request.

import { call, reason } from "./api.js";
import { ask, button, byId, empty, failed, h, show, table } from "./dom.js";
import { age, count, number } from "./words.js";

const SHOWN = 10;

const form = /** @type {HTMLFormElement} */ (byId("scheduled-filter"));

/** That of the messages on show. @type {{ routing_key?: string, message_id?: string }} */
let filter = {};

const isSearching = () => Object.keys(filter).length > 0;

export async function refreshScheduled() {
  if (!isSearching()) await load();
}

async function load() {
  const asked = filter;
  try {
    /** @type {ScheduledList} */
    const found = await call("list-scheduled", { ...asked, limit: SHOWN });
    if (asked !== filter) return;
    byId("scheduled").hidden = found.count === 0 && !isSearching();
    show(
      byId("scheduled-list"),
      found.count
        ? table(["Message", "Exchange", "Routing key", "Due", ""], found.messages.map(row))
        : empty("Nothing matches."),
      found.count > SHOWN &&
        empty(`The first ${number(SHOWN)} of ${count(found.count, "message")}.`),
      found.incomplete && empty("The search ran out of time, so more may match."),
    );
  } catch (error) {
    show(byId("scheduled-list"), empty(`Cannot read them: ${reason(error)}`, "bad"));
  }
}

/** @param {Scheduled} message */
function row(message) {
  const left = message.due_at - Date.now() / 1000;
  return [
    message.message_id,
    message.exchange || "–",
    message.routing_key,
    h(
      "span",
      { title: new Date(message.due_at * 1000).toLocaleString() },
      left < -1 ? `${age(-left)} overdue` : `in ${age(left)}`,
    ),
    button("Call off", message.message_id, () => cancel(message)),
  ];
}

/** @param {Scheduled} message */
async function cancel({ exchange, routing_key, message_id }) {
  const effect = h("p", {}, "It will never be published.");
  if (!(await ask(`Call off ${message_id}?`, "Call off", effect))) return;
  try {
    const { outcome } = await call("cancel-scheduled", { exchange, routing_key, message_id });
    if (outcome === "too_late") await failed("It has already been published.");
    else if (outcome !== "cancelled") await failed("It is no longer scheduled.");
  } catch (error) {
    await failed(error);
  }
  await load();
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  filter = Object.fromEntries([...new FormData(form)].filter(([, text]) => text !== ""));
  void load();
});
