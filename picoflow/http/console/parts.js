// The small pieces that every view draws.

import { asText } from "./json.js";
import { html, nothing } from "./lit.js";

const TONES = {
  good: ["succeeded", "completed", "approved", "consumed", "confirmed"],
  wait: ["pending", "proposed", "queued", "requested", "held", "unknown", "outcome_unknown", "already_submitted"],
  bad: ["failed", "blocked", "aborted", "rejected", "error", "interrupted"],
};

export function badge(status, label = status.replaceAll("_", " ")) {
  const tone = Object.keys(TONES).find((name) => TONES[name].includes(status)) ?? "plain";
  return html`<span class="badge ${tone}">${label}</span>`;
}

/** An object's names and values, exactly as they are. */
export const fields = (object) =>
  html`<dl class="fields">
    ${Object.entries(object).map(([name, value]) => html`<div><dt>${name}</dt><dd>${asText(value)}</dd></div>`)}
  </dl>`;

export const progress = ({ approved_count: approved, count }) => `${approved} of ${count}`;

export const time = (iso, options = { dateStyle: "medium", timeStyle: "short" }) =>
  html`<time datetime=${iso}>${new Date(iso).toLocaleString([], options)}</time>`;

/** The address of a view, or of something in it, as in `link("inspector", sessionId)`. */
export const link = (...path) => `#${path.map(encodeURIComponent).join("/")}`;

export const empty = (title, text) => html`<div class="empty"><strong>${title}</strong>${text && html`<p>${text}</p>`}</div>`;

export const loading = () => html`<p class="empty" role="status">Loading…</p>`;

export const failure = (error, retry) =>
  html`<div class="failure" role="alert">
    <span>${error.message}</span>${retry ? html`<button type="button" @click=${() => retry()}>Try again</button>` : nothing}
  </div>`;
