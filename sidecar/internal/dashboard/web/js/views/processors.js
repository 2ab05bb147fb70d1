// The page that shows the running processors and the stored versions, and rolls back to one of them.

import { confirm } from "../dialogs.js";
import { h } from "../dom.js";
import { count, escapeInvisible, plural } from "../format.js";
import { ask, live } from "../live.js";
import { badge, button, card, emptyState, relativeTime, table, userText, whenLoaded } from "../parts.js";
import { linkWith, navigate, param } from "../route.js";

/**
 * @param {number} version 0 goes back from the first version, to no processors
 * @param {number} newest the rollback fails if this is no longer the newest version
 */
function rollBack(version, newest) {
  const target = version ? `version ${version}` : "no processors";
  const what = version ? "Its processors become a new version" : "A version with no processors runs";
  confirm({
    title: `Roll back to ${target}?`,
    verb: "Roll back",
    body: h("p", {}, `${what} on every instance, with no pause.`),
    async change() {
      const changes = await ask("processors-rollback", { version, if_version: newest });
      navigate(linkWith({ version: "" }));
      return { text: `Rolled back to ${target}. Every instance runs version ${changes.version}.`, tone: "good" };
    },
  });
}

/**
 * @param {Version[]} versions newest first
 * @param {Instance[]} instances
 */
function versionTable(versions, instances) {
  /** @param {Version} v */
  const runsOn = (v) => {
    const running = instances.filter((instance) => instance.processors === v.version).length;
    return running > 0 && badge(plural(running, "instance"), v === versions[0] ? "good" : "warn");
  };
  return table(versions, { key: (v) => v.version, href: (v) => linkWith({ version: v.version }) }, [
    ["Version", (v) => `v${v.version}`, "short"],
    ["Applied", (v) => v.time && relativeTime(v.time), "short"],
    ["From", (v) => (v.rolled_back_to ? `back to v${v.rolled_back_to}` : userText(v.file || v.by || ""))],
    ["Runs on", runsOn, "short"],
  ]);
}

/**
 * Shows the text of the version that the address names, or else of the newest.
 * @param {number} newest
 */
function versionCard(newest) {
  const version = Number(param("version")) || newest;
  const result = live("processors-show", { version }, { every: Infinity });
  const file = whenLoaded(result, ({ text = "" }) =>
    h("pre.file", { tabindex: 0 }, escapeInvisible(text.replaceAll("\r\n", "\n"))),
  );
  const tools =
    version === newest
      ? newest === 1 && button("Roll back to no processors…", () => rollBack(0, newest))
      : button("Roll back to this…", () => rollBack(version, newest));
  return card(`Version ${version}`, tools, file);
}

/** @param {Overview["processors"]} running */
function runningTable(running) {
  if (running.length === 0) {
    return emptyState("No processors are running", [
      "They filter, change, route or pace messages as they leave. Add some with ",
      h("code", {}, "delayer processors apply FILE"),
    ]);
  }
  return table(running, { key: (p) => p.name }, [
    ["Name", (p) => [userText(p.name), p.shadow && [" ", badge("shadow", "warn")]]],
    ["Seen", (p) => count(p.seen), "number"],
    ["Filtered", (p) => count(p.filtered), "number"],
    ["Deferred", (p) => count(p.deferred), "number"],
    ["Failed", (p) => (p.failed ? badge(count(p.failed), "bad") : "0"), "number"],
    ["Unmatched", (p) => count(p.unmatched ?? 0), "number"],
  ]);
}

/**
 * Shows what the processors in shadow mode would have done, and to which messages.
 * @param {Overview["processors"]} running
 */
function shadowCards(running) {
  const shadows = running.flatMap(({ name, shadow }) => (shadow ? [{ name, ...shadow }] : []));
  if (shadows.length === 0) return undefined;
  const counts = table(shadows, { key: (p) => p.name }, [
    ["Name", (p) => userText(p.name)],
    ["Seen", (p) => count(p.seen), "number"],
    ["Would drop", (p) => count(p.would_drop), "number"],
    ["Would defer", (p) => count(p.would_defer), "number"],
    ["Would change", (p) => count(p.would_change), "number"],
    ["Would fail", (p) => (p.would_fail ? badge(count(p.would_fail), "bad") : "0"), "number"],
    ["Unmatched", (p) => count(p.unmatched), "number"],
    ["Missed", (p) => (p.missed ? badge(count(p.missed), "warn") : "0"), "number"],
  ]);
  const samples = shadows.flatMap(({ name, samples = [] }) => samples.map((s, i) => ({ name, i, ...s })));
  const latest = table(samples, { key: (s) => `${s.i} ${s.name}` }, [
    ["Name", (s) => userText(s.name)],
    ["Would", (s) => s.would, "short"],
    ["Subject", (s) => userText(s.subject)],
    ["ID", (s) => userText(s.id)],
    ["When", (s) => relativeTime(s.time), "short"],
    ["Error", (s) => s.error && userText(s.error)],
  ]);
  return [
    card("In shadow mode, which changes no delivery", null, counts),
    samples.length > 0 && card("The latest messages that a shadow would affect", null, latest),
  ];
}

/** @param {Overview} status */
export function processors(status) {
  const stored = whenLoaded(live("processors-history", {}, { every: 10_000 }), ({ versions }) => {
    if (versions.length === 0) return undefined;
    const list = card("Versions", null, versionTable(versions, status.instances));
    return h("div.pair", {}, list, versionCard(versions[0].version));
  });
  return [card("Running, in order", null, runningTable(status.processors)), shadowCards(status.processors), stored];
}
