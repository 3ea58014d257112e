/** @file The page as a whole. After any change, all that is in view is rendered from the state. */

import { Answer } from "./answer.js";
import { absent, empty } from "./controls.js";
import { CurvesTab } from "./curves.js";
import { byId, el, render } from "./dom.js";
import { setGroups } from "./groups.js";
import { TABS, renderHeader } from "./header.js";
import { MediaTab } from "./media.js";
import { keepLooking, look, pulse } from "./pulse.js";
import { RankingTab } from "./ranking.js";
import { RunsTab } from "./runs.js";
import { renderSidebar } from "./sidebar.js";
import { isSnapshot, takeToken } from "./source.js";
import { choice, go, urlOf, view, watchView } from "./state.js";
import { StoryDialog } from "./story.js";
import { watchTheme } from "./theme.js";
import { hideTooltip } from "./tooltip.js";

/** @typedef {import("./types.js").Sweep} Sweep */

const STRESS_DELAY_MS = 150;

/** @type {Answer<Sweep>} */
const sweep = new Answer("sweep", () => {
  if (sweep.value) setGroups(sweep.value);
  update();
});
const tabs = {
  curves: new CurvesTab(update),
  runs: new RunsTab(update),
  ranking: new RankingTab(update),
  media: new MediaTab(update),
};
const story = new StoryDialog(update);
/** @type {?string[]} The runs of the group that the user is pointing at in the legend. */
let stressed = null;
let stressTimer = 0;
let isScheduled = false;

/** Render soon, once for all the changes of this moment. */
function update() {
  if (isScheduled) return;
  isScheduled = true;
  queueMicrotask(() => {
    isScheduled = false;
    renderPage();
  });
}

function renderPage() {
  sweep.want(choice(), pulse.stamp);
  const { value } = sweep;
  const obstacle = value ? obstacleIn(value) : pulse.connection === "live" && absent(sweep);
  const current = value && !obstacle ? (Object.hasOwn(tabs, view.tab) ? view.tab : "curves") : "";
  renderHeader(value?.location ?? "", update);
  render(byId("state"), obstacle);
  if (current !== "media") tabs.media.leave();
  for (const [name, tab] of Object.entries(tabs)) {
    if (name === current && tab.element.hidden) byId("main").scrollTop = 0;
    tab.element.hidden = name !== current;
    if (value && name === current) tab.render(value, !sweep.isPending, stressed);
  }
  if (!value) return;
  renderSidebar(value, stress);
  story.render(value);
}

/** @param {Sweep} value What keeps every tab from showing anything, if something does. */
function obstacleIn({ error, total, runs, location, notices }) {
  const startOver = () => go({ where: [], by: [], task: null, pool: [] });
  const reset = el("button", { onclick: startOver }, "Clear the filter and the grouping");
  if (error) return empty("These runs can't be shown so", error, reset);
  if (runs.length) return null;
  if (total) return empty("No run passes the filter", reset);
  return empty(`No runs in ${location} yet`, "They appear here as soon as they start.", ...notices);
}

/** @param {?string[]} runs */
function stress(runs) {
  clearTimeout(stressTimer); // A pointer that only passes by should redraw nothing.
  stressTimer = setTimeout(() => {
    stressed = runs;
    update();
  }, STRESS_DELAY_MS);
}

/** @param {KeyboardEvent} event */
function press(event) {
  const target = /** @type {HTMLElement} */ (event.target);
  const isTyping = target.matches("input:not([type=checkbox], [type=range]), select");
  if (isTyping || target.closest("dialog") || event.ctrlKey || event.metaKey || event.altKey)
    return;
  const tab = Object.keys(TABS)[Number(event.key) - 1];
  if (tab) {
    go({ tab });
  } else if (event.key === "/") {
    event.preventDefault();
    /** @type {?HTMLElement} */ (document.querySelector("section:not([hidden]) .search"))?.focus();
  } else if (event.key === "Escape") {
    const isOnCurves = view.tab === "curves";
    go(
      isOnCurves && view.zoom ? { zoom: "" } : isOnCurves && view.open ? { open: "" } : { run: [] },
    );
  }
}

/** Keep a token out of the address bar, and so out of bookmarks. The view stays as it was. */
function keepToken() {
  if (takeToken(location.hash)) history.replaceState(null, "", urlOf({}));
}

keepToken();
addEventListener("hashchange", keepToken);
addEventListener("keydown", press);
byId("skip").onclick = () => byId("main").focus();
byId("main").addEventListener("scroll", hideTooltip, { passive: true });
watchTheme(update);
watchView(() => {
  hideTooltip();
  update();
});
update();
if (!isSnapshot) {
  let seen = JSON.stringify(pulse);
  const beat = () => {
    if (JSON.stringify(pulse) !== seen || Answer.hasFailed) update();
    seen = JSON.stringify(pulse);
    Answer.hasFailed = false;
  };
  look().then(beat);
  keepLooking(beat);
}
