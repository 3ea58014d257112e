/** @file The small parts that all tabs share. */

import { el } from "./dom.js";
import { lookOf, shortName, swatch } from "./groups.js";
import { pulse } from "./pulse.js";
import { isSnapshot } from "./source.js";
import { go, urlOf, view } from "./state.js";

/** @typedef {import("./dom.js").Child} Child */

/** @param {Event} event */
export function valueOf(event) {
  return /** @type {HTMLInputElement} */ (event.target).value;
}

/**
 * A list to choose from, with its label. It needs the server, so a snapshot has none.
 * @param {string} label
 * @param {string} chosen
 * @param {string[][]} options Each one's value and text.
 * @param {(value: string) => void} choose
 */
export function menu(label, chosen, options, choose) {
  const all = options.some(([value]) => value === chosen)
    ? options
    : [...options, [chosen, chosen]];
  return (
    !isSnapshot &&
    el(
      "label.field",
      { key: label },
      el("span", {}, label),
      el(
        "select",
        { "aria-label": label, onchange: (/** @type {Event} */ event) => choose(valueOf(event)) },
        all.map(([value, text]) => el("option", { value, selected: value === chosen }, text)),
      ),
    )
  );
}

export function statMenu() {
  const stats = [
    ["mean", "mean"],
    ["median", "median"],
    ["iqm", "IQM"],
  ];
  return menu("Average", view.stat, stats, (stat) => go({ stat }));
}

/**
 * @param {string} label
 * @param {string} value
 * @param {(value: string) => void} search
 */
export function searchBox(label, value, search) {
  return el("input.search", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    "aria-keyshortcuts": "/",
    spellcheck: "false",
    value,
    oninput: (/** @type {Event} */ event) => search(valueOf(event)),
  });
}

/**
 * Whether a text has all words of a search, or of one of its alternatives: `loss value|entropy`.
 * @param {string} text
 * @param {string} search
 */
export function matches(text, search) {
  const lower = text.toLowerCase();
  const alternatives = search
    .toLowerCase()
    .split("|")
    .filter((one) => one.trim());
  const hasAll = (/** @type {string} */ words) => words.split(" ").every((w) => lower.includes(w));
  return !alternatives.length || alternatives.some(hasAll);
}

/**
 * A link to another view, which can also be opened in a new tab.
 * @param {Partial<import("./state.js").View>} changes
 * @param {Record<string, any>} properties
 * @param {Child[]} children
 */
export function link(changes, properties, ...children) {
  const onclick = (/** @type {MouseEvent} */ event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(changes);
  };
  return el("a", { href: urlOf(changes), onclick, ...properties }, ...children);
}

/**
 * A run's colour and name, which leads to its story.
 * @param {string} run
 * @param {string} [text]
 */
export function runLink(run, text = shortName(run)) {
  const name = isSnapshot ? el("span", {}, text) : link({ story: [run] }, {}, text);
  return el("span.run", { title: run }, swatch(lookOf(run)), name);
}

/**
 * What stands in the place of content that there is none of.
 * @param {string} title
 * @param {Child[]} details
 */
export function empty(title, ...details) {
  const lines = details.map((detail) => detail && el("p", {}, detail));
  return el("div.empty", { key: "empty", role: "status" }, el("h2", {}, title), lines);
}

/** @param {{error: string}} answer One that has no value: it has failed, or is yet to come. */
export function absent(answer) {
  return answer.error
    ? empty("This can't be shown", answer.error)
    : empty("Loading…", pulse.progress);
}
