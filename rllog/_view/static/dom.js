/** @file Building elements. Text only ever becomes a text node, and is never read as HTML. */

/** @typedef {Node | string | number | false | null | undefined} Child */

const HANDLERS = /** @type {const} */ ([
  "onclick",
  "oninput",
  "onchange",
  "onkeydown",
  "onsubmit",
  "onerror",
  "onpointerenter",
  "onpointerleave",
]);

/**
 * @param {string} tag With any classes, as in "button.quiet".
 * @param {Record<string, any>} [properties] Attributes and handlers. `key` identifies the element
 *   among its siblings from one `render` to the next, and with `own` its children are left alone.
 * @param {(Child | Child[])[]} children
 * @returns {HTMLElement}
 */
export function el(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  for (const [key, value] of Object.entries(properties)) {
    if (value === undefined || value === null) continue;
    if (key.startsWith("on")) Object.assign(element, { [key]: value });
    else if (key === "key" || key === "own") element.dataset[key] = value;
    else if (key === "class") classes.push(value);
    else if (key.startsWith("aria-")) element.setAttribute(key, value);
    else if (value !== false) element.setAttribute(key, value === true ? "" : value);
  }
  if (classes.length) element.className = classes.join(" ");
  element.append(...nodes(children));
  return element;
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Give an element these children, by changing those that it has. So a live update takes away
 * neither the focus, nor a click that is under way, nor a video's place.
 * @param {Element} parent
 * @param {(Child | Child[])[]} children
 */
export function render(parent, ...children) {
  const wanted = nodes(children);
  const old = new Map(identified([...parent.childNodes]));
  const kept = identified(wanted).map(([identity, node]) => {
    const match = old.get(identity);
    old.delete(identity);
    return match ? update(match, node) : node;
  });
  for (const node of old.values()) parent.removeChild(node);
  let next = parent.firstChild;
  for (const node of kept) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * Put elements that live on into a parent, unless they are there already.
 * @param {Element} parent
 * @param {Element[]} elements
 */
export function arrange(parent, elements) {
  const present = parent.children;
  if (present.length !== elements.length || elements.some((one, i) => one !== present[i])) {
    parent.replaceChildren(...elements);
  }
}

/** @param {(Child | Child[])[]} children */
function nodes(children) {
  return children
    .flat()
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : new Text(String(child))));
}

/**
 * @param {Node[]} siblings
 * @returns {[string, Node][]} Each by its tag and key, and its place among those with the same.
 */
function identified(siblings) {
  const counts = new Map();
  return siblings.map((node) => {
    const kind = `${node.nodeName} ${(node instanceof HTMLElement && node.dataset.key) || ""}`;
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    return [`${counts.get(kind)} ${kind}`, node];
  });
}

/**
 * @param {Node} old
 * @param {Node} fresh
 */
function update(old, fresh) {
  if (!(old instanceof HTMLElement && fresh instanceof HTMLElement)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return old;
  }
  for (const name of old.getAttributeNames()) {
    const isUsers = name === "open" && old instanceof HTMLDetailsElement;
    if (!fresh.hasAttribute(name) && !isUsers) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name of HANDLERS) Object.assign(old, { [name]: fresh[name] });
  const chosen = fresh instanceof HTMLSelectElement && fresh.value;
  if (!old.dataset.own) render(old, [...fresh.childNodes]);
  if (old instanceof HTMLSelectElement && old.value !== chosen) old.value = String(chosen);
  if (old instanceof HTMLInputElement && fresh instanceof HTMLInputElement) {
    old.checked = fresh.checked;
    const isTyping = old === document.activeElement && old.type !== "range";
    if (fresh.hasAttribute("value") && !isTyping) old.value = fresh.value;
  }
  return old;
}
