// The Actions tab: each effect and job, with its approval and its trail, the newest first.

import { asText } from "../json.js";
import { html, nothing, repeat } from "../lit.js";
import { badge, empty } from "../parts.js";
import { pages } from "./remote.js";
import { dotted, exactTime, longText, revisionLink, values } from "./text.js";

function approvalLines({ summary, role, status, decided_by: decider, bounds, count = 1, approvers = [] }, answer) {
  const names = approvers.length ? `: ${approvers.map(({ id }) => id).join(", ")}` : "";
  const decision = dotted(decider && `decided by ${decider.id}`, bounds && `within ${asText(bounds)}`);
  return html`${summary ? html`<p class="summary">${summary}</p>` : nothing}
    <p class="muted">Approval by ${role ? `a ${role}` : "the owner"}: ${badge(status)} ${decision}</p>
    ${count > 1 ? html`<p class="muted">Approved by ${approvers.length} of ${count}${names}</p>` : nothing}
    ${answer === null ? nothing : html`<p class="muted">Answered in chat: <q dir="auto">${answer}</q></p>`}`;
}

const trailLine = (id, { revision, at, status, actor, reason, result }) =>
  html`<li>
    <span class="muted">${revisionLink(id, revision)} · ${exactTime(at)}</span>
    <div>
      ${status}${actor ? html`, by <bdi>${actor}</bdi>` : nothing}
      ${reason ? html`<div class="said">${longText(reason)}</div>` : nothing}
      ${result === null ? nothing : values({ "late result": result })}
    </div>
  </li>`;

function actionCard(id, { action, approval, answer }) {
  const { kind, name, source, result } = action;
  return html`<article class="card" aria-label="${kind} ${name}">
    <div class="spread">
      <h3>${name} <span class="muted">${kind}</span></h3>
      <span>
        ${action.held && ["proposed", "queued"].includes(action.status) ? badge("held") : nothing}
        ${badge(action.status)}
      </span>
    </div>
    ${source ? html`<p class="muted">The tool ${source.tool} of the server ${source.server}</p>` : nothing}
    ${values(action.args)} ${result === null ? nothing : values({ "→ result": result })}
    ${approval ? approvalLines(approval, answer) : nothing}
    <ol class="lines" aria-label="Trail">${action.trail.map((line) => trailLine(id, line))}</ol>
  </article>`;
}

export function actionsTab(page, session) {
  const cards = (items) =>
    items.length
      ? repeat(items, ({ action }) => action.id, (each) => actionCard(session.id, each))
      : empty("No actions", "This session has proposed no effect or job.");
  return pages(session.panel, cards, "Earlier actions");
}
