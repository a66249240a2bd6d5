// The requests that wait for the user or for someone else, and what went wrong with the user's answers.

import { html, nothing, repeat } from "../lit.js";
import { failure, link, progress } from "../parts.js";
import { label, readable } from "./values.js";

const STATUSES_AFTER = { approve: ["approved", "consumed"], reject: ["rejected"] };

function waitingNote(approval) {
  const { count, role } = approval;
  const who = count > 1 ? `approval by the role ${role}: ${progress(approval)} so far` : `a ${role}`;
  return html`<p class="note">
    Waiting for ${who}. <a href=${link("inbox")}>Open the inbox as one</a>, or change your request.
  </p>`;
}

function question({ name, summary, args }) {
  if (!summary) return html`<h2>Confirm: ${label(name)}</h2>${readable(args)}`;
  return html`<p class="summary" dir="auto">${summary}</p>
    <details><summary>Details</summary>${readable(args)}</details>`;
}

function card(approval, { saved, answers }, act) {
  const last = saved.messages.at(-1);
  const wasJustAsked = approval.in_chat && last?.author === "engine" && last.text === approval.summary;
  const answer = answers.get(approval.id);
  const isAnswered = Boolean(answer) && (!answer.error || answer.error.code === "stale_decision");
  // By the second click of a double click, another request may have moved under the pointer.
  const decide = (decision) => (event) => event.detail < 2 && act.decide(approval, decision);
  return html`<div class="card" role="group" aria-label="Confirm: ${approval.name}">
    ${wasJustAsked ? nothing : question(approval)}
    <div class="buttons">
      <button class="primary" ?disabled=${isAnswered} @click=${decide("approve")}>Confirm</button>
      <button ?disabled=${isAnswered} @click=${decide("reject")}>Decline</button>
    </div>
    ${approval.in_chat ? html`<p class="muted">You can also answer in words.</p>` : nothing}
  </div>`;
}

// A lost or refused answer is no failure if the request was decided that way all the same.
function trouble({ status }, { decision, error }) {
  const isStale = error.code === "stale_decision";
  if (STATUSES_AFTER[decision].includes(status)) {
    return error.lost || isStale ? null : "Your answer was recorded, but the reply to it failed.";
  }
  if (status !== "pending") return "Your answer came too late: that request had been decided, changed or withdrawn.";
  if (error.lost) return "Your answer may not have reached the server. It is safe to give it again.";
  return isStale ? null : error.message;
}

function request(approval, conversation, act) {
  const answer = conversation.answers.get(approval.id);
  const message = answer?.error && trouble(approval, answer);
  // The message that is on its way may be the answer to a question that was asked in the chat.
  const waits = approval.status === "pending" && !(approval.in_chat && conversation.turn);
  const shown = () => (approval.decidable ? card(approval, conversation, act) : waitingNote(approval));
  return [waits ? shown() : nothing, message ? failure({ message }) : nothing];
}

export const approvals = (conversation, act) =>
  repeat(conversation.saved.session?.approvals ?? [], ({ id }) => id, (each) => request(each, conversation, act));
