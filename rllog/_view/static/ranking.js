/** @file The tab that ranks the settings, each with an interval over its seeds. */

import { Answer } from "./answer.js";
import { absent, empty, link, menu, statMenu, valueOf } from "./controls.js";
import { byId, el, render } from "./dom.js";
import { number } from "./format.js";
import { groupOf, swatch } from "./groups.js";
import { extent } from "./scene.js";
import { isSnapshot } from "./source.js";
import { choice, go, view } from "./state.js";

/** @typedef {import("./types.js").Ranking} Ranking */
/** @typedef {import("./types.js").Standing} Standing */

const SCORES = [
  ["final", "final"],
  ["best", "best"],
  ["mean", "area under the curve"],
  ["steps-to", "steps to reach…"],
];
const ENDS = [
  ["", "a common step"],
  ["end", "each run's end"],
];

export class RankingTab {
  element = byId("ranking");
  /** @type {Answer<Ranking>} */
  #ranking;

  /** @param {() => void} changed */
  constructor(changed) {
    this.#ranking = new Answer("ranking", changed);
  }

  /** @param {import("./types.js").Sweep} sweep */
  render(sweep) {
    const metric = sweep.metrics.find(({ name }) => name === view.metric) ?? sweep.metrics[0];
    if (!metric) return render(this.element, empty("Nothing to rank yet", "No run has a scalar."));
    const { score, stat, at } = view;
    const [kind, threshold = ""] = score.split("=");
    const lacksThreshold = kind === "steps-to" && !threshold;
    if (!lacksThreshold) {
      this.#ranking.want({ ...choice(), metric: metric.name, score, stat, at }, metric.stamp);
    }
    const ranking = this.#ranking.value;
    const content = lacksThreshold
      ? empty("Which value should runs reach?", "Type it above, and press Enter.")
      : ranking
        ? table(ranking)
        : absent(this.#ranking);
    const names = sweep.metrics.map(({ name }) => [name, name]);
    return render(
      this.element,
      el(
        "div.toolbar",
        {},
        isSnapshot && el("strong", {}, metric.name),
        menu("Metric", metric.name, names, (name) => go({ metric: name })),
        menu("Score", kind, SCORES, (chosen) => go({ score: chosen })),
        kind === "steps-to" &&
          el("input.threshold", {
            type: "number",
            step: "any",
            "aria-label": "The value to reach",
            value: threshold,
            onchange: (/** @type {Event} */ event) => go({ score: `steps-to=${valueOf(event)}` }),
          }),
        statMenu(),
        (ranking?.isCutShort || at) && menu("Scored at", at, ENDS, (end) => go({ at: end })),
      ),
      el("div.content", { "aria-busy": this.#ranking.isPending && !lacksThreshold }, content),
    );
  }
}

/** @param {Ranking} ranking */
function table({ keys, rows, legend, notes }) {
  const range = barRange(rows);
  const header = [
    el("th.fact", {}, "#"),
    (keys.length ? keys : ["setting"]).map((key) => el("th.text", {}, key)),
    el("th.metric", {}, "score"),
    el("th.fact", {}, "95% CI"),
    el("th.wide.text.muted", {}, range && "a tick for each run"),
    el("th.fact", {}, "runs"),
    el("th", {}),
  ];
  const lines = rows.map((row, place) => {
    const group = groupOf(row.runs[0]);
    const values = keys.length ? row.values : [group.label];
    const remark = { title: "Something is amiss with one of its runs: see below." };
    return el(
      "tr",
      { key: group.label },
      el("td.fact.muted", {}, place + 1),
      values.map((value, i) => el("td.text", { title: value }, i === 0 && swatch(group), value)),
      el("td.metric", {}, el("strong", {}, number(row.center, 4))),
      el(
        "td.fact.muted",
        {},
        row.low === null ? "–" : `${number(row.low, 4)} to ${number(row.high, 4)}`,
      ),
      el("td.wide", {}, range && bar(row, range, group.colour)),
      el("td.fact", {}, row.n, row.flagged && el("span.flag", remark, "*")),
      el(
        "td.actions",
        {},
        link({ tab: "curves", run: row.runs }, { class: "button" }, "Curves"),
        link({ tab: "media", run: row.runs }, { class: "button" }, "Media"),
      ),
    );
  });
  return [
    el(
      "div.sheet",
      {},
      el("table", {}, el("thead", {}, el("tr", {}, ...header)), el("tbody", {}, lines)),
    ),
    el("p.legend", {}, legend.join(" ")),
    ...notes.map((note) => el("p.legend", {}, note)),
  ];
}

/**
 * @param {Standing[]} rows
 * @returns {?[number, number]} The interval of two runs is so wide that it would flatten all.
 */
function barRange(rows) {
  const scores = extent(rows.flatMap((row) => row.scores));
  const all = extent(rows.flatMap((row) => [...row.scores, row.low, row.high]));
  if (!scores || !all || all[0] === all[1]) return null;
  const room = (scores[1] - scores[0]) / 4 || Infinity;
  return [Math.max(all[0], scores[0] - room), Math.min(all[1], scores[1] + room)];
}

/**
 * @param {Standing} row
 * @param {[number, number]} range
 * @param {string} colour
 */
function bar({ center, low, high, scores }, [start, end], colour) {
  if (center === null) return null;
  const at = (/** @type {number} */ value) =>
    `${100 * Math.min(1, Math.max(0, (value - start) / (end - start)))}%`;
  const places = `--low: ${at(low ?? center)}; --center: ${at(center)}; --high: ${at(high ?? center)}`;
  const ticks = scores.map(
    (score) => score !== null && el("span", { style: `left: ${at(score)}`, title: number(score) }),
  );
  return el("div.interval", { style: `--colour: var(${colour}); ${places}` }, ticks);
}
