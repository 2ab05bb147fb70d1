// The drawer that shows one message or series, with the buttons that change it.

import { cancel, move, sendNow, skipRun } from "../actions.js";
import { drawer } from "../dialogs.js";
import { h } from "../dom.js";
import { count, dateTime, escapeInvisible } from "../format.js";
import { live } from "../live.js";
import { button, facts, fullTime, userText, whenLoaded } from "../parts.js";
import { link, linkWith, navigate, param } from "../route.js";
import { content } from "./content.js";
import { stateBadge, tagLinks } from "./messages.js";

const laterRunsShown = 3;

const close = () => navigate(linkWith({ open: "", on: "" }));

/**
 * Returns the times of a few runs of a series after the next run. It is empty until they are known.
 * @param {NonNullable<Message["series"]>} series
 * @param {string} due
 */
function laterRuns({ cron, time_zone, next_id, left, until }, due) {
  const wanted = left ? Math.min(laterRunsShown, left - 1) : laterRunsShown;
  if (wanted <= 0) return [];
  // A run's ID ends in its time by the schedule. Its due time differs after a move, or with jitter.
  const from = next_id.split("@").at(-1) ?? due;
  const result = live("cron-next", { cron, stored: true, time_zone, from, count: wanted }, { every: Infinity });
  const runs = result.data?.runs ?? [];
  return runs.filter((run) => !until || Date.parse(run) <= Date.parse(until));
}

/**
 * @param {Message} m
 * @returns {[string, Child][]}
 */
function seriesFacts({ series, due }) {
  if (!series) return [];
  const runs = laterRuns(series, due);
  return [
    ["Recurs", [userText(series.cron), series.time_zone && ` in ${series.time_zone}`]],
    ["After that", runs.length > 0 && runs.map((run) => h("div", {}, dateTime(run)))],
    ["Missed runs", series.missed],
    ["Until", series.until && fullTime(series.until)],
    ["Runs left", series.left ? count(series.left) : ""],
  ];
}

/** @param {Message} m */
function actionButtons(m) {
  const runID = m.series?.next_id;
  return h(
    "div.tools",
    {},
    button("Send now", () => sendNow(m), "primary"),
    button("Move…", () => move(m)),
    runID && button("Skip next run", () => skipRun(m, runID)),
    button(runID ? "End series" : "Cancel message", () => cancel(m), "danger"),
  );
}

/** @param {Message} m */
function details(m) {
  const hasEnded = m.state !== "pending" && m.state !== "releasing";
  const deadLettersLink = h("a", { href: link("dead", { subject: param("on") }) }, "See the dead letters");
  return [
    !hasEnded && actionButtons(m),
    m.error && h("p.notice", {}, escapeInvisible(m.error), m.state === "dead" && [" ", deadLettersLink]),
    m.series?.warning && h("p.notice", {}, "Warning: ", escapeInvisible(m.series.warning)),
    facts([
      ["Subject", h("a", { href: link("messages", { subject: param("on") }) }, userText(m.subject))],
      [m.series ? "Next run" : "Due", fullTime(m.due)],
      ["Blocked by", m.blocked_by && userText(m.blocked_by)],
      ["Attempt", m.attempt ? String(m.attempt) : undefined],
      ["First due", m.first_due && fullTime(m.first_due)],
      ["Max wait", m.max_wait],
      ["Waiting since", m.waiting_since && fullTime(m.waiting_since)],
      ["Gave way to", m.kept && h("a", { href: linkWith({ open: String(m.kept.seq) }) }, `#${m.kept.seq}`)],
      ...seriesFacts(m),
      ["Tags", tagLinks(m)],
      ["Sequence", String(m.seq)],
    ]),
  ];
}

/** @param {Message} m */
function contentIfKept(m) {
  if (m.content) return content(m.content);
  return h("p.muted", {}, "Headers and bodies are not kept once a message has ended.");
}

/** Shows the message that the address names, if it names one. */
export function messageDrawer() {
  if (!param("open")) return undefined;
  const subject = param("on");
  const id = `#${param("open")}`;
  // The state is polled, but the content never changes, and is fetched once.
  const current = live("message", { id }, { subject, every: 1000 });
  const withContent = live("message", { id, with_content: true }, { subject, every: Infinity });
  return drawer(
    userText(current.data?.id ?? id),
    current.data && stateBadge(current.data),
    close,
    whenLoaded(current, (m) => [details(m), whenLoaded(withContent, contentIfKept)]),
  );
}
