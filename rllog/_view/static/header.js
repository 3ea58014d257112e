/** @file The bar at the top, and the banner that says when the server is out of reach. */

import { link, valueOf } from "./controls.js";
import { byId, el, render } from "./dom.js";
import { pulse } from "./pulse.js";
import { isSnapshot, takeToken } from "./source.js";
import { view } from "./state.js";
import { switchTheme, theme } from "./theme.js";

export const TABS = { curves: "Curves", runs: "Runs", ranking: "Ranking", media: "Media" };

/**
 * @param {string} location
 * @param {() => void} changed
 */
export function renderHeader(location, changed) {
  document.title = location ? `${location} · rllog` : "rllog";
  const connection = isSnapshot ? "snapshot" : pulse.connection === "live" ? "live" : "offline";
  const tabs = Object.entries(TABS).map(([tab, title], place) => {
    const properties = {
      "aria-current": tab === view.tab && "page",
      "aria-keyshortcuts": place + 1,
    };
    return link({ tab }, properties, title);
  });
  const onclick = () => {
    switchTheme();
    changed();
  };
  render(
    byId("header"),
    el("h1", {}, el("span.brand", {}, "rllog"), el("span.location", { title: location }, location)),
    el("nav", { "aria-label": "Tabs" }, tabs),
    el("span.muted", {}, pulse.progress),
    el("span.status.connection", { class: connection }, connection),
    el("button.quiet", { onclick }, theme() === "dark" ? "Light" : "Dark"),
  );
  render(byId("banner"), banner());
}

function banner() {
  if (pulse.connection === "live") return null;
  if (pulse.connection === "away") {
    return el(
      "p",
      {},
      el("strong", {}, "The viewer does not answer."),
      "Is rllog view still running, and the tunnel open? This page goes on as soon as it is back.",
    );
  }
  return el(
    "p",
    {},
    el("strong", {}, "This page needs the viewer's token."),
    "Open the URL that rllog view printed when it last started, or paste it here:",
    el("input", {
      type: "password",
      autocomplete: "off",
      "aria-label": "The viewer's URL",
      oninput: (/** @type {Event} */ event) => takeToken(valueOf(event)),
    }),
  );
}
