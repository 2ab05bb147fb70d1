import { cancel, move, sendNow, skip } from "../actions.js";
import { drawer } from "../dialogs.js";
import { h } from "../dom.js";
import { count, dateTime, visible } from "../format.js";
import { live } from "../live.js";
import { button, facts, loaded, moment, text } from "../parts.js";
import { go, here, link, param } from "../route.js";
import { content } from "./content.js";
import { stateBadge, tags } from "./messages.js";

/** @param {Message} m @returns {[string, Child][]} */
function recurrence({ series, due }) {
  if (!series) return [];
  const later = Math.min(3, series.left ? series.left - 1 : 3);
  const runs = later > 0 ? live("cron-next", { cron: series.cron, time_zone: series.time_zone, from: series.next_id.split("@").at(-1) ?? due, count: later }, { every: Infinity }).data?.runs : [];
  return [
    ["Recurs", [text(series.cron), series.time_zone && ` in ${series.time_zone}`]],
    ["After that", runs?.length ? runs.filter((run) => !series.until || Date.parse(run) <= Date.parse(series.until)).map((run) => h("div", {}, dateTime(run))) : ""],
    ["Missed runs", series.missed], ["Until", series.until && moment(series.until)], ["Runs left", series.left ? count(series.left) : ""],
  ];
}

/** @param {Message} m */
function actions(m) {
  const run = m.series?.next_id;
  return h("div.tools", {},
    button("Send now", () => sendNow(m), "primary"), button("Move…", () => move(m)), run && button("Skip next run", () => skip(m, run)),
    button(run ? "End series" : "Cancel message", () => cancel(m), "danger"));
}

export function messageDrawer() {
  if (!param("open")) return undefined;
  const subject = param("on"), id = `#${param("open")}`;
  const state = live("message", { id }, { subject, every: 1000 }), whole = live("message", { id, with_content: true }, { subject, every: Infinity });
  return drawer(text(state.data?.id ?? id), state.data && stateBadge(state.data), () => go(here({ open: "", on: "" })),
    loaded(state, (m) => [
      (m.state === "pending" || m.state === "releasing") && actions(m),
      m.error && h("p.notice", {}, visible(m.error), m.state === "dead" && [" ", h("a", { href: link("dead", { subject }) }, "See the dead letters")]),
      facts([
        ["Subject", h("a", { href: link("messages", { subject }) }, text(m.subject))], [m.series ? "Next run" : "Due", moment(m.due)],
        ["First due", m.first_due && moment(m.first_due)], ...recurrence(m), ["Tags", tags(m)], ["Sequence", String(m.seq)],
      ]),
      loaded(whole, (first) => (first.content ? content(first.content) : h("p.muted", {}, "Headers and bodies are not kept once a message has ended."))),
    ]));
}
