/** @file Histograms over time: the stronger the colour, the more values there were. */

import { Bokeh, Plot } from "./plot.js";
import { themed } from "./theme.js";

/** @typedef {import("./types.js").HeatMap} HeatMap */

const LEVELS = 100;

export class HeatMapPlot extends Plot {
  #image;
  #cursor;
  #step = NaN;

  /** @param {string} colour The name of a variable of theme.css. */
  constructor(colour) {
    super({});
    // The square root lets a thin tail show beside a tall peak.
    const opacity = (/** @type {number} */ level) => Math.round(255 * Math.sqrt(level / LEVELS));
    const palette = Array.from(
      { length: LEVELS },
      (_, level) => themed(colour) + opacity(level).toString(16).padStart(2, "0"),
    );
    this.#image = this.layer("Image", ["image", "x", "y", "dw", "dh"], {
      color_mapper: new Bokeh.LinearColorMapper({ palette, low: 0, high: LEVELS }),
    });
    this.#cursor = this.layer("VSpan", ["x"], { line_color: themed("--text"), line_alpha: 0.6 });
  }

  /** @param {HeatMap} map */
  draw(map) {
    const { low, high, columns, items } = map;
    const [start, end] = stepRange(map);
    const levels = items[0].levels.flatMap((_, row) => columns.map((i) => items[i].levels[row]));
    const { Float32NDArray } = Bokeh.require("core/util/ndarray");
    const image = new Float32NDArray(levels, [items[0].levels.length, columns.length]);
    this.#image([{ image, x: start, y: low, dw: end - start, dh: high - low }]);
  }

  /**
   * @param {HeatMap} map
   * @param {[number, number]} values The range that the runs share.
   * @param {number} step That of the slider.
   */
  frame(map, values, step) {
    this.setRanges(stepRange(map), values);
    if (step !== this.#step) this.#cursor([{ x: (this.#step = step) }]);
  }
}

/** @param {HeatMap} map Each step is in the middle of its column. */
function stepRange({ columns, items }) {
  const [first, last] = [items[0].step, items[items.length - 1].step];
  const half = (last - first) / (2 * Math.max(1, columns.length - 1)) || 0.5;
  return [first - half, last + half];
}
