// Asks the sidecar, and keeps asking for whatever the page is showing.

import { redraw } from "./dom.js";

/**
 * @template {keyof Verbs} V
 * @param {V} verb @param {Verbs[V][0]} request @param {string} [subject]
 * @returns {Promise<Verbs[V][1]>}
 */
export async function ask(verb, request, subject = "") {
  // From the origin, since a browser will not fetch an address with a password in it.
  const url = new URL(`ui/ask/${verb}?${new URLSearchParams({ subject })}`, location.origin + location.pathname);
  const response = await fetch(url, {
    method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(request), signal: AbortSignal.timeout(20_000),
  }).catch(() => Promise.reject(new Error("the sidecar does not answer")));
  if (response.headers.get("Content-Type") !== "application/json") throw new Error((await response.text()).slice(0, 200) || response.statusText);
  const reply = await response.json();
  if (reply.refused) throw new Error(reply.refused.error);
  return reply;
}

/** @param {unknown} error */
export const reason = (error) => (error instanceof Error ? error.message : String(error));

/** @typedef {Live<unknown> & {load: () => Promise<unknown>, every: number, longestRest: number, next: number, busy: boolean, outdated: boolean, shown: boolean}} Feed */
/** @type {Map<string, Feed>} */
const feeds = new Map();
export let frozen = false;

// A feed rests ten times as long as its answer took, so that a large backlog costs the sidecar a tenth of a core at most.
const restFactor = 10, maxRest = 30_000, retryAfter = 2000;

/** @param {Feed} feed */
async function load(feed) {
  const started = performance.now();
  feed.busy = true;
  feed.outdated = false;
  try {
    feed.data = await feed.load();
    feed.error = undefined;
  } catch (error) {
    feed.error = reason(error);
  }
  const now = performance.now();
  feed.next = now + Math.max(feed.error ? retryAfter : feed.every, Math.min((now - started) * restFactor, feed.longestRest));
  feed.busy = false;
  if (feed.outdated) load(feed);
  redraw();
}

/**
 * The latest answer to a request, which is repeated for as long as views ask for it.
 * @template {keyof Verbs} V
 * @param {V} verb @param {Verbs[V][0]} request @param {{subject?: string, every?: number, longestRest?: number}} [options]
 */
export function live(verb, request, { subject = "", every = 2000, longestRest = maxRest } = {}) {
  const key = JSON.stringify([verb, subject, request]);
  let feed = feeds.get(key);
  if (!feed) {
    feed = { load: () => ask(verb, request, subject), every, longestRest, next: 0, busy: false, outdated: false, shown: true };
    feeds.set(key, feed);
    load(feed);
  }
  feed.shown = true;
  return /** @type {Live<Verbs[V][1]>} */ (feed);
}

/** Drops the feeds that no view has asked for since the last time. */
export function dropUnshown() {
  for (const [key, feed] of feeds) {
    if (!feed.shown) feeds.delete(key);
    feed.shown = false;
  }
}

/** Asks again at once, after a change. */
export function refresh() {
  for (const feed of feeds.values()) {
    if (feed.every === Infinity) continue;
    if (feed.busy) feed.outdated = true;
    else load(feed);
  }
}

export function toggleFrozen() {
  frozen = !frozen;
  redraw();
}

setInterval(() => {
  if (frozen || document.hidden) return;
  for (const feed of feeds.values()) if (!feed.busy && feed.next <= performance.now()) load(feed);
}, 250);
