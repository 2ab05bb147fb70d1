import { dueField } from "../actions.js";
import { act, confirm, drawer } from "../dialogs.js";
import { h } from "../dom.js";
import { visible, when } from "../format.js";
import { ask, live } from "../live.js";
import { badge, button, facts, field, loaded, moment, text } from "../parts.js";
import { go, here, param } from "../route.js";
import { content } from "./content.js";

/** @import {Report} from "../dialogs.js" */

const close = () => go(here({ letter: "" }));

/** @param {Letter} l @param {When & {to?: string, headers?: Record<string, string[]>}} repair @returns {Promise<Report>} */
async function retry(l, repair) {
  const { done, problems } = await ask("dead-retry", { subject: ">", after: String(l.seq - 1), up_to: l.seq, ...repair });
  if (!done) throw new Error(problems?.[0] ?? `dead letter ${l.seq} is gone; someone else has retried or purged it`);
  close();
  return { text: `Dead letter ${l.seq} is scheduled again on ${repair.to || l.subject}.`, tone: "good" };
}

/** @param {Letter} l */
function repair(l) {
  const own = Object.entries(l.content?.headers ?? {}).filter(([name]) => /^delayer-(?!(in|at)$)/i.test(name));
  confirm({
    title: "Repair and retry", verb: "Retry it",
    body: [
      h("p.notice", {}, visible(l.error)), dueField("New due time, if any", false), field("Subject", { name: "to", value: l.subject, required: true }),
      own.map(([name, values], i) => field(visible(name), { name: `header${i}`, value: values.join(","), placeholder: "empty removes it" })),
      l.id && h("label.check", {}, h("input", { type: "checkbox", name: "replace" }), "Replace a pending message of the same ID"),
    ],
    change(typed) {
      const headers = Object.fromEntries(own.flatMap(([name, values], i) => (typed[`header${i}`] === values.join(",").trim() ? [] : [[name, [typed[`header${i}`]]]])));
      if (typed.replace) headers["Delayer-If-Exists"] = ["replace"];
      return retry(l, { headers, to: typed.to === l.subject ? "" : typed.to, ...(typed.due ? when(typed.due) : {}) });
    },
  });
}

/** @param {Letter} l */
const purge = (l) => confirm({
  title: "Purge this dead letter?", verb: "Purge it", danger: true, body: h("p", {}, "Its headers and body are gone for good."),
  async change() {
    await ask("discard", { seq: l.seq });
    close();
    return { text: `Dead letter ${l.seq} is purged.`, tone: "good" };
  },
});

export function letterDrawer() {
  const seq = Number(param("letter"));
  if (!seq) return undefined;
  const letter = live("letter", { seq }, { every: Infinity });
  return drawer(`Dead letter ${seq}`, letter.data && badge(visible(letter.data.code), "bad"), close, loaded(letter, (l) => [
    h("div.tools", {}, button("Retry", () => act(() => retry(l, {})), "primary"), button("Repair and retry…", () => repair(l)), button("Purge", () => purge(l), "danger")),
    h("p.notice", {}, visible(l.error)),
    facts([["Subject", text(l.subject)], ["ID", l.id && text(l.id)], ["Died", moment(l.time)]]),
    l.content && content(l.content),
  ]));
}
