// The page that lists the dead letters.

import { changeMany } from "../actions.js";
import { h } from "../dom.js";
import { escapeInvisible } from "../format.js";
import { ask, live } from "../live.js";
import { badge, button, card, emptyState, errorNote, relativeTime, table, userText, whenLoaded } from "../parts.js";
import { linkWith, param } from "../route.js";
import { pager, searchForm } from "./messages.js";

/** @param {string} subject a pattern */
function retryAll(subject) {
  changeMany({
    verb: "Retry",
    pastTense: "Retried",
    noun: "dead letter",
    body: h(
      "p",
      {},
      "Those on ",
      userText(subject),
      " that failed during delivery are due at once. " +
        "A letter stays if it would be refused again, or would replace a pending message.",
    ),
    request: (batch) => ask("dead-retry", { subject, ...batch }),
  });
}

/**
 * @param {Letter[]} letters
 * @param {string} subject the pattern that was searched for, or ""
 */
function letterTable(letters, subject) {
  if (letters.length === 0) {
    const hint = "A message that is refused, or that its target never takes, is kept here with the reason.";
    return emptyState(subject ? "No dead letter matches" : "No dead letters", hint);
  }
  return table(letters, { key: (letter) => letter.seq, href: (letter) => linkWith({ letter: letter.seq }) }, [
    ["Subject", (letter) => userText(letter.subject)],
    ["ID", (letter) => letter.id && userText(letter.id)],
    ["Died", (letter) => relativeTime(letter.time), "short"],
    ["Cause", (letter) => [badge(escapeInvisible(letter.code), "bad"), errorNote(letter.error)], "wide"],
  ]);
}

export function deadLetters() {
  const subject = param("subject");
  const result = live("letters", { subject, before: Number(param("after")) || 0 }, { every: 3000 });
  const tools = !!result.data?.letters.length && button("Retry all…", () => retryAll(subject || ">"));
  const list = whenLoaded(result, ({ letters, more }) => [
    letterTable(letters, subject),
    pager(more ? letters.at(-1)?.seq : undefined),
  ]);
  return [searchForm("dead", [["subject", "Subject", "orders.>"]]), card("Newest first", tools, list)];
}
