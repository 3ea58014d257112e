/** @file One chart on the page, and what the pointer and the keyboard do to it. */

import { Chart } from "./chart.js";
import { el, render } from "./dom.js";
import { heightOf } from "./scene.js";
import { isSnapshot } from "./source.js";
import { go, view } from "./state.js";
import { theme } from "./theme.js";
import { hideTooltip, markBox, readingsAt, readingsBox, showTooltip } from "./tooltip.js";

/** @typedef {import("./scene.js").Scene} Scene */
/** @typedef {import("./types.js").Mark} Mark */
/** @typedef {import("./tooltip.js").Reading} Reading */

const MARK_REACH_PX = 9;
const DRAG_PX = 4;
const KEY_STEPS = 50;
const KEYS =
  "The arrow keys read values, M goes to the next mark, Enter opens what is shown, and plus " +
  "and minus zoom.";

export class Panel {
  #title = el("h4");
  #canvas = el("div.canvas");
  #cursor = el("div.cursor", { hidden: true });
  #dot = el("div.dot", { hidden: true });
  #message = el("div.message");
  #area = el("div.chart", { tabindex: 0, role: "application", "aria-description": KEYS });
  element = el("figure.panel", {}, this.#title, this.#area);
  /** @type {?Chart} */
  #chart = null;
  #axes = "";
  /** @type {?Scene} */
  #scene = null;
  /** @type {?(Mark | Reading)} What a click or Enter is for. */
  #target = null;
  /** Where the keyboard's cursor is. */
  #x = NaN;
  #pressedAt = 0;

  constructor() {
    const area = this.#area;
    area.append(this.#canvas, this.#cursor, this.#dot, this.#message);
    area.onpointermove = (event) => (event.buttons ? this.#leave(false) : this.#point(event));
    area.onpointerleave = area.onblur = () => this.#leave(true);
    area.addEventListener(
      "pointerdown",
      (event) => {
        this.#pressedAt = event.clientX;
        this.#point(event);
      },
      true,
    );
    area.onclick = (event) => {
      if (Math.abs(event.clientX - this.#pressedAt) < DRAG_PX) this.#open();
    };
    area.onkeydown = (event) => this.#press(event);
  }

  /**
   * @param {string} metric
   * @param {string} task
   */
  setTitle(metric, task) {
    render(this.#title, task);
    this.#title.title = task;
    this.#area.ariaLabel = task ? `${metric} on ${task}` : metric;
  }

  /**
   * @param {Scene} scene
   * @param {?string[]} stressed
   */
  draw(scene, stressed) {
    const axes = [scene.isLog, scene.isTime, theme()].join();
    const isNew = !this.#chart || axes !== this.#axes;
    if (isNew) this.dispose();
    const chart = (this.#chart ??= new Chart(scene, zoomTo));
    [this.#axes, this.#scene] = [axes, scene];
    chart.draw(scene, stressed);
    render(this.#message, scene.lack);
    if (isNew)
      chart.show(this.#canvas).then(() => this.#area.classList.toggle("drawn", !!chart.view));
  }

  /** Give up the canvas, which a page of hundreds of charts has no memory for. */
  dispose() {
    this.#chart?.dispose();
    this.#chart = null;
    this.#area.classList.remove("drawn");
  }

  /** @param {PointerEvent} event */
  #point(event) {
    const [scene, frame] = [this.#scene, this.#chart?.view?.frame];
    if (!scene || !frame) return;
    const box = this.#area.getBoundingClientRect();
    const [left, top] = [event.clientX - box.left, event.clientY - box.top];
    const x = frame.x_scale.invert(left);
    const distance = (/** @type {Mark} */ mark) => {
      const along = mark.kind === "gap" ? Math.min(Math.max(x, mark.x), mark.end) : mark.x;
      const height = frame.y_scale.compute(heightOf(scene, mark));
      return Math.hypot(frame.x_scale.compute(along) - left, height - top);
    };
    const mark = least(
      scene.marks.filter((one) => distance(one) < MARK_REACH_PX),
      distance,
    );
    if (mark) return this.#showMark(mark);
    const readings = x < scene.x[0] || x > scene.x[1] ? [] : readingsAt(scene, x);
    const nearest = least(readings, (one) => Math.abs(frame.y_scale.compute(one.y) - top));
    return nearest
      ? this.#show(nearest, nearest.y, readingsBox(readings, nearest))
      : this.#leave(true);
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const scene = this.#scene;
    if (!scene || event.ctrlKey || event.metaKey || event.altKey) return;
    const [low, high] = scene.x;
    const x = this.#x >= low && this.#x <= high ? this.#x : (low + high) / 2;
    const step = (high - low) / KEY_STEPS;
    const marks = [...scene.marks].sort((a, b) => a.x - b.x);
    const nextMark = marks[(marks.indexOf(/** @type {Mark} */ (this.#target)) + 1) % marks.length];
    /** @type {Record<string, () => unknown>} */
    const actions = {
      ArrowLeft: () => this.#read(scene, Math.max(low, x - step), 0),
      ArrowRight: () => this.#read(scene, Math.min(high, x + step), 0),
      ArrowUp: () => this.#read(scene, x, -1),
      ArrowDown: () => this.#read(scene, x, 1),
      m: () => nextMark && this.#showMark(nextMark),
      Enter: () => this.#open(),
      "+": () => zoomTo(x - (x - low) / 2, x + (high - x) / 2),
      "-": () => view.zoom && zoomTo(x - (x - low) * 2, x + (high - x) * 2),
    };
    const key = event.key === "=" ? "+" : event.key;
    if (!(key in actions)) return;
    event.preventDefault();
    actions[key]();
  }

  /**
   * @param {Scene} scene
   * @param {number} x
   * @param {number} rows How far down from the line that was read last.
   */
  #read(scene, x, rows) {
    this.#x = x;
    const readings = readingsAt(scene, x);
    const last = this.#target && "label" in this.#target && this.#target.label;
    const place = Math.max(
      0,
      readings.findIndex((one) => one.label === last),
    );
    const reading = readings.at((place + rows) % readings.length);
    if (reading) this.#show(reading, reading.y, readingsBox(readings, reading));
    else this.#leave(true);
  }

  /** @param {Mark} mark */
  #showMark(mark) {
    this.#x = mark.x;
    if (this.#scene) this.#show(mark, heightOf(this.#scene, mark), markBox(mark));
  }

  /**
   * @param {Mark | Reading} target
   * @param {number} y
   * @param {HTMLElement[]} content
   */
  #show(target, y, content) {
    const frame = this.#chart?.view?.frame;
    if (!frame) return;
    const { left: first, right: last, top: highest, bottom: lowest } = frame.bbox;
    const left = Math.min(Math.max(frame.x_scale.compute(target.x), first), last);
    const top = Math.min(Math.max(frame.y_scale.compute(y) || lowest, highest), lowest);
    this.#target = target;
    this.#cursor.hidden = this.#dot.hidden = false;
    this.#cursor.style.left = this.#dot.style.left = `${left}px`;
    this.#dot.style.top = `${top}px`;
    const box = this.#area.getBoundingClientRect();
    showTooltip(content, box.left + left, box.top + top);
  }

  /** @param {boolean} forgets Whether to drop the target. A hand that clicks may move a little. */
  #leave(forgets) {
    if (forgets) this.#target = null;
    this.#cursor.hidden = this.#dot.hidden = true;
    hideTooltip();
  }

  #open() {
    const [target, scene] = [this.#target, this.#scene];
    if (!target || !scene) return;
    this.#leave(true);
    if ("kind" in target) go({ run: [target.run], zoom: zoomText(...around(target, scene)) });
    else if (!target.isRun) go({ run: target.group.runs });
    else go(isSnapshot ? { run: target.runs } : { story: target.runs });
  }
}

/**
 * @param {number} low
 * @param {number} high
 */
function zoomTo(low, high) {
  go({ zoom: zoomText(low, high) });
}

/**
 * @param {number} low
 * @param {number} high
 * @returns {string} With no more digits than a chart can show.
 */
function zoomText(low, high) {
  const digits = 4 + Math.ceil(Math.log10(Math.max(Math.abs(low), Math.abs(high)) / (high - low)));
  return [low, high]
    .map((end) => Number(end.toPrecision(Math.min(Math.max(digits, 4), 17))))
    .join();
}

/**
 * @param {Mark} mark
 * @param {Scene} scene
 * @returns {[number, number]} A hundredth of the range, but a few of the line's points at least.
 */
function around(mark, { x: [low, high], traces }) {
  const points = traces.find(({ line }) => line.runs.includes(mark.run))?.line.x.length ?? 0;
  const room = (high - low) * (points > 200 ? 0.005 : Math.min(0.5, 5 / points));
  return [mark.x - room, mark.end + room];
}

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => number} measure
 */
function least(items, measure) {
  return [...items].sort((a, b) => measure(a) - measure(b)).at(0);
}
