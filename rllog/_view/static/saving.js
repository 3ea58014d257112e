/** @file Taking a chart away: as an image, as CSV, or as the command that draws it for a paper. */

import { Chart } from "./chart.js";
import { byId, el, render } from "./dom.js";
import { plural } from "./format.js";
import { ask } from "./source.js";
import { view } from "./state.js";
import { themed } from "./theme.js";

/** @typedef {{task: string, scene: import("./scene.js").Scene}[]} Scenes */

const [WIDTH, HEIGHT, MARGIN, LINE] = [720, 440, 20, 22];

/**
 * @param {Record<string, any>} question
 * @param {import("./types.js").Curves} curves
 * @param {Scenes} scenes
 */
export async function openSaving(question, curves, scenes) {
  const dialog = /** @type {HTMLDialogElement} */ (byId("save"));
  const { command, stem } = await ask("command", question).catch((error) => ({
    command: `# ${error.message}`,
    stem: "chart",
  }));
  const code = el("pre.command", { tabindex: 0 }, command);
  const copy = (/** @type {Event} */ event) => {
    getSelection()?.selectAllChildren(code);
    const button = /** @type {HTMLElement} */ (event.target);
    // Over plain HTTP to another host there is no clipboard, and the selection must do.
    navigator.clipboard?.writeText(command).then(() => render(button, "Copied"));
  };
  const savePicture = async () => {
    download(`${stem}.png`, await picture(question.metric, curves.caption, scenes));
  };
  const saveTable = () => download(`${stem}.csv`, new Blob([csv(scenes)], { type: "text/csv" }));
  dialog.replaceChildren(
    el(
      "header",
      {},
      el("h2", {}, question.metric),
      el("button.quiet", { onclick: () => dialog.close() }, "Close"),
    ),
    el(
      "div.body",
      {},
      el("p.muted", {}, curves.caption),
      el(
        "p.buttons",
        {},
        el("button.primary", { onclick: savePicture, autofocus: true }, "Save as PNG"),
        el("button", { onclick: saveTable }, "Save as CSV"),
      ),
      el("h3", {}, "For a paper"),
      code,
      el(
        "p.buttons",
        {},
        el("button", { onclick: copy }, "Copy"),
        el(
          "span.muted",
          {},
          "It draws every group over all steps, on a linear scale, and needs the extra analysis.",
        ),
      ),
    ),
  );
  dialog.showModal();
}

/**
 * @param {string} name
 * @param {Blob} content
 */
function download(name, content) {
  const href = URL.createObjectURL(content);
  el("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** @param {Scenes} scenes The points that are drawn, a row for each. */
function csv(scenes) {
  const rows = scenes.flatMap(({ task, scene }) =>
    scene.traces.flatMap(({ line, group, label, isRun }) =>
      line.x.map((x, i) => [
        ...[task, group.label, isRun ? label : ""].map(textCell),
        ...[x, line.y[i], line.low?.[i], line.high?.[i], line.n?.[i]],
      ]),
    ),
  );
  const header = ["task", "group", "run", textCell(view.x), "center", "low", "high", "n"];
  return [header, ...rows].map((row) => `${row.join()}\n`).join("");
}

/** @param {string} text As rllog/_support/cells.py has it, so that no spreadsheet runs it. */
function textCell(text) {
  const safe = /^[=+\-@\t\r']/.test(text) ? `'${text}` : text;
  return /[,;"\t\r\n]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}

/**
 * All panels with a title and a legend.
 * @param {string} metric
 * @param {string} caption
 * @param {Scenes} scenes
 * @returns {Promise<Blob>}
 */
async function picture(metric, caption, scenes) {
  const columns = Math.ceil(Math.sqrt(scenes.length));
  const legend = legendOf(scenes);
  const legendTop = MARGIN + 2 * LINE + Math.ceil(scenes.length / columns) * (HEIGHT + LINE) + LINE;
  const canvas = document.createElement("canvas");
  canvas.width = (columns * WIDTH + 2 * MARGIN) * devicePixelRatio;
  canvas.height = (legendTop + Math.ceil(legend.length / columns) * LINE) * devicePixelRatio;
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.fillStyle = themed("--surface");
  pen.fillRect(0, 0, canvas.width, canvas.height);
  pen.scale(devicePixelRatio, devicePixelRatio);
  /** @type {(text: string, x: number, y: number, font: string, colour?: string) => void} */
  const write = (text, x, y, font, colour = "--text") => {
    Object.assign(pen, { font: `${font} ${themed("--font")}`, fillStyle: themed(colour) });
    pen.fillText(text, x, y, columns * WIDTH + MARGIN - x);
  };
  write(metric, MARGIN, MARGIN + 12, "600 16px");
  write(`by ${view.x}; ${caption}`, MARGIN, MARGIN + 10 + LINE, "12px", "--muted");
  for (const [place, { task, scene }] of scenes.entries()) {
    const left = MARGIN + (place % columns) * WIDTH;
    const top = MARGIN + 3 * LINE + Math.floor(place / columns) * (HEIGHT + LINE);
    write(task, left + 44, top - 2, "600 13px");
    pen.drawImage(await drawnAside(scene), left, top, WIDTH, HEIGHT);
  }
  for (const [place, { text, look }] of legend.entries()) {
    const [left, top] = [
      MARGIN + (place % columns) * WIDTH,
      legendTop + Math.floor(place / columns) * LINE,
    ];
    Object.assign(pen, { strokeStyle: themed(look.colour), lineWidth: 3 });
    pen.setLineDash(look.dash);
    pen.stroke(new Path2D(`M${left + 44} ${top - 4}h22`));
    write(text, left + 74, top, "13px");
  }
  return new Promise((resolve) => canvas.toBlob((blob) => resolve(/** @type {Blob} */ (blob))));
}

/** @param {Scenes} scenes Each selected run, and each group with its number of runs in a panel. */
function legendOf(scenes) {
  const all = scenes.flatMap(({ scene }) => scene.traces);
  const runs = all.filter((one) => one.isRun).map((one) => ({ look: one.look, text: one.label }));
  const traces = all.filter((trace) => !trace.isRun);
  const groups = [...new Set(traces.map((trace) => trace.group))].map((group) => {
    const counts = traces.filter((one) => one.group === group).map((one) => one.line.runs.length);
    const [fewest, most] = [Math.min(...counts), Math.max(...counts)];
    const size = `${fewest < most ? `${fewest}-` : ""}${plural(most, "run")}`;
    const isFaint = traces.every((one) => one.group !== group || one.isFaint);
    return { look: group, text: `${group.label} (${size}${isFaint ? ", faint" : ""})` };
  });
  return [...new Map(runs.map((one) => [one.text, one])).values(), ...groups];
}

/**
 * @param {import("./scene.js").Scene} scene
 * @returns {Promise<HTMLCanvasElement>}
 */
async function drawnAside(scene) {
  const host = el("div.aside", { style: `width: ${WIDTH}px; height: ${HEIGHT}px` });
  document.body.append(host);
  const chart = new Chart(scene, () => {});
  try {
    chart.draw(scene);
    await chart.show(host);
    return chart.view.export("png").canvas;
  } finally {
    chart.dispose();
    host.remove();
  }
}
