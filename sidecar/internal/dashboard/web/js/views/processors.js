// The page that shows the running processors and the stored versions, and rolls back to one of them.

import { confirm } from "../dialogs.js";
import { h } from "../dom.js";
import { count, escapeInvisible, plural } from "../format.js";
import { ask, live } from "../live.js";
import { badge, button, card, emptyState, relativeTime, table, userText, whenLoaded } from "../parts.js";
import { linkWith, navigate, param } from "../route.js";

/**
 * @param {number} version
 * @param {number} newest the rollback fails if this is no longer the newest version
 */
function rollBack(version, newest) {
  confirm({
    title: `Roll back to version ${version}?`,
    verb: "Roll back",
    body: h("p", {}, "Its processors become a new version on every instance, with no pause."),
    async change() {
      const changes = await ask("processors-rollback", { version, if_version: newest });
      navigate(linkWith({ version: "" }));
      return { text: `Rolled back to version ${version}. Every instance runs version ${changes.version}.`, tone: "good" };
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
  const tools = version !== newest && button("Roll back to this…", () => rollBack(version, newest));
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
    ["Name", (p) => userText(p.name)],
    ["Seen", (p) => count(p.seen), "number"],
    ["Filtered", (p) => count(p.filtered), "number"],
    ["Deferred", (p) => count(p.deferred), "number"],
    ["Failed", (p) => (p.failed ? badge(count(p.failed), "bad") : "0"), "number"],
  ]);
}

/** @param {Overview} status */
export function processors(status) {
  const stored = whenLoaded(live("processors-history", {}, { every: 10_000 }), ({ versions }) => {
    if (versions.length === 0) return undefined;
    const list = card("Versions", null, versionTable(versions, status.instances));
    return h("div.pair", {}, list, versionCard(versions[0].version));
  });
  return [card("Running, in order", null, runningTable(status.processors)), stored];
}
