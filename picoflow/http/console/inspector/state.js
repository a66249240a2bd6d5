// The State tab: the state of the flow and of each sub-flow, now or after any revision.

import { html, nothing } from "../lit.js";
import { badge } from "../parts.js";
import { when } from "./remote.js";
import { revisionPicker } from "./revision-picker.js";
import { rewindButton } from "./rewind.js";
import { dotted, exactTime, values } from "./text.js";

/** The names on the way to a sub-flow, from the id of an entry into it, such as "verify@3-0/code@5-0". */
export const scopeName = (id) => id.split("/").map((part) => part.split("@")[0]).join(".");

export const subflowStack = (flow, names) =>
  html`<ol class="subflows" aria-label="Stack of sub-flows">
    ${[flow, ...names.map((name) => name.split(".").at(-1))].map((name) => html`<li>${name}</li>`)}
  </ol>`;

const someValues = (object) => (Object.keys(object).length ? values(object) : html`<p class="muted">No fields.</p>`);

const stateCard = (title, remark, { state, step_states: steps }) =>
  html`<article class="card" aria-label=${title}>
    <h3>${title} <span class="muted">${remark}</span></h3>
    ${someValues(state)}
    ${Object.entries(steps).map(([step, own]) => html`<h4>Step ${step}</h4>${someValues(own)}`)}
  </article>`;

function subflowCard(entry) {
  const remark = entry.left ? "left, and kept until its actions have closed" : `entered from ${entry.caller}`;
  return stateCard(`Sub-flow ${scopeName(entry.id)}`, remark, entry);
}

const states = (page, overview, then) =>
  html`<div class="spread">
      <p>
        <strong>${then.revision === overview.revision ? "Now, after" : "After"} revision ${then.revision}</strong>
        <span class="muted">${dotted(exactTime(then.at), `step ${then.step}`, then.status)}</span>
        ${then.taken_back ? badge("taken_back") : nothing}
      </p>
      ${rewindButton(page, overview, then.revision)}
    </div>
    ${stateCard(`Flow ${overview.flow}`, "", then)} ${then.subflows.map(subflowCard)}`;

export const stateTab = (page, session, overview) =>
  html`${revisionPicker(session, overview.revision, "After revision")}
  ${when(session.panel, (then) => states(page, overview, then))}`;
