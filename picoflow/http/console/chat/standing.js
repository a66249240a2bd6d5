// Where a conversation stands, apart from its messages.

import { html, nothing } from "../lit.js";
import { badge, failure, loading } from "../parts.js";
import { unsent } from "./unsent.js";
import { label } from "./values.js";

const RECENT_ACTIONS = 5;
const STOPPABLE = ["proposed", "queued", "running"];

export const isOver = ({ saved }) => saved.ended || (saved.session?.status ?? "running") !== "running";

/** A message whose reply was lost counts too, since its turn may still be running. */
export function hasSomethingToStop(conversation) {
  const { sessionId, turn, saved } = conversation;
  const mayBeRunning = unsent.of(conversation).some(({ error }) => !error || error.lost);
  const hasActions = saved.session?.actions.some(({ status }) => STOPPABLE.includes(status));
  return Boolean(sessionId && !saved.ended && (turn || mayBeRunning || hasActions));
}

/** What is shown in place of messages. */
export function beginning(conversation, suggestions, act) {
  const { sessionId, turn, saved } = conversation;
  if (turn || saved.session || saved.error || unsent.of(conversation).length) return nothing;
  if (sessionId) return loading();
  return html`<div class="empty">
    <strong>Start a conversation</strong>
    <p>${suggestions.length ? "Write your own message, or try one of these." : "Write a message below."}</p>
    <div class="suggestions">
      ${suggestions.map((text) => html`<button dir="auto" @click=${() => act.say(text)}>${text}</button>`)}
    </div>
  </div>`;
}

export function sessionNote(session) {
  const note = (text) => html`<p class="note">${text}</p>`;
  if (session && session.status !== "running") return note(`This conversation is ${session.status}.`);
  if (!session?.handover) return nothing;
  const person = session.handover.taken_by;
  return note(person ? html`<bdi>${person}</bdi> has this conversation.` : "Waiting for a person.");
}

export function activity(session) {
  const shown = (session?.actions ?? []).filter(({ kind, status }) => kind === "effect" || status !== "succeeded");
  if (!shown.length) return nothing;
  function mark({ name, status, held }) {
    const standing = held ? "held" : status;
    return badge(standing, `${label(name)}: ${standing === "proposed" ? "awaiting approval" : standing}`);
  }
  return html`<div class="activity" role="group" aria-label="Actions">${shown.slice(-RECENT_ACTIONS).map(mark)}</div>`;
}

export function troubles(conversation, act) {
  const { saved, stopError } = conversation;
  const stopFailed = stopError && hasSomethingToStop(conversation);
  return [
    saved.error ? failure({ message: streamTrouble(saved) }) : nothing,
    stopFailed ? failure({ message: `The stop may not have worked. ${stopError.message}` }, act.stop) : nothing,
  ];
}

function streamTrouble({ error, ended }) {
  if (error.status === 404) return "This conversation does not exist, or is not yours.";
  if (error.lost) return "The connection was lost. Reconnecting…";
  return ended ? error.message : `${error.message} Reconnecting…`;
}
