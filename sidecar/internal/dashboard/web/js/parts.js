// What the views are made of.

import { h } from "./dom.js";
import { dateTime, fromNow, visible } from "./format.js";
import { go } from "./route.js";

/** A user's text: a subject, an ID, a header. @param {string} value */
export const text = (value) => h("bdi.text", {}, visible(value));

/** @param {string} label @param {string} [tone] */
export const badge = (label, tone = label) => h("span.badge", { "data-tone": tone }, label);

/** A list gives the time of its answer, or what has left since would look late. @param {string} time @param {string} [asOf] */
export const ago = (time, asOf) => h("time", { datetime: time, title: dateTime(time) }, fromNow(time, asOf ? Date.parse(asOf) : undefined));

/** @param {string} time */
export const moment = (time) => [dateTime(time), h("span.muted", {}, " · ", fromNow(time))];

/** @param {string} label @param {() => void} act @param {string} [kind] */
export const button = (label, act, kind = "") => h("button", { type: "button", class: kind, key: label, onclick: () => act() }, label);

/** @param {Child} title @param {Child} tools @param {Child[]} content */
export const card = (title, tools, ...content) =>
  h("section.card", {}, h("header", {}, h("h2", {}, title), h("div.tools", {}, tools)), content);

/** @param {string} title @param {Child} [hint] */
export const empty = (title, hint) => h("div.empty", {}, h("strong", {}, title), h("p", {}, hint));

/** @param {string} message */
export const failure = (message) => h("p.failure", { role: "alert" }, visible(message));

/**
 * Shows an answer once there is one. After an error, the last answer stays below it.
 * @template T @param {Live<T>} feed @param {(data: T) => Child} show
 */
export const loaded = (feed, show) => [
  feed.error && failure(feed.error),
  feed.data === undefined ? !feed.error && h("div.loading", { role: "status" }, "Loading…") : show(feed.data),
];

/** Rows with nothing to say are left out. @param {[string, Child][]} rows */
export const facts = (rows) => h("dl.facts", {}, rows.map(([name, value]) => value && [h("dt", {}, name), h("dd", {}, value)]));

/** @param {string} label @param {Props} input @param {Child} [hint] */
export const field = (label, input, hint) =>
  h("label.field", {}, h("span", {}, label), h("input", { type: "text", autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...input }), hint && h("small", {}, hint));

/** @param {Props} props @param {(values: Record<string, string>) => void} submit @param {Child[]} content */
export const form = (props, submit, ...content) =>
  h("form", {
    ...props,
    onsubmit(event) {
      event.preventDefault();
      if (event.target instanceof HTMLFormElement) submit(Object.fromEntries([...new FormData(event.target)].map(([name, value]) => [name, String(value).trim()])));
    },
  }, content);

/** @param {string} label @param {string[]} options @param {string} chosen @param {(option: string) => string} href */
export const choice = (label, options, chosen, href) =>
  h("div.choice", { role: "group", "aria-label": label }, options.map((option) => h("a", { href: href(option), "aria-current": option === chosen && "true" }, option)));

/**
 * With href, a row's first cell is a link, the whole row can be clicked, and the arrow keys go from row to row.
 * @template T
 * @param {T[]} rows
 * @param {{key: (row: T) => string | number, href?: (row: T) => string}} identify
 * @param {[name: string, cell: (row: T) => Child, kind?: string][]} columns
 */
export function table(rows, { key, href }, columns) {
  /** @param {T} row @returns {EventListener} */
  const open = (row) => (event) => {
    if (href && event.target instanceof Element && !event.target.closest("a, button") && !String(getSelection())) go(href(row));
  };
  return h("table", {},
    h("thead", {}, h("tr", {}, columns.map(([name, , kind]) => h("th", { scope: "col", class: kind }, name)))),
    h("tbody", { onkeydown: stepRow }, rows.map((row) =>
      h("tr", { key: key(row), class: href && "linked", onclick: open(row) }, columns.map(([name, cell, kind], i) =>
        h("td", { class: kind, "data-name": name }, href && i === 0 ? h("a", { href: href(row) }, cell(row)) : cell(row)))))));
}

/** @type {EventListener} */
function stepRow(event) {
  if (!(event instanceof KeyboardEvent && event.target instanceof Element)) return;
  const row = event.target.closest("tr");
  const next = (event.key === "ArrowDown" ? row?.nextElementSibling : event.key === "ArrowUp" ? row?.previousElementSibling : null)?.querySelector("a");
  if (next) {
    event.preventDefault();
    next.focus();
  }
}
