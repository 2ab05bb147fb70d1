// The entry point, and the frame around the views: the navigation, the state of the connection, the
// theme and the keyboard shortcut.

import { confirmationDialog, toastArea } from "./dialogs.js";
import { draw, h, mount, redraw } from "./dom.js";
import { compact, setClock } from "./format.js";
import { dropUnusedPolls, frozen, live, refresh, toggleFrozen } from "./live.js";
import { emptyState } from "./parts.js";
import { link, navigate, route } from "./route.js";
import { deadLetters } from "./views/dead.js";
import { instances } from "./views/instances.js";
import { letterDrawer } from "./views/letter.js";
import { messageDrawer } from "./views/message.js";
import { messages } from "./views/messages.js";
import { overview } from "./views/overview.js";
import { pauses } from "./views/pauses.js";
import { processors } from "./views/processors.js";
import { series } from "./views/series.js";

/**
 * @typedef {object} Page
 * @property {string} name its name in the address
 * @property {string} title
 * @property {(status: Overview) => Child} view
 * @property {string} icon an SVG path
 * @property {(status: Overview) => number | undefined} [count] the number beside its link
 * @property {string} [tone] the color of that number
 */

/** @type {Page[]} */
const pages = [
  { name: "overview", title: "Overview", view: overview, icon: "M3 13V8M8 13V3M13 13V6" },
  {
    name: "messages",
    title: "Messages",
    view: messages,
    icon: "M2 4h12v8.5H2zM2.5 4.5 8 9l5.5-4.5",
    count: (status) => status.pending,
  },
  {
    name: "series",
    title: "Series",
    view: series,
    icon: "M13 7a5 5 0 0 0-9-2.5M3 9a5 5 0 0 0 9 2.5M3.5 2v3h3M12.5 14v-3h-3",
  },
  {
    name: "dead",
    title: "Dead letters",
    view: deadLetters,
    icon: "M8 2.5 14 13H2zM8 6.5v3M8 11.3v.1",
    count: (status) => status.dead_letters,
    tone: "bad",
  },
  {
    name: "pauses",
    title: "Pauses",
    view: pauses,
    icon: "M5.5 3.5v9M10.5 3.5v9",
    count: (status) => status.paused.length,
    tone: "warn",
  },
  {
    name: "instances",
    title: "Instances",
    view: instances,
    icon: "M2.5 2.5h11v4.5h-11zM2.5 9h11v4.5h-11zM5 4.8h.1M5 11.3h.1",
    count: (status) => status.instances.length,
  },
  { name: "processors", title: "Processors", view: processors, icon: "M2 3h12L9.5 8.5V13l-3-1.5v-3z" },
];

const themes = ["auto", "light", "dark"];
const themeKey = "delayer-theme";
const root = document.documentElement;

const currentTheme = () => root.dataset.theme ?? "auto";

function loadTheme() {
  try {
    root.dataset.theme = localStorage.getItem(themeKey) ?? "auto";
  } catch {
    // The browser forbids storage, so the page starts with the default theme.
  }
}

function switchTheme() {
  const theme = themes[(themes.indexOf(currentTheme()) + 1) % themes.length];
  root.dataset.theme = theme;
  try {
    localStorage.setItem(themeKey, theme);
  } catch {
    // The browser forbids storage, so the theme lasts only for this visit.
  }
  redraw();
}

/**
 * @param {Page} page
 * @param {Overview | undefined} status
 * @param {boolean} isCurrent
 */
function navigationLink({ name, title, icon, count, tone }, status, isCurrent) {
  const number = status && count?.(status);
  return h(
    "a",
    { href: link(name), "aria-current": isCurrent && "page" },
    h("svg", { viewBox: "0 0 16 16", "aria-hidden": "true" }, h("path", { d: icon })),
    title,
    !!number && h("span.count", { "data-tone": tone }, compact(number)),
  );
}

/**
 * @param {Overview | undefined} status
 * @param {Page} current
 */
function sidebar(status, current) {
  const links = pages.map((page) => navigationLink(page, status, page === current));
  const settings = status?.settings;
  return h(
    "aside",
    {},
    h("a.brand", { href: link("overview") }, h("img", { src: "ui/icon.svg", alt: "" }), "delayer"),
    h("nav", { "aria-label": "Pages" }, links),
    h("footer", {}, settings && [h("b", {}, settings.name), h("span", { title: settings.version }, settings.version)]),
  );
}

/**
 * Shows whether the page is live, as a button that stops and resumes the updates.
 * @param {string | undefined} error
 */
function liveButton(error) {
  let tone = frozen ? "warn" : "good";
  if (error) tone = "bad";
  let label = error ? "No answer" : "Live";
  if (frozen) label = "Frozen";
  const title = frozen ? "Update the page again" : "Stop updating the page";
  return h("button.quiet.pulse", { "data-tone": tone, onclick: toggleFrozen, title }, label);
}

/**
 * @param {Page} page
 * @param {Live<Overview>} result
 */
function mainArea(page, { data: status, error }) {
  const themeButton = h("button.quiet", { onclick: switchTheme }, `Theme: ${currentTheme()}`);
  const content = status ? page.view(status) : !error && emptyState("Loading…");
  return h(
    "main",
    { tabindex: -1 },
    h("header", {}, h("h1", {}, page.title), liveButton(error), themeButton),
    error &&
      h("p.failure.offline", { role: "alert" }, `Trying again: ${error}.`, status && " What is shown is from before."),
    h("div.page", { key: page.name, class: error && "stale" }, content),
  );
}

let hadProblems = false;

/** Polls the deployment's status, and refreshes the whole page as soon as its problems are over. */
function watchStatus() {
  // After a crash, an answer is slow because it waits for other instances, and not because it is
  // costly. A long wait before the next request would only hide the recovery.
  const result = live("overview", {}, { maxWait: 2000 });
  const hasProblems = !!result.error || !!result.data?.problems.length;
  if (hadProblems && !hasProblems) refresh();
  hadProblems = hasProblems;
  return result;
}

/** Describes the whole page. */
function app() {
  const result = watchStatus();
  const status = result.data;
  const page = pages.find(({ name }) => name === route().page) ?? pages[0];
  if (status) setClock(status.now);
  document.title = `${page.title} · ${status?.settings.name ?? "delayer"}`;
  const drawer = messageDrawer() || letterDrawer();
  return [
    h("button.skip", { onclick: () => document.querySelector("main")?.focus() }, "Skip to the content"),
    sidebar(status, page),
    mainArea(page, result),
    drawer,
    confirmationDialog(),
    // A drawer has the toast inside it.
    !drawer && toastArea(),
  ];
}

/**
 * Moves the focus to the search form when the user presses "/".
 * @param {KeyboardEvent} event
 */
function focusSearchOnSlash(event) {
  const isPlainSlash = event.key === "/" && !event.ctrlKey && !event.metaKey;
  const isOccupied = event.target instanceof HTMLInputElement || document.querySelector("dialog");
  if (!isPlainSlash || isOccupied) return;
  event.preventDefault();
  if (!document.querySelector("[role=search]")) navigate(link("messages"));
  // This runs after the redraw that navigate() has queued.
  queueMicrotask(() => document.querySelector("[role=search]")?.querySelector("input")?.focus());
}

addEventListener("keydown", focusSearchOnSlash);
loadTheme();

// Relative times such as "in 5 s" change even if no answer arrives.
setInterval(() => {
  if (!frozen && !document.hidden) redraw();
}, 1000);

mount(() => {
  draw(document.getElementById("app") ?? document.body, app());
  dropUnusedPolls();
});
