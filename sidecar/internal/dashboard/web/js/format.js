// Numbers, times and users' text, as people read them.

export const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;

let clockOffset = 0, clockSetBy = "";

/** Due times go by the broker's clock, which may not be this browser's. @param {string} brokerTime */
export function setClock(brokerTime) {
  if (brokerTime !== clockSetBy) [clockOffset, clockSetBy] = [Date.parse(brokerTime) - Date.now(), brokerTime];
}

export const now = () => Date.now() + clockOffset;

/** @param {number} n */
export const count = (n) => n.toLocaleString("en");

/** @param {number} n */
export const compact = (n) => n.toLocaleString("en", { notation: "compact", maximumSignificantDigits: n < 10 ? 2 : 3 });

/** @param {number} n @param {string} noun */
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

/** @param {number} seconds */
export function span(seconds) {
  const rounded = (/** @type {number} */ n) => Number(n.toPrecision(n < 100 ? 2 : 3));
  if (seconds < 1) return `${rounded(seconds * 1000)} ms`;
  if (seconds < 60) return `${rounded(seconds)} s`;
  const [large, largeName, small, smallName] = seconds < 3600 ? [60, "min", 1, "s"] : seconds < 86400 ? [3600, "h", 60, "min"] : [86400, "d", 3600, "h"];
  const rest = Math.floor((seconds % large) / small);
  return `${count(Math.floor(seconds / large))} ${largeName}${rest ? ` ${rest} ${smallName}` : ""}`;
}

/** @param {string} time @param {number} [asOf] */
export function fromNow(time, asOf = now()) {
  const seconds = Math.round((Date.parse(time) - asOf) / 1000);
  return seconds === 0 ? "now" : seconds > 0 ? `in ${span(seconds)}` : `${span(-seconds)} ago`;
}

/** In the local zone, as the forms take it. @param {string | number} time */
export function dateTime(time) {
  const date = new Date(time);
  return new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 19).replace("T", " ");
}

/** Escapes what would hide or reorder text, so that two IDs that differ also look different. @param {string} text */
export const visible = (text) =>
  text.replace(/[^\P{Cc}\n\t]|[^\P{Cf}\u200d]/gu, (char) => `\\u${(char.codePointAt(0) ?? 0).toString(16).padStart(4, "0")}`);

/** Runs of numbers, such as 0-3, 8. @param {number[]} numbers */
export const ranges = (numbers) =>
  numbers.map((n, i) => (numbers[i - 1] !== n - 1 ? `${i ? ", " : ""}${n}` : numbers[i + 1] === n + 1 ? "" : `–${n}`)).join("");

/** A due time as someone typed it: a duration from now, or a time. @param {string} typed @returns {When} */
export function when(typed) {
  const text = typed.trim();
  if (text.toLowerCase() === "now") return { in: "0s" };
  return /[:/]|^\d{4}-|^\d{9,}/.test(text) ? { at: text, time_zone: zone } : { in: text.replace(/^in\s+/i, "") };
}
