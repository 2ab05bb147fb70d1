// The overview's list of what is late or wrong. Each item gives the cause, and leads to the fix.

import { resume } from "../actions.js";
import { h } from "../dom.js";
import { count, duration, escapeInvisible, fromNow, plural, ranges } from "../format.js";
import { button, linkButton, userText } from "../parts.js";
import { link } from "../route.js";

const worryingLag = 10_000;
const worryingSeconds = 3;
const refusalsShown = 5;
const problemsShown = 5;

/**
 * Returns how many seconds late the oldest message is, not counting paused ones. It returns 0 if
 * that is too little to worry about.
 * @param {Overview} status
 */
export function lateness({ now, overdue_since }) {
  const seconds = (Date.parse(now) - Date.parse(overdue_since ?? now)) / 1000;
  return seconds > worryingSeconds ? seconds : 0;
}

/** @param {{key: string, tone: string, title: Child, detail?: string, actions?: Child}} options */
function item({ key, tone, title, detail = "", actions = [] }) {
  const text = h("div", {}, h("strong", {}, title), " ", h("span.muted", {}, escapeInvisible(detail)));
  return h("li", { key, "data-tone": tone }, text, h("div.tools", {}, actions));
}

/** @param {Overview} status */
function problemItems({ problems }) {
  const items = problems
    .slice(0, problemsShown)
    .map((problem) => item({ key: problem, tone: "bad", title: "Problem:", detail: problem }));
  if (problems.length > problemsShown) {
    const title = `${plural(problems.length - problemsShown, "more problem")}.`;
    items.push(item({ key: "problems", tone: "bad", title, detail: "delayer status lists them all." }));
  }
  return items;
}

/** @param {Overview} status */
function refusalItems({ refusals, refusing }) {
  const items = refusals.slice(0, refusalsShown).map(({ subject, since, waiting, reason }) =>
    item({
      key: `refuses ${subject}`,
      tone: "bad",
      title: [userText(subject), " takes no messages."],
      detail: `It began ${fromNow(since)}, and ${count(waiting)} ${waiting === 1 ? "waits" : "wait"}: ${reason}`,
      actions: linkButton("Show them", link("messages", { subject })),
    }),
  );
  const notShown = refusing - items.length;
  if (notShown > 0) {
    items.push(
      item({
        key: "more",
        tone: "bad",
        title: `${plural(notShown, "more subject")} refused.`,
        actions: linkButton("Show what is overdue", link("messages", { due_before: "now" })),
      }),
    );
  }
  return items;
}

/** @param {Paused} pause */
const pauseItem = ({ subject, since, partial }) =>
  item({
    key: `paused ${subject}`,
    tone: "warn",
    title: [userText(subject), partial ? " is paused in only some partitions." : " is paused."],
    detail: `It began ${fromNow(since)}.`,
    actions: [linkButton("Show them", link("messages", { subject })), button("Resume", () => resume(subject))],
  });

/**
 * Reports late messages, unless the refusing targets already account for all of them.
 * @param {Overview} status
 */
function lateItem(status) {
  const late = status.overdue - status.overdue_paused - status.overdue_rate_limited;
  const refused = status.refusals.reduce((sum, refusal) => sum + refusal.waiting, 0);
  if (lateness(status) === 0 || refused >= late) return undefined;
  return item({
    key: "late",
    tone: "warn",
    title: `${plural(late, "message")} overdue.`,
    detail: `The oldest has waited ${duration(lateness(status))}.`,
    actions: linkButton("Show them, and why", link("messages", { due_before: "now" })),
  });
}

/** @param {Overview} status */
function lagItem({ lag }) {
  if (lag <= worryingLag) return undefined;
  return item({
    key: "lag",
    tone: "warn",
    title: "An instance is behind the log.",
    detail: `It has ${plural(lag, "message")} to read. Cancels still win.`,
    actions: linkButton("Instances", link("instances")),
  });
}

/** @param {Overview} status */
function vacantItem({ vacant }) {
  if (!vacant?.length) return undefined;
  return item({
    key: "vacant",
    tone: "warn",
    title: `No instance has index ${ranges(vacant)}.`,
    detail: "Start it, or lower the count with delayer assign scale.",
    actions: linkButton("Instances", link("instances")),
  });
}

/** @param {Overview} status */
export function attention(status) {
  const items = [
    ...problemItems(status),
    ...refusalItems(status),
    ...status.paused.map(pauseItem),
    lateItem(status),
    lagItem(status),
    vacantItem(status),
  ].filter(Boolean);
  if (items.length === 0) {
    items.push(
      item({
        key: "well",
        tone: "good",
        title: "Messages are leaving on time.",
        detail: "Every partition has an owner, no target refuses, and nothing is paused.",
      }),
    );
  }
  return h("ul.card.attention", { "aria-label": "What needs attention" }, items);
}
