// Builds and updates elements. Strings only ever become text nodes, never markup.

import { reason } from "./api.js";

/** @typedef {Node | string | false} Child */

const SVG_TAGS = ["svg", "path"];

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * @param {string} tag
 * @param {Record<string, string | number | boolean | (() => unknown)>} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes, ...children) {
  const element = SVG_TAGS.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.onclick = value;
    else element.setAttribute(name, String(value));
  }
  element.append(...children.filter((child) => child !== false));
  return element;
}

/**
 * Changes only what differs, so that focus and selected text survive each refresh.
 * @param {Element} parent @param {Child[]} children
 */
export function show(parent, ...children) {
  const wanted = [...h("div", {}, ...children).childNodes];
  wanted.forEach((fresh, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(fresh);
    else if (old.nodeName !== fresh.nodeName) old.replaceWith(fresh);
    else if (old instanceof Element && fresh instanceof Element) patch(old, fresh);
    else if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/** @param {Element} old @param {Element} fresh */
function patch(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (old instanceof HTMLElement && fresh instanceof HTMLElement) old.onclick = fresh.onclick;
  show(old, ...fresh.childNodes);
}

/** @param {string} tone @param {string} text */
export const badge = (tone, text, title = "") => h("span", { class: `badge ${tone}`, title }, text);

/** @param {string} text */
export const empty = (text, tone = "") => h("p", { class: `empty ${tone}` }, text);

/** @param {string} text @param {string} subject @param {() => unknown} onclick */
export const button = (text, subject, onclick) =>
  h("button", { type: "button", "aria-label": `${text} ${subject}`, onclick }, text);

/** @param {string[]} headings @param {(Child | Child[])[][]} rows */
export function table(headings, rows) {
  /** @param {Child | Child[]} content */
  const cell = (content) =>
    h("td", typeof content === "string" ? { title: content } : {}, ...[content].flat());
  return h(
    "table",
    {},
    h("thead", {}, h("tr", {}, ...headings.map((text) => h("th", { scope: "col" }, text)))),
    h("tbody", {}, ...rows.map((row) => h("tr", {}, ...row.map(cell)))),
  );
}

/**
 * Opens the dialog, and says whether its action was chosen. With no action, it only informs.
 * @param {string} title @param {string | false} action @param {Child[]} content
 * @returns {Promise<boolean>}
 */
export function ask(title, action, ...content) {
  const dialog = /** @type {HTMLDialogElement} */ (byId("dialog"));
  const buttons = h(
    "footer",
    {},
    h("button", { value: "no" }, action ? "Cancel" : "Close"),
    action && h("button", { value: "yes", class: "primary" }, action),
  );
  const heading = h("h2", { id: "dialog-title" }, title);
  dialog.replaceChildren(h("form", { method: "dialog" }, heading, ...content, buttons));
  dialog.returnValue = "no";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

/** @param {unknown} error */
export const failed = (error) =>
  ask("That did not work", false, h("p", { class: "bad" }, reason(error)));
