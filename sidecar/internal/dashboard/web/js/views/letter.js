// The drawer that shows one dead letter, and retries or purges it.

import { dueField, readDue } from "../actions.js";
import { confirm, drawer, runChange } from "../dialogs.js";
import { h } from "../dom.js";
import { escapeInvisible } from "../format.js";
import { ask, live } from "../live.js";
import { badge, button, facts, field, fullTime, userText, whenLoaded } from "../parts.js";
import { linkWith, navigate, param } from "../route.js";
import { content } from "./content.js";

/** @import {Toast} from "../dialogs.js" */

const close = () => navigate(linkWith({ letter: "" }));

/**
 * Retries one dead letter, as a bulk retry whose range holds only that letter.
 * @param {Letter} letter
 * @param {When & {to?: string, headers?: Record<string, string[]>}} repair
 * @returns {Promise<Toast>}
 */
async function retry({ seq, subject }, repair) {
  const { done, problems } = await ask("dead-retry", { subject: ">", after: String(seq - 1), up_to: seq, ...repair });
  if (!done) throw new Error(problems?.[0] ?? `dead letter ${seq} is gone; someone else has retried or purged it`);
  close();
  return { text: `Dead letter ${seq} is scheduled again on ${repair.to || subject}.`, tone: "good" };
}

/**
 * Returns the letter's headers that the repair form offers. These are delayer's own, except for
 * Delayer-In and Delayer-At, which the field for the due time replaces.
 * @param {Letter} letter
 */
function editableHeaders(letter) {
  return Object.entries(letter.content?.headers ?? {})
    .filter(([name]) => /^delayer-(?!(in|at)$)/i.test(name))
    .map(([name, values], i) => ({ name, value: values.join(","), inputName: `header${i}` }));
}

/** @param {Letter} letter */
function repairAndRetry(letter) {
  const editable = editableHeaders(letter);
  confirm({
    title: "Repair and retry",
    verb: "Retry it",
    body: [
      h("p.notice", {}, escapeInvisible(letter.error)),
      dueField("New due time, if any", false),
      field("Subject", { name: "to", value: letter.subject, required: true }),
      editable.map(({ name, value, inputName }) =>
        field(escapeInvisible(name), { name: inputName, value, placeholder: "empty removes it" }),
      ),
      letter.id &&
        h(
          "label.check",
          {},
          h("input", { type: "checkbox", name: "replace" }),
          "Replace a pending message of the same ID",
        ),
    ],
    async change(typed) {
      /** @type {Record<string, string[]>} */
      const headers = {};
      for (const { name, value, inputName } of editable) {
        if (typed[inputName] !== value.trim()) headers[name] = [typed[inputName]];
      }
      if (typed.replace) headers["Delayer-If-Exists"] = ["replace"];
      const to = typed.to === letter.subject ? "" : typed.to;
      const due = typed.due ? await readDue(typed.due) : {};
      return retry(letter, { headers, to, ...due });
    },
  });
}

/** @param {Letter} letter */
function purge({ seq }) {
  confirm({
    title: "Purge this dead letter?",
    verb: "Purge it",
    danger: true,
    body: h("p", {}, "Its headers and body are gone for good."),
    async change() {
      await ask("discard", { seq });
      close();
      return { text: `Dead letter ${seq} is purged.`, tone: "good" };
    },
  });
}

/** @param {Letter} letter */
const details = (letter) => [
  h(
    "div.tools",
    {},
    button("Retry", () => runChange(() => retry(letter, {})), "primary"),
    button("Repair and retry…", () => repairAndRetry(letter)),
    button("Purge", () => purge(letter), "danger"),
  ),
  h("p.notice", {}, escapeInvisible(letter.error)),
  facts([
    ["Subject", userText(letter.subject)],
    ["ID", letter.id && userText(letter.id)],
    ["Died", fullTime(letter.time)],
  ]),
  letter.content && content(letter.content),
];

/** Shows the dead letter that the address names, if it names one. */
export function letterDrawer() {
  const seq = Number(param("letter"));
  if (!seq) return undefined;
  const result = live("letter", { seq }, { every: Infinity });
  const codeBadge = result.data && badge(escapeInvisible(result.data.code), "bad");
  return drawer(`Dead letter ${seq}`, codeBadge, close, whenLoaded(result, details));
}
