// The page that searches the pending messages, and the parts that other lists share with it.

import { changeMany, dueField, readDue } from "../actions.js";
import { h } from "../dom.js";
import { dateTime, localZone, now } from "../format.js";
import { ask, live } from "../live.js";
import {
  badge,
  button,
  card,
  emptyState,
  errorNote,
  facts,
  field,
  form,
  linkButton,
  relativeTime,
  table,
  userText,
  whenLoaded,
} from "../parts.js";
import { link, linkWith, navigate, param } from "../route.js";

const pageSize = 50;
/** A message that something holds back is marked as overdue after this many milliseconds. */
const overdueAfter = 2000;

/**
 * Returns the address that opens a message's drawer over the current page.
 * @param {Message} m
 */
export const drawerLink = (m) => linkWith({ open: m.seq, on: m.subject });

/** @param {Message} m */
export function stateBadge(m) {
  const isOverdue = m.state === "pending" && now() - Date.parse(m.due) > overdueAfter && m.error;
  return badge(isOverdue ? "overdue" : m.state);
}

/** @param {Message} m */
export const tagLinks = (m) => m.tags?.map((tag) => h("a.tag", { href: link("messages", { tag }) }, userText(tag)));

/**
 * @param {Message[]} rows
 * @param {string} asOf the time of the answer
 */
export const messageTable = (rows, asOf) =>
  table(rows, { key: (m) => `${m.seq} ${m.id}`, href: drawerLink }, [
    ["ID", (m) => userText(m.id)],
    ["Subject", (m) => userText(m.subject)],
    ["Due", (m) => relativeTime(m.due, asOf), "short"],
    ["Tags", (m) => [m.series && badge("series"), tagLinks(m)]],
    ["State", (m) => [stateBadge(m), m.error && errorNote(m.error)], "wide"],
  ]);

/**
 * Shows the links to the first and the next page of a list, where there are such pages.
 * @param {string | number | undefined} next the cursor of the next page
 */
export function pager(next) {
  const isFirstPage = !param("after");
  if (isFirstPage && !next) return undefined;
  return h(
    "footer",
    {},
    !isFirstPage && linkButton("First page", linkWith({ after: "" })),
    next && linkButton("Next page", linkWith({ after: next })),
  );
}

/**
 * Shows a form that puts its values in the address, as parameters of a page.
 * @param {string} page
 * @param {[name: string, label: string, example: string][]} fields
 */
export function searchForm(page, fields) {
  const inputs = fields.map(([name, label, placeholder]) => field(label, { name, placeholder, value: param(name) }));
  const hasValues = fields.some(([name]) => param(name));
  const buttons = h("div.tools", {}, h("button.primary", {}, "Search"), hasValues && linkButton("Clear", link(page)));
  return form({ class: "card search", role: "search" }, (values) => navigate(link(page, values)), inputs, buttons);
}

/** @param {Matching} selection */
const selectionFacts = ({ subject, tag, due_from, due_before }) =>
  facts([
    ["Subject", userText(subject ?? ">")],
    ["Tag", tag && userText(tag)],
    ["Due from", due_from && dateTime(due_from)],
    ["Due before", due_before && dateTime(due_before)],
  ]);

/** @param {Matching} selection */
function moveAll(selection) {
  /** @type {When | undefined} */
  let due;
  changeMany({
    verb: "Move",
    pastTense: "Moved",
    noun: "message",
    body: [
      selectionFacts(selection),
      dueField("New due time", true),
      field("Spread over", { name: "jitter", placeholder: "optional, such as 10m" }),
    ],
    async request(batch, { due: typed = "now", jitter }) {
      // The first batch fixes the time, so that "15m" means the same for all batches.
      if (!batch.after) due = await readDue(typed);
      return ask("move-matching", { ...selection, ...due, jitter, ...batch });
    },
  });
}

/** @param {Matching} selection */
function cancelAll(selection) {
  const warning = "They will never be delivered, and a series among them ends. This cannot be undone.";
  changeMany({
    verb: "Cancel",
    pastTense: "Cancelled",
    noun: "message",
    danger: true,
    body: [selectionFacts(selection), h("p", {}, warning)],
    request: (batch) => ask("cancel-matching", { ...selection, ...batch }),
  });
}

/** @param {Matching} selection */
const bulkButtons = (selection) => [
  button("Move all…", () => moveAll(selection)),
  button("Cancel all…", () => cancelAll(selection), "danger"),
];

/** @param {boolean} isSearch */
function noMessages(isSearch) {
  if (!isSearch) return emptyState("Nothing is pending");
  return emptyState(
    "No pending message matches",
    "To find one that has ended lately, give its exact subject and its whole ID.",
  );
}

export function messages() {
  const filter = {
    subject: param("subject"),
    tag: param("tag"),
    due_from: param("due_from"),
    due_before: param("due_before"),
  };
  const isFiltered = Object.values(filter).some(Boolean);
  const id = param("id");
  const result = live("search", { ...filter, id, time_zone: localZone, after: param("after"), limit: pageSize });
  // A bulk change cannot select by ID, so after such a search it would change more than is shown.
  const tools = isFiltered && !id && !!result.data?.messages.length && bulkButtons(result.data.selection);
  const list = whenLoaded(result, ({ messages, next, now }) => [
    messages.length ? messageTable(messages, now) : noMessages(isFiltered || id !== ""),
    pager(next),
  ]);
  return [
    searchForm("messages", [
      ["id", "ID begins with", "order-42"],
      ["subject", "Subject", "orders.>"],
      ["tag", "Tag", "customer-7"],
      ["due_from", "Due from", "now"],
      ["due_before", "Due before", "2h"],
    ]),
    card("By due time", tools, list),
  ];
}
