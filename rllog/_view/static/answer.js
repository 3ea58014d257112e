/** @file An answer that is kept up to date with its question and with the runs. */

import { Unreachable, ask, isSnapshot } from "./source.js";

/** @template T */
export class Answer {
  /** Whether any question has failed to reach the server, and so must be asked again. */
  static hasFailed = false;
  /** @type {?T} The latest, which may be to an earlier question. */
  value = null;
  error = "";
  answeredAt = 0;
  #topic;
  #changed;
  #wanted = { question: "", stamp: "" };
  #answered = this.#wanted;
  #isAsking = false;

  /**
   * @param {string} topic
   * @param {() => void} changed Called when an answer has come. It should call `want` again.
   */
  constructor(topic, changed) {
    this.#topic = topic;
    this.#changed = changed;
  }

  /** Whether the user is waiting for it. A live update goes unnoticed. */
  get isPending() {
    return this.#wanted.question !== this.#answered.question;
  }

  get isAsking() {
    return this.#isAsking;
  }

  /**
   * Ask, unless this has been answered. While one question is out no other is sent, so that a
   * slider or a busy sweep can't pile them up.
   * @param {Record<string, any>} question
   * @param {string} stamp Of the runs that the answer depends on.
   * @param {Record<string, any>} [hints] Further fields, which do not change the answer.
   * @param {boolean} [mayAsk] False to only take note of the question.
   */
  want(question, stamp, hints = {}, mayAsk = true) {
    const text = JSON.stringify(question);
    // A snapshot has one answer for each subject.
    const wanted = (this.#wanted = isSnapshot
      ? { question: "any", stamp }
      : { question: text, stamp });
    if (this.#isAsking || !mayAsk) return;
    if (!this.isPending && wanted.stamp === this.#answered.stamp) return;
    this.#isAsking = true;
    ask(this.#topic, { ...question, ...hints }).then(
      (value) => {
        this.#isAsking = false;
        this.#settle(wanted, value, "");
      },
      (error) => {
        this.#isAsking = false;
        if (error instanceof Unreachable) Answer.hasFailed = true;
        else this.#settle(wanted, null, error.message);
      },
    );
  }

  /**
   * @param {{question: string, stamp: string}} answered
   * @param {?T} value
   * @param {string} error
   */
  #settle(answered, value, error) {
    this.#answered = answered;
    this.answeredAt = performance.now();
    this.value = value;
    this.error = error;
    this.#changed();
  }
}
