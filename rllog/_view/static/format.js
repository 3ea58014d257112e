/** @file Numbers as short text. */

/** @type {[number, string][]} */
const THOUSANDS = [
  [1e12, "T"],
  [1e9, "B"],
  [1e6, "M"],
  [1e3, "k"],
];

/**
 * @param {number | null | undefined} value A metric's value.
 * @param {number} [digits]
 */
export function number(value, digits = 5) {
  if (value === null || value === undefined) return "–";
  return Number.isInteger(value) && Math.abs(value) < 1e9 ? whole(value) : rounded(value, digits);
}

/** @param {number} value */
export function whole(value) {
  return Math.round(value).toLocaleString("en-US");
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function plural(count, noun) {
  return `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number} seconds As 1h30m, 2m05s or 0.5s. */
export function duration(seconds) {
  const total = Math.round(Math.abs(seconds) * 1000) / 1000;
  const parts = /** @type {const} */ ([
    [Math.floor(total / 86_400), "d"],
    [Math.floor(total / 3600) % 24, "h"],
    [Math.floor(total / 60) % 60, "m"],
    [Number((total % 60).toFixed(3)), "s"],
  ]);
  const text = parts.map(([count, unit]) => (count ? count + unit : "")).join("");
  return text ? (seconds < 0 ? "-" : "") + text : "0";
}

/** @param {number[]} ticks Of an axis. Their labels are as short as tells them apart. */
export function tickLabels(ticks) {
  return ticks.map((tick) => {
    const [size, letter] = THOUSANDS.find(([least]) => Math.abs(tick) >= least) ?? [1, ""];
    if (Math.abs(tick) >= 1e15) return rounded(tick, 12);
    const short = rounded(tick / size, 12) + letter;
    return letter && short.length > 6 && Number.isInteger(tick) ? whole(tick) : short;
  });
}

/**
 * @param {number} value
 * @param {number} digits
 */
function rounded(value, digits) {
  const short = Number(value.toPrecision(digits));
  const isPlain = short === 0 || (Math.abs(short) >= 1e-3 && Math.abs(short) < 1e9);
  return isPlain ? String(short) : short.toExponential().replace("e+", "e");
}
