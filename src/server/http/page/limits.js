// A queue's limits and its busiest tenants.

import { call } from "./api.js";
import { ask, button, empty, failed, h, table } from "./dom.js";
import { age, number } from "./words.js";

/** @param {string} queue @param {Limits} limits */
export function limitsView(queue, { held_by, settings, in_flight, breaker, breaker_open_seconds }) {
  const isHeld = held_by !== "unspecified";
  const isOpen = !["unspecified", "closed"].includes(breaker);
  const state =
    breaker === "recovering" ? "is closing" : `has been open for ${age(breaker_open_seconds)}`;
  return h(
    "div",
    {},
    h(
      "p",
      { class: isHeld ? "warn" : "good" },
      isHeld ? `Held back by its ${held_by}.` : "Within its limits.",
    ),
    h(
      "p",
      { class: "faint" },
      in_flight === null ? settings : `${settings}; ${number(in_flight)} in flight`,
    ),
    isOpen &&
      h(
        "p",
        { class: "bad" },
        `The breaker ${state}. `,
        button("Close the breaker", `of ${queue}`, () => close(queue)),
      ),
  );
}

/** @param {Fair} fair */
export function tenantsView({ tenants, set_aside }) {
  const rows = tenants.map(({ key, waiting, in_flight }) => [
    key || "no key",
    number(waiting),
    number(in_flight),
  ]);
  return h(
    "div",
    {},
    rows.length
      ? table(["Tenant", "Waiting", "In flight"], rows)
      : empty("No message has been read."),
    set_aside > 0 && empty(`${number(set_aside)} of the ready messages are set aside.`),
  );
}

/** @param {string} queue */
async function close(queue) {
  const effect = h("p", {}, "Its messages go out again, and their failures count as attempts.");
  if (await ask(`Close the breaker of ${queue}?`, "Close it", effect)) {
    await call("close-breaker", { queue }).catch(failed);
  }
}
