// Formats numbers, times and users' text for reading, and parses the due times that people type.

export const localZone = Intl.DateTimeFormat().resolvedOptions().timeZone;

/** How many milliseconds the broker's clock is ahead of the browser's. */
let clockOffset = 0;
let lastBrokerTime = "";

/**
 * Sets the clock that now() reads. Due times go by the broker's clock, which may differ from
 * the browser's.
 * @param {string} brokerTime the time in the sidecar's latest answer
 */
export function setClock(brokerTime) {
  if (brokerTime === lastBrokerTime) return;
  clockOffset = Date.parse(brokerTime) - Date.now();
  lastBrokerTime = brokerTime;
}

/** Returns the broker's time, in Unix milliseconds. */
export const now = () => Date.now() + clockOffset;

/**
 * Formats a number in full, as in 12,345.
 * @param {number} n
 */
export const count = (n) => n.toLocaleString("en");

/**
 * Formats a number briefly, as in 12.3K.
 * @param {number} n
 */
export const compact = (n) => n.toLocaleString("en", { notation: "compact", maximumSignificantDigits: n < 10 ? 2 : 3 });

/**
 * @param {number} n
 * @param {string} noun
 */
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

const second = { seconds: 1, name: "s" };
const minute = { seconds: 60, name: "min" };
const hour = { seconds: 3600, name: "h" };
const day = { seconds: 86400, name: "d" };

/**
 * Formats a duration in one or two units, as in 2.5 ms or 3 h 20 min.
 * @param {number} seconds
 */
export function duration(seconds) {
  if (seconds < 1) return `${rounded(seconds * 1000)} ms`;
  if (seconds < minute.seconds) return `${rounded(seconds)} s`;
  if (seconds < hour.seconds) return inTwoUnits(seconds, minute, second);
  if (seconds < day.seconds) return inTwoUnits(seconds, hour, minute);
  return inTwoUnits(seconds, day, hour);
}

/** @param {number} n */
const rounded = (n) => Number(n.toPrecision(n < 100 ? 2 : 3));

/**
 * @param {number} seconds
 * @param {{seconds: number, name: string}} large
 * @param {{seconds: number, name: string}} small
 */
function inTwoUnits(seconds, large, small) {
  const whole = `${count(Math.floor(seconds / large.seconds))} ${large.name}`;
  const remainder = Math.floor((seconds % large.seconds) / small.seconds);
  return remainder ? `${whole} ${remainder} ${small.name}` : whole;
}

/**
 * Formats a time relative to another, as in "in 5 min" or "3 s ago".
 * @param {string} time
 * @param {number} [asOf]
 */
export function fromNow(time, asOf = now()) {
  const seconds = Math.round((Date.parse(time) - asOf) / 1000);
  if (seconds === 0) return "now";
  return seconds > 0 ? `in ${duration(seconds)}` : `${duration(-seconds)} ago`;
}

/**
 * Formats a time in the local zone, as in 2030-01-31 09:00:00. The forms accept the same format.
 * @param {string | number} time
 */
export function dateTime(time) {
  const date = new Date(time);
  const shifted = new Date(date.getTime() - date.getTimezoneOffset() * 60_000);
  return shifted.toISOString().slice(0, 19).replace("T", " ");
}

// Control characters other than newline and tab, and format characters other than the joiner that
// emoji use.
const invisibleCharacter = /[^\P{Cc}\n\t]|[^\P{Cf}\u200d]/gu;

/**
 * Escapes the characters that would hide or reorder text, so that two different IDs also look different.
 * @param {string} text
 */
export function escapeInvisible(text) {
  return text.replace(invisibleCharacter, (char) => {
    const code = char.codePointAt(0) ?? 0;
    return `\\u${code.toString(16).padStart(4, "0")}`;
  });
}

/**
 * Formats sorted numbers as ranges, as in 0–3, 8.
 * @param {number[]} numbers
 */
export function ranges(numbers) {
  let text = "";
  for (const [i, n] of numbers.entries()) {
    const startsRange = numbers[i - 1] !== n - 1;
    const endsRange = numbers[i + 1] !== n + 1;
    if (startsRange) text += i === 0 ? `${n}` : `, ${n}`;
    else if (endsRange) text += `–${n}`;
  }
  return text;
}
