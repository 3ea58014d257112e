/** @file Light and dark. The colours themselves are in theme.css. */

const KEY = "rllog theme";
const system = matchMedia("(prefers-color-scheme: dark)");
/** @type {Map<string, string>} */
const resolved = new Map();

export function theme() {
  return document.documentElement.dataset.theme;
}

/** @param {() => void} changed */
export function watchTheme(changed) {
  apply();
  system.addEventListener("change", () => {
    apply();
    changed();
  });
}

/** A choice that agrees with the system's is not kept, so that the page follows that again. */
export function switchTheme() {
  const other = theme() === "dark" ? "light" : "dark";
  if (other === systemTheme()) localStorage.removeItem(KEY);
  else localStorage.setItem(KEY, other);
  apply();
}

/** @param {string} name One of theme.css's variables, for a canvas, which can't use them. */
export function themed(name) {
  if (!resolved.has(name)) {
    resolved.set(name, getComputedStyle(document.documentElement).getPropertyValue(name).trim());
  }
  return /** @type {string} */ (resolved.get(name));
}

function systemTheme() {
  return system.matches ? "dark" : "light";
}

function apply() {
  document.documentElement.dataset.theme = localStorage.getItem(KEY) ?? systemTheme();
  resolved.clear();
}
