// Shows the headers and the body of a message or a dead letter.

import { h } from "../dom.js";
import { escapeInvisible, plural } from "../format.js";
import { failure, userText } from "../parts.js";

const hexDumpBytes = 1024;
const maxIndentDepth = 20;

// Matches a string, an empty object or array, one punctuation mark, or white space.
const jsonToken = /"(?:[^"\\]|\\.)*"|[{[]\s*[}\]]|[{}[\],:]|\s+/g;

/**
 * Indents a body if it is JSON. It works on the text, because JSON.stringify would round large numbers.
 * @param {string} body
 */
function indentJSON(body) {
  try {
    JSON.parse(body);
  } catch {
    return body;
  }
  let depth = 0;
  const newLine = () => "\n" + "  ".repeat(Math.min(depth, maxIndentDepth));
  return body.replace(jsonToken, (token) => {
    switch (token) {
      case "{":
      case "[":
        depth++;
        return token + newLine();
      case "}":
      case "]":
        depth--;
        return newLine() + token;
      case ",":
        return token + newLine();
      case ":":
        return ": ";
      default:
        return token.trim();
    }
  });
}

/**
 * Formats the beginning of a binary body, 16 bytes to a line, in hex and then as characters.
 * @param {string} base64
 */
function hexDump(base64) {
  const bytes = atob(base64).slice(0, hexDumpBytes);
  const rows = bytes.match(/[^]{1,16}/g) ?? [];
  const lines = rows.map((row) => {
    const hex = [...row].map((byte) => byte.charCodeAt(0).toString(16).padStart(2, "0")).join(" ");
    const printable = row.replace(/[^ -~]/g, ".");
    return `${hex.padEnd(47)}  ${printable}`;
  });
  return lines.join("\n");
}

/** @param {Record<string, string[]>} headers */
function headerList(headers) {
  const names = Object.keys(headers).sort();
  if (names.length === 0) return h("p.muted", {}, "None.");
  const rows = names.map((name) =>
    headers[name].map((value) => [h("dt", {}, userText(name)), h("dd", {}, userText(value))]),
  );
  return h("dl.facts.headers", {}, rows);
}

/** @param {Excerpt} excerpt */
export function content({ headers = {}, body = "", body_base64, size, clipped, lost }) {
  if (lost) return failure("The page that had its headers and body is lost.");
  const isPartial = clipped || (body_base64 && size > hexDumpBytes);
  const note = [plural(size, "byte"), body_base64 && ", not text", isPartial && "; only the beginning is shown"];
  const shown = body_base64 ? hexDump(body_base64) : escapeInvisible(indentJSON(body).replaceAll("\r\n", "\n"));
  return [
    h("h3", {}, "Headers"),
    headerList(headers),
    h("h3", {}, "Body ", h("small", {}, note)),
    size > 0 && h("pre.body", { tabindex: 0, class: body_base64 && "dump" }, shown),
  ];
}
