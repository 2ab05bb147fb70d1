// Routing. The address holds everything that decides what is shown, so every view can be reloaded,
// bookmarked and sent to a colleague.

import { redraw } from "./dom.js";

/** @typedef {Record<string, string | number | undefined>} Params */

/** Reads the page's name and its parameters from an address such as #/messages?tag=x. */
export function route() {
  const [, page, query] = /^#?\/?([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  return { page: page || "overview", params: new URLSearchParams(query) };
}

/**
 * Returns a parameter of the current address, or "".
 * @param {string} name
 */
export const param = (name) => route().params.get(name) ?? "";

/**
 * Returns the address of a page. Empty parameters are left out.
 * @param {string} page
 * @param {Params} [params]
 */
export function link(page, params = {}) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(params)) {
    if (value) query.set(name, String(value));
  }
  return query.size ? `#/${page}?${query}` : `#/${page}`;
}

/**
 * Returns the current address with some parameters changed.
 * @param {Params} changes
 */
export function linkWith(changes) {
  const { page, params } = route();
  return link(page, { ...Object.fromEntries(params), ...changes });
}

/** @param {string} href */
export function navigate(href) {
  location.hash = href;
  redraw();
}

addEventListener("hashchange", redraw);
