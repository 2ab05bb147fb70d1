// One kind of chart: bars, stacked, and lines, over steps of time. The marks stretch with the page, and the labels do not.

import { h, redraw } from "./dom.js";
import { compact, dateTime, span } from "./format.js";
import { go } from "./route.js";

/** @typedef {{name: string, color: string, values: (number | undefined)[], whole: string, line?: boolean, spiky?: boolean}} Series */
/** @typedef {{ticks: string[], height: (value: number) => number}} Scale */
/** @typedef {{name: string, from: number, step: number, series: Series[], format: (value: number) => string, log?: boolean, href?: (step: number) => string}} Chart */

/** The step that the pointer or the arrow keys are on, by chart. @type {Map<string, number>} */
const cursors = new Map();

/** @param {number} top @returns {Scale} */
function linear(top) {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(top, 4) / 4));
  const tick = magnitude * ([1, 2, 2.5, 5].find((factor) => factor * magnitude * 4 >= top && Number.isInteger(factor * magnitude)) ?? 10);
  return { ticks: [4, 3, 2, 1, 0].map((i) => compact(i * tick)), height: (value) => (value / tick) * 25 };
}

const decades = ["0.1 ms", "1 ms", "10 ms", "100 ms", "1 s", "10 s", "100 s", "17 min", "2.8 h"], floor = 1e-4;

/** For seconds, which can span many orders of magnitude. @param {number} top @returns {Scale} */
function logarithmic(top) {
  const needed = Math.min(Math.max(Math.ceil(Math.log10(top / floor)), 3), 8), stride = needed > 5 ? 2 : 1, last = needed + (needed % stride);
  return {
    ticks: decades.filter((_, i) => i <= last && i % stride === 0).reverse(),
    height: (value) => Math.min((Math.log10(Math.max(value / floor, 1)) / last) * 100, 100),
  };
}

/** Times at round numbers in the local zone. @param {number} from @param {number} length */
function timeTicks(from, length) {
  const gap = [30, 60, 300, 900, 3600, 21600, 86400, 172800, 604800].find((seconds) => length / seconds <= 5) ?? length;
  const offset = -new Date(from * 1000).getTimezoneOffset() * 60, ticks = [];
  for (let at = Math.ceil((from + offset) / gap) * gap - offset; at < from + length; at += gap) {
    const label = gap >= 86400 ? new Date((at + 7200) * 1000).toLocaleDateString("en", { month: "short", day: "numeric" }) : dateTime(at * 1000).slice(11, gap < 60 ? 19 : 16);
    const left = ((at - from) / length) * 100;
    if (left > 3 && left < 97) ticks.push(h("span", { key: at, style: { left: `${left}%` } }, label));
  }
  return ticks;
}

/** @param {Series[]} series @param {Scale} scale @param {number} steps */
function marks(series, scale, steps) {
  const stacked = new Array(steps).fill(0);
  return series.map(({ values, color, line }) => {
    const parts = values.map((value, i) => {
      if (line) return value === undefined ? "" : `${values[i - 1] === undefined ? "M" : "L"}${i + 0.5} ${Math.max(100 - scale.height(value), -100)}h0`;
      if (!value) return "";
      // However few there are, they show.
      const bottom = stacked[i], height = Math.max(scale.height(value), bottom ? 0 : 1);
      stacked[i] += height;
      return `M${i + 0.12} ${100 - bottom}v${-height}h0.76v${height}z`;
    });
    return h("path", { class: line ? "line" : "bars", d: parts.join(""), style: { color: `var(--${color})` } });
  });
}

/** A spiky line's few highest steps may leave the chart, so that one import does not flatten all else. @param {Series[]} series */
function highest(series) {
  const stacks = series[0].values.map((_, i) => series.reduce((sum, s) => sum + (s.line ? 0 : s.values[i] ?? 0), 0));
  const lines = series.filter((s) => s.line).map((s) => {
    const sorted = s.values.map((value) => value ?? 0).sort((a, b) => b - a);
    return s.spiky ? Math.min(sorted[0], 2 * sorted[Math.floor(sorted.length / 10)] || Math.max(...stacks) || Infinity) : sorted[0];
  });
  return Math.max(...stacks, ...lines);
}

/** @param {Chart} chart */
export function chart({ name, from, step, series, format, log, href }) {
  const steps = series[0].values.length, cursor = cursors.get(name);
  const scale = (log ? logarithmic : linear)(highest(series));
  const point = (/** @type {number | undefined} */ at) => {
    if (at === undefined) cursors.delete(name);
    else cursors.set(name, Math.min(Math.max(at, 0), steps - 1));
    if (cursors.get(name) !== cursor) redraw();
  };
  const open = () => {
    if (href && cursor !== undefined) go(href(cursor));
  };
  /** @type {EventListener} */
  const follow = (event) => {
    if (event instanceof PointerEvent && event.currentTarget instanceof Element) {
      const box = event.currentTarget.getBoundingClientRect();
      point(Math.floor(((event.clientX - box.left) / box.width) * steps));
    }
  };
  /** @type {EventListener} */
  const onkeydown = (event) => {
    const key = event instanceof KeyboardEvent ? event.key : "";
    const to = { ArrowLeft: (cursor ?? steps) - 1, ArrowRight: (cursor ?? -1) + 1, Home: 0, End: steps }[key];
    if (key === "Enter") open();
    if (to === undefined) return;
    event.preventDefault();
    point(to);
  };
  const reading = (/** @type {Series} */ s) => {
    const value = cursor === undefined ? undefined : s.values[cursor];
    return cursor === undefined ? s.whole : value === undefined ? "–" : format(value);
  };
  return h("div.chart", {},
    h("div.legend", { "aria-live": cursor === undefined ? "off" : "polite" },
      series.map((s) => h("span", { style: { "--mark": `var(--${s.color})` }, class: s.line ? "line" : "bars" }, s.name, " ", h("b", {}, reading(s)))),
      cursor !== undefined && h("em", {}, dateTime((from + cursor * step) * 1000).slice(step < 900 ? 11 : 0, step < 60 ? 19 : 16), step > 1 && ` + ${span(step)}`)),
    h("div.y", { "aria-hidden": "true" }, scale.ticks.map((tick) => h("span", {}, tick))),
    h("div.plot", {
      tabindex: 0, role: "group", "aria-label": `${name}. The arrow keys read each step${href ? ", and Enter lists its messages" : ""}.`, class: href && "linked",
      onpointermove: follow, onpointerdown: follow, onpointerleave: () => point(undefined), onblur: () => point(undefined), onkeydown, onclick: open,
    }, h("svg", { viewBox: `0 0 ${steps} 100`, preserveAspectRatio: "none", "aria-hidden": "true" },
      h("path.grid", { d: scale.ticks.map((_, i) => `M0 ${(i * 100) / (scale.ticks.length - 1)}H${steps}`).join("") }),
      cursor !== undefined && h("rect.cursor", { x: cursor, y: 0, width: 1, height: 100 }),
      marks(series, scale, steps))),
    h("div.x", { "aria-hidden": "true" }, timeTicks(from, step * steps)));
}
