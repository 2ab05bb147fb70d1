// The page that lists the recurring messages.

import { h } from "../dom.js";
import { count, dateTime } from "../format.js";
import { live } from "../live.js";
import { card, emptyState, errorNote, relativeTime, table, userText, whenLoaded } from "../parts.js";
import { param } from "../route.js";
import { drawerLink, pager, searchForm } from "./messages.js";

const pageSize = 50;

/**
 * Shows a series' expression, with its zone and its warning.
 * @param {Message} m
 */
function recurrenceOf({ series }) {
  const zone = h("span.muted", {}, " ", series?.time_zone);
  return [userText(series?.cron ?? ""), zone, series?.warning && errorNote(`warning: ${series.warning}`)];
}

/**
 * Says when a series ends.
 * @param {Message} m
 */
function endOf({ series }) {
  const limits = [];
  if (series?.left) limits.push(`after ${count(series.left)} more`);
  if (series?.until) limits.push(dateTime(series.until));
  return limits.length ? limits.join(", or ") : h("span.muted", {}, "never");
}

/**
 * @param {Message[]} messages
 * @param {string} asOf the time of the answer
 */
function seriesTable(messages, asOf) {
  if (messages.length === 0) {
    const example = h("code", {}, "delayer pub reports.build --id morning --cron '0 9 * * *'");
    return emptyState("No series found", ["Start one with ", example]);
  }
  return table(messages, { key: (m) => m.seq, href: drawerLink }, [
    ["ID", (m) => userText(m.id)],
    ["Subject", (m) => userText(m.subject)],
    ["Recurs", recurrenceOf],
    ["Next run", (m) => [relativeTime(m.due, asOf), m.error && errorNote(m.error)]],
    ["Ends", endOf],
  ]);
}

export function series() {
  const result = live("search", {
    recurring: true,
    id: param("id"),
    subject: param("subject"),
    tag: param("tag"),
    after: param("after"),
    limit: pageSize,
  });
  const list = whenLoaded(result, ({ messages, next, now }) => [seriesTable(messages, now), pager(next)]);
  return [
    searchForm("series", [
      ["id", "ID begins with", "daily"],
      ["subject", "Subject", "reports.>"],
      ["tag", "Tag", "customer-7"],
    ]),
    card("By next run", null, list),
  ];
}
