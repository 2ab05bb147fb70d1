// The address says what is shown, so every view can be reloaded, bookmarked and sent to a colleague.

import { redraw } from "./dom.js";

/** @typedef {Record<string, string | number | undefined>} Params */

export function route() {
  const [, page, query] = /^#?\/?([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  return { page: page || "overview", params: new URLSearchParams(query) };
}

/** @param {string} name */
export const param = (name) => route().params.get(name) ?? "";

/** @param {string} page @param {Params} [params] */
export function link(page, params = {}) {
  const query = new URLSearchParams(Object.entries(params).filter(([, value]) => value).map(([name, value]) => [name, String(value)]));
  return `#/${page}${query.size ? "?" : ""}${query}`;
}

/** This page, with some parameters changed. @param {Params} changes */
export const here = (changes) => link(route().page, { ...Object.fromEntries(route().params), ...changes });

/** @param {string} href */
export function go(href) {
  location.hash = href;
  redraw();
}

addEventListener("hashchange", redraw);
