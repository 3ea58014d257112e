/** @file Where answers come from: the server, or the scripts of a snapshot. */

/** @type {Record<string, string> | undefined} */
const saved = /** @type {any} */ (globalThis).rllogAnswers;
export const isSnapshot = Boolean(saved);

/** A proxy may serve several viewers from one origin. */
const TOKEN_KEY = `rllog token ${location.pathname}`;

/** The server can't be reached, or does not take our token. */
export class Unreachable extends Error {
  /** @param {"away" | "locked"} reason */
  constructor(reason) {
    super("The viewer does not answer.");
    this.reason = reason;
  }
}

/**
 * Keep the token that a URL holds.
 * @param {string} url
 * @returns {boolean} Whether it holds one.
 */
export function takeToken(url) {
  const token = /[#&]token=(\w+)/.exec(url)?.[1];
  if (token) localStorage.setItem(TOKEN_KEY, token);
  return Boolean(token);
}

/**
 * @param {string} topic
 * @param {Record<string, any>} question
 * @param {AbortSignal} [signal]
 * @returns {Promise<any>}
 */
export async function ask(topic, question, signal) {
  if (saved) return askSnapshot(saved, topic, question);
  let response, text;
  try {
    response = await fetch(`api/${topic}`, {
      method: "POST",
      headers: { "X-Rllog-Token": localStorage.getItem(TOKEN_KEY) ?? "" },
      body: JSON.stringify(question),
      signal,
    });
    text = await response.text();
  } catch {
    throw new Unreachable("away");
  }
  if (response.ok) return JSON.parse(text);
  if (response.status === 400) throw new Error(text);
  if (response.status === 500) throw new Error("The viewer failed here. Its terminal says why.");
  throw new Unreachable(response.status === 403 ? "locked" : "away");
}

/** @param {import("./types.js").Item} item */
export function mediaUrl(item) {
  return item.file ?? `media/${item.id}`;
}

/**
 * @param {Record<string, string>} files
 * @param {string} topic
 * @param {Record<string, any>} question
 */
async function askSnapshot(files, topic, question) {
  const subject = topic === "ranking" ? "" : (question.metric ?? question.run ?? question.id ?? "");
  const script = /** @type {HTMLScriptElement & {answer: any}} */ (
    document.createElement("script")
  );
  await new Promise((resolve) => {
    Object.assign(script, { src: files[`${topic}:${subject}`], onload: resolve, onerror: resolve });
    document.head.append(script);
  });
  script.remove();
  if (!script.answer) throw new Error("The snapshot lacks this.");
  if (script.answer.refusal) throw new Error(script.answer.refusal);
  return script.answer;
}
