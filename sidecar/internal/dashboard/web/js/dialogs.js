// Questions before a change, and the word on how it went.

import { h, redraw } from "./dom.js";
import { visible } from "./format.js";
import { reason, refresh } from "./live.js";
import { button, failure, form } from "./parts.js";

/** @typedef {{text: string, tone: "good" | "warn" | "bad"}} Report */
/** @typedef {(values: Record<string, string>, progress: (text: string) => void) => Promise<Report>} Change */
/** @typedef {{title: string, body: Child, verb: string, danger?: boolean, change: Change}} Question */

/** @type {(Question & {error?: string, progress?: string}) | undefined} */
let question;
/** @type {Report | undefined} */
let report;
let fading = 0, acting = false;

/** @param {Report} [news] Only good news goes away by itself. */
export function tell(news) {
  report = news;
  clearTimeout(fading);
  if (news?.tone === "good") fading = setTimeout(tell, 6000);
  redraw();
}

/** Does something that needs no question. A second click meanwhile does nothing. @param {() => Promise<Report | undefined>} change */
export async function act(change) {
  if (acting) return;
  acting = true;
  tell(await change().catch((error) => ({ text: reason(error), tone: "bad" })));
  acting = false;
  refresh();
}

/** @param {Question} asked */
export function confirm(asked) {
  question = asked;
  redraw();
}

/** A change that fails leaves its question open, with what was typed. @param {Record<string, string>} values */
async function answer(values) {
  const asked = question;
  if (!asked || asked.progress) return;
  const progress = (/** @type {string} */ text) => {
    asked.progress = text;
    redraw();
  };
  asked.error = undefined;
  progress("Working…");
  try {
    tell(await asked.change(values, progress));
    question = undefined;
  } catch (error) {
    asked.error = reason(error);
  }
  progress("");
  refresh();
}

/** @param {string} name @param {string} label @param {() => void} close @param {Child[]} content */
export const modal = (name, label, close, ...content) =>
  h(name, {
    "aria-label": label,
    oncancel(event) {
      event.preventDefault();
      close();
    },
    onpointerdown(event) {
      if (event.target === event.currentTarget) close();
    },
  }, h("div.sheet", {}, content));

function withdraw() {
  if (!question?.progress) question = undefined;
  redraw();
}

// A question is about what was shown when it was asked.
addEventListener("hashchange", withdraw);

export function questionDialog() {
  const asked = question;
  return asked && modal("dialog.question", asked.title, withdraw,
    form({}, answer,
      h("h2", {}, asked.title), asked.body, asked.error && failure(asked.error),
      h("footer", {}, h("span.muted", { role: "status" }, asked.progress), button("Back", withdraw),
        h("button", { class: asked.danger ? "danger solid" : "primary", "aria-disabled": asked.progress ? "true" : undefined }, asked.verb))));
}

/** Behind an open dialog it could be neither heard nor closed, so it goes inside one. */
export const toast = () =>
  h("div.toasts", { role: "status" }, report && h("div.toast", { "data-tone": report.tone }, h("span", {}, visible(report.text)), button("Dismiss", tell, "quiet")));

/** The panel at the side that shows one thing whole. @param {Child} title @param {Child} mark @param {() => void} close @param {Child[]} content */
export const drawer = (title, mark, close, ...content) =>
  modal("dialog.drawer", "Details", close, h("header", {}, h("h2", {}, title), mark, button("Close", close, "quiet")), toast(), content);
