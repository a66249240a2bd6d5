// A stop in the transcript. It tells what became of the actions that were open at that stop, and of no others.

import { html } from "../lit.js";
import { label } from "./values.js";

// An effect in any other status did not happen.
const OUTCOMES = {
  running: "was already on its way, and its outcome is not known yet",
  unknown: "may have been submitted, which is not known yet",
  succeeded: "had already been submitted",
};

const isEffect = ({ kind }) => kind === "effect";
const wasStarted = (action) => isEffect(action) && action.status in OUTCOMES;

function heading({ kind, by_owner: byOwner }) {
  if (kind === "rewind") return "The conversation was taken back to this point.";
  return byOwner ? "Stopped." : "Stopped by the service.";
}

function outcome(open, kind) {
  if (!open.length) return kind === "rewind" ? "" : "No action was under way.";
  if (!open.some(wasStarted)) return "Nothing was submitted.";
  const sentence = ({ name, status }) => `“${label(name)}” ${OUTCOMES[status] ?? "was not submitted"}.`;
  return open.filter(isEffect).map(sentence).join(" ");
}

/** The template of a `StopView`. `actions` are the session's, as they are now. */
export function stopNote(stop, actions) {
  const open = actions.filter(({ id }) => stop.open_actions.includes(id));
  const tone = open.some(wasStarted) ? "late" : "";
  return html`<p class="note stop ${tone}">${heading(stop)} ${outcome(open, stop.kind)}</p>`;
}
