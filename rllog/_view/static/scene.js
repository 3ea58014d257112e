/** @file What one panel of a metric shows: which lines, how strongly, and over which ranges. */

import { groupOf, lookOf, panelOf } from "./groups.js";
import { view, zoom } from "./state.js";

/** @typedef {import("./types.js").Line} Line */
/** @typedef {import("./types.js").Mark} Mark */

/**
 * @typedef {object} Trace
 * @property {Line} line
 * @property {import("./groups.js").Group} group
 * @property {import("./groups.js").Group} look Its colour and dashes.
 * @property {string} label
 * @property {boolean} isRun Whether it is one selected run, and not a group.
 * @property {boolean} isFaint Whether it makes way for selected runs.
 */

/**
 * @typedef {object} Scene
 * @property {Trace[]} traces
 * @property {Mark[]} marks
 * @property {[number, number]} x
 * @property {[number, number]} y
 * @property {boolean} isLog
 * @property {boolean} isTime
 * @property {string} lack Why there is nothing to see, if so.
 */

const MARGIN = 0.06;

/**
 * @param {import("./types.js").Curves} curves
 * @param {number} panel
 * @param {boolean} isLog
 * @returns {Scene}
 */
export function sceneOf(curves, panel, isLog) {
  const isHere = (/** @type {Line} */ line) => (panelOf(line.runs[0]) ?? panel) === panel;
  const selected = new Set(view.run);
  const singles = curves.singles.filter((line) => isHere(line) && selected.has(line.runs[0]));
  const traces = [
    ...curves.lines.filter(isHere).map((line) => traceOf(line, false, singles.length > 0)),
    ...singles.map((line) => traceOf(line, true, false)),
  ].filter((trace) => trace.isRun || !view.hide.includes(trace.group.label));
  const strong = traces.filter((trace) => !trace.isFaint);
  const pieces = traces.flatMap(({ line }) => [line, ...(line.parts ?? [])]);
  const marks = strong.flatMap((trace) => trace.line.marks);
  const ends = [...pieces.flatMap(({ x }) => [x[0], x.at(-1)]), ...marks.map((mark) => mark.x)];
  const x = zoom() ?? widened(extent(ends) ?? [0, 1], 0.01);
  const values = extent(traces.flatMap(({ line }) => line.range));
  const y = values && (isLog ? logRange(pieces, values[1]) : widened(values, MARGIN));
  const hasPoints = pieces.some((one) => one.x[0] <= x[1] && one.x[one.x.length - 1] >= x[0]);
  const lack = [
    !traces.length &&
      (curves.lines.some(isHere) ? "All its groups are hidden" : "No run that counts has points"),
    !hasPoints && "No points in this range",
    !values && "No finite values",
    !y && "No values above 0",
  ].find(Boolean);
  return { traces, marks, x, y: y ?? [1, 10], isLog, isTime: view.x === "time", lack: lack || "" };
}

/**
 * @param {Line} line
 * @param {boolean} isRun
 * @param {boolean} isFaint
 * @returns {Trace}
 */
function traceOf(line, isRun, isFaint) {
  const [run] = line.runs;
  const group = groupOf(run);
  const [look, label] = isRun ? [lookOf(run), run] : [group, group.label];
  return { line, group, look, label, isRun, isFaint };
}

/**
 * @param {(number | null | undefined)[]} values
 * @returns {?[number, number]}
 */
export function extent(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) {
    if (typeof value === "number") [low, high] = [Math.min(low, value), Math.max(high, value)];
  }
  return low <= high ? [low, high] : null;
}

/**
 * @param {[number, number]} range
 * @param {number} share
 * @returns {[number, number]}
 */
function widened([low, high], share) {
  const isFlat = high - low <= 1e-10 * Math.abs(high);
  const room = isFlat ? Math.abs(high) / 10 || 1 : share * high - share * low;
  return [low - room, high + room];
}

/**
 * @param {{y: import("./types.js").Values}[]} pieces
 * @param {number} highest
 * @returns {?[number, number]}
 */
function logRange(pieces, highest) {
  const lowest = extent(pieces.flatMap(({ y }) => y.filter((one) => one && one > 0)))?.[0];
  if (!lowest) return null;
  const [low, high] = widened([Math.log10(lowest), Math.log10(Math.max(lowest, highest))], MARGIN);
  return [10 ** low, 10 ** high];
}

/**
 * @param {Scene} scene
 * @param {Mark} mark
 * @returns {number} A spike is at its value, or as near as the chart allows. The rest are at an edge.
 */
export function heightOf({ y: [low, high], isLog }, mark) {
  const at = (/** @type {number} */ share) =>
    isLog ? low * (high / low) ** share : low + share * (high - low);
  if (mark.kind === "spike") return Math.min(Math.max(mark.value ?? high, at(0.025)), at(0.975));
  return at(mark.kind === "resumed" || mark.kind === "gap" ? 0.025 : 0.975);
}
