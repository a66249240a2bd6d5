// Rewinding to a revision. Forcing it is a second step, which is offered only after a refusal has named its cause.

import { html, nothing } from "../lit.js";
import { failure } from "../parts.js";

const explanation = (revision, latest) =>
  html`<p>
      The step, the state and the conversation go back to how they were after revision ${revision}. The user and the
      model no longer see ${revision + 1 === latest ? `revision ${latest}` : `revisions ${revision + 1} to ${latest}`}.
      Nothing is erased from the record.
    </p>
    <p>A turn in flight, running jobs, approvals and actions that have not started all end, however old they are.</p>`;

const forcing = (refusal) =>
  html`${failure(refusal)}
    <p>
      Forcing it undoes none of that. The model is told what happened, but the state forgets it, so the flow may do it
      a second time.
    </p>
    <label class="consent"><input type="checkbox" name="force" required /> I want to rewind all the same</label>`;

const plan = (revision, latest) => ({
  title: `Rewind to revision ${revision}`,
  route: "rewind",
  exact: true,
  form: ({ refusal }) => (refusal ? forcing(refusal) : explanation(revision, latest)),
  confirm: ({ refusal }) => (refusal ? "Force the rewind" : "Rewind"),
  body: ({ force }) => ({ revision, force: Boolean(force) }),
  matches: ({ kind, input }) => kind === "rewind" && input.revision === revision,
  told: ({ input }) => `rewound the session to revision ${revision}${input.forced ? ", by force" : ""}`,
});

export function rewindButton(page, overview, revision) {
  if (revision >= overview.revision) return nothing;
  const ask = () => page.repairs.ask(overview, plan(revision, overview.revision));
  return html`<button type="button" class="quiet" @click=${ask}>Rewind to here</button>`;
}
