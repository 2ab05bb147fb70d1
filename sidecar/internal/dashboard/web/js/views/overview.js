import { chart } from "../chart.js";
import { h } from "../dom.js";
import { compact, count, plural, span } from "../format.js";
import { live } from "../live.js";
import { card, choice, empty, loaded } from "../parts.js";
import { here, link, param } from "../route.js";
import { attention, lateness } from "./attention.js";
import { messageTable } from "./messages.js";

/** @type {Record<string, Steps>} */
const ahead = {
  "5 min": { step: 5, steps: 60 }, "1 h": { step: 60, steps: 60 }, "24 h": { step: 900, steps: 96 }, "7 d": { step: 7200, steps: 84 }, "30 d": { step: 43200, steps: 60 },
};
/** @type {Record<string, Steps>} */
const behind = { "2 min": { step: 2, steps: 60 }, "15 min": { step: 15, steps: 60 }, "1 h": { step: 60, steps: 59 } };

/** @param {string} name @param {string} label @param {Record<string, Steps>} ranges @param {string} usual */
function range(name, label, ranges, usual) {
  const chosen = Object.hasOwn(ranges, param(name)) ? param(name) : usual;
  return { steps: ranges[chosen], picker: choice(label, Object.keys(ranges), chosen, (option) => here({ [name]: option })) };
}

/** @param {string} label @param {string} value @param {string} note @param {{href?: string, tone?: string | false}} [more] */
const tile = (label, value, note, { href, tone } = {}) =>
  h(href ? "a.tile" : "div.tile", { href, "data-tone": tone }, h("span", {}, label), h("strong", {}, value), h("small", {}, note));

/** @param {Overview} status */
function tiles(status) {
  const minute = live("activity", { step: 1, steps: 60 }).data?.whole, stuck = lateness(status) > 0 || status.overdue_paused > 0;
  const unowned = status.partitions.filter((p) => !p.owner).length;
  return h("div.tiles", {},
    tile("Pending", count(status.pending), unowned ? `or more: ${plural(unowned, "partition")} with no owner` : "waiting to leave", { href: link("messages") }),
    tile("Overdue", count(status.overdue), status.overdue_paused ? `${count(status.overdue_paused)} held by a pause` : "past their due time",
      { href: link("messages", { due_before: "now" }), tone: stuck && "warn" }),
    tile("Delivered", minute ? `${compact(minute.delivered / 60)}/s` : "–", "over the last minute"),
    tile("Lateness, p99", minute?.timed ? span(minute.p99) : "–", minute?.timed ? `median ${span(minute.median)}` : "none in the last minute"),
    tile("Dead letters", status.dead_letters === undefined ? "–" : count(status.dead_letters), "refused or undeliverable", { href: link("dead"), tone: !!status.dead_letters && "bad" }));
}

function comingDue() {
  const { steps, picker } = range("ahead", "How far ahead", ahead, "24 h");
  const forecast = live("forecast", { ...steps, offset: -new Date().getTimezoneOffset() * 60 }, { every: steps.step > 60 ? 5000 : 2000 });
  return card("Coming due", picker, loaded(forecast, ({ from, counts }) => {
    const start = (/** @type {number} */ step) => new Date((from + step * steps.step) * 1000).toISOString().replace(".000", "");
    return chart({
      name: "Coming due", from, step: steps.step, format: count, href: (step) => link("messages", { due_from: start(step), due_before: start(step + 1) }),
      series: [{ name: "Messages", color: "accent", values: counts, whole: count(counts.reduce((sum, n) => sum + n)) }],
    });
  }));
}

function lately() {
  const { steps, picker } = range("behind", "How far back", behind, "2 min"), recent = live("activity", steps), { step } = steps;
  const perSecond = (/** @type {number} */ rate) => `${compact(rate)}/s`;
  return h("div.pair", {},
    card("Throughput", picker, loaded(recent, ({ from, steps, whole }) => {
      /** @param {string} name @param {"scheduled" | "delivered" | "cancelled" | "other"} kind @param {string} color */
      const rate = (name, kind, color) => ({ name, color, values: steps.map((s) => s[kind] / step), whole: perSecond(whole[kind] / step / steps.length) });
      return chart({
        name: "Throughput", from, step, format: perSecond,
        series: [rate("Delivered", "delivered", "teal"), rate("Cancelled", "cancelled", "violet"), rate("Other", "other", "amber"), { ...rate("Scheduled", "scheduled", "muted"), line: true, spiky: true }],
      });
    })),
    card("Lateness", picker, loaded(recent, ({ from, steps, whole }) => {
      /** @param {string} name @param {"median" | "p99"} kind @param {string} color */
      const late = (name, kind, color) => ({ name, color, line: true, values: steps.map((s) => (s.timed ? s[kind] : undefined)), whole: whole.timed ? span(whole[kind]) : "–" });
      return chart({ name: "Lateness", from, step, format: span, log: true, series: [late("Median", "median", "teal"), late("p99", "p99", "accent")] });
    })));
}

/** @param {Overview} status */
export const overview = (status) => [
  tiles(status),
  attention(status),
  comingDue(),
  lately(),
  card("First in line", h("a", { href: link("messages") }, "All messages"), loaded(live("search", { limit: 6 }), ({ messages, now }) =>
    messages.length ? messageTable(messages, now)
      : empty("Nothing is pending", ["Try ", h("code", {}, `nats pub -J ${status.settings.prefix}.hello world -H Delayer-In:1m`)]))),
];
