// The changes that the page can make. Each says what really came of it.

import { act, confirm, tell } from "./dialogs.js";
import { h } from "./dom.js";
import { count, dateTime, fromNow, plural, when, zone } from "./format.js";
import { ask, reason } from "./live.js";
import { field, text } from "./parts.js";

/** @import {Report} from "./dialogs.js" */

/** By sequence, so that it never touches a newer message of the same ID. @param {Message} m */
const exactly = (m) => `#${m.seq}`;

/** Of a series, the run that is shown: once that has left, the one after it must stay. @param {Message} m */
const toMove = (m) => m.series?.next_id ?? exactly(m);

/** @param {Message} m */
const naming = (m) => [text(m.id), " on ", text(m.subject)];

/** @param {string} id @param {Outcome} outcome @returns {Report} */
function reportOf(id, { result, state, due }) {
  if (result === "cancelled") return { text: `${id} is cancelled, and will not be delivered.`, tone: "good" };
  if (result === "moved" && due) return { text: `${id} is moved to ${dateTime(due)} (${fromNow(due)}).`, tone: "good" };
  if (result === "too_late") return { text: `Too late: ${id} has left, or is on its way.`, tone: "warn" };
  return { text: `Nothing changed: ${id} ${state ? `had ended as ${state}` : "is not known"}.`, tone: "warn" };
}

/** @param {string} label @param {boolean} required */
export const dueField = (label, required) =>
  field(label, { name: "due", required, placeholder: "15m" }, `now, a duration such as 2h30m, or a time such as ${dateTime(Date.now() + 86_400_000).slice(0, 11)}09:00 (${zone})`);

/** @param {Message} m */
export const cancel = (m) => confirm({
  title: m.series ? "End this series?" : "Cancel this message?", verb: m.series ? "End the series" : "Cancel the message", danger: true,
  body: h("p", {}, naming(m), m.series ? " will not run again." : " will never be delivered.", " This cannot be undone."),
  change: async () => reportOf(m.id, await ask("cancel", { id: exactly(m) }, m.subject)),
});

/** @param {Message} m @param {string} runID */
export const skip = (m, runID) => confirm({
  title: "Skip the next run?", verb: "Skip the run", danger: true,
  body: h("p", {}, text(runID), " will never be delivered. The runs after it will."),
  change: async () => reportOf(runID, await ask("cancel", { id: runID }, m.subject)),
});

/** @param {Message} m */
export const move = (m) => confirm({
  title: m.series ? "Move the next run" : "Move this message", verb: "Move it",
  body: [h("p", {}, naming(m), ` is due at ${dateTime(m.due)}.`), dueField("New due time", true)],
  change: async ({ due }) => reportOf(m.id, await ask("move", { id: toMove(m), ...when(due) }, m.subject)),
});

/** @param {Message} m */
export const sendNow = (m) => confirm({
  title: m.series ? "Send the next run now?" : "Send this message now?", verb: "Send it now",
  body: h("p", {}, naming(m), " becomes due now. Pauses and processors still apply."),
  change: async () => reportOf(m.id, await ask("move", { id: toMove(m), in: "0s" }, m.subject)),
});

/** @param {string} subject */
export const pause = (subject) => act(async () => {
  await ask("pause", { subject });
  return { text: `${subject} is paused. Nothing on it leaves until you resume it.`, tone: "good" };
});

/** @param {string} subject */
export const resume = (subject) => act(async () => {
  const { result } = await ask("resume", { subject });
  return result === "resumed" ? { text: `${subject} is resumed.`, tone: "good" } : { text: `${subject} was not paused.`, tone: "warn" };
});

/** @param {(batch: Batch) => Promise<Bulk>} request @param {Batch} batch @param {(total: Bulk) => void} progress */
async function inBatches(request, batch, progress) {
  /** @type {Bulk & {problems: string[]}} */
  const total = { matched: 0, done: 0, too_late: 0, problems: [], up_to: batch.up_to ?? 0 };
  do {
    const reply = await request({ ...batch, up_to: total.up_to, after: total.next });
    total.matched += reply.matched;
    total.done += reply.done;
    total.too_late += reply.too_late;
    Object.assign(total, { up_to: reply.up_to, next: reply.next, problems: [...total.problems, ...(reply.problems ?? [])].slice(0, 1) });
    progress(total);
  } while (total.next);
  return total;
}

/**
 * Counts what matches, asks, and then changes no more than was there to count.
 * @param {{verb: string, done: string, noun: string, danger?: boolean, body: Child}} words
 * @param {(batch: Batch, values: Record<string, string>) => Promise<Bulk>} request
 */
export const changeMany = ({ verb, done, noun, danger, body }, request) => act(async () => {
  const counted = await inBatches((batch) => request(batch, {}), { dry_run: true }, (total) => tell({ text: `Counting… ${count(total.matched)}`, tone: "good" }));
  if (!counted.matched) return { text: "Nothing matches.", tone: "warn" };
  const title = `${verb} ${plural(counted.matched, noun)}`;
  confirm({
    title: `${title}?`, verb: title, danger, body,
    async change(values, progress) {
      // Meanwhile a series, or a message that was moved, may have come into the due range.
      const { matched } = await inBatches((batch) => request(batch, {}), { dry_run: true, up_to: counted.up_to }, () => {});
      if (matched > counted.matched) throw new Error(`the selection has grown to ${plural(matched, noun)} meanwhile, so nothing was changed; go back and look again`);
      let soFar = 0;
      const total = await inBatches((batch) => request(batch, values), { up_to: counted.up_to }, (sum) => progress(`${count((soFar = sum.done))} of ${count(counted.matched)}`))
        .catch((error) => Promise.reject(soFar ? new Error(`${done} at least ${plural(soFar, noun)}, and then it stopped: ${reason(error)}`) : error));
      const rest = (total.too_late ? ` For ${count(total.too_late)} it was too late.` : "") + (total.problems.length ? ` ${count(total.matched - total.done)} stay; ${total.problems[0]}` : "");
      return { text: `${done} ${plural(total.done, noun)}.${rest}`, tone: rest ? "warn" : "good" };
    },
  });
});
