/** @file Knowing which charts are in view, so that only those are asked for and drawn. */

import { byId } from "./dom.js";

/** How many charts that have left the view keep their canvas, for when the user scrolls back. */
const MOST_KEPT = 36;

export class Visibility {
  /** @type {Map<Element, () => void>} */
  #releases = new Map();
  /** @type {Set<Element>} */
  #inView = new Set();
  /** @type {Set<Element>} Those that have left it, the earliest first. */
  #left = new Set();
  #observer;

  /** @param {() => void} changed */
  constructor(changed) {
    const notice = (/** @type {IntersectionObserverEntry[]} */ entries) => {
      for (const { target, isIntersecting } of entries) {
        if (isIntersecting) {
          this.#inView.add(target);
          this.#left.delete(target);
        } else if (this.#inView.delete(target)) {
          this.#left.add(target);
        }
      }
      for (const element of [...this.#left].slice(0, -MOST_KEPT)) {
        this.#left.delete(element);
        this.#releases.get(element)?.();
      }
      changed();
    };
    this.#observer = new IntersectionObserver(notice, { root: byId("main") });
  }

  /**
   * @param {Element} element
   * @param {() => void} release Called when it should give up its canvas.
   */
  watch(element, release) {
    this.#releases.set(element, release);
    this.#observer.observe(element);
  }

  /** @param {Element} element */
  forget(element) {
    this.#releases.get(element)?.();
    this.#observer.unobserve(element);
    for (const known of [this.#releases, this.#inView, this.#left]) known.delete(element);
  }

  /** @param {Element} element */
  isInView(element) {
    return this.#inView.has(element);
  }
}
