import { h } from "../dom.js";
import { compact, count, plural, ranges, visible } from "../format.js";
import { badge, card, table, text } from "../parts.js";

const colors = ["accent", "teal", "violet", "amber"];

/** @param {Partition[]} partitions @param {number} most */
const grid = (partitions, most) =>
  h("ul.partitions", {}, partitions.map((p) =>
    h("li", { key: p.partition, title: `Partition ${p.partition}: ${count(p.pending)} pending, ${count(p.overdue)} overdue, epoch ${p.epoch}`, style: { "--fill": `${(p.pending / most) * 100}%` } },
      h("span", {}, `Partition ${p.partition}`), h("strong", {}, compact(p.pending)), h("small", {}, p.overdue > 0 && `${compact(p.overdue)} overdue`))));

/** @param {Overview} status */
export function instances(status) {
  const most = Math.max(1, ...status.partitions.map((p) => p.pending));
  const unowned = status.partitions.filter((p) => !status.instances.some(({ id }) => id === p.owner));
  return [
    unowned.length > 0 && h("div", { style: { "--mark": "var(--bad)" } }, card(["No owner ", badge("nothing leaves these", "bad")], null, grid(unowned, most))),
    status.instances.map((instance, i) => {
      const owned = status.partitions.filter((p) => p.owner === instance.id), pending = owned.reduce((sum, p) => sum + p.pending, 0);
      return h("div", { key: instance.id, style: { "--mark": `var(--${colors[i % colors.length]})` } },
        card([instance.indexes?.length ? `Index ${ranges(instance.indexes)}` : "Standing by", " ", instance.id === status.instance && badge("serves this page", "series")],
          h("span.muted", {}, text(instance.id), " on ", text(instance.host), ` · ${visible(instance.version)} · processors v${instance.processors}`),
          h("p.summary", {}, instance.waiting ? visible(instance.waiting) : `${plural(owned.length, "partition")}, with ${count(pending)} pending`),
          owned.length > 0 && grid(owned, most)));
    }),
    status.sources.length > 0 && h("div", { key: "sources" }, card("Sources", null, table(status.sources, { key: (s) => `${s.stream} ${s.filter}` }, [
      ["Stream", (s) => text(s.stream)], ["Filter", (s) => text(s.filter)], ["Target", (s) => text(s.target)], ["Lag", (s) => count(s.lag), "number"],
      ["State", (s) => (s.error ? [badge("stopped", "bad"), h("span.why", { title: visible(s.error) }, visible(s.error))] : badge("flowing", "good")), "wide"],
    ]))),
  ];
}
