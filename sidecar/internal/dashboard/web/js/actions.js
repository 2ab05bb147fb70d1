// The changes that the page can make. Each one reports the result that the sidecar gave, and does
// not assume success.

import { confirm, runChange, showToast } from "./dialogs.js";
import { h } from "./dom.js";
import { count, dateTime, fromNow, localZone, plural } from "./format.js";
import { ask, errorText } from "./live.js";
import { field, userText } from "./parts.js";

/** @import {Toast} from "./dialogs.js" */

/**
 * Names a message by its sequence, so that a change never touches a newer message with the same ID.
 * @param {Message} m
 */
const sequenceID = (m) => `#${m.seq}`;

/**
 * Names what a move applies to. For a series, that is the run that is shown. If that run has been
 * delivered meanwhile, the run after it must not be moved instead.
 * @param {Message} m
 */
const idToMove = (m) => m.series?.next_id ?? sequenceID(m);

/** @param {Message} m */
const idAndSubject = (m) => [userText(m.id), " on ", userText(m.subject)];

/**
 * Describes the result of a cancel or a move.
 * @param {string} id
 * @param {Outcome} outcome
 * @returns {Toast}
 */
function toastFor(id, { result, state, due }) {
  if (result === "cancelled") return { text: `${id} is cancelled, and will not be delivered.`, tone: "good" };
  if (result === "moved" && due) return { text: `${id} is moved to ${dateTime(due)} (${fromNow(due)}).`, tone: "good" };
  if (result === "too_late") return { text: `Too late: ${id} has left, or is on its way.`, tone: "warn" };
  const why = state ? `had ended as ${state}` : "is not known";
  return { text: `Nothing changed: ${id} ${why}.`, tone: "warn" };
}

/**
 * Shows the input for a due time, whose name is "due".
 * @param {string} label
 * @param {boolean} required
 */
export function dueField(label, required) {
  const tomorrow = dateTime(Date.now() + 86_400_000).slice(0, 10);
  const hint = `now, a duration such as 2h30m, or a time such as ${tomorrow} 09:00 (${localZone})`;
  return field(label, { name: "due", required, placeholder: "15m" }, hint);
}

/**
 * Has the sidecar read what was typed into a dueField, and returns it as a request's fields.
 * @param {string} typed
 */
export const readDue = (typed) => ask("due", { typed, time_zone: localZone });

/** @param {Message} m */
export function cancel(m) {
  const effect = m.series ? " will not run again." : " will never be delivered.";
  confirm({
    title: m.series ? "End this series?" : "Cancel this message?",
    verb: m.series ? "End the series" : "Cancel the message",
    danger: true,
    body: h("p", {}, idAndSubject(m), effect, " This cannot be undone."),
    change: async () => toastFor(m.id, await ask("cancel", { id: sequenceID(m) }, m.subject)),
  });
}

/**
 * @param {Message} m a series
 * @param {string} runID
 */
export function skipRun(m, runID) {
  confirm({
    title: "Skip the next run?",
    verb: "Skip the run",
    danger: true,
    body: h("p", {}, userText(runID), " will never be delivered. The runs after it will."),
    change: async () => toastFor(runID, await ask("cancel", { id: runID }, m.subject)),
  });
}

/** @param {Message} m */
export function move(m) {
  confirm({
    title: m.series ? "Move the next run" : "Move this message",
    verb: "Move it",
    body: [h("p", {}, idAndSubject(m), ` is due at ${dateTime(m.due)}.`), dueField("New due time", true)],
    change: async (typed) => {
      const due = await readDue(typed.due);
      return toastFor(m.id, await ask("move", { id: idToMove(m), ...due }, m.subject));
    },
  });
}

/** @param {Message} m */
export function sendNow(m) {
  confirm({
    title: m.series ? "Send the next run now?" : "Send this message now?",
    verb: "Send it now",
    body: h("p", {}, idAndSubject(m), " becomes due now. Pauses and processors still apply."),
    change: async () => toastFor(m.id, await ask("move", { id: idToMove(m), in: "0s" }, m.subject)),
  });
}

/** @param {string} subject */
export function pause(subject) {
  runChange(async () => {
    await ask("pause", { subject });
    return { text: `${subject} is paused. Nothing on it leaves until you resume it.`, tone: "good" };
  });
}

/** @param {string} subject */
export function resume(subject) {
  runChange(async () => {
    const { result } = await ask("resume", { subject });
    if (result === "resumed") return { text: `${subject} is resumed.`, tone: "good" };
    return { text: `${subject} was not paused.`, tone: "warn" };
  });
}

/**
 * Repeats a bulk request until all is done, and returns the sum of the replies. Of their problems,
 * it keeps only the first.
 * @param {(batch: Batch) => Promise<Bulk>} request
 * @param {Batch} batch
 * @param {(total: Bulk) => void} [onProgress]
 */
async function inBatches(request, batch, onProgress) {
  /** @type {Bulk & {problems: string[]}} */
  const total = { matched: 0, done: 0, too_late: 0, problems: [], up_to: batch.up_to ?? 0 };
  do {
    const reply = await request({ ...batch, up_to: total.up_to, after: total.next });
    total.matched += reply.matched;
    total.done += reply.done;
    total.too_late += reply.too_late;
    total.up_to = reply.up_to;
    total.next = reply.next;
    total.problems = [...total.problems, ...(reply.problems ?? [])].slice(0, 1);
    onProgress?.(total);
  } while (total.next);
  return total;
}

/**
 * A change to all items that match a selection.
 * @typedef {object} BulkChange
 * @property {string} verb such as "Cancel"
 * @property {string} pastTense such as "Cancelled"
 * @property {string} noun such as "message"
 * @property {boolean} [danger]
 * @property {Child} body the content of the confirmation
 * @property {(batch: Batch, values: Record<string, string>) => Promise<Bulk>} request
 *   makes one request; the values are those typed in the confirmation, and are empty in a dry run
 */

/**
 * Counts the items that match, asks the user to confirm that number, and then changes no more than that.
 * @param {BulkChange} bulk
 */
export function changeMany(bulk) {
  runChange(async () => {
    const counted = await inBatches(
      (batch) => bulk.request(batch, {}),
      { dry_run: true },
      (total) => showToast({ text: `Counting… ${count(total.matched)}`, tone: "good" }),
    );
    if (!counted.matched) return { text: "Nothing matches.", tone: "warn" };
    const title = `${bulk.verb} ${plural(counted.matched, bulk.noun)}`;
    confirm({
      title: `${title}?`,
      verb: title,
      danger: bulk.danger,
      body: bulk.body,
      change: (values, showProgress) => applyBulkChange(bulk, counted, values, showProgress),
    });
    return undefined;
  });
}

/**
 * Makes a bulk change that the user has confirmed.
 * @param {BulkChange} bulk
 * @param {Bulk} counted the result of the dry run whose count the user saw
 * @param {Record<string, string>} values
 * @param {(text: string) => void} showProgress
 * @returns {Promise<Toast>}
 */
async function applyBulkChange({ pastTense, noun, request }, counted, values, showProgress) {
  // up_to leaves out newer messages. But since the count, a series or a moved message may have
  // come into the selected time range, so count again.
  const { matched } = await inBatches((batch) => request(batch, {}), { dry_run: true, up_to: counted.up_to });
  if (matched > counted.matched) {
    throw new Error(
      `the selection has grown to ${plural(matched, noun)} meanwhile, so nothing was changed; go back and look again`,
    );
  }

  let doneSoFar = 0;
  /** @param {Bulk} sum */
  const onProgress = (sum) => {
    doneSoFar = sum.done;
    showProgress(`${count(doneSoFar)} of ${count(counted.matched)}`);
  };
  let total;
  try {
    total = await inBatches((batch) => request(batch, values), { up_to: counted.up_to }, onProgress);
  } catch (error) {
    if (!doneSoFar) throw error;
    throw new Error(`${pastTense} at least ${plural(doneSoFar, noun)}, and then it stopped: ${errorText(error)}`);
  }

  let exceptions = "";
  if (total.too_late) exceptions += ` For ${count(total.too_late)} it was too late.`;
  if (total.problems.length) exceptions += ` ${count(total.matched - total.done)} stay; ${total.problems[0]}`;
  return { text: `${pastTense} ${plural(total.done, noun)}.${exceptions}`, tone: exceptions ? "warn" : "good" };
}
