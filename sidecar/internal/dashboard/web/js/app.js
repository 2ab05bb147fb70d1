// The frame around the views: navigation, the state of the connection, the theme and the keys.

import { questionDialog, toast } from "./dialogs.js";
import { draw, h, mount, redraw } from "./dom.js";
import { compact, setClock } from "./format.js";
import { dropUnshown, frozen, live, refresh, toggleFrozen } from "./live.js";
import { empty } from "./parts.js";
import { go, link, route } from "./route.js";
import { deadLetters } from "./views/dead.js";
import { instances } from "./views/instances.js";
import { letterDrawer } from "./views/letter.js";
import { messageDrawer } from "./views/message.js";
import { messages } from "./views/messages.js";
import { overview } from "./views/overview.js";
import { pauses } from "./views/pauses.js";
import { processors } from "./views/processors.js";
import { series } from "./views/series.js";

/** @type {{name: string, title: string, icon: string, view: (status: Overview) => Child, count?: (status: Overview) => number | undefined, tone?: string}[]} */
const pages = [
  { name: "overview", title: "Overview", view: overview, icon: "M3 13V8M8 13V3M13 13V6" },
  { name: "messages", title: "Messages", view: messages, icon: "M2 4h12v8.5H2zM2.5 4.5 8 9l5.5-4.5", count: (s) => s.pending },
  { name: "series", title: "Series", view: series, icon: "M13 7a5 5 0 0 0-9-2.5M3 9a5 5 0 0 0 9 2.5M3.5 2v3h3M12.5 14v-3h-3" },
  { name: "dead", title: "Dead letters", view: deadLetters, icon: "M8 2.5 14 13H2zM8 6.5v3M8 11.3v.1", count: (s) => s.dead_letters, tone: "bad" },
  { name: "pauses", title: "Pauses", view: pauses, icon: "M5.5 3.5v9M10.5 3.5v9", count: (s) => s.paused.length, tone: "warn" },
  { name: "instances", title: "Instances", view: instances, icon: "M2.5 2.5h11v4.5h-11zM2.5 9h11v4.5h-11zM5 4.8h.1M5 11.3h.1", count: (s) => s.instances.length },
  { name: "processors", title: "Processors", view: processors, icon: "M2 3h12L9.5 8.5V13l-3-1.5v-3z" },
];

const themes = ["auto", "light", "dark"], root = document.documentElement;

/** A browser may forbid storage, and then the theme lasts for the visit. @param {(storage: Storage) => void} use */
function withStorage(use) {
  try {
    use(localStorage);
  } catch {}
}

function nextTheme() {
  const theme = (root.dataset.theme = themes[(themes.indexOf(root.dataset.theme ?? "auto") + 1) % themes.length]);
  withStorage((storage) => storage.setItem("delayer-theme", theme));
  redraw();
}

/** @param {Overview | undefined} status @param {string} current */
const navigation = (status, current) =>
  h("nav", { "aria-label": "Pages" }, pages.map(({ name, title, icon, count, tone }) => {
    const number = status && count?.(status);
    return h("a", { href: link(name), "aria-current": name === current && "page" },
      h("svg", { viewBox: "0 0 16 16", "aria-hidden": "true" }, h("path", { d: icon })), title,
      !!number && h("span.count", { "data-tone": tone }, compact(number)));
  }));

let hadProblems = false;

/** An answer is slow after a crash because it waits, and a long rest would then hide the recovery. */
function watchStatus() {
  const feed = live("overview", {}, { longestRest: 2000 }), hasProblems = !!feed.error || !!feed.data?.problems.length;
  if (hadProblems && !hasProblems) refresh();
  hadProblems = hasProblems;
  return feed;
}

function app() {
  const { data: status, error } = watchStatus(), page = pages.find(({ name }) => name === route().page) ?? pages[0];
  if (status) setClock(status.now);
  document.title = `${page.title} · ${status?.settings.name ?? "delayer"}`;
  const details = messageDrawer() || letterDrawer();
  return [
    h("button.skip", { onclick: () => document.querySelector("main")?.focus() }, "Skip to the content"),
    h("aside", {},
      h("a.brand", { href: link("overview") }, h("img", { src: "ui/icon.svg", alt: "" }), "delayer"),
      navigation(status, page.name),
      h("footer", {}, status && [h("b", {}, status.settings.name), h("span", { title: status.settings.version }, status.settings.version)])),
    h("main", { tabindex: -1 },
      h("header", {}, h("h1", {}, page.title),
        h("button.quiet.pulse", {
          "data-tone": error ? "bad" : frozen ? "warn" : "good", onclick: toggleFrozen, title: frozen ? "Update the page again" : "Stop updating the page",
        }, frozen ? "Frozen" : error ? "No answer" : "Live"),
        h("button.quiet", { onclick: nextTheme }, `Theme: ${root.dataset.theme ?? "auto"}`)),
      error && h("p.failure.offline", { role: "alert" }, `Trying again: ${error}.`, status && " What is shown is from before."),
      h("div.page", { key: page.name, class: error && "stale" }, status ? page.view(status) : !error && empty("Loading…"))),
    details,
    questionDialog(),
    !details && toast(),
  ];
}

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target instanceof HTMLInputElement || document.querySelector("dialog")) return;
  event.preventDefault();
  if (!document.querySelector("[role=search]")) go(link("messages"));
  queueMicrotask(() => document.querySelector("[role=search]")?.querySelector("input")?.focus());
});

withStorage((storage) => (root.dataset.theme = storage.getItem("delayer-theme") ?? "auto"));
setInterval(() => frozen || document.hidden || redraw(), 1000);
mount(() => {
  draw(document.getElementById("app") ?? document.body, app());
  dropUnshown();
});
