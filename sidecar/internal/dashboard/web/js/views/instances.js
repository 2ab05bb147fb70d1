// The page that shows each instance with its partitions, and the sources.

import { h } from "../dom.js";
import { compact, count, escapeInvisible, plural, ranges } from "../format.js";
import { badge, card, errorNote, table, userText } from "../parts.js";

const colors = ["accent", "teal", "violet", "amber"];

/**
 * @param {Partition} p
 * @param {number} mostPending the number of pending messages that fills a tile
 */
function partitionTile(p, mostPending) {
  const title = `Partition ${p.partition}: ${count(p.pending)} pending, ${count(p.overdue)} overdue, epoch ${p.epoch}`;
  return h(
    "li",
    { key: p.partition, title, style: { "--fill": `${(p.pending / mostPending) * 100}%` } },
    h("span", {}, `Partition ${p.partition}`),
    h("strong", {}, compact(p.pending)),
    h("small", {}, p.overdue > 0 && `${compact(p.overdue)} overdue`),
  );
}

/**
 * @param {Partition[]} partitions
 * @param {Overview} status
 */
function partitionGrid(partitions, status) {
  const mostPending = Math.max(1, ...status.partitions.map((p) => p.pending));
  const tiles = partitions.map((p) => partitionTile(p, mostPending));
  return h("ul.partitions", {}, tiles);
}

/** @param {Overview} status */
function unownedCard(status) {
  const unowned = status.partitions.filter((p) => !status.instances.some(({ id }) => id === p.owner));
  if (unowned.length === 0) return undefined;
  const title = ["No owner ", badge("nothing leaves these", "bad")];
  return h("div", { style: { "--mark": "var(--bad)" } }, card(title, null, partitionGrid(unowned, status)));
}

/**
 * @param {Instance} instance
 * @param {string} color
 * @param {Overview} status
 */
function instanceCard(instance, color, status) {
  const owned = status.partitions.filter((p) => p.owner === instance.id);
  const pending = owned.reduce((sum, p) => sum + p.pending, 0);
  const title = [
    instance.indexes?.length ? `Index ${ranges(instance.indexes)}` : "Standing by",
    " ",
    instance.id === status.instance && badge("serves this page", "series"),
  ];
  const versions = ` · ${escapeInvisible(instance.version)} · processors v${instance.processors}`;
  const identity = h("span.muted", {}, userText(instance.id), " on ", userText(instance.host), versions);
  const summary = instance.waiting
    ? escapeInvisible(instance.waiting)
    : `${plural(owned.length, "partition")}, with ${count(pending)} pending`;
  const notice = instance.config_notice && h("p.muted", {}, escapeInvisible(instance.config_notice));
  return h(
    "div",
    { key: instance.id, style: { "--mark": `var(--${color})` } },
    card(title, identity, h("p.summary", {}, summary), notice, owned.length > 0 && partitionGrid(owned, status)),
  );
}

/** @param {Overview["sources"][number]} source */
function sourceState(source) {
  const state = source.error ? [badge("problem", "bad"), errorNote(source.error)] : badge("flowing", "good");
  // The cell may have room only for the badges, so they have the tooltip too.
  return h("span", { title: escapeInvisible(source.error ?? "") }, source.cancel && [badge("cancels"), " "], state);
}

/** @param {Overview["sources"]} sources */
function sourcesCard(sources) {
  if (sources.length === 0) return undefined;
  const rows = table(sources, { key: (s) => `${s.stream} ${s.filter}` }, [
    ["Stream", (s) => userText(s.stream)],
    ["Filter", (s) => userText(s.filter)],
    ["Target", (s) => userText(s.target)],
    ["Lag", (s) => compact(s.lag), "number slim"],
    ["Missed", (s) => compact(s.missed), "number slim"],
    ["Fetched", (s) => compact(s.fetched), "number slim"],
    ["State", sourceState],
  ]);
  return h("div", { key: "sources" }, card("Sources", null, rows));
}

/** @param {Overview} status */
export const instances = (status) => [
  unownedCard(status),
  status.instances.map((instance, i) => instanceCard(instance, colors[i % colors.length], status)),
  sourcesCard(status.sources),
];
