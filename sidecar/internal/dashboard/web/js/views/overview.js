// The first page: the main numbers, what needs attention, the charts, and the next messages.

import { chart } from "../chart.js";
import { h } from "../dom.js";
import { compact, count, duration, plural } from "../format.js";
import { live } from "../live.js";
import { card, choice, emptyState, whenLoaded } from "../parts.js";
import { link, linkWith, param } from "../route.js";
import { attention, lateness } from "./attention.js";
import { messageTable } from "./messages.js";

/** @typedef {Verbs["activity"][1]} Activity */

/** @type {Record<string, Steps>} */
const futureRanges = {
  "5 min": { step: 5, steps: 60 },
  "1 h": { step: 60, steps: 60 },
  "24 h": { step: 900, steps: 96 },
  "7 d": { step: 7200, steps: 84 },
  "30 d": { step: 43200, steps: 60 },
};

/** @type {Record<string, Steps>} */
const pastRanges = {
  "2 min": { step: 2, steps: 60 },
  "15 min": { step: 15, steps: 60 },
  // An instance remembers one hour, which includes the current minute.
  "1 h": { step: 60, steps: 59 },
};

/**
 * Returns the time range that the address selects, and the links that select another.
 * @param {string} name the parameter in the address
 * @param {string} label
 * @param {Record<string, Steps>} ranges
 * @param {string} byDefault
 */
function chosenRange(name, label, ranges, byDefault) {
  const chosen = Object.hasOwn(ranges, param(name)) ? param(name) : byDefault;
  const picker = choice(label, Object.keys(ranges), chosen, (option) => linkWith({ [name]: option }));
  return { range: ranges[chosen], picker };
}

/** @param {{label: string, value: string, note: string, href?: string, tone?: string | false}} options */
function tile({ label, value, note, href, tone }) {
  const content = [h("span", {}, label), h("strong", {}, value), h("small", {}, note)];
  return h(href ? "a.tile" : "div.tile", { href, "data-tone": tone }, content);
}

/** @param {Overview} status */
function tiles(status) {
  const lastMinute = live("activity", { step: 1, steps: 60 }).data?.whole;
  const isStuck = lateness(status) > 0 || status.overdue_paused > 0;
  const unowned = status.partitions.filter((p) => !p.owner).length;
  return h(
    "div.tiles",
    {},
    tile({
      label: "Pending",
      value: count(status.pending),
      note: unowned ? `or more: ${plural(unowned, "partition")} with no owner` : "waiting to leave",
      href: link("messages"),
    }),
    tile({
      label: "Overdue",
      value: count(status.overdue),
      note: overdueNote(status),
      href: link("messages", { due_before: "now" }),
      tone: isStuck && "warn",
    }),
    tile({
      label: "Delivered",
      value: lastMinute ? `${compact(lastMinute.delivered / 60)}/s` : "–",
      note: "over the last minute",
    }),
    tile({
      label: "Lateness, p99",
      value: lastMinute?.timed ? duration(lastMinute.p99) : "–",
      note: lastMinute?.timed ? `median ${duration(lastMinute.median)}` : "none in the last minute",
    }),
    tile({
      label: "Dead letters",
      value: status.dead_letters === undefined ? "–" : count(status.dead_letters),
      note: "refused or undeliverable",
      href: link("dead"),
      tone: !!status.dead_letters && "bad",
    }),
  );
}

/**
 * @param {Verbs["forecast"][1]} forecast
 * @param {number} step in seconds
 */
function forecastChart({ from, counts }, step) {
  /** @param {number} i */
  const startOf = (i) => new Date((from + i * step) * 1000).toISOString().replace(".000", "");
  const total = counts.reduce((sum, n) => sum + n);
  return chart({
    name: "Coming due",
    from,
    step,
    format: count,
    href: (i) => link("messages", { due_from: startOf(i), due_before: startOf(i + 1) }),
    datasets: [{ name: "Messages", color: "accent", values: counts, summary: count(total) }],
  });
}

function forecastCard() {
  const { range, picker } = chosenRange("ahead", "How far ahead", futureRanges, "24 h");
  const offset = -new Date().getTimezoneOffset() * 60;
  const result = live("forecast", { ...range, offset }, { every: range.step > 60 ? 5000 : 2000 });
  const content = whenLoaded(result, (forecast) => forecastChart(forecast, range.step));
  return card("Coming due", picker, content);
}

/** @param {number} rate */
const perSecond = (rate) => `${compact(rate)}/s`;

/**
 * @param {Activity} activity
 * @param {number} step in seconds
 */
function throughputChart({ from, steps, whole }, step) {
  /**
   * @param {string} name
   * @param {"scheduled" | "delivered" | "cancelled" | "other"} field
   * @param {string} color
   */
  const rateOf = (name, field, color) => ({
    name,
    color,
    values: steps.map((s) => s[field] / step),
    summary: perSecond(whole[field] / step / steps.length),
  });
  return chart({
    name: "Throughput",
    from,
    step,
    format: perSecond,
    datasets: [
      rateOf("Delivered", "delivered", "teal"),
      rateOf("Cancelled", "cancelled", "violet"),
      rateOf("Other", "other", "amber"),
      { ...rateOf("Scheduled", "scheduled", "muted"), line: true, spiky: true },
    ],
  });
}

/**
 * @param {Activity} activity
 * @param {number} step in seconds
 */
function latenessChart({ from, steps, whole }, step) {
  /**
   * @param {string} name
   * @param {"median" | "p99"} field
   * @param {string} color
   */
  const lineOf = (name, field, color) => ({
    name,
    color,
    line: true,
    values: steps.map((s) => (s.timed ? s[field] : undefined)),
    summary: whole.timed ? duration(whole[field]) : "–",
  });
  return chart({
    name: "Lateness",
    from,
    step,
    format: duration,
    log: true,
    datasets: [lineOf("Median", "median", "teal"), lineOf("p99", "p99", "accent")],
  });
}

function activityCards() {
  const { range, picker } = chosenRange("behind", "How far back", pastRanges, "2 min");
  const result = live("activity", range);
  const throughput = whenLoaded(result, (activity) => throughputChart(activity, range.step));
  const late = whenLoaded(result, (activity) => latenessChart(activity, range.step));
  return h("div.pair", {}, card("Throughput", picker, throughput), card("Lateness", picker, late));
}

/** @param {Overview} status */
function nextMessagesCard(status) {
  const content = whenLoaded(live("search", { limit: 6 }), ({ messages, now }) => {
    if (messages.length) return messageTable(messages, now);
    const example = h("code", {}, `nats pub -J ${status.settings.prefix}.hello world -H Delayer-In:1m`);
    return emptyState("Nothing is pending", ["Try ", example]);
  });
  return card("First in line", h("a", { href: link("messages") }, "All messages"), content);
}

/** @param {Overview} status */
export const overview = (status) => [
  tiles(status),
  attention(status),
  forecastCard(),
  activityCards(),
  nextMessagesCard(status),
];

/** @param {Overview} status */
function overdueNote({ overdue_paused, overdue_rate_limited }) {
  const notes = [];
  if (overdue_paused) notes.push(`${count(overdue_paused)} held by a pause`);
  if (overdue_rate_limited) notes.push(`${count(overdue_rate_limited)} held by a rate limit`);
  return notes.join(", ") || "past their due time";
}
