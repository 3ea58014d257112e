/** @file The values under the pointer, and the box that shows them. */

import { byId, el, render } from "./dom.js";
import { duration, number, plural, whole } from "./format.js";
import { groupOf, swatch } from "./groups.js";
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
  const readings = strong.flatMap(({ line, group, label, isRun }) => {
    const pointOf = (/** @type {{x: number[], y: (?number)[]}} */ curve, slack = reach) => {
      const i = nearestIndex(curve.x, x);
      const y = curve.y[i];
      const isThere = x >= curve.x[0] - slack && x <= curve.x[curve.x.length - 1] + slack;
      return isThere && y !== null ? [{ i, x: curve.x[i], y }] : [];
    };
    const own = (/** @type {number} */ slack) =>
      pointOf(line, slack).map(({ i, ...point }) => {
        const band = { low: line.low?.[i], high: line.high?.[i], n: line.n?.[i] };
        return { group, label, runs: line.runs, isRun, ...point, ...band };
      });
    const beyond = (line.parts ?? []).flatMap((part) =>
      pointOf(part, 0).map((at) => ({ group, label: part.run, runs: [part.run], isRun: true, ...at })),
    );
    return own(0).length || !beyond.length ? own(reach) : beyond;
  });
  return readings.sort((a, b) => b.y - a.y);
}

/**
 * @param {number[]} rising
 * @param {number} goal
 */
export function nearestIndex(rising, goal) {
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
      el("td.name", {}, swatch(one.group), one.label),
      el("td.number", {}, number(one.y)),
      el("td.muted", {}, typeof one.low === "number" && `${number(one.low)} to ${number(one.high)}`),
      el("td.muted", {}, one.n !== undefined && `n = ${one.n}`),
    ),
  );
  const more = readings.length > MOST_ROWS && `${plural(readings.length, "line")} in all. `;
  const hint = nearest.isRun ? "Click for the run's story" : "Click for its seeds";
  return [
    el("h4", {}, placeText(nearest.x)),
    el("table", {}, rows),
    el("p.muted", {}, more, `${hint}, drag to zoom`),
  ];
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
    el("p.name", {}, swatch(groupOf(mark.run)), mark.run),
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
