// How the inspector writes times, amounts, values and long text.

import { html, nothing, repeat } from "../lit.js";
import { link, time } from "../parts.js";

export const exactTime = (iso) => time(iso, { dateStyle: "medium", timeStyle: "medium" });

export const revisionLink = (id, revision, words = revision) =>
  html`<a href=${link("inspector", id, "timeline", revision)}>${words}</a>`;

export const counted = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;

// One call may cost millionths of a dollar, which must not be shown as nothing.
const DOLLARS = new Intl.NumberFormat("en-US", {
  style: "currency",
  currency: "USD",
  maximumFractionDigits: 2,
  maximumSignificantDigits: 3,
  roundingPriority: "morePrecision",
});
export const dollars = (cost) => (cost === null ? "unknown" : DOLLARS.format(cost));

export const errorText = ({ type, message }) => (message ? `${type}: ${message}` : type);

const START = /^.{0,400}/su;
const MOST_LINES = 8;

/** Text of any length. If it is long, only its start shows until it is opened. */
export function longText(text) {
  const start = text.match(START)[0].split("\n", MOST_LINES).join("\n");
  if (start === text) return html`<div class="text">${text}</div>`;
  return html`<div class="long">
    <div class="text start">${start}…</div>
    <details>
      <summary>Whole text, ${counted([...text].length, "character")}</summary>
      <div class="text">${text}</div>
    </details>
  </div>`;
}

/** An object's names and values. The values are JSON, so that 1 can be told from "1". */
export const values = (object) =>
  html`<dl class="json-values">
    ${repeat(
      Object.entries(object),
      ([name]) => name,
      ([name, value]) => html`<dt>${name}</dt><dd>${longText(JSON.stringify(value, null, 2))}</dd>`,
    )}
  </dl>`;

/** Those of the parts that are there, with a dot between each two. */
export const dotted = (...parts) =>
  parts.filter(Boolean).map((part, index) => html`${index ? " · " : nothing}${part}`);
