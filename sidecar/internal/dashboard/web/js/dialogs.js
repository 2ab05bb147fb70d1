// What is shown on top of the page: the confirmation before a change, the toast that reports its
// result, and the drawer with the details of one item.

import { h, redraw } from "./dom.js";
import { escapeInvisible } from "./format.js";
import { errorText, refresh } from "./live.js";
import { button, failure, form } from "./parts.js";

/** @typedef {{text: string, tone: "good" | "warn" | "bad"}} Toast */

/**
 * A change that the user has to confirm.
 * @typedef {object} Confirmation
 * @property {string} title
 * @property {Child} body may have input fields
 * @property {string} verb the label of the button that confirms
 * @property {boolean} [danger] whether that button is red
 * @property {(values: Record<string, string>, showProgress: (text: string) => void) => Promise<Toast>} change
 *   makes the change, given the values of the input fields
 */

const goodToastTime = 6000;

/** @type {(Confirmation & {error?: string, progress?: string}) | undefined} */
let openConfirmation;
/** @type {Toast | undefined} */
let shownToast;
let toastTimer = 0;
let changeIsRunning = false;

/**
 * Shows a toast, or hides the current one if none is given. Only a good toast goes away by itself.
 * @param {Toast} [toast]
 */
export function showToast(toast) {
  shownToast = toast;
  clearTimeout(toastTimer);
  if (toast?.tone === "good") toastTimer = setTimeout(hideToast, goodToastTime);
  redraw();
}

const hideToast = () => showToast(undefined);

/**
 * Makes a change that needs no confirmation, and shows its result. A second click does nothing
 * while the change is running.
 * @param {() => Promise<Toast | undefined>} change
 */
export async function runChange(change) {
  if (changeIsRunning) return;
  changeIsRunning = true;
  try {
    showToast(await change());
  } catch (error) {
    showToast({ text: errorText(error), tone: "bad" });
  }
  changeIsRunning = false;
  refresh();
}

/**
 * Opens a dialog that asks the user to confirm a change.
 * @param {Confirmation} confirmation
 */
export function confirm(confirmation) {
  openConfirmation = confirmation;
  redraw();
}

/**
 * Makes the change that the user has confirmed. If it fails, the dialog stays open with what was typed.
 * @param {Record<string, string>} values
 */
async function submitConfirmation(values) {
  const confirmation = openConfirmation;
  if (!confirmation || confirmation.progress) return;
  /** @param {string} text */
  const showProgress = (text) => {
    confirmation.progress = text;
    redraw();
  };
  confirmation.error = undefined;
  showProgress("Working…");
  try {
    showToast(await confirmation.change(values, showProgress));
    openConfirmation = undefined;
  } catch (error) {
    confirmation.error = errorText(error);
  }
  showProgress("");
  refresh();
}

/** Closes the confirmation, unless its change is running. */
function closeConfirmation() {
  if (!openConfirmation?.progress) openConfirmation = undefined;
  redraw();
}

// A confirmation is about what the page showed when it opened, so it closes when the address changes.
addEventListener("hashchange", closeConfirmation);

/**
 * Shows a modal dialog. Escape, or a click outside it, calls close.
 * @param {string} name the tag and classes, as for h()
 * @param {string} label
 * @param {() => void} close
 * @param {Child[]} content
 */
function modal(name, label, close, ...content) {
  /** @type {Props} */
  const props = {
    "aria-label": label,
    oncancel(event) {
      event.preventDefault();
      close();
    },
    onpointerdown(event) {
      if (event.target === event.currentTarget) close();
    },
  };
  return h(name, props, h("div.sheet", {}, content));
}

/** Shows the open confirmation, if there is one. */
export function confirmationDialog() {
  if (!openConfirmation) return undefined;
  const { title, body, verb, danger, error, progress } = openConfirmation;
  const submit = h(
    "button",
    { class: danger ? "danger solid" : "primary", "aria-disabled": progress ? "true" : undefined },
    verb,
  );
  const footer = h(
    "footer",
    {},
    h("span.muted", { role: "status" }, progress),
    button("Back", closeConfirmation),
    submit,
  );
  const content = form({}, submitConfirmation, h("h2", {}, title), body, error && failure(error), footer);
  return modal("dialog.question", title, closeConfirmation, content);
}

/**
 * Shows the current toast, if there is one. While a drawer is open, this must be inside the drawer.
 * Behind a modal dialog, a screen reader would not announce the toast, and nobody could close it.
 */
export function toastArea() {
  const toast =
    shownToast &&
    h(
      "div.toast",
      { "data-tone": shownToast.tone },
      h("span", {}, escapeInvisible(shownToast.text)),
      button("Dismiss", hideToast, "quiet"),
    );
  return h("div.toasts", { role: "status" }, toast);
}

/**
 * Shows the panel at the side of the page that has the details of one item.
 * @param {Child} title
 * @param {Child} badge shown beside the title
 * @param {() => void} close
 * @param {Child[]} content
 */
export function drawer(title, badge, close, ...content) {
  const header = h("header", {}, h("h2", {}, title), badge, button("Close", close, "quiet"));
  return modal("dialog.drawer", "Details", close, header, toastArea(), content);
}
