// The page that lists, adds and ends pauses.

import { pause, resume } from "../actions.js";
import { h } from "../dom.js";
import { plural } from "../format.js";
import { badge, button, card, emptyState, field, form, fullTime, table, userText } from "../parts.js";
import { link } from "../route.js";

const pauseForm = () =>
  form(
    { class: "card search" },
    ({ pattern }) => pause(pattern),
    field("Subject or pattern to hold back", { name: "pattern", required: true, placeholder: "mail.>" }),
    h("div.tools", {}, h("button.primary", {}, "Pause")),
  );

/** @param {Paused[]} paused */
function pauseTable(paused) {
  if (paused.length === 0) {
    return emptyState(
      "Nothing is paused",
      "A pause holds messages back on every instance. " +
        "Scheduling and cancelling go on, and on resuming the backlog leaves in order.",
    );
  }
  return table(paused, { key: (p) => p.subject, href: (p) => link("messages", { subject: p.subject }) }, [
    ["Pattern", (p) => userText(p.subject)],
    ["Since", (p) => [fullTime(p.since), " ", p.partial && badge("in some partitions only", "warn")]],
    ["", (p) => button("Resume", () => resume(p.subject)), "number"],
  ]);
}

/** @param {Overview} status */
export function pauses({ paused, overdue_paused }) {
  const held = paused.length > 0 && h("span.muted", {}, `${plural(overdue_paused, "overdue message")} held`);
  return [pauseForm(), card("Paused", held, pauseTable(paused))];
}
