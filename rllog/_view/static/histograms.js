/** @file The heat maps on the media tab. Each is drawn once its place comes into view. */

import { el } from "./dom.js";
import { HeatMapPlot } from "./heatmap.js";
import { theme } from "./theme.js";
import { Visibility } from "./visibility.js";

/**
 * @typedef {object} Wanted
 * @property {import("./types.js").HeatMap} map
 * @property {string} colour
 * @property {[number, number]} range
 * @property {number} step
 */

export class Histograms {
  /** @type {Map<string, Wanted>} By the key of its place. */
  #wanted = new Map();
  /** @type {Map<HTMLElement, ?{plot: HeatMapPlot, look: string, map?: object}>} */
  #places = new Map();
  #visibility;

  /** @param {() => void} changed */
  constructor(changed) {
    this.#visibility = new Visibility(changed);
  }

  /**
   * An element for `render`, in which `draw` will put a heat map.
   * @param {string} key
   * @param {Wanted} wanted
   */
  place(key, wanted) {
    this.#wanted.set(key, wanted);
    return el("div.heat", {
      key,
      own: true,
      role: "img",
      "aria-label": `${wanted.map.name} over time`,
    });
  }

  /** @param {HTMLElement} root What the places have been rendered into. */
  draw(root) {
    for (const place of this.#places.keys()) {
      if (place.isConnected) continue;
      this.#visibility.forget(place);
      this.#places.delete(place);
    }
    for (const place of /** @type {NodeListOf<HTMLElement>} */ (root.querySelectorAll(".heat"))) {
      if (!this.#places.has(place)) {
        this.#places.set(place, null);
        this.#visibility.watch(place, () => this.#release(place));
      }
      const wanted = this.#wanted.get(place.dataset.key ?? "");
      if (wanted && this.#visibility.isInView(place)) this.#drawIn(place, wanted);
    }
    this.#wanted.clear();
  }

  /**
   * @param {HTMLElement} place
   * @param {Wanted} wanted
   */
  #drawIn(place, { map, colour, range, step }) {
    const look = `${colour} ${theme()}`;
    const old = this.#places.get(place);
    const plot = old?.look === look ? old.plot : new HeatMapPlot(colour);
    if (plot !== old?.plot || map !== old.map) plot.draw(map);
    plot.frame(map, range, step);
    if (plot !== old?.plot) {
      old?.plot.dispose();
      plot.show(place);
    }
    this.#places.set(place, { plot, look, map });
  }

  /** @param {HTMLElement} place */
  #release(place) {
    this.#places.get(place)?.plot.dispose();
    this.#places.set(place, null);
  }
}
