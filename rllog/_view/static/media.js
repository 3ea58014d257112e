/** @file The tab of media: videos, images, texts and histograms side by side, under one slider. */

import { Answer } from "./answer.js";
import { absent, empty, link, runLink, valueOf } from "./controls.js";
import { byId, el, render } from "./dom.js";
import { number, plural, whole } from "./format.js";
import { groupOf, groups } from "./groups.js";
import { Histograms } from "./histograms.js";
import { extent } from "./scene.js";
import { mediaUrl } from "./source.js";
import { adjust, choice, view } from "./state.js";

/** @typedef {import("./types.js").Media} Media */
/** @typedef {import("./types.js").Item} Item */
/** @typedef {{run: string, media: Media}} Shown */

const [USUAL_RUNS, MORE_RUNS, MOST_AT_ONE_STEP] = [8, 12, 16];
const calm = matchMedia("(prefers-reduced-motion: reduce)");

export class MediaTab {
  element = byId("media");
  #changed;
  #histograms;
  #limit = MORE_RUNS;
  /** @type {Answer<{runs: string[]}>} */
  #gallery;
  /** @type {Map<string, Answer<any>>} Those of runs and of texts, while they are on the page. */
  #answers = new Map();
  /** @type {Map<string, Answer<any>>} Those of the last rendering. */
  #earlier = new Map();
  /** @type {Set<string>} The ids of the files that failed to load. */
  #broken = new Set();

  /** @param {() => void} changed */
  constructor(changed) {
    this.#changed = changed;
    this.#gallery = new Answer("gallery", changed);
    this.#histograms = new Histograms(changed);
  }

  /** @param {import("./types.js").Sweep} sweep */
  render(sweep) {
    [this.#earlier, this.#answers] = [this.#answers, new Map()];
    const selected = view.run.filter((run) => sweep.runs.includes(run));
    if (!selected.length) this.#gallery.want(choice(), sweep.stamp);
    const runs = selected.length ? selected : usualRuns(this.#gallery.value?.runs, sweep);
    const answers = runs.slice(0, this.#limit).map((run) => {
      const stamp = sweep.stamps[sweep.runs.indexOf(run)];
      return { run, answer: this.#answer("media", { run }, stamp) };
    });
    /** @type {Shown[]} */
    const shown = answers.flatMap(({ run, answer }) =>
      answer.value ? [{ run, media: answer.value }] : [],
    );
    const steps = stepsOf(shown);
    const step = view.step ? Number(view.step) : Infinity;
    const rows = [...this.#mediaRows(shown, step), ...this.#histogramRows(shown, step)];
    const waiting = runs.length
      ? answers.find(({ answer }) => !answer.value)?.answer
      : this.#gallery;
    const showMore = () => {
      this.#limit += MORE_RUNS;
      this.#changed();
    };
    render(
      this.element,
      el(
        "div.toolbar",
        {},
        steps.length > 0 && slider(steps, step),
        shown.some(hasVideo) &&
          el("button", { key: "replay", onclick: () => this.#replay() }, "Replay all"),
        shown.length > 0 &&
          el("span.muted", {}, `${whole(shown.length)} of ${plural(sweep.runs.length, "run")}`),
        link({ tab: "runs" }, { class: "button", key: "choose" }, "Choose runs"),
      ),
      el(
        "div.content",
        { style: `--tiles: ${Math.max(2, answers.length)}` },
        rows.length ? rows : waiting ? absent(waiting) : nothing(selected.length > 0),
        runs.length > this.#limit &&
          el("button.more", { onclick: showMore }, `Show more of the ${whole(runs.length)} runs`),
      ),
    );
    this.#histograms.draw(this.element);
  }

  /** A video that plays on another tab of the page would only burn a core. */
  leave() {
    render(this.element);
    this.#histograms.draw(this.element);
    this.#broken.clear();
  }

  /**
   * @param {string} topic
   * @param {Record<string, string>} question
   * @param {string} stamp
   */
  #answer(topic, question, stamp) {
    const key = JSON.stringify(question);
    const answer = this.#earlier.get(key) ?? new Answer(topic, this.#changed);
    this.#answers.set(key, answer);
    answer.want(question, stamp);
    return answer;
  }

  /**
   * @param {Shown[]} shown
   * @param {number} step
   */
  #mediaRows(shown, step) {
    const all = shown.flatMap(({ media }) => media.series);
    const isText = (/** @type {typeof all[number]} */ one) => Number(one.items[0].form === "text");
    const names = new Set(all.sort((a, b) => isText(a) - isText(b)).map(({ name }) => name));
    return [...names].map((name) => {
      const tiles = shown.map(({ run, media }) => {
        const items = media.series.find((one) => one.name === name)?.items ?? [];
        const current = latest(items, step).slice(0, MOST_AT_ONE_STEP);
        const first = items.length ? `The first is at step ${whole(items[0].step)}` : "None";
        const content = current.length
          ? current.map((item) => this.#item(item, name))
          : [lack(first)];
        return tile(run, current[0]?.step, el("div.items", {}, content));
      });
      return row(name, "media", tiles);
    });
  }

  /**
   * @param {Shown[]} shown
   * @param {number} step
   */
  #histogramRows(shown, step) {
    const all = shown.flatMap(({ media }) => media.histograms);
    return [...new Set(all.map(({ name }) => name))].map((name) => {
      const edges = all.filter((map) => map.name === name).flatMap((map) => [map.low, map.high]);
      const range = extent(edges) ?? [0, 1];
      const tiles = shown.map(({ run, media }) => {
        const map = media.histograms.find((one) => one.name === name);
        if (!map) return tile(run, undefined, lack("None"));
        const [now = map.items[0]] = latest(map.items, step);
        const wanted = { map, range, colour: groupOf(run).colour, step: now.step };
        const facts = `${number(now.min)} to ${number(now.max)}, mean ${number(now.mean)}`;
        const place = this.#histograms.place(JSON.stringify([name, run]), wanted);
        return tile(run, now.step, place, el("p.muted", {}, facts));
      });
      return row(name, "histograms", tiles);
    });
  }

  /**
   * @param {Item} item
   * @param {string} name
   */
  #item(item, name) {
    if (item.form === "text") {
      const { value, error } = this.#answer("text", { id: item.id }, "");
      return error ? lack(error) : el("pre", { tabindex: 0 }, value?.text ?? "…");
    }
    if (this.#broken.has(item.id)) {
      const onclick = () => {
        this.#broken.clear();
        this.#changed();
      };
      return lack("The file can't be loaded", el("button.quiet", { onclick }, "Try again"));
    }
    const onerror = () => {
      this.#broken.add(item.id);
      this.#changed();
    };
    const src = mediaUrl(item);
    if (item.form === "image") return el("img", { src, alt: name, loading: "lazy", onerror });
    const playing = { controls: true, loop: true, playsinline: true, autoplay: !calm.matches };
    // Only the property makes a script's video count as muted, and so lets it start by itself.
    return Object.assign(el("video", { src, "aria-label": name, onerror, ...playing }), {
      muted: true,
    });
  }

  #replay() {
    for (const video of this.element.querySelectorAll("video")) {
      video.currentTime = 0;
      video.play().catch(() => {}); // A change of step may interrupt it.
    }
  }
}

/**
 * With no selection: one run of each group, and further ones while there is room.
 * @param {string[] | undefined} withMedia
 * @param {import("./types.js").Sweep} sweep
 */
function usualRuns(withMedia, sweep) {
  if (!withMedia) return [];
  const candidates = new Set(withMedia.length ? withMedia : sweep.runs);
  const visible = sweep.runs.filter(
    (run) => candidates.has(run) && !view.hide.includes(groupOf(run).label),
  );
  const firsts = groups.flatMap((group) => visible.find((run) => groupOf(run) === group) ?? []);
  const chosen = visible.length <= USUAL_RUNS || firsts.length < 2 ? visible : firsts;
  return chosen.slice(0, USUAL_RUNS);
}

/** @param {Shown[]} shown */
function stepsOf(shown) {
  const series = shown.flatMap(({ media }) => [...media.series, ...media.histograms]);
  const steps = series.flatMap(({ items }) => items.map(({ step }) => step));
  return [...new Set(steps)].sort((a, b) => a - b);
}

/**
 * @template {{step: number}} T
 * @param {T[]} items In the order of steps.
 * @param {number} step
 * @returns {T[]} Those of the last step that is not past `step`.
 */
function latest(items, step) {
  const last = items.filter((item) => item.step <= step).at(-1);
  return items.filter((item) => item.step === last?.step);
}

/** @param {Shown} shown */
function hasVideo({ media }) {
  return media.series.some(({ items }) => items[0].form === "video");
}

/**
 * At its right end it stays with the latest step, as new ones come.
 * @param {number[]} steps
 * @param {number} step
 */
function slider(steps, step) {
  const last = steps.length - 1;
  const place = Math.max(0, steps.filter((one) => one <= step).length - 1);
  const oninput = (/** @type {Event} */ event) => {
    const chosen = Number(valueOf(event));
    adjust({ step: chosen === last ? "" : String(steps[chosen]) });
  };
  const text = whole(steps[place]) + (view.step ? "" : " (latest)");
  const properties = { "aria-label": "Step", "aria-valuetext": text, oninput, disabled: !last };
  return el(
    "label.field.slider",
    {},
    el("span", {}, "Step"),
    el("input", { type: "range", min: 0, max: last, value: place, ...properties }),
    el("output", {}, text),
  );
}

/**
 * @param {string} name
 * @param {string} kind
 * @param {HTMLElement[]} tiles
 */
function row(name, kind, tiles) {
  return el(
    "section.group",
    { key: `${kind} ${name}` },
    el("h2", {}, name),
    el("div.tiles", {}, tiles),
  );
}

/**
 * @param {string} run
 * @param {number | undefined} step
 * @param {HTMLElement[]} content
 */
function tile(run, step, ...content) {
  const when = step !== undefined && el("span.muted", {}, `step ${whole(step)}`);
  return el("figure.tile", { key: run }, el("figcaption", {}, runLink(run), when), content);
}

/** @param {(string | HTMLElement)[]} content What stands in the place of a picture. */
function lack(...content) {
  return el("div.lack", {}, content);
}

/** @param {boolean} hasSelection */
function nothing(hasSelection) {
  return empty(
    hasSelection ? "The selected runs have no media" : "No media yet",
    "What log_video, log_image, log_text and log_histogram are given appears here.",
  );
}
