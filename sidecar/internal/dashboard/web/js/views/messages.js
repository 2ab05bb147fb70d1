import { changeMany, dueField } from "../actions.js";
import { h } from "../dom.js";
import { dateTime, now, visible, zone } from "../format.js";
import { ask, live, reason } from "../live.js";
import { ago, badge, button, card, empty, facts, field, form, loaded, table, text } from "../parts.js";
import { go, here, link, param } from "../route.js";

const pageSize = 50, lateAfter = 2000;

/** @param {Message} m */
export const opening = (m) => here({ open: m.seq, on: m.subject });

/** @param {Message} m */
export const stateBadge = (m) => (m.state === "pending" && now() - Date.parse(m.due) > lateAfter && m.error ? badge("overdue") : badge(m.state));

/** @param {Message} m */
export const tags = (m) => m.tags?.map((tag) => h("a.tag", { href: link("messages", { tag }) }, text(tag)));

/** @param {Message[]} rows @param {string} asOf */
export const messageTable = (rows, asOf) => table(rows, { key: (m) => `${m.seq} ${m.id}`, href: opening }, [
  ["ID", (m) => text(m.id)],
  ["Subject", (m) => text(m.subject)],
  ["Due", (m) => ago(m.due, asOf), "short"],
  ["Tags", (m) => [m.series && badge("series"), tags(m)]],
  ["State", (m) => [stateBadge(m), m.error && h("span.why", { title: visible(m.error) }, visible(m.error))], "wide"],
]);

/** @param {string | number | undefined} next */
export const pager = (next) =>
  (next || param("after")) && h("footer", {}, param("after") && h("a.button", { href: here({ after: "" }) }, "First page"), next && h("a.button", { href: here({ after: next }) }, "Next page"));

/** @param {string} page @param {[name: string, label: string, example: string][]} fields */
export const searchForm = (page, fields) =>
  form({ class: "card search", role: "search" }, (values) => go(link(page, values)),
    fields.map(([name, label, placeholder]) => field(label, { name, placeholder, value: param(name) })),
    h("div.tools", {}, h("button.primary", {}, "Search"), fields.some(([name]) => param(name)) && h("a.button", { href: link(page) }, "Clear")));

/** @param {Matching} matching */
function changesOfAll(matching) {
  const which = facts([
    ["Subject", text(matching.subject ?? ">")], ["Tag", matching.tag && text(matching.tag)],
    ["Due from", matching.due_from && dateTime(matching.due_from)], ["Due before", matching.due_before && dateTime(matching.due_before)],
  ]);
  return [
    button("Move all…", () => {
      /** Every batch gets the time that the first one did. @type {When | undefined} */
      let due;
      changeMany({ verb: "Move", done: "Moved", noun: "message", body: [which, dueField("New due time", true), field("Spread over", { name: "jitter", placeholder: "optional, such as 10m" })] },
        async (batch, { due: typed = "now", jitter }) => {
          if (!batch.after) due = { at: (await ask("search", { due_before: typed.replace(/^in\s+/i, ""), time_zone: zone, limit: 1 })
            .catch((error) => Promise.reject(new Error(reason(error).replace("due_before", "New due time"))))).selection.due_before };
          return ask("move-matching", { ...matching, ...due, jitter, ...batch });
        });
    }),
    button("Cancel all…", () => changeMany(
      { verb: "Cancel", done: "Cancelled", noun: "message", danger: true, body: [which, h("p", {}, "They will never be delivered, and a series among them ends. This cannot be undone.")] },
      (batch) => ask("cancel-matching", { ...matching, ...batch })), "danger"),
  ];
}

export function messages() {
  const filter = { subject: param("subject"), tag: param("tag"), due_from: param("due_from"), due_before: param("due_before") }, id = param("id");
  const found = live("search", { ...filter, id, time_zone: zone, after: param("after"), limit: pageSize }), narrowed = Object.values(filter).some(Boolean);
  return [
    searchForm("messages", [
      ["id", "ID begins with", "order-42"], ["subject", "Subject", "orders.>"], ["tag", "Tag", "customer-7"], ["due_from", "Due from", "now"], ["due_before", "Due before", "2h"],
    ]),
    card("By due time", narrowed && !id && !!found.data?.messages.length && changesOfAll(found.data.selection),
      loaded(found, ({ messages, next, now }) => [
        messages.length ? messageTable(messages, now)
          : narrowed || id ? empty("No pending message matches", "To find one that has ended lately, give its exact subject and its whole ID.") : empty("Nothing is pending"),
        pager(next),
      ])),
  ];
}
