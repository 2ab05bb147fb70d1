import { pause, resume } from "../actions.js";
import { h } from "../dom.js";
import { plural } from "../format.js";
import { badge, button, card, empty, field, form, moment, table, text } from "../parts.js";
import { link } from "../route.js";

/** @param {Overview} status */
export const pauses = (status) => [
  form({ class: "card search" }, ({ pattern }) => pause(pattern),
    field("Subject or pattern to hold back", { name: "pattern", required: true, placeholder: "mail.>" }), h("div.tools", {}, h("button.primary", {}, "Pause"))),
  card("Paused", status.paused.length > 0 && h("span.muted", {}, `${plural(status.overdue_paused, "overdue message")} held`),
    status.paused.length
      ? table(status.paused, { key: (p) => p.subject, href: (p) => link("messages", { subject: p.subject }) }, [
        ["Pattern", (p) => text(p.subject)],
        ["Since", (p) => [moment(p.since), " ", p.partial && badge("in some partitions only", "warn")]],
        ["", (p) => button("Resume", () => resume(p.subject)), "number"],
      ])
      : empty("Nothing is paused", "A pause holds messages back on every instance. Scheduling and cancelling go on, and on resuming the backlog leaves in order.")),
];
