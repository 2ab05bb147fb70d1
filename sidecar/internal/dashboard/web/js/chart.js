// The one kind of chart: stacked bars and lines over steps of time.
//
// The bars and lines are an SVG that stretches with the page. It is one unit wide for each step, and
// 100 units high. The labels are HTML, so that they do not stretch.

import { h, redraw } from "./dom.js";
import { compact, dateTime, duration } from "./format.js";
import { navigate } from "./route.js";

/**
 * @typedef {object} Dataset
 * @property {string} name
 * @property {string} color the name of a CSS variable
 * @property {(number | undefined)[]} values one for each step
 * @property {string} summary what the legend shows while no step is selected
 * @property {boolean} [line] whether to draw a line instead of bars
 * @property {boolean} [spiky] whether the line's few highest steps may go off the top of the chart
 */

/**
 * @typedef {object} Chart
 * @property {string} name
 * @property {number} from the beginning of the first step, in Unix seconds
 * @property {number} step the length of a step, in seconds
 * @property {Dataset[]} datasets
 * @property {(value: number) => string} format
 * @property {boolean} [log] whether the values are seconds, on a logarithmic scale
 * @property {(step: number) => string} [href] where a click on a step leads
 */

/**
 * @typedef {object} Scale
 * @property {string[]} ticks the labels of the vertical axis, from the top
 * @property {(value: number) => number} height converts a value to percent of the chart's height
 */

/**
 * The step that the pointer or the arrow keys have selected, by the chart's name.
 * @type {Map<string, number>}
 */
const cursors = new Map();

/**
 * Returns a scale of four equal intervals of a round, whole size.
 * @param {number} top the highest value to show
 * @returns {Scale}
 */
function linearScale(top) {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(top, 4) / 4));
  const candidates = [1, 2, 2.5, 5].map((factor) => factor * magnitude);
  const interval = candidates.find((size) => size * 4 >= top && Number.isInteger(size)) ?? 10 * magnitude;
  return { ticks: [4, 3, 2, 1, 0].map((i) => compact(i * interval)), height: (value) => (value / interval) * 25 };
}

const lowestSeconds = 1e-4;
const decadeLabels = ["0.1 ms", "1 ms", "10 ms", "100 ms", "1 s", "10 s", "100 s", "17 min", "2.8 h"];

/**
 * Returns a scale for seconds, which can span many orders of magnitude.
 * @param {number} top the highest value to show
 * @returns {Scale}
 */
function logarithmicScale(top) {
  const needed = Math.min(Math.max(Math.ceil(Math.log10(top / lowestSeconds)), 3), 8);
  const decadesPerTick = needed > 5 ? 2 : 1;
  const decades = needed + (needed % decadesPerTick);
  return {
    ticks: decadeLabels.filter((_, i) => i <= decades && i % decadesPerTick === 0).reverse(),
    height: (value) => Math.min((Math.log10(Math.max(value / lowestSeconds, 1)) / decades) * 100, 100),
  };
}

/**
 * Returns the highest value that the scale has to show.
 * @param {Dataset[]} datasets
 */
function highestValue(datasets) {
  const bars = datasets.filter((dataset) => !dataset.line);
  const lines = datasets.filter((dataset) => dataset.line);
  const stacks = datasets[0].values.map((_, i) => bars.reduce((sum, { values }) => sum + (values[i] ?? 0), 0));
  const highestStack = Math.max(...stacks);
  const lineTops = lines.map(({ values, spiky }) => {
    const descending = values.map((value) => value ?? 0).sort((a, b) => b - a);
    if (!spiky) return descending[0];
    // One large import should not flatten everything else. So a spiky line is shown only up to
    // twice its 90th percentile or, if that is zero, up to the top of the bars.
    const percentile90 = descending[Math.floor(descending.length / 10)];
    const limit = 2 * percentile90 || highestStack || Infinity;
    return Math.min(descending[0], limit);
  });
  return Math.max(highestStack, ...lineTops);
}

const secondsPerDay = 86400;
const tickIntervals = [30, 60, 300, 900, 3600, 21600, secondsPerDay, 2 * secondsPerDay, 7 * secondsPerDay];

/**
 * Returns the labels of the time axis, which stand at round times in the local zone.
 * @param {number} from in Unix seconds
 * @param {number} length in seconds
 */
function timeTicks(from, length) {
  const interval = tickIntervals.find((seconds) => length / seconds <= 5) ?? length;
  const zoneOffset = -new Date(from * 1000).getTimezoneOffset() * 60;
  const first = Math.ceil((from + zoneOffset) / interval) * interval - zoneOffset;
  const ticks = [];
  for (let at = first; at < from + length; at += interval) {
    const left = ((at - from) / length) * 100;
    // A label at the very edge would stick out of the chart.
    if (left > 3 && left < 97) ticks.push(h("span", { key: at, style: { left: `${left}%` } }, tickLabel(at, interval)));
  }
  return ticks;
}

/**
 * @param {number} at in Unix seconds
 * @param {number} interval the seconds between two ticks
 */
function tickLabel(at, interval) {
  if (interval < secondsPerDay) return dateTime(at * 1000).slice(11, interval < 60 ? 19 : 16);
  // After a change to or from summer time, the tick is an hour off midnight. Two hours later is
  // always on the right day.
  return new Date((at + 7200) * 1000).toLocaleDateString("en", { month: "short", day: "numeric" });
}

/**
 * Returns the SVG path of a line. A step with no value leaves a gap.
 * @param {Dataset["values"]} values
 * @param {Scale} scale
 */
function linePath(values, scale) {
  let path = "";
  for (const [i, value] of values.entries()) {
    if (value === undefined) continue;
    const command = values[i - 1] === undefined ? "M" : "L";
    const y = Math.max(100 - scale.height(value), -100);
    // "h0" makes a point with no neighbours show as a dot.
    path += `${command}${i + 0.5} ${y}h0`;
  }
  return path;
}

/**
 * Returns the SVG path of a dataset's bars, and adds their heights to stacks.
 * @param {Dataset["values"]} values
 * @param {Scale} scale
 * @param {number[]} stacks the height of the bars that are already drawn in each step
 */
function barsPath(values, scale, stacks) {
  let path = "";
  for (const [i, value] of values.entries()) {
    if (!value) continue;
    const bottom = stacks[i];
    // The lowest bar of a step has a minimum height, so that even one message is visible.
    const height = Math.max(scale.height(value), bottom ? 0 : 1);
    stacks[i] += height;
    path += `M${i + 0.12} ${100 - bottom}v${-height}h0.76v${height}z`;
  }
  return path;
}

/**
 * Draws the grid, the selected step and the datasets.
 * @param {Dataset[]} datasets
 * @param {Scale} scale
 * @param {number | undefined} cursor
 */
function drawing(datasets, scale, cursor) {
  const steps = datasets[0].values.length;
  const grid = scale.ticks.map((_, i) => `M0 ${(i * 100) / (scale.ticks.length - 1)}H${steps}`).join("");
  const stacks = new Array(steps).fill(0);
  const paths = datasets.map(({ values, color, line }) => {
    const d = line ? linePath(values, scale) : barsPath(values, scale, stacks);
    return h("path", { class: line ? "line" : "bars", d, style: { color: `var(--${color})` } });
  });
  return h(
    "svg",
    { viewBox: `0 0 ${steps} 100`, preserveAspectRatio: "none", "aria-hidden": "true" },
    h("path.grid", { d: grid }),
    cursor !== undefined && h("rect.cursor", { x: cursor, y: 0, width: 1, height: 100 }),
    paths,
  );
}

/**
 * Shows each dataset's value in the selected step, or its summary if no step is selected.
 * @param {Chart} chart
 * @param {number | undefined} cursor
 */
function legend({ from, step, datasets, format }, cursor) {
  /** @param {Dataset} dataset */
  const shownValue = ({ values, summary }) => {
    if (cursor === undefined) return summary;
    const value = values[cursor];
    return value === undefined ? "–" : format(value);
  };
  const items = datasets.map((dataset) => {
    const props = { style: { "--mark": `var(--${dataset.color})` }, class: dataset.line ? "line" : "bars" };
    return h("span", props, dataset.name, " ", h("b", {}, shownValue(dataset)));
  });
  return h(
    "div.legend",
    { "aria-live": cursor === undefined ? "off" : "polite" },
    items,
    cursor !== undefined && stepLabel(from + cursor * step, step),
  );
}

/**
 * Shows when a step begins and how long it is. Short steps have no date, and long steps no seconds.
 * @param {number} start in Unix seconds
 * @param {number} step in seconds
 */
function stepLabel(start, step) {
  const time = dateTime(start * 1000).slice(step < 900 ? 11 : 0, step < 60 ? 19 : 16);
  return h("em", {}, time, step > 1 && ` + ${duration(step)}`);
}

/**
 * Returns the listeners that select a step with the pointer or the keyboard, and that open it.
 * @param {Chart} chart
 * @param {number | undefined} cursor
 * @returns {Record<string, EventListener>}
 */
function listeners({ name, datasets, href }, cursor) {
  const steps = datasets[0].values.length;
  /** @param {number | undefined} step */
  const select = (step) => {
    if (step === undefined) cursors.delete(name);
    else cursors.set(name, Math.min(Math.max(step, 0), steps - 1));
    if (cursors.get(name) !== cursor) redraw();
  };
  const deselect = () => select(undefined);
  const open = () => {
    if (href && cursor !== undefined) navigate(href(cursor));
  };
  /** @type {EventListener} */
  const selectAtPointer = (event) => {
    if (!(event instanceof PointerEvent && event.currentTarget instanceof Element)) return;
    const box = event.currentTarget.getBoundingClientRect();
    select(Math.floor(((event.clientX - box.left) / box.width) * steps));
  };
  /** @type {EventListener} */
  const onkeydown = (event) => {
    if (!(event instanceof KeyboardEvent)) return;
    if (event.key === "Enter") open();
    const stepByKey = { ArrowLeft: (cursor ?? steps) - 1, ArrowRight: (cursor ?? -1) + 1, Home: 0, End: steps };
    const step = /** @type {Record<string, number | undefined>} */ (stepByKey)[event.key];
    if (step === undefined) return;
    event.preventDefault();
    select(step);
  };
  return {
    onpointermove: selectAtPointer,
    onpointerdown: selectAtPointer,
    onpointerleave: deselect,
    onblur: deselect,
    onkeydown,
    onclick: open,
  };
}

/** @param {Chart} spec */
export function chart(spec) {
  const { name, from, step, datasets, log, href } = spec;
  const cursor = cursors.get(name);
  const top = highestValue(datasets);
  const scale = log ? logarithmicScale(top) : linearScale(top);
  const valueTicks = scale.ticks.map((tick) => h("span", {}, tick));
  const plotProps = {
    tabindex: 0,
    role: "group",
    "aria-label": `${name}. The arrow keys read each step${href ? ", and Enter lists its messages" : ""}.`,
    class: href && "linked",
    ...listeners(spec, cursor),
  };
  return h(
    "div.chart",
    {},
    legend(spec, cursor),
    h("div.y", { "aria-hidden": "true" }, valueTicks),
    h("div.plot", plotProps, drawing(datasets, scale, cursor)),
    h("div.x", { "aria-hidden": "true" }, timeTicks(from, step * datasets[0].values.length)),
  );
}
