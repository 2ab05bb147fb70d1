// The small components that the views are built from.

import { h } from "./dom.js";
import { dateTime, escapeInvisible, fromNow } from "./format.js";
import { navigate } from "./route.js";

/**
 * Shows text that came from a user, such as a subject, an ID or a header.
 * @param {string} value
 */
export const userText = (value) => h("bdi.text", {}, escapeInvisible(value));

/**
 * @param {string} label
 * @param {string} [tone] selects the color
 */
export const badge = (label, tone = label) => h("span.badge", { "data-tone": tone }, label);

/**
 * Shows an error in a table's cell. The cell may cut it short, so it is also the tooltip.
 * @param {string} error
 */
export const errorNote = (error) => h("span.why", { title: escapeInvisible(error) }, escapeInvisible(error));

/**
 * Shows a time such as "in 5 min". A list of messages passes the time of its answer as asOf.
 * Otherwise a message that has been delivered since would look late.
 * @param {string} time
 * @param {string} [asOf]
 */
export function relativeTime(time, asOf) {
  const label = fromNow(time, asOf ? Date.parse(asOf) : undefined);
  return h("time", { datetime: time, title: dateTime(time) }, label);
}

/**
 * Shows a date and time, followed by how far it is from now.
 * @param {string} time
 */
export const fullTime = (time) => [dateTime(time), h("span.muted", {}, " · ", fromNow(time))];

/**
 * @param {string} label
 * @param {() => void} onClick
 * @param {string} [className]
 */
export const button = (label, onClick, className = "") =>
  h("button", { type: "button", class: className, key: label, onclick: () => onClick() }, label);

/**
 * Shows a link that looks like a button.
 * @param {string} label
 * @param {string} href
 */
export const linkButton = (label, href) => h("a.button", { href }, label);

/**
 * @param {Child} title
 * @param {Child} tools shown beside the title
 * @param {Child[]} content
 */
export const card = (title, tools, ...content) =>
  h("section.card", {}, h("header", {}, h("h2", {}, title), h("div.tools", {}, tools)), content);

/**
 * Stands in for a list that has no items.
 * @param {string} title
 * @param {Child} [hint]
 */
export const emptyState = (title, hint) => h("div.empty", {}, h("strong", {}, title), h("p", {}, hint));

/** @param {string} message */
export const failure = (message) => h("p.failure", { role: "alert" }, escapeInvisible(message));

/**
 * Shows a request's answer once there is one. After an error, the last answer stays below the error.
 * @template T
 * @param {Live<T>} result
 * @param {(data: T) => Child} show
 */
export function whenLoaded({ data, error }, show) {
  const loading = !error && h("div.loading", { role: "status" }, "Loading…");
  return [error && failure(error), data === undefined ? loading : show(data)];
}

/**
 * Shows a list of names and values. A row with no value is left out.
 * @param {[string, Child][]} rows
 */
export function facts(rows) {
  const items = rows.map(([name, value]) => value && [h("dt", {}, name), h("dd", {}, value)]);
  return h("dl.facts", {}, items);
}

/**
 * Shows a text input with its label.
 * @param {string} label
 * @param {Props} inputProps
 * @param {Child} [hint]
 */
export function field(label, inputProps, hint) {
  const input = h("input", {
    type: "text",
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    ...inputProps,
  });
  return h("label.field", {}, h("span", {}, label), input, hint && h("small", {}, hint));
}

/**
 * Shows a form. When it is submitted, onSubmit gets the trimmed values by the names of their inputs.
 * @param {Props} props
 * @param {(values: Record<string, string>) => void} onSubmit
 * @param {Child[]} content
 */
export function form(props, onSubmit, ...content) {
  /** @type {EventListener} */
  const onsubmit = (event) => {
    event.preventDefault();
    if (!(event.target instanceof HTMLFormElement)) return;
    const entries = [...new FormData(event.target)].map(([name, value]) => [name, String(value).trim()]);
    onSubmit(Object.fromEntries(entries));
  };
  return h("form", { ...props, onsubmit }, content);
}

/**
 * Shows a row of links, of which one is chosen.
 * @param {string} label
 * @param {string[]} options
 * @param {string} chosen
 * @param {(option: string) => string} href
 */
export function choice(label, options, chosen, href) {
  const links = options.map((option) =>
    h("a", { href: href(option), "aria-current": option === chosen && "true" }, option),
  );
  return h("div.choice", { role: "group", "aria-label": label }, links);
}

/**
 * @template T
 * @typedef {[name: string, cell: (row: T) => Child, className?: string]} Column
 */

/**
 * Shows a table. With href, each row's first cell is a link, the whole row can be clicked, and the
 * arrow keys move from row to row.
 * @template T
 * @param {T[]} rows
 * @param {{key: (row: T) => string | number, href?: (row: T) => string}} options
 * @param {Column<T>[]} columns
 */
export function table(rows, { key, href }, columns) {
  const headings = columns.map(([name, , className]) => h("th", { scope: "col", class: className }, name));
  const body = rows.map((row) => tableRow(row, key(row), href?.(row), columns));
  return h("table", {}, h("thead", {}, h("tr", {}, headings)), h("tbody", { onkeydown: focusNeighbouringRow }, body));
}

/**
 * @template T
 * @param {T} row
 * @param {string | number} key
 * @param {string | undefined} href
 * @param {Column<T>[]} columns
 */
function tableRow(row, key, href, columns) {
  /** @type {EventListener} */
  const onclick = (event) => {
    if (!href || !(event.target instanceof Element)) return;
    const hasOwnAction = event.target.closest("a, button");
    const isSelectingText = String(getSelection()) !== "";
    if (!hasOwnAction && !isSelectingText) navigate(href);
  };
  const cells = columns.map(([name, cell, className], i) => {
    const content = href && i === 0 ? h("a", { href }, cell(row)) : cell(row);
    return h("td", { class: className, "data-name": name }, content);
  });
  return h("tr", { key, class: href && "linked", onclick }, cells);
}

/** @type {EventListener} */
function focusNeighbouringRow(event) {
  if (!(event instanceof KeyboardEvent && event.target instanceof Element)) return;
  const row = event.target.closest("tr");
  let neighbour;
  if (event.key === "ArrowDown") neighbour = row?.nextElementSibling;
  if (event.key === "ArrowUp") neighbour = row?.previousElementSibling;
  const link = neighbour?.querySelector("a");
  if (link) {
    event.preventDefault();
    link.focus();
  }
}
