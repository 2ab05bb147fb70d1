import { h } from "../dom.js";
import { count, dateTime, visible } from "../format.js";
import { live } from "../live.js";
import { ago, card, empty, loaded, table, text } from "../parts.js";
import { param } from "../route.js";
import { opening, pager, searchForm } from "./messages.js";

/** @param {Message} m */
const end = ({ series }) => [series?.left && `after ${count(series.left)} more`, series?.until && dateTime(series.until)].filter(Boolean).join(", or ") || h("span.muted", {}, "never");

export const series = () => [
  searchForm("series", [["id", "ID begins with", "daily"], ["subject", "Subject", "reports.>"], ["tag", "Tag", "customer-7"]]),
  card("By next run", null,
    loaded(live("search", { recurring: true, id: param("id"), subject: param("subject"), tag: param("tag"), after: param("after"), limit: 50 }), ({ messages, next, now }) => [
      messages.length
        ? table(messages, { key: (m) => m.seq, href: opening }, [
          ["ID", (m) => text(m.id)],
          ["Subject", (m) => text(m.subject)],
          ["Recurs", (m) => [text(m.series?.cron ?? ""), h("span.muted", {}, " ", m.series?.time_zone)]],
          ["Next run", (m) => [ago(m.due, now), m.error && h("span.why", { title: visible(m.error) }, visible(m.error))]],
          ["Ends", end],
        ])
        : empty("No series found", ["Start one with ", h("code", {}, "delayer pub reports.build --id morning --cron '0 9 * * *'")]),
      pager(next),
    ])),
];
