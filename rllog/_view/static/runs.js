/** @file The tab of runs: a table that sorts, filters and selects. */

import { Answer } from "./answer.js";
import { absent, empty, matches, runLink, searchBox, selectionBar } from "./controls.js";
import { byId, el, render } from "./dom.js";
import { plural, whole } from "./format.js";
import { adjust, choice, go, toggled, view } from "./state.js";

/** @typedef {import("./types.js").Row} Row */

/**
 * @typedef {object} Column
 * @property {string} label
 * @property {string} kind
 * @property {(row: Row) => number | string | null} value What it sorts by.
 * @property {(row: Row) => import("./dom.js").Child | HTMLElement[]} content
 */

const ROWS_AT_ONCE = 200;

export class RunsTab {
  element = byId("runs");
  #limit = ROWS_AT_ONCE;
  #changed;
  /** @type {Answer<import("./types.js").Table>} */
  #table;

  /** @param {() => void} changed */
  constructor(changed) {
    this.#changed = changed;
    this.#table = new Answer("table", changed);
  }

  /** @param {import("./types.js").Sweep} sweep */
  render(sweep) {
    this.#table.want(choice(), sweep.stamp);
    const table = this.#table.value;
    const columns = table ? columnsOf(table) : [];
    const rows = sorted((table?.rows ?? []).filter(isFound), columns);
    const showMore = () => {
      this.#limit += 5 * ROWS_AT_ONCE;
      this.#changed();
    };
    const content = rows.length
      ? el(
          "div.sheet",
          { tabindex: 0 },
          el(
            "table",
            {},
            el("thead", {}, el("tr", {}, el("th.check", {}, allBox(rows)), columns.map(heading))),
            el(
              "tbody",
              {},
              rows.slice(0, this.#limit).map((row) => line(row, columns)),
            ),
          ),
          rows.length > this.#limit &&
            el("button.more", { onclick: showMore }, `Show more of the ${whole(rows.length)} runs`),
        )
      : empty(`No run matches “${view.find}”`);
    render(
      this.element,
      el(
        "div.toolbar",
        {},
        searchBox("Search runs", view.find, (find) => adjust({ find })),
        table &&
          el("span.muted", {}, `${plural(rows.length, "run")}, with each metric's last value`),
        selectionBar(),
      ),
      el("div.content.filling", {}, table ? content : absent(this.#table)),
    );
  }
}

/**
 * @param {import("./types.js").Table} table
 * @returns {Column[]}
 */
function columnsOf(table) {
  /** @type {Column[]} */
  const own = table.columns.map(({ label, kind }, i) => ({
    label,
    kind: table.rows.some((row) => typeof row.cells[i][1] === "string") ? "text" : kind,
    value: (row) => row.cells[i][1],
    content: ({
      cells: {
        [i]: [text, value],
      },
    }) =>
      kind === "fact" && label === "progress" && text
        ? [el("progress", { value, max: 1, "aria-hidden": true }), el("span.percent", {}, text)]
        : el("span", { title: text.length > 24 ? text : null }, text),
  }));
  /** @type {Column} */
  const tags = {
    label: "tags",
    kind: "text",
    value: (row) => row.tags.join() || null,
    content: (row) => row.tags.map((tag) => el("span.tag", {}, tag)),
  };
  return [
    {
      label: "name",
      kind: "name",
      value: (row) => row.run,
      content: (row) => runLink(row.run, row.run),
    },
    {
      label: "status",
      kind: "text",
      value: (row) => row.status,
      content: (row) => el("span.status", { class: row.status }, row.status),
    },
    ...(table.rows.some((row) => row.tags.length) ? [tags] : []),
    ...own,
  ];
}

/** @param {Row} row */
function isFound({ run, status, tags, cells }) {
  const names = cells.map(([, value]) => value).filter((value) => typeof value === "string");
  return matches([run, status, ...tags, ...names].join(" "), view.find);
}

/**
 * Numbers come before text. Rows without a value go last either way.
 * @param {Row[]} rows
 * @param {Column[]} columns
 */
function sorted(rows, columns) {
  const column = columns.find(({ label }) => label === view.sort) ?? columns[0];
  const sign = view.order === "descending" ? -1 : 1;
  return [...rows].sort((first, second) => {
    const [a, b] = [column.value(first), column.value(second)];
    if (a === null || b === null) return Number(a === null) - Number(b === null);
    if (typeof a !== typeof b) return typeof a === "number" ? -sign : sign;
    return sign * (typeof a === "number" ? a - Number(b) : compareNames(a, String(b)));
  });
}

/**
 * So that seed2 comes before seed10, and lr=0.002 before lr=0.01.
 * @param {string} first
 * @param {string} second
 */
function compareNames(first, second) {
  const [a, b] = [first, second].map((name) => name.split(/(\d+(?:\.\d+)?(?:e-\d+)?)/));
  const i = a.findIndex((part, place) => part !== b[place]);
  if (i < 0 || i >= b.length) return a.length - b.length;
  return (i % 2 && Number(a[i]) - Number(b[i])) || a[i].localeCompare(b[i]);
}

/** @param {Column} column */
function heading({ label, kind }) {
  const isSorted = view.sort === label;
  const descends = isSorted ? view.order === "ascending" : kind === "metric";
  const onclick = () => go({ sort: label, order: descends ? "descending" : "ascending" });
  const cut = kind === "metric" ? label.lastIndexOf("/") + 1 : 0;
  return el(
    "th",
    { key: label, class: kind, scope: "col", "aria-sort": isSorted ? view.order : null },
    el(
      "button",
      { onclick, title: label },
      cut > 0 && el("small", {}, label.slice(0, cut)),
      label.slice(cut),
    ),
  );
}

/** @param {Row[]} rows */
function allBox(rows) {
  const selected = new Set(view.run);
  const checked = rows.every((row) => selected.has(row.run));
  const onchange = () => go({ run: checked ? [] : rows.map((row) => row.run) });
  return el("input", { type: "checkbox", "aria-label": "Select all runs", checked, onchange });
}

/**
 * @param {Row} row
 * @param {Column[]} columns
 */
function line(row, columns) {
  const checked = view.run.includes(row.run);
  const onchange = () => go({ run: toggled(view.run, row.run) });
  const box = el("input", {
    type: "checkbox",
    "aria-label": `Select ${row.run}`,
    checked,
    onchange,
  });
  return el(
    "tr",
    { key: row.run, class: checked ? "selected" : null },
    el("td.check", {}, box),
    columns.map((column) => el("td", { class: column.kind }, column.content(row))),
  );
}
