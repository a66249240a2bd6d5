// A conversation in order: what is saved, then what is not, and last the turn in progress.

import { html, nothing, repeat } from "../lit.js";
import { message } from "./messages.js";
import { isOver } from "./standing.js";
import { stopNote } from "./stops.js";
import { unsavedPart } from "./turn.js";
import { unsent } from "./unsent.js";

/** The saved messages and stops, each as `{ message }` or `{ stop }`, in the order in which the user met them. */
function inOrder({ messages, stops }, sendingKey) {
  const lastTries = new Map(messages.map((each) => [each.request_id, each]));
  const isTriedAgain = (each) =>
    each.failed && each.request_id && (each.request_id === sendingKey || lastTries.get(each.request_id) !== each);
  // A message is saved after the stop that ended its turn, but it was sent before.
  const placeOf = ({ revision, stopped }) =>
    stopped ? (stops.findLast((stop) => stop.revision < revision)?.revision ?? revision) - 0.5 : revision;
  const lines = [
    ...messages.filter((each) => !isTriedAgain(each)).map((each) => ({ message: each, place: placeOf(each) })),
    ...stops.map((stop) => ({ stop, place: stop.revision })),
  ].sort((one, other) => one.place - other.place);
  return lines.filter(({ stop }, at) => !repeats(stop, lines[at - 1]?.stop));
}

// Stopping twice in a row finds nothing that the first stop did not.
const repeats = (stop, before) => stop && before && stop.kind === before.kind && stop.by_owner === before.by_owner;

function whatHappened(item, conversation) {
  const { error, after } = item;
  const copy = conversation.savedCopy(item);
  const isKnown = error && !error.lost;
  if (isKnown && error.code === "turn_cancelled") return "This was stopped before it was taken in.";
  if (isKnown && copy && !copy.failed) return "Your message was taken in, but the reply to it failed.";
  if (isKnown && error.code !== "turn_failed") return `This was not taken in. ${error.message}`;
  if (isKnown || copy?.revision > after) return "This was not taken in, because something went wrong.";
  const advice = isOver(conversation) ? "" : " Trying again cannot send it twice.";
  return `No reply has come, so this may not have arrived.${advice}`;
}

function unsentNote(item, conversation, act) {
  const [again, retry] = isOver(conversation) ? ["Copy to a new chat", act.move] : ["Try again", act.retry];
  return html`<div class="failure unsent" role="alert">
    <span>${whatHappened(item, conversation)}</span>
    <span class="buttons">
      <button ?disabled=${Boolean(conversation.turn)} @click=${() => retry(item)}>${again}</button>
      <button @click=${(event) => event.detail < 2 && act.discard(item)}>Dismiss</button>
    </span>
  </div>`;
}

function inProgress(conversation) {
  const { turn, saved } = conversation;
  const copy = conversation.savedCopy(turn.item);
  const isSaved = Boolean(copy) && !copy.failed;
  const replies = saved.messages.filter(({ role, number }) => isSaved && role === "assistant" && number > copy.number);
  const { text, cards } = unsavedPart(turn, replies);
  return [
    isSaved ? nothing : message({ role: "user", text: turn.item.text }),
    cards.map((card) => message({ card })),
    [...turn.tools.values()].map((name) => html`<p class="muted">Running ${name}…</p>`),
    message({ role: "assistant", text: text || "…" }),
  ];
}

export function transcript(conversation, act) {
  const { saved, turn } = conversation;
  const waiting = unsent.of(conversation).filter(({ key }) => key !== turn?.item.key);
  const unsaved = waiting.filter((item) => !conversation.savedCopy(item));

  function line({ message: view, stop }) {
    if (stop) return stopNote(stop, saved.session.actions);
    const item = waiting.find((each) => conversation.savedCopy(each) === view);
    return [message(view), item ? unsentNote(item, conversation, act) : nothing];
  }
  const nameOf = ({ message: view, stop }) => (stop ? `stop ${stop.revision}` : view.number);
  const unsavedLine = (item) => [message({ role: "user", text: item.text }), unsentNote(item, conversation, act)];

  return html`<div class="stack" role="log" aria-label="Conversation">
      ${repeat(inOrder(saved, turn?.item.key), nameOf, line)}
    </div>
    ${repeat(unsaved, ({ key }) => key, unsavedLine)} ${turn ? inProgress(conversation) : nothing}`;
}
