// A message's headers and body.

import { h } from "../dom.js";
import { plural, visible } from "../format.js";
import { failure, text } from "../parts.js";

const dumpedBytes = 1024;

/** Indents JSON without reading its values, which would round large numbers. @param {string} body */
function indented(body) {
  try {
    JSON.parse(body);
  } catch {
    return body;
  }
  let depth = 0;
  const line = () => "\n" + "  ".repeat(Math.min(depth, 20));
  return body.replace(/"(?:[^"\\]|\\.)*"|[{[]\s*[}\]]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return depth++, token + line();
    if (token === "}" || token === "]") return depth--, line() + token;
    return token === "," ? token + line() : token === ":" ? ": " : token.trim();
  });
}

/** @param {string} base64 */
function dumped(base64) {
  const rows = atob(base64).slice(0, dumpedBytes).match(/[^]{1,16}/g) ?? [];
  return rows.map((row) => `${[...row].map((byte) => byte.charCodeAt(0).toString(16).padStart(2, "0")).join(" ").padEnd(47)}  ${row.replace(/[^ -~]/g, ".")}`).join("\n");
}

/** @param {Excerpt} excerpt */
export function content({ headers = {}, body = "", body_base64, size, clipped, lost }) {
  if (lost) return failure("The page that had its headers and body is lost.");
  const names = Object.keys(headers).sort(), partial = clipped || (body_base64 && size > dumpedBytes);
  return [
    h("h3", {}, "Headers"),
    names.length ? h("dl.facts.headers", {}, names.map((name) => headers[name].map((value) => [h("dt", {}, text(name)), h("dd", {}, text(value))]))) : h("p.muted", {}, "None."),
    h("h3", {}, "Body ", h("small", {}, plural(size, "byte"), body_base64 && ", not text", partial && "; only the beginning is shown")),
    size > 0 && h("pre.body", { tabindex: 0, class: body_base64 && "dump" }, body_base64 ? dumped(body_base64) : visible(indented(body).replaceAll("\r\n", "\n"))),
  ];
}
