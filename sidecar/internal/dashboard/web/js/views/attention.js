// What is late or wrong, why, and the way to put it right.

import { resume } from "../actions.js";
import { h } from "../dom.js";
import { count, fromNow, plural, ranges, span, visible } from "../format.js";
import { button, text } from "../parts.js";
import { link } from "../route.js";

const worryingLag = 10_000, worryingSeconds = 3, refusalsShown = 5, problemsShown = 5;

/** How many seconds the oldest message that is not paused is late, or 0 if that is no worry. @param {Overview} s */
export function lateness(s) {
  const seconds = (Date.parse(s.now) - Date.parse(s.overdue_since ?? s.now)) / 1000;
  return seconds > worryingSeconds ? seconds : 0;
}

/** @param {string} key @param {string} tone @param {Child} title @param {string} detail @param {Child[]} ways */
const item = (key, tone, title, detail, ...ways) =>
  h("li", { key, "data-tone": tone }, h("div", {}, h("strong", {}, title), " ", h("span.muted", {}, visible(detail))), h("div.tools", {}, ways));

/** @param {string} label @param {string} href */
const way = (label, href) => h("a.button", { href }, label);

/** @param {Overview} s */
export function attention(s) {
  const unshown = s.refusing - Math.min(s.refusals.length, refusalsShown), late = s.overdue - s.overdue_paused;
  const explained = s.refusals.reduce((sum, r) => sum + r.waiting, 0) >= late;
  const items = [
    ...s.problems.slice(0, problemsShown).map((problem) => item(problem, "bad", "Problem:", problem)),
    s.problems.length > problemsShown && item("problems", "bad", `${plural(s.problems.length - problemsShown, "more problem")}.`, "delayer status lists them all."),
    ...s.refusals.slice(0, refusalsShown).map((r) => item(`refuses ${r.subject}`, "bad", [text(r.subject), " takes no messages."],
      `It began ${fromNow(r.since)}, and ${count(r.waiting)} ${r.waiting === 1 ? "waits" : "wait"}: ${r.reason}`, way("Show them", link("messages", { subject: r.subject })))),
    unshown > 0 && item("more", "bad", `${plural(unshown, "more subject")} refused.`, "", way("Show what is overdue", link("messages", { due_before: "now" }))),
    ...s.paused.map((p) => item(`paused ${p.subject}`, "warn", [text(p.subject), p.partial ? " is paused in only some partitions." : " is paused."],
      `It began ${fromNow(p.since)}.`, way("Show them", link("messages", { subject: p.subject })), button("Resume", () => resume(p.subject)))),
    lateness(s) > 0 && !explained && item("late", "warn", `${plural(late, "message")} overdue.`, `The oldest has waited ${span(lateness(s))}.`,
      way("Show them, and why", link("messages", { due_before: "now" }))),
    s.lag > worryingLag && item("lag", "warn", "An instance is behind the log.", `It has ${plural(s.lag, "message")} to read. Cancels still win.`, way("Instances", link("instances"))),
    !!s.vacant?.length && item("vacant", "warn", `No instance has index ${ranges(s.vacant)}.`, "Start it, or lower the count with delayer assign scale.", way("Instances", link("instances"))),
  ].filter(Boolean);
  return h("ul.card.attention", { "aria-label": "What needs attention" },
    items.length ? items : item("well", "good", "Messages are leaving on time.", "Every partition has an owner, no target refuses, and nothing is paused."));
}
