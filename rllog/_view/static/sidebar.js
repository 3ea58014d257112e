/** @file The sidebar: which runs are shown, how they are grouped, and the legend. */

import { runLink, valueOf } from "./controls.js";
import { byId, el, render } from "./dom.js";
import { plural, whole } from "./format.js";
import { groups, shortName, swatch } from "./groups.js";
import { isSnapshot } from "./source.js";
import { go, toggled, view } from "./state.js";

/** @typedef {import("./types.js").Sweep} Sweep */

/** As EACH_RUN in rllog/_view/grouping.py. */
const EACH_RUN = "(?P<run>.+)";
const PATTERN = "(?P<";
const MOST_LISTED = 24;

/**
 * @param {Sweep} sweep
 * @param {(runs: ?string[]) => void} stress Told which group the user is pointing at.
 */
export function renderSidebar(sweep, stress) {
  render(
    byId("sidebar"),
    summary(sweep),
    !isSnapshot && sweep.total > 0 && choices(sweep),
    legend(sweep, stress),
    selection(sweep),
  );
}

/** @param {Sweep} sweep The legend of the lines that are single runs. */
function selection(sweep) {
  const runs = view.run.filter((run) => sweep.runs.includes(run));
  return (
    runs.length > 0 &&
    el(
      "section.selected-runs",
      { key: "selected" },
      el("h3", {}, "Selected runs"),
      runs.slice(0, MOST_LISTED).map((run) => runLink(run)),
      runs.length > MOST_LISTED && el("p.muted", {}, `and ${runs.length - MOST_LISTED} more`),
    )
  );
}

/** @param {Sweep} sweep */
function summary({ runs, total, statuses, notices }) {
  const count =
    runs.length < total ? `${whole(runs.length)} of ${plural(total, "run")}` : plural(total, "run");
  const states = Object.entries(statuses)
    .filter(([status]) => status !== "unknown")
    .sort();
  return el(
    "section",
    { key: "summary" },
    el("h2.total", {}, count),
    el(
      "p.statuses",
      {},
      states.map(([status, n]) => el("span.status", { class: status }, `${n} ${status}`)),
    ),
    notices.length > 0 &&
      el(
        "details.notices",
        {},
        el("summary", {}, `${plural(notices.length, "problem")} in reading`),
        notices.map((notice) => el("p", {}, notice)),
      ),
  );
}

/** @param {Sweep} sweep */
function choices({ choice, keys, groupKeys, taskKeys }) {
  const [where, by] = [view.where ?? choice.where, view.by ?? choice.by];
  const [task, pool] = [view.task ?? choice.task, view.pool];
  const tasks = task ?? taskKeys;
  const unused = keys.filter((key) => ![...by, ...tasks, ...pool].includes(key));
  const added = groupKeys.filter(
    (key) => !by.some((one) => one === key || one.includes(`<${key}>`)),
  );
  const addFilter = (/** @type {string} */ text) => {
    go({ where: [...where, /[=<>]/.test(text) ? text : `name=*${text}*`] });
  };
  /** @type {(key: string) => void} A key can have only one role. */
  const groupBy = (key) =>
    go({ by: [...by, key], task: task && task.filter((one) => one !== key) });
  const regrouping = [
    ...keys.filter((key) => ![...by, ...added, ...pool].includes(key)).map((key) => [key, key]),
    [EACH_RUN, "each run by itself"],
    [PATTERN, "a pattern over names…"],
  ];
  const askForPattern = () => {
    const pattern = prompt("A regular expression over the runs' names:", "(?P<algo>[a-z]+)");
    if (pattern) groupBy(pattern);
  };
  return [
    field(
      "Filter",
      chips(where, (rest) => go({ where: rest })),
      filterBox(addFilter, keys),
    ),
    field(
      "Group by",
      chips(by, (rest) => go({ by: rest })),
      added.map((key) =>
        el("span.chip.implied", { title: "Kept apart, unless you add it to Average over" }, key),
      ),
      adder("Group by", regrouping, (key) => (key === PATTERN ? askForPattern() : groupBy(key))),
    ),
    tasks.length + unused.length > 0 &&
      field(
        "A panel for each",
        chips(tasks, (rest) => go({ task: rest })),
        adder(
          "A panel for each",
          unused.map((key) => [key, key]),
          (key) => go({ task: [...tasks, key] }),
        ),
      ),
    pool.length + unused.length > 0 &&
      field(
        "Average over",
        groups.some(({ runs }) => runs[1]) ? el("span.chip.implied", {}, "seeds") : [],
        chips(pool, (rest) => go({ pool: rest })),
        adder(
          "Average over",
          unused.map((key) => [key, key]),
          (key) => go({ pool: [...pool, key] }),
        ),
      ),
  ];
}

/**
 * @param {string} title
 * @param {(HTMLElement | HTMLElement[])[]} content
 */
function field(title, ...content) {
  return el("section", { key: title }, el("h3", {}, title), el("div.chips", {}, ...content));
}

/**
 * @param {string[]} items
 * @param {(rest: string[]) => void} remove
 */
function chips(items, remove) {
  return items.map((item) => {
    const text = item === EACH_RUN ? "each run" : item;
    const onclick = () => remove(items.filter((one) => one !== item));
    const properties = {
      key: item,
      title: `Remove ${text}`,
      "aria-label": `Remove ${text}`,
      onclick,
    };
    return el("button.chip", properties, el("span", {}, text));
  });
}

/**
 * @param {string} label
 * @param {string[][]} options Each one's value and text.
 * @param {(value: string) => void} add
 */
function adder(label, options, add) {
  const onchange = (/** @type {Event} */ event) => {
    const value = valueOf(event);
    /** @type {HTMLSelectElement} */ (event.target).value = "";
    add(value);
  };
  return el(
    "select.adder",
    { "aria-label": label, onchange, disabled: !options.length },
    el("option", { value: "", selected: true, hidden: true }, "+ add"),
    options.map(([value, text]) => el("option", { value }, text)),
  );
}

/**
 * @param {(text: string) => void} add
 * @param {string[]} keys
 */
function filterBox(add, keys) {
  const onkeydown = (/** @type {KeyboardEvent} */ event) => {
    const text = valueOf(event).trim();
    if (event.key !== "Enter" || !text) return;
    /** @type {HTMLInputElement} */ (event.target).value = "";
    add(text);
  };
  const hints = [...keys.map((key) => `${key}=`), "status=running", "status=failed", "tag="];
  return [
    el("input", {
      "aria-label": "Filter",
      placeholder: "lr=0.01, or part of a name",
      title: "A condition as for --where, such as seed=0,2 or return:best>400. Enter adds it.",
      list: "conditions",
      spellcheck: "false",
      onkeydown,
    }),
    el(
      "datalist",
      { id: "conditions" },
      hints.map((value) => el("option", { value })),
    ),
  ];
}

/**
 * @param {Sweep} sweep
 * @param {(runs: ?string[]) => void} stress
 */
function legend(sweep, stress) {
  const selected = new Set(view.run);
  const entries = groups.map((group) => {
    const { label, runs } = group;
    const isSelected = selected.size === runs.length && runs.every((run) => selected.has(run));
    return el(
      "li",
      { key: label, onpointerenter: () => stress(runs), onpointerleave: () => stress(null) },
      el("input", {
        type: "checkbox",
        "aria-label": `Show ${label}`,
        checked: !view.hide.includes(label),
        onchange: () => go({ hide: toggled(view.hide, label) }),
      }),
      el(
        "button",
        {
          title: `${label}: select its ${plural(runs.length, "run")}`,
          "aria-pressed": isSelected,
          onclick: () => go({ run: isSelected ? [] : runs }),
        },
        swatch(group),
        el("span.label", {}, label === runs[0] ? shortName(label) : label),
        el("span.count", {}, runs.length),
      ),
    );
  });
  const hasHidden = groups.some(({ label }) => view.hide.includes(label));
  const toggleAll = () => go({ hide: hasHidden ? [] : groups.map(({ label }) => label) });
  return (
    sweep.groups.length > 0 &&
    el(
      "section.groups",
      { key: "groups" },
      el(
        "h3",
        {},
        plural(groups.length, "group"),
        groups.length > 1 &&
          el("button.quiet", { onclick: toggleAll }, hasHidden ? "Show all" : "Hide all"),
      ),
      el("ul", {}, entries),
    )
  );
}
