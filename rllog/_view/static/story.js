/** @file One run's story, or how two differ, in the words of `rllog show`. */

import { Answer } from "./answer.js";
import { absent, link } from "./controls.js";
import { byId, el, render } from "./dom.js";
import { lookOf, swatch } from "./groups.js";
import { isSnapshot } from "./source.js";
import { go, view } from "./state.js";

/** The terminal's styles that frame.css has a class for. */
const STYLES = ["bold", "dim", "red", "green", "yellow", "cyan"];

export class StoryDialog {
  #dialog = /** @type {HTMLDialogElement} */ (byId("story"));
  /** @type {Answer<import("./types.js").Story>} */
  #story;

  /** @param {() => void} changed */
  constructor(changed) {
    this.#story = new Answer("story", changed);
    this.#dialog.oncancel = (event) => {
      event.preventDefault();
      close();
    };
    this.#dialog.onclick = (event) => {
      if (event.target === this.#dialog) close();
    };
  }

  /** @param {import("./types.js").Sweep} sweep */
  render(sweep) {
    const runs = view.story;
    if (!runs.length || isSnapshot) return this.#dialog.close();
    this.#story.want({ runs }, sweep.stamp);
    const { value, error, isPending } = this.#story;
    const elsewhere = (/** @type {string} */ tab, /** @type {string} */ text) =>
      link({ tab, run: runs, story: [] }, { class: "button" }, text);
    render(
      this.#dialog,
      el(
        "header",
        {},
        el(
          "h2",
          {},
          runs.map((run) => el("span.run", {}, swatch(lookOf(run)), run)),
        ),
        elsewhere("curves", "Curves"),
        elsewhere("media", "Media"),
        el("button.quiet", { onclick: close, autofocus: true }, "Close"),
      ),
      el(
        "div.body",
        { tabindex: 0 },
        value && !isPending
          ? value.sections.map(section)
          : absent({ error: isPending ? "" : error }),
      ),
    );
    return this.#dialog.open || this.#dialog.showModal();
  }
}

function close() {
  go({ story: [] });
}

/** @param {import("./types.js").Story["sections"][number]} section */
function section({ title, lines }) {
  const pieces = lines.flatMap((line) => [
    ...line.map(([text, style]) => {
      const classes = STYLES.filter((one) => style.split(" ").includes(one));
      return classes.length ? el("span", { class: classes.join(" ") }, text) : text;
    }),
    "\n",
  ]);
  return el(
    "section",
    { key: title, class: title ? "titled" : null },
    title && el("h3", {}, title),
    el("pre", {}, pieces),
  );
}
