/** @file Drawing a scene: bands, lines, points and marks. */

import { groupOf } from "./groups.js";
import { Bokeh, Plot } from "./plot.js";
import { extent, heightOf } from "./scene.js";
import { themed } from "./theme.js";

/** @typedef {import("./scene.js").Scene} Scene */
/** @typedef {import("./scene.js").Trace} Trace */
/** @typedef {import("./types.js").Values} Values */

/** A line with no more points in view shows each of them. */
const FEW_POINTS = 40;
const MARKERS = { spike: "triangle", diverged: "x", "not finite": "x", resumed: "diamond" };

export class Chart extends Plot {
  #bands = this.layer("Patches", ["xs", "ys", "fill_color", "fill_alpha"], { line_color: null });
  #lines = this.layer(
    "MultiLine",
    ["xs", "ys", "line_color", "line_alpha", "line_width", "line_dash"],
    { line_join: "round" },
  );
  #points = this.layer("Scatter", [
    "x",
    "y",
    "marker",
    "size",
    "fill_color",
    "line_color",
    "line_width",
  ]);

  /**
   * @param {Scene} scene Its axes are for good.
   * @param {(low: number, high: number) => void} zoomed Called when a range was dragged out.
   */
  constructor(scene, zoomed) {
    super(scene);
    const tool = new Bokeh.BoxZoomTool({ dimensions: "width" });
    tool.overlay.setv({ fill_color: themed("--accent"), fill_alpha: 0.15, line_color: null });
    this.model.add_tools(tool);
    this.model.on_event("rangesupdate", {
      execute: (/** @type {{x0: number, x1: number}} */ { x0, x1 }) => zoomed(x0, x1),
    });
  }

  /**
   * @param {Scene} scene
   * @param {?string[]} [stressed] The runs that the user is pointing at elsewhere on the page.
   */
  draw(scene, stressed = null) {
    const traces = scene.lack
      ? []
      : scene.traces.map((trace) =>
          stressed ? { ...trace, isFaint: !stressed.includes(trace.line.runs[0]) } : trace,
        );
    const strong = traces.filter((trace) => !trace.isFaint);
    const withRuns = new Set(strong.map((trace) => trace.group));
    const banded = traces.filter((trace) => withRuns.has(trace.group));
    const [gaps, others] = [true, false].map((isGap) =>
      scene.marks.filter((mark) => (mark.kind === "gap") === isGap),
    );
    this.setRanges(scene.x, scene.y);
    this.#bands([
      ...gaps.map((gap) => gapArea(scene, gap)),
      ...banded.flatMap((trace) => bandAreas(scene, trace, banded.length)),
    ]);
    this.#lines([
      ...banded.flatMap((trace) => errorBars(scene, trace)),
      ...traces.flatMap((trace) => strokes(scene, trace)),
    ]);
    this.#points([
      ...strong.flatMap(({ line, group }) => {
        const lone = (line.parts ?? []).filter((part) => part.x.length === 1);
        return [line, ...lone].flatMap((curve) => dots(scene, curve, themed(group.colour)));
      }),
      ...others.map((mark) => marker(scene, mark)),
    ]);
  }
}

/**
 * Values as a canvas can take them: with NaN for a break, and not too far outside the chart.
 * @param {Scene} scene
 * @param {Values} values
 */
function drawable({ y: [low, high], isLog }, values) {
  const reach = 1000 * (high - low);
  return Float64Array.from(values, (value) =>
    value === null || (isLog && value <= 0)
      ? NaN
      : Math.min(Math.max(value, low - reach), high + reach),
  );
}

/**
 * @param {Scene} scene
 * @param {Trace} trace
 */
function strokes(scene, { line, look, isRun, isFaint }) {
  const stroke = (/** @type {{x: number[], y: Values}} */ { x, y }) => ({
    xs: Float64Array.from(x),
    ys: drawable(scene, y),
    line_color: themed(look.colour),
    line_dash: look.dash,
  });
  // As in a paper's figure, a line is thin where some of its runs are missing.
  const most = extent(line.n ?? [])?.[1];
  const whole = { x: line.x, y: line.y.map((y, i) => (line.n?.[i] === most ? y : null)) };
  const lacksRuns = line.y.some((y, i) => y !== whole.y[i]);
  const thin = isFaint ? [] : [...(line.parts ?? []), ...(lacksRuns ? [line] : [])];
  return [
    ...thin.map((part) => ({ ...stroke(part), line_width: 1, line_alpha: 0.5 })),
    { ...stroke(whole), line_width: isRun ? 1.5 : 1.75, line_alpha: isFaint ? 0.2 : 1 },
  ];
}

/**
 * The band at each point that has no neighbour to make an area with, as a final test has none.
 * @param {Scene} scene
 * @param {Trace} trace
 */
function errorBars(scene, { line: { x, low = [], high = [] }, group }) {
  const has = (/** @type {number} */ i) => typeof low[i] === "number";
  const look = { line_color: themed(group.colour), line_dash: [], line_width: 6, line_alpha: 0.25 };
  return x.flatMap((at, i) => {
    if (!has(i) || has(i - 1) || has(i + 1)) return [];
    return [{ ...look, xs: Float64Array.of(at, at), ys: drawable(scene, [low[i], high[i]]) }];
  });
}

/**
 * One area for each stretch in which the band has both edges.
 * @param {Scene} scene
 * @param {Trace} trace
 * @param {number} count Of the bands in the chart. Many must be fainter.
 */
function bandAreas(scene, { line: { x, low = [], high = [] }, group, isFaint }, count) {
  const floor = (/** @type {?number} */ value) =>
    value === null ? null : Math.max(value, scene.y[0]);
  const areas = [];
  for (let start = 0, end = 0; end <= low.length; end += 1) {
    if (typeof low[end] === "number" && typeof high[end] === "number") continue;
    if (end - start > 1) {
      const edge = [...low.slice(start, end), ...high.slice(start, end).reverse()];
      areas.push({
        xs: Float64Array.from([...x.slice(start, end), ...x.slice(start, end).reverse()]),
        ys: drawable(scene, edge.map(floor)),
        fill_color: themed(group.colour),
        fill_alpha: count > 8 || isFaint ? 0.07 : 0.15,
      });
    }
    start = end + 1;
  }
  return areas;
}

/**
 * @param {Scene} scene
 * @param {import("./types.js").Mark} gap
 */
function gapArea({ y: [low, high] }, { x, end, run }) {
  const [xs, ys] = [
    [x, x, end, end],
    [low, high, high, low],
  ];
  return { xs, ys, fill_color: themed(groupOf(run).colour), fill_alpha: 0.08 };
}

/**
 * The points of a short line, and any that has no neighbour to make a line with.
 * @param {Scene} scene
 * @param {{x: number[], y: Values}} line
 * @param {string} colour
 */
function dots(scene, line, colour) {
  const y = drawable(scene, line.y);
  const isShort = line.x.filter((x) => x >= scene.x[0] && x <= scene.x[1]).length <= FEW_POINTS;
  const look = {
    marker: "circle",
    size: line.x.length > 1 ? 4 : 7,
    line_width: 0,
    line_color: null,
  };
  return line.x.flatMap((x, i) => {
    const isAlone = !Number.isFinite(y[i - 1]) && !Number.isFinite(y[i + 1]);
    const isShown = Number.isFinite(y[i]) && (isShort || isAlone);
    return isShown ? [{ ...look, x, y: y[i], fill_color: colour }] : [];
  });
}

/**
 * @param {Scene} scene
 * @param {import("./types.js").Mark} mark
 */
function marker(scene, mark) {
  const colour = themed(groupOf(mark.run).colour);
  const shape = MARKERS[/** @type {keyof typeof MARKERS} */ (mark.kind)];
  const pointsDown = mark.value !== null && mark.value < (scene.y[0] + scene.y[1]) / 2;
  return {
    x: mark.x,
    y: heightOf(scene, mark),
    marker: pointsDown ? "inverted_triangle" : shape,
    size: shape === "diamond" ? 11 : 10,
    fill_color: colour,
    line_color: shape === "x" ? colour : themed("--surface"),
    line_width: shape === "x" ? 2.5 : 0.75,
  };
}
