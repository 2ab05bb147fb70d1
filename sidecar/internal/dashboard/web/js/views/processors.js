import { confirm } from "../dialogs.js";
import { h } from "../dom.js";
import { count, plural, visible } from "../format.js";
import { ask, live } from "../live.js";
import { ago, badge, button, card, empty, loaded, table, text } from "../parts.js";
import { go, here, param } from "../route.js";

/** @param {number} version @param {number} newest */
const rollBack = (version, newest) => confirm({
  title: `Roll back to version ${version}?`, verb: "Roll back",
  body: h("p", {}, `Its processors become version ${newest + 1} on every instance, with no pause.`),
  async change() {
    const changes = await ask("processors-rollback", { version, if_version: newest });
    go(here({ version: "" }));
    return { text: `Every instance runs version ${changes.version}.`, tone: "good" };
  },
});

/** @param {Overview} status @param {Version[]} versions */
function history(status, versions) {
  const newest = versions[0].version, shown = Number(param("version")) || newest;
  const running = (/** @type {Version} */ v) => status.instances.filter((instance) => instance.processors === v.version).length;
  return h("div.pair", {},
    card("Versions", null, table(versions, { key: (v) => v.version, href: (v) => here({ version: v.version }) }, [
      ["Version", (v) => `v${v.version}`, "short"],
      ["Applied", (v) => v.time && ago(v.time), "short"],
      ["From", (v) => text(v.file || v.by || "")],
      ["Runs on", (v) => running(v) > 0 && badge(plural(running(v), "instance"), v.version === newest ? "good" : "warn"), "short"],
    ])),
    card(`Version ${shown}`, shown !== newest && button("Roll back to this…", () => rollBack(shown, newest)),
      loaded(live("processors-show", { version: shown }, { every: Infinity }), (v) => h("pre.file", { tabindex: 0 }, visible((v.text ?? "").replaceAll("\r\n", "\n"))))));
}

/** @param {Overview} status */
export const processors = (status) => [
  card("Running, in order", null, status.processors.length
    ? table(status.processors, { key: (p) => p.name }, [
      ["Name", (p) => text(p.name)], ["Seen", (p) => count(p.seen), "number"], ["Filtered", (p) => count(p.filtered), "number"],
      ["Deferred", (p) => count(p.deferred), "number"], ["Failed", (p) => (p.failed ? badge(count(p.failed), "bad") : "0"), "number"],
    ])
    : empty("No processors are running", ["They filter, change, route or pace messages as they leave. Add some with ", h("code", {}, "delayer processors apply FILE")])),
  loaded(live("processors-history", {}, { every: 10_000 }), ({ versions }) => versions.length > 0 && history(status, versions)),
];
