/** @file The values under the pointer, and the box that shows them. */

import { byId, el, render } from "./dom.js";
import { duration, number, plural, whole } from "./format.js";
import { groupOf, lookOf, shortName, swatch } from "./groups.js";
import { view } from "./state.js";

/** @typedef {import("./scene.js").Scene} Scene */
/** @typedef {import("./types.js").Mark} Mark */

/**
 * @typedef {object} Reading One point of a line.
 * @property {import("./groups.js").Group} group
 * @property {string} label
 * @property {string[]} runs
 * @property {boolean} isRun
 * @property {number} x
 * @property {number} y
 * @property {?number} [low]
 * @property {?number} [high]
 * @property {number} [n]
 */

const MOST_ROWS = 12;

/**
 * The point of each line that is nearest to `x`, the highest first.
 * @param {Scene} scene
 * @param {number} x
 * @returns {Reading[]}
 */
export function readingsAt(scene, x) {
  const reach = (scene.x[1] - scene.x[0]) / 40;
  const strong = scene.traces.filter((trace) => !trace.isFaint);
  return strong.flatMap((trace) => readingsOf(trace, x, reach)).sort((a, b) => b.y - a.y);
}

/**
 * @param {import("./scene.js").Trace} trace
 * @param {number} x
 * @param {number} reach How far past its ends a line can still be read.
 * @returns {Reading[]} That of the line, or else those of the runs that go beyond it.
 */
function readingsOf({ line, group, label, isRun }, x, reach) {
  const beyond = (line.parts ?? []).flatMap((part) => {
    const point = pointAt(part, x, 0);
    return point ? [{ group, label: part.run, runs: [part.run], isRun: true, ...point }] : [];
  });
  const point = pointAt(line, x, beyond.length ? 0 : reach);
  if (!point) return beyond;
  const band = { low: line.low?.[point.i], high: line.high?.[point.i], n: line.n?.[point.i] };
  return [{ group, label, runs: line.runs, isRun, ...point, ...band }];
}

/**
 * @param {{x: number[], y: import("./types.js").Values}} curve
 * @param {number} x
 * @param {number} reach
 */
function pointAt(curve, x, reach) {
  const i = nearestIndex(curve.x, x);
  const y = curve.y[i];
  const isThere = x >= curve.x[0] - reach && x <= curve.x[curve.x.length - 1] + reach;
  return isThere && y !== null ? { i, x: curve.x[i], y } : null;
}

/**
 * @param {number[]} rising
 * @param {number} goal
 */
function nearestIndex(rising, goal) {
  const after = rising.findIndex((one) => one >= goal);
  if (after < 0) return rising.length - 1;
  return after > 0 && goal - rising[after - 1] < rising[after] - goal ? after - 1 : after;
}

/**
 * @param {Reading[]} readings
 * @param {Reading} nearest
 */
export function readingsBox(readings, nearest) {
  const first = Math.max(0, Math.min(readings.indexOf(nearest) - 5, readings.length - MOST_ROWS));
  const rows = readings.slice(first, first + MOST_ROWS).map((one) =>
    el(
      "tr",
      { class: one === nearest ? "nearest" : null },
      one.isRun
        ? el("td.name", {}, swatch(lookOf(one.label)), shortName(one.label))
        : el("td.name", {}, swatch(one.group), one.label),
      el("td.number", {}, number(one.y)),
      el(
        "td.muted",
        {},
        typeof one.low === "number" && `${number(one.low)} to ${number(one.high)}`,
      ),
      el("td.muted", {}, one.n !== undefined && `n = ${one.n}`),
      // Lines have their points at different places.
      placeText(one.x) !== placeText(nearest.x) && el("td.muted", {}, placeText(one.x)),
    ),
  );
  const more = readings.length > MOST_ROWS && `${plural(readings.length, "line")} in all. `;
  const goal = nearest.isRun ? "the run's story" : "its seeds";
  const hint = document.querySelector(".chart:focus-visible:not(:hover)")
    ? `Enter for ${goal}, + and − to zoom, M for the next mark`
    : `Click for ${goal}, drag to zoom`;
  return [el("h4", {}, placeText(nearest.x)), el("table", {}, rows), el("p.muted", {}, more, hint)];
}

/** @param {Mark} mark */
export function markBox(mark) {
  const [step, last] = [whole(mark.step), whole(mark.lastStep)];
  const texts = {
    spike: `A spike of ${number(mark.value)} at step ${step}`,
    diverged: `Diverged: NaN or infinite from step ${step} on`,
    "not finite": `NaN or infinite at step ${step}${last === step ? "" : ` to ${last}`}`,
    resumed: `Resumed at step ${step}`,
    gap: `No points between steps ${step} and ${last}`,
  };
  return [
    el("h4", {}, texts[mark.kind]),
    el("p.name", {}, swatch(groupOf(mark.run)), shortName(mark.run)),
    el("p.muted", {}, "Click to zoom in on this run"),
  ];
}

/** @param {number} x */
function placeText(x) {
  if (view.x === "step") return `step ${whole(x)}`;
  return view.x === "time" ? `after ${duration(x)}` : `${view.x} = ${number(x)}`;
}

/**
 * @param {HTMLElement[]} content
 * @param {number} left
 * @param {number} top Of what it is about, in the window.
 */
export function showTooltip(content, left, top) {
  const box = byId("tooltip");
  render(box, content);
  box.hidden = false;
  const { offsetWidth: width, offsetHeight: height } = box;
  const x = left + 16 + width < innerWidth ? left + 16 : Math.max(0, left - 16 - width);
  const y = Math.max(0, Math.min(top + 12, innerHeight - height - 8));
  box.style.transform = `translate(${Math.round(x)}px, ${Math.round(y)}px)`;
}

export function hideTooltip() {
  byId("tooltip").hidden = true;
}
