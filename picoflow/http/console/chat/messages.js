// One message of a conversation, as its user sees it.

import { html, nothing } from "../lit.js";
import { readable, table } from "./values.js";

const MACHINES = ["", "model", "flow", "engine"];
// A Markdown table: a row of headings, a row of dashes, and the rows that follow them.
const TABLE = /^(\|.*\| *\n\|[ :|]*-[ :|-]*\| *(?:\n\|.*\| *)*)$/m;

const cells = (line) =>
  line.trim().slice(1, -1).split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));

function markdownTable(source) {
  const [headings, , ...rows] = source.split("\n").map(cells);
  return table(headings, rows);
}

const prose = (text) => (text ? html`<p class="text" dir="auto">${text}</p>` : nothing);

const withTables = (text) =>
  text.split(TABLE).map((part, place) => (place % 2 ? markdownTable(part) : prose(part.replace(/^\n+|\n+$/g, ""))));

// Nothing is fetched or shown unasked: a file is saved, and an address opens in a tab of its own.
function attachment({ name, media_type: type, url, data }) {
  const title = name || type;
  if (url) return html`<a class="attachment" href=${url} target="_blank" rel="noreferrer">${title}</a>`;
  const file = `data:application/octet-stream;base64,${data}`;
  return html`<a class="attachment" href=${file} download=${title}>${title}</a>`;
}

/** The template of a `MessageView`. Only `role`, and one of `text` and `card`, are needed. */
export function message({ role, author = "", text = "", card = null, attachments = [], failed = false }) {
  if (card !== null) {
    return html`<div class="bubble assistant" role="figure" aria-label="Card" dir="auto">${readable(card)}</div>`;
  }
  if (!text && !attachments.length) return nothing;
  const byPerson = role === "assistant" && !MACHINES.includes(author);
  return html`<div class="bubble ${role} ${failed ? "failed" : ""}">
    ${byPerson ? html`<bdi class="author">${author}</bdi>` : nothing}
    ${role === "assistant" ? withTables(text) : prose(text)} ${attachments.map(attachment)}
    ${failed ? html`<small>Not taken in</small>` : nothing}
  </div>`;
}
