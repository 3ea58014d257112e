/** @file What the user has chosen to see. It lives in the URL, so that it can be bookmarked. */

/** A list that is null is as the command's flags have set it. */
const DEFAULTS = {
  tab: "curves",
  where: /** @type {?string[]} */ (null),
  by: /** @type {?string[]} */ (null),
  task: /** @type {?string[]} */ (null),
  pool: /** @type {string[]} */ ([]),
  /** The groups that are not drawn. */
  hide: /** @type {string[]} */ ([]),
  /** The selected runs. */
  run: /** @type {string[]} */ ([]),
  /** The one or two runs whose story is open. */
  story: /** @type {string[]} */ ([]),
  search: "",
  smooth: "",
  stat: "mean",
  band: "ci",
  x: "step",
  zoom: "",
  /** The metrics on a log scale. */
  log: /** @type {string[]} */ ([]),
  /** The sections that are folded. */
  fold: ["system"],
  /** The metric that has the page to itself. */
  open: "",
  find: "",
  sort: "name",
  order: "ascending",
  metric: "",
  score: "final",
  at: "",
  /** That of the media's slider; empty for the latest. */
  step: "",
};

/** @typedef {typeof DEFAULTS} View */

/** @type {Readonly<View>} */
export let view = fromUrl();
let listener = () => {};
let urlTimer = 0;

/** @param {() => void} changed Called after each change, also by the browser's Back button. */
export function watchView(changed) {
  listener = changed;
  addEventListener("hashchange", () => {
    clearTimeout(urlTimer);
    view = fromUrl();
    changed();
  });
}

/**
 * Change the view, as a step that the Back button undoes.
 * @param {Partial<View>} changes
 */
export function go(changes) {
  clearTimeout(urlTimer);
  history.replaceState(null, "", urlOf({}));
  if (urlOf(changes) !== urlOf({})) history.pushState(null, "", urlOf(changes));
  view = { ...view, ...changes };
  listener();
}

/**
 * Change the view as a slider or a search box does, many times in a row.
 * @param {Partial<View>} changes
 */
export function adjust(changes) {
  view = { ...view, ...changes };
  clearTimeout(urlTimer); // Browsers refuse a flood of changes to the history.
  urlTimer = setTimeout(() => history.replaceState(null, "", urlOf({})), 150);
  listener();
}

/** @param {Partial<View>} changes */
export function urlOf(changes) {
  const fields = new URLSearchParams();
  for (const [key, value] of Object.entries({ ...view, ...changes })) {
    if (JSON.stringify(value) === JSON.stringify(DEFAULTS[/** @type {keyof View} */ (key)]))
      continue;
    const items = Array.isArray(value) ? value : [String(value)];
    for (const item of items.length ? items : [""]) fields.append(key, item);
  }
  return `#${fields.toString().replaceAll("%2F", "/").replaceAll("%2C", ",")}`;
}

/** @returns {?[number, number]} The range of x that all charts are zoomed into. */
export function zoom() {
  const [low, high] = view.zoom.split(",").map(Number);
  return low < high && Number.isFinite(high - low) ? [low, high] : null;
}

/** The fields of a question that choose the runs and their groups. */
export function choice() {
  const { where, by, task, pool } = view;
  return { where, by, task, pool };
}

/**
 * @param {readonly string[]} list
 * @param {string} item
 */
export function toggled(list, item) {
  return list.includes(item) ? list.filter((one) => one !== item) : [...list, item];
}

function fromUrl() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const entries = Object.entries(DEFAULTS).map(([key, usual]) => {
    if (!fields.has(key)) return [key, usual];
    return [key, typeof usual === "string" ? fields.get(key) : fields.getAll(key).filter(Boolean)];
  });
  return /** @type {View} */ (Object.fromEntries(entries));
}
