// Requests to the sidecar. ask() makes one request, and live() repeats a request for as long as the
// page shows its answer.

import { redraw } from "./dom.js";

const requestTimeout = 20_000;
// A request that the sidecar is too busy for is sent again after each of these pauses.
const busyPauses = [100, 200, 400, 800, 1600];

/**
 * Makes one request. It throws an Error with the sidecar's text if the request is refused.
 * @template {keyof Verbs} V
 * @param {V} verb
 * @param {Verbs[V][0]} request
 * @param {string} [subject]
 * @returns {Promise<Verbs[V][1]>}
 */
export async function ask(verb, request, subject = "") {
  let reply = await send(verb, request, subject);
  for (const pause of busyPauses) {
    if (reply.refused?.code !== "busy") break;
    await new Promise((resolve) => setTimeout(resolve, pause));
    reply = await send(verb, request, subject);
  }
  if (reply.refused) throw new Error(reply.refused.error);
  return reply;
}

/**
 * Sends a request once, and returns the reply, which may be a refusal.
 * @param {string} verb
 * @param {unknown} request
 * @param {string} subject
 */
async function send(verb, request, subject) {
  // The page's own address may have a password in it, and a browser refuses to fetch such an address.
  const base = location.origin + location.pathname;
  const url = new URL(`ui/ask/${verb}?${new URLSearchParams({ subject })}`, base);
  let response;
  try {
    response = await fetch(url, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(request),
      signal: AbortSignal.timeout(requestTimeout),
    });
  } catch {
    throw new Error("the sidecar does not answer");
  }
  if (response.headers.get("Content-Type") !== "application/json") {
    const body = await response.text();
    throw new Error(body.slice(0, 200) || response.statusText);
  }
  return response.json();
}

/** @param {unknown} error */
export const errorText = (error) => (error instanceof Error ? error.message : String(error));

/**
 * A request that is repeated. All times are in milliseconds.
 * @typedef {object} Poll
 * @property {() => Promise<unknown>} send makes the request
 * @property {unknown} [data] the last answer
 * @property {string} [error] why the last request failed, if it did
 * @property {number} every the usual wait between two requests
 * @property {number} maxWait the longest wait that a slow answer can cause
 * @property {number} next when to repeat the request, by performance.now()
 * @property {boolean} busy whether a request is under way
 * @property {boolean} outdated whether something changed while that request was under way
 * @property {boolean} used whether a view has used the poll in the current redraw
 */

/** @type {Map<string, Poll>} */
const polls = new Map();

/** Whether the user has stopped the page from updating. */
export let frozen = false;

// A poll waits ten times as long as its last answer took. So even with a large backlog, it costs the
// sidecar at most a tenth of a core.
const waitFactor = 10;
const defaultMaxWait = 30_000;
const waitAfterError = 2000;

/**
 * Makes a poll's request, stores the result, and sets the time of the next request.
 * @param {Poll} poll
 */
async function load(poll) {
  const started = performance.now();
  poll.busy = true;
  poll.outdated = false;
  try {
    poll.data = await poll.send();
    poll.error = undefined;
  } catch (error) {
    poll.error = errorText(error);
  }
  const now = performance.now();
  const usualWait = poll.error ? waitAfterError : poll.every;
  const waitForSlowness = Math.min((now - started) * waitFactor, poll.maxWait);
  poll.next = now + Math.max(usualWait, waitForSlowness);
  poll.busy = false;
  if (poll.outdated) load(poll);
  redraw();
}

/**
 * Returns the latest answer to a request. The request is repeated for as long as some view calls
 * this in every redraw. With `every: Infinity`, it is repeated only until it succeeds.
 * @template {keyof Verbs} V
 * @param {V} verb
 * @param {Verbs[V][0]} request
 * @param {{subject?: string, every?: number, maxWait?: number}} [options]
 */
export function live(verb, request, { subject = "", every = 2000, maxWait = defaultMaxWait } = {}) {
  const key = JSON.stringify([verb, subject, request]);
  let poll = polls.get(key);
  if (!poll) {
    poll = {
      send: () => ask(verb, request, subject),
      every,
      maxWait,
      next: 0,
      busy: false,
      outdated: false,
      used: true,
    };
    polls.set(key, poll);
    load(poll);
  }
  poll.used = true;
  return /** @type {Live<Verbs[V][1]>} */ (poll);
}

/** Drops the polls that no view has used since the last call. It is called after each redraw. */
export function dropUnusedPolls() {
  for (const [key, poll] of polls) {
    if (!poll.used) polls.delete(key);
    poll.used = false;
  }
}

/** Repeats the polls' requests at once, so that the page shows the effect of a change. */
export function refresh() {
  for (const poll of polls.values()) {
    if (poll.every === Infinity) continue;
    if (poll.busy) poll.outdated = true;
    else load(poll);
  }
}

export function toggleFrozen() {
  frozen = !frozen;
  redraw();
}

function loadDuePolls() {
  if (frozen || document.hidden) return;
  for (const poll of polls.values()) {
    if (!poll.busy && poll.next <= performance.now()) load(poll);
  }
}

setInterval(loadDuePolls, 250);
