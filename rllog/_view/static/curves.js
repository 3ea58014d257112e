/** @file The tab of curves: its controls, and every metric's card, in sections by prefix. */

import { Card } from "./card.js";
import { empty, matches, menu, searchBox, statMenu } from "./controls.js";
import { arrange, byId, el, render } from "./dom.js";
import { groups } from "./groups.js";
import { isSnapshot } from "./source.js";
import { adjust, go, toggled, view, zoom } from "./state.js";
import { Visibility } from "./visibility.js";

/** @typedef {import("./types.js").Sweep} Sweep */

const [NARROWEST_CARD_PX, NARROWEST_PANEL_PX] = [290, 235];
const SMOOTHING = [
  ["", "auto (2%)"],
  ["1", "none"],
  ...["0.5%", "1%", "2%", "5%", "10%", "20%"].map((share) => [share, `${share} of steps`]),
  ...["5", "10", "100", "1000"].map((count) => [count, `${count} points`]),
];
const BANDS = [
  ["ci", "95% CI"],
  ["std", "± 1 SD"],
  ["sem", "± 1 SEM"],
  ["range", "min to max"],
  ["bootstrap", "bootstrap"],
];

export class CurvesTab {
  element = byId("curves");
  #toolbar = el("div.toolbar");
  #sectionList = el("div.content.sections");
  #ending = el("div.content");
  /** @type {Map<string, Card>} */
  #cards = new Map();
  /** @type {Map<string, {element: HTMLElement, heading: HTMLElement, grid: HTMLElement}>} */
  #sections = new Map();
  /** @type {Card[]} Those on the page, from the top. */
  #shown = [];
  /** What the cards were last laid out for. */
  #layout = "";
  #focus = { search: view.search, open: view.open };
  #changed;
  #visibility;

  /** @param {() => void} changed */
  constructor(changed) {
    this.#changed = changed;
    this.#visibility = new Visibility(changed);
    this.element.append(this.#toolbar, this.#sectionList, this.#ending);
    addEventListener("resize", changed);
  }

  /**
   * @param {Sweep} sweep
   * @param {boolean} isCurrent False while the sweep of another grouping is on its way.
   * @param {?string[]} stressed The runs of the group that the user is pointing at.
   */
  render(sweep, isCurrent, stressed) {
    const narrowest = sweep.panels.length > 1 ? NARROWEST_PANEL_PX : NARROWEST_CARD_PX;
    const columns = Math.max(1, Math.floor((this.element.clientWidth - 40) / narrowest));
    const metrics = sweep.metrics.map(({ name, panels }) => [name, panels]);
    const labels = sweep.panels.map(({ label }) => label);
    const layout = JSON.stringify([
      metrics,
      labels,
      columns,
      view.search,
      view.fold,
      view.open,
      view.log,
    ]);
    if (layout !== this.#layout) this.#layOut(sweep, columns);
    this.#layout = layout;
    this.#keepPlace();
    for (const metric of sweep.metrics) {
      const card = this.#cards.get(metric.name);
      if (card) card.metric = metric;
    }

    const inView = this.#shown.filter((card) => card.isInView);
    const soon = inView.map((card) => card.metric.name);
    const looks = JSON.stringify([groups, sweep.panels]);
    // One question at a time, so that the latest choice never waits behind outdated ones. Those
    // who have waited longest go first, or a busy sweep would only ever update its first chart.
    for (const card of [...inView].sort((a, b) => a.curves.answeredAt - b.curves.answeredAt)) {
      card.want(sweep.cells, soon, isCurrent && !this.#shown.some((one) => one.curves.isAsking));
      if (isCurrent) card.draw(looks, stressed);
    }
    this.#renderToolbar(sweep, inView[0]?.curves.value?.caption);
  }

  /** A new search starts at the top, and a metric that is no longer enlarged stays in view. */
  #keepPlace() {
    const { search, open } = this.#focus;
    if (search !== view.search) byId("main").scrollTop = 0;
    else if (open !== view.open) this.#cards.get(view.open || open)?.element.scrollIntoView();
    this.#focus = { search: view.search, open: view.open };
  }

  /**
   * @param {Sweep} sweep
   * @param {string} [caption]
   */
  #renderToolbar(sweep, caption) {
    const axes = [
      ["step", "step"],
      ["time", "time"],
      ...sweep.metrics.map(({ name }) => [name, name]),
    ];
    render(
      this.#toolbar,
      searchBox("Search metrics", view.search, (search) => adjust({ search, open: "" })),
      menu("Smoothing", view.smooth, SMOOTHING, (smooth) => go({ smooth })),
      statMenu(),
      menu("Band", view.band, BANDS, (band) => go({ band })),
      menu("x axis", view.x, axes, (x) => go({ x, zoom: "" })),
      isSnapshot && el("span.muted", {}, caption),
      zoom() &&
        el("button.primary", { key: "zoom", onclick: () => go({ zoom: "" }) }, "Reset zoom"),
    );
  }

  /**
   * @param {Sweep} sweep
   * @param {number} room For how many charts side by side.
   */
  #layOut(sweep, room) {
    const opened = sweep.metrics.filter(({ name }) => name === view.open);
    const found = opened.length
      ? opened
      : sweep.metrics.filter(({ name }) => matches(name, view.search));
    /** @type {Map<string, import("./types.js").Metric[]>} */
    const byPrefix = new Map();
    for (const metric of found) {
      const prefix = (metric.name.includes("/") && metric.name.split("/")[0]) || "metrics";
      byPrefix.set(prefix, [...(byPrefix.get(prefix) ?? []), metric]);
    }
    const across = columnsFor(found, room);
    this.element.style.setProperty("--columns", String(across));
    this.element.classList.toggle("enlarged", opened.length > 0);
    this.#shown = [];
    const sections = [...byPrefix].map(([prefix, metrics]) => {
      const isFolded = view.fold.includes(prefix) && !view.search && !opened.length;
      const cards = isFolded ? [] : metrics.map((metric) => this.#cardOf(metric, sweep, across));
      this.#shown.push(...cards);
      const section = this.#section(prefix, metrics.length, cards);
      // Small sections stand side by side.
      const own = isFolded ? across : Math.min(across, chartsOf(metrics));
      section.style.setProperty("--across", String(own));
      return section;
    });
    arrange(this.#sectionList, sections);
    const names = new Set(sweep.metrics.map(({ name }) => name));
    for (const [name, card] of this.#cards) {
      if (names.has(name)) continue;
      card.dispose();
      this.#cards.delete(name);
    }
    render(this.#ending, found.length ? key() : nothing(sweep));
  }

  /**
   * @param {import("./types.js").Metric} metric
   * @param {Sweep} sweep
   * @param {number} columns
   */
  #cardOf(metric, sweep, columns) {
    const card = this.#cards.get(metric.name) ?? new Card(metric, this.#visibility, this.#changed);
    this.#cards.set(metric.name, card);
    card.layOut(metric, sweep, columns);
    return card;
  }

  /**
   * @param {string} prefix
   * @param {number} count
   * @param {Card[]} cards
   */
  #section(prefix, count, cards) {
    let section = this.#sections.get(prefix);
    if (!section) {
      const [heading, grid] = [el("h2"), el("div.cards")];
      section = { heading, grid, element: el("section.group", {}, heading, grid) };
      this.#sections.set(prefix, section);
    }
    const onclick = () => go({ fold: toggled(view.fold, prefix) });
    const properties = { "aria-expanded": cards.length > 0, onclick };
    render(section.heading, el("button.fold", properties, prefix, el("span.count", {}, count)));
    arrange(
      section.grid,
      cards.map((card) => card.element),
    );
    return section.element;
  }
}

/**
 * How many charts go side by side, so that no card leaves a hole and a few charts are larger.
 * @param {import("./types.js").Metric[]} metrics
 * @param {number} room
 */
function columnsFor(metrics, room) {
  const panels = Math.max(1, ...metrics.map((metric) => metric.panels.length));
  const square = Math.max(view.open ? 1 : 2, Math.ceil(Math.sqrt(chartsOf(metrics))));
  const most = Math.min(room, metrics.length > 1 ? Math.max(square, panels) : square);
  if (panels > most) return Math.ceil(panels / Math.ceil(panels / most));
  return most - (most % panels);
}

/** @param {import("./types.js").Metric[]} metrics */
function chartsOf(metrics) {
  return metrics.reduce((sum, metric) => sum + metric.panels.length, 0);
}

function key() {
  const entries = [
    "▲ a spike",
    "✕ NaN or infinite",
    "◆ a resume",
    "a stripe from top to bottom: a gap",
    "thin lines: only some of a group's runs",
  ];
  return el(
    "p.key",
    {},
    entries.map((entry) => el("span", {}, entry)),
  );
}

/** @param {Sweep} sweep */
function nothing(sweep) {
  if (sweep.metrics.length) return empty(`No metric matches “${view.search}”`);
  return empty("No curves yet", "They appear here as soon as a run logs a scalar.");
}
