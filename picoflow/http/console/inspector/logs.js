// The Logs tab: what the flow and the engine logged, the newest first.

import { asText } from "../json.js";
import { html, nothing } from "../lit.js";
import { badge, empty } from "../parts.js";
import { pages } from "./remote.js";
import { longText, revisionLink } from "./text.js";

const logLine = (id, { revision, level, step, message, data }) =>
  html`<li>
    <span class="muted">
      ${revisionLink(id, revision)} · ${step}
      ${badge(level === "warning" ? "pending" : level, level)}
    </span>
    <div>
      ${longText(message)} ${data === null ? nothing : html`<div class="data">${longText(asText(data))}</div>`}
    </div>
  </li>`;

export function logsTab(page, session) {
  const list = (items) =>
    items.length
      ? html`<ol class="lines" aria-label="Log">${items.map((line) => logLine(session.id, line))}</ol>`
      : empty("No logs", "Neither the flow nor the engine logged anything here.");
  return pages(session.panel, list, "Earlier lines");
}
