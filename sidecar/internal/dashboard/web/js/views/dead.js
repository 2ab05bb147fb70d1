import { changeMany } from "../actions.js";
import { h } from "../dom.js";
import { visible } from "../format.js";
import { ask, live } from "../live.js";
import { ago, badge, button, card, empty, loaded, table, text } from "../parts.js";
import { here, param } from "../route.js";
import { pager, searchForm } from "./messages.js";

/** @param {string} subject */
const retryAll = (subject) => changeMany({
  verb: "Retry", done: "Retried", noun: "dead letter",
  body: h("p", {}, "Those on ", text(subject), " that died on their way are due at once. One stays if it would be refused again, or would replace a pending message."),
}, (batch) => ask("dead-retry", { subject, ...batch }));

export function deadLetters() {
  const subject = param("subject"), found = live("letters", { subject, before: Number(param("after")) || 0 }, { every: 3000 });
  return [
    searchForm("dead", [["subject", "Subject", "orders.>"]]),
    card("Newest first", !!found.data?.letters.length && button("Retry all…", () => retryAll(subject || ">")), loaded(found, ({ letters, more }) => [
      letters.length
        ? table(letters, { key: (l) => l.seq, href: (l) => here({ letter: l.seq }) }, [
          ["Subject", (l) => text(l.subject)],
          ["ID", (l) => l.id && text(l.id)],
          ["Died", (l) => ago(l.time), "short"],
          ["Cause", (l) => [badge(visible(l.code), "bad"), h("span.why", { title: visible(l.error) }, visible(l.error))], "wide"],
        ])
        : empty(subject ? "No dead letter matches" : "No dead letters", "A message that is refused, or that its target never takes, is kept here with the reason."),
      pager(more ? letters.at(-1)?.seq : undefined),
    ])),
  ];
}
