/**
 * @file A bare BokehJS plot in the page's look. This and the two charts are all that know Bokeh.
 *
 * No user's text is given to it, as it would typeset what lies between dollar signs.
 */

import { duration, tickLabels } from "./format.js";
import { themed } from "./theme.js";

/** @type {any} */
export const Bokeh = /** @type {any} */ (globalThis).Bokeh;
Bokeh.set_log_level("warn");

/** Steps as 250k, and times as 1h30m. */
class ShortFormatter extends Bokeh.BasicTickFormatter {
  /** @param {number[]} ticks */
  doFormat(ticks) {
    return this.name === "time" ? ticks.map(duration) : tickLabels(ticks);
  }
}

/** Bokeh's own gives a range of under two powers of ten hardly any ticks. */
class LogTicker extends Bokeh.LogTicker {
  /**
   * @param {number} low
   * @param {number} high
   * @param {unknown[]} rest
   */
  get_ticks_no_defaults(low, high, ...rest) {
    const decades = Math.log10(high / low);
    if (!(decades > 0.9 && decades < 3)) return super.get_ticks_no_defaults(low, high, ...rest);
    const first = Math.floor(Math.log10(low));
    const ticks = [0, 1, 2, 3].flatMap((i) =>
      (decades < 2 ? [1, 2, 5] : [1, 3]).map((digit) => Number(`${digit}e${first + i}`)),
    );
    return { major: ticks.filter((tick) => tick >= low && tick <= high), minor: [] };
  }
}

export class Plot {
  #isDisposed = false;
  /** @type {any} Bokeh's view of it, once it is shown. */
  view = null;

  /** @param {{isLog?: boolean, isTime?: boolean}} axes */
  constructor({ isLog = false, isTime = false }) {
    this.model = new Bokeh.Plot({
      x_range: new Bokeh.Range1d({ start: 0, end: 1 }),
      y_range: new Bokeh.Range1d({ start: 1, end: 10 }),
      y_scale: isLog ? new Bokeh.LogScale() : new Bokeh.LinearScale(),
      sizing_mode: "stretch_both",
      toolbar_location: null,
      title: null,
      background_fill_color: null,
      border_fill_color: null,
      outline_line_color: null,
      min_border_left: 44,
      min_border_right: 14,
      min_border_top: 8,
      min_border_bottom: 22,
      lod_threshold: null,
    });
    const few = { desired_num_ticks: 4, num_minor_ticks: 0 };
    const clock = { ...few, base: 60, mantissas: [1, 2, 5, 10, 15, 30] };
    const xTicker = isTime ? new Bokeh.AdaptiveTicker(clock) : new Bokeh.BasicTicker(few);
    const yTicker = isLog ? new /** @type {any} */ (LogTicker)(few) : new Bokeh.BasicTicker(few);
    this.model.add_layout(axis(xTicker, isTime ? "time" : "x", themed("--border-strong")), "below");
    this.model.add_layout(axis(yTicker, "y", null), "left");
    const grid = { dimension: 1, ticker: yTicker, grid_line_color: themed("--grid") };
    this.model.add_layout(new Bokeh.Grid(grid));
  }

  /**
   * Add a layer, whose properties can each be a column of its data.
   * @param {string} glyph The name of one of Bokeh's.
   * @param {string[]} columns
   * @param {Record<string, any>} fixed The other properties.
   * @returns {(rows: Record<string, any>[]) => void} What replaces its data.
   */
  layer(glyph, columns, fixed = {}) {
    const asData = (/** @type {Record<string, any>[]} */ rows) =>
      Object.fromEntries(columns.map((column) => [column, rows.map((row) => row[column])]));
    const source = new Bokeh.ColumnDataSource({ data: asData([]) });
    const fields = Object.fromEntries(columns.map((field) => [field, { field }]));
    this.model.add_glyph(new Bokeh[glyph]({ ...fields, ...fixed }), source);
    let isEmpty = true;
    return (rows) => {
      if (rows.length || !isEmpty) source.data = asData(rows);
      isEmpty = !rows.length;
    };
  }

  /**
   * @param {number[]} x
   * @param {number[]} y
   */
  setRanges(x, y) {
    this.model.x_range.setv({ start: x[0], end: x[1] });
    this.model.y_range.setv({ start: y[0], end: y[1] });
  }

  /** @param {HTMLElement} host */
  async show(host) {
    this.view = await Bokeh.Plotting.show(this.model, host);
    if (this.#isDisposed) this.dispose();
  }

  dispose() {
    this.#isDisposed = true;
    const document = this.view && this.model.document;
    if (!document) return;
    document.clear();
    Bokeh.documents.splice(Bokeh.documents.indexOf(document), 1);
    this.view = null;
  }
}

/**
 * @param {any} ticker
 * @param {string} name
 * @param {?string} lineColour
 */
function axis(ticker, name, lineColour) {
  return new Bokeh.LinearAxis({
    ticker,
    formatter: new /** @type {any} */ (ShortFormatter)({ name }),
    axis_line_color: lineColour,
    major_tick_line_color: lineColour,
    major_tick_in: 0,
    major_tick_out: 3,
    major_label_standoff: 4,
    major_label_text_color: themed("--muted"),
    major_label_text_font: themed("--font"),
    major_label_text_font_size: "11px",
    major_label_policy: new Bokeh.NoOverlap(),
  });
}
