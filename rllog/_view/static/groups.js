/** @file Each run's group and panel, and each group's look, which is the same everywhere. */

import { el } from "./dom.js";
import { view } from "./state.js";

const COLOURS = 10;
const LONG_NAME = 24;
const DASHES = [[], [6, 3], [2, 3], [8, 3, 2, 3], [13, 4]];

/**
 * @typedef {object} Group
 * @property {string} label
 * @property {string[]} runs
 * @property {string} colour The name of a variable of theme.css.
 * @property {number[]} dash Once the colours are used up, lines are dashed.
 */

/** @type {Group} For a run that is in none, as one with the tag exclude. */
const UNGROUPED = { label: "", runs: [], colour: "--muted", dash: [] };

/** @type {Group[]} */
export let groups = [];
/** @type {Map<string, Group>} */
let groupByRun = new Map();
/** @type {Map<string, number>} */
let panelByRun = new Map();
/** @type {Map<string, number>} */
const slotByLabel = new Map();
/** How many words all runs' names share at their start, and at their end. */
let shared = [0, 0];

/**
 * A group keeps its colour when others come and go.
 * @param {import("./types.js").Sweep} sweep
 */
export function setGroups(sweep) {
  const labels = new Set(sweep.groups.map((group) => group.label));
  const taken = new Set(
    [...slotByLabel].filter(([one]) => labels.has(one)).map(([, slot]) => slot),
  );
  const gone = [...slotByLabel].filter(([label]) => !labels.has(label));
  let free = 0;
  for (const label of labels) {
    if (slotByLabel.has(label)) continue;
    while (taken.has(free)) free += 1;
    slotByLabel.set(label, free);
    taken.add(free);
  }
  // One that a filter has taken away gets its colour back, unless another has that by now.
  for (const [label, slot] of gone) if (taken.has(slot)) slotByLabel.delete(label);
  groups = sweep.groups.map((group) => {
    const slot = slotByLabel.get(group.label) ?? 0;
    const dash = DASHES[Math.floor(slot / COLOURS) % DASHES.length];
    return { ...group, colour: `--group-${slot % COLOURS}`, dash };
  });
  groupByRun = new Map(groups.flatMap((group) => group.runs.map((run) => [run, group])));
  panelByRun = new Map(sweep.panels.flatMap((panel, i) => panel.runs.map((run) => [run, i])));
  const names = sweep.runs.map(words);
  shared = [sharedStart(names), sharedStart(names.map((name) => [...name].reverse()))];
}

/** @param {string} run A long name loses the start and the end that all runs have. */
export function shortName(run) {
  const all = words(run);
  const own = all.slice(shared[0], all.length - shared[1]).join("");
  return (run.length > LONG_NAME && own.replace(/[,/_]$/, "")) || run;
}

/** @param {string} name */
function words(name) {
  return name.split(/(?<=[,/]|__)/);
}

/** @param {string[][]} lists */
function sharedStart([first = [], ...others]) {
  const differs = (/** @type {string} */ word, /** @type {number} */ i) =>
    others.some((one) => one[i] !== word);
  return Math.max(0, first.findIndex(differs));
}

/** @param {string} run */
export function groupOf(run) {
  return groupByRun.get(run) ?? UNGROUPED;
}

/**
 * A run has its group's colour. Dashes tell apart those of one group that are selected.
 * @param {string} run
 * @returns {Group}
 */
export function lookOf(run) {
  const group = groupOf(run);
  if (!view.run.includes(run)) return group;
  const fellows = view.run.filter((one) => groupOf(one) === group && panelOf(one) === panelOf(run));
  if (fellows.length < 2) return group;
  return { ...group, dash: DASHES[fellows.indexOf(run) % DASHES.length] };
}

/**
 * @param {string} run
 * @returns {number | undefined} Its panel's place among the sweep's.
 */
export function panelOf(run) {
  return panelByRun.get(run);
}

/** @param {Group} group */
export function swatch({ colour, dash }) {
  let end = 0;
  const stops = (dash.length ? dash : [1]).map((length, i) => {
    end += length;
    return `${i % 2 ? "transparent" : `var(${colour})`} 0 ${end}px`;
  });
  return el("span.swatch", { style: `background: repeating-linear-gradient(90deg, ${stops})` });
}
