// Data as a customer should read it, with labels in place of field names.

import { asText, isObject } from "../json.js";
import { html } from "../lit.js";

/** "check_in" and "checkIn" both become "Check in". */
export function label(name) {
  const words = name
    .replace(/(\p{Ll})(\p{Lu})(?=\p{Ll})/gu, (_, last, first) => `${last} ${first.toLowerCase()}`)
    .replaceAll("_", " ")
    .trim();
  return words.replace(/^./u, (first) => first.toUpperCase()) || name;
}

/** A table that scrolls sideways, by keyboard too, if it is wider than its place. */
export const table = (headings, rows) =>
  html`<div class="table" role="group" aria-label="Table" tabindex="0" dir="auto">
    <table>
      <thead><tr>${headings.map((heading) => html`<th scope="col">${heading}</th>`)}</tr></thead>
      <tbody>${rows.map((row) => html`<tr>${row.map((cell) => html`<td dir="auto">${cell}</td>`)}</tr>`)}</tbody>
    </table>
  </div>`;

const field = ([name, value]) => html`<div><dt>${label(name)}</dt><dd>${readable(value)}</dd></div>`;
const item = (value) => html`<li dir="auto">${readable(value)}</li>`;

function list(items) {
  if (!items.every(isObject)) return html`<ul>${items.map(item)}</ul>`;
  const names = [...new Set(items.flatMap(Object.keys))];
  const row = (object) => names.map((name) => readable(Object.hasOwn(object, name) ? object[name] : null));
  return table(names.map(label), items.map(row));
}

/** Any JSON value. A list of objects is a table. */
export function readable(value) {
  if (typeof value === "boolean") return value ? "Yes" : "No";
  if (value === null || (typeof value === "object" && Object.keys(value).length === 0)) return "–";
  if (Array.isArray(value)) return list(value);
  return isObject(value) ? html`<dl class="values">${Object.entries(value).map(field)}</dl>` : asText(value);
}
