/** @file One metric's card: its heading, a panel for each task, and what to know of its runs. */

import { Answer } from "./answer.js";
import { arrange, el, render } from "./dom.js";
import { Panel } from "./panel.js";
import { pulse } from "./pulse.js";
import { openSaving } from "./saving.js";
import { sceneOf } from "./scene.js";
import { choice, go, toggled, view, zoom } from "./state.js";
import { theme } from "./theme.js";

/** @typedef {import("./types.js").Sweep} Sweep */

export class Card {
  #heading = el("header");
  #grid = el("div.panels");
  #notes = el("footer");
  element = el("article.card", {}, this.#heading, this.#grid, this.#notes);
  /** @type {Map<string, {panel: Panel, place: number, drawn: unknown[]}>} By the task's label. */
  #panels = new Map();
  #visibility;

  /**
   * @param {import("./types.js").Metric} metric
   * @param {import("./visibility.js").Visibility} visibility
   * @param {() => void} changed
   */
  constructor(metric, visibility, changed) {
    this.metric = metric;
    this.#visibility = visibility;
    /** @type {Answer<import("./types.js").Curves>} */
    this.curves = new Answer("curves", changed);
  }

  get isInView() {
    return [...this.#panels.values()].some(({ panel }) => this.#visibility.isInView(panel.element));
  }

  /**
   * @param {import("./types.js").Metric} metric
   * @param {Sweep} sweep
   * @param {number} columns Of the page.
   */
  layOut(metric, sweep, columns) {
    this.metric = metric;
    const old = this.#panels;
    const spare = [...old.keys()].filter(
      (label) => !sweep.panels.some((one) => one.label === label),
    );
    this.#panels = new Map(
      metric.panels.map((place) => {
        const { label } = sweep.panels[place];
        const key = old.has(label) ? label : (spare.shift() ?? label); // A chart is slow to make.
        const { panel, drawn } = old.get(key) ?? { panel: this.#newPanel(), drawn: [] };
        old.delete(key);
        panel.setTitle(metric.name, label);
        return [label, { panel, place, drawn }];
      }),
    );
    for (const { panel } of old.values()) this.#visibility.forget(panel.element);
    arrange(
      this.#grid,
      [...this.#panels.values()].map(({ panel }) => panel.element),
    );
    const span = Math.min(columns, metric.panels.length);
    this.element.style.setProperty("--span", String(span));
    this.element.style.setProperty("--rows", String(Math.ceil(metric.panels.length / span)));
    this.#renderHeading(sweep);
  }

  /**
   * @param {string} cells The sweep's. Most regroupings keep them, and only move lines about.
   * @param {string[]} soon The other metrics in view, which the server can read in the same pass.
   * @param {boolean} mayAsk
   */
  want(cells, soon, mayAsk) {
    const hints = { ...choice(), soon };
    const question = {
      ...this.#drawing(),
      cells,
      runs: view.run,
      zoom: zoom(),
      enlarged: !!view.open,
    };
    this.curves.want(question, this.metric.stamp, hints, mayAsk);
  }

  /**
   * Draw the panels in view that would look different.
   * @param {string} looks What their colours and places depend on.
   * @param {?string[]} stressed
   */
  draw(looks, stressed) {
    const { value: curves, error, isPending } = this.curves;
    const isLog = view.log.includes(this.metric.name);
    this.element.ariaBusy = String(isPending);
    this.element.classList.toggle("failed", Boolean(error));
    render(
      this.#notes,
      error && el("p.error", {}, error),
      !curves && !error && pulse.progress && el("p", {}, pulse.progress),
      curves?.notes.map((note) => el("p", { title: note }, note)),
    );
    // Old lines would be wrong on a new x axis, or in the colours of new groups.
    if (!curves || isPending) return;
    const look = JSON.stringify([looks, isLog, view.hide, view.run, view.zoom, theme(), stressed]);
    for (const entry of this.#panels.values()) {
      const { panel, place, drawn } = entry;
      if (this.#visibility.isInView(panel.element) && (drawn[0] !== curves || drawn[1] !== look)) {
        entry.drawn = [curves, look];
        panel.draw(sceneOf(curves, place, isLog), stressed);
      }
    }
  }

  dispose() {
    for (const { panel } of this.#panels.values()) this.#visibility.forget(panel.element);
  }

  #drawing() {
    const { smooth, stat, band, x } = view;
    return { metric: this.metric.name, smooth, stat, band, x };
  }

  #newPanel() {
    const panel = new Panel();
    this.#visibility.watch(panel.element, () => {
      panel.dispose();
      for (const entry of this.#panels.values()) if (entry.panel === panel) entry.drawn = [];
    });
    return panel;
  }

  /** @param {Sweep} sweep */
  #renderHeading(sweep) {
    const { name, panels } = this.metric;
    const [isLog, isOpen] = [view.log.includes(name), view.open === name];
    const cut = name.indexOf("/") + 1;
    const save = () => {
      const curves = this.curves.value;
      if (!curves) return;
      const scenes = panels.map((place) => ({
        task: sweep.panels[place].label,
        scene: sceneOf(curves, place, isLog),
      }));
      openSaving({ ...choice(), ...this.#drawing() }, curves, scenes);
    };
    const button = (/** @type {string} */ text, /** @type {Record<string, any>} */ properties) =>
      el("button.quiet", properties, text);
    this.element.ariaLabel = name;
    render(
      this.#heading,
      el(
        "h3",
        { title: name },
        el("span.prefix", {}, name.slice(0, cut)),
        el("span", {}, name.slice(cut)),
      ),
      button("Log y", {
        title: "A logarithmic y axis",
        "aria-pressed": isLog,
        onclick: () => go({ log: toggled(view.log, name) }),
      }),
      button("Save", { title: "As an image, as CSV or for a paper", onclick: save }),
      button(isOpen ? "Close" : "Enlarge", { onclick: () => go({ open: isOpen ? "" : name }) }),
    );
  }
}
