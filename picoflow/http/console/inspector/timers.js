// The Timers tab: the timers that have not fired yet.

import { html, nothing, repeat } from "../lit.js";
import { badge, empty } from "../parts.js";
import { scopeName } from "./state.js";
import { counted, dotted, exactTime, revisionLink, values } from "./text.js";

export const timerValues = ({ key, data }) => values({ key, ...(data !== null && { data }) });

function timerCard({ id, handover }, timer) {
  const { due_at: due, failures, revision, scope } = timer;
  return html`<article class="card" aria-label="timer ${timer.event}">
    <div class="spread">
      <h3>${timer.event} <span class="muted">timer</span></h3>
      ${due === null ? badge("unknown", "parked") : html`<span>Due ${exactTime(due)}</span>`}
    </div>
    ${timerValues(timer)}
    <p class="muted">
      ${dotted(
        html`Set at ${revisionLink(id, revision, `revision ${revision}`)}`,
        due !== timer.at && html`for ${exactTime(timer.at)}`,
        scope && `in the sub-flow ${scopeName(scope)}`,
        failures && `failed ${counted(failures, "time")}`,
        timer.unless_user_writes && "the user's next message removes it",
      )}
    </p>
    ${handover && due !== null ? html`<p class="note">It waits while the session is handed over.</p>` : nothing}
  </article>`;
}

export function timersTab(page, session, overview) {
  if (!overview.timers.length) return empty("No timers", "Those that have fired are in the timeline.");
  const dueAt = (timer) => Date.parse(timer.due_at ?? timer.at);
  const soonestFirst = overview.timers.toSorted((one, other) => dueAt(one) - dueAt(other));
  return repeat(soonestFirst, ({ id }) => id, (timer) => timerCard(overview, timer));
}
