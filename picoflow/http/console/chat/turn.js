// A turn in progress: what its stream has brought, none of which is saved yet.

import { sessionPath } from "../api.js";

/** `revision` is set once the turn is saved. `tools` has the names of those that are running, by call id. */
export const newTurn = (item) => ({ item, text: "", cards: [], tools: new Map(), revision: null });

function apply(turn, name, data) {
  if (name === "text") turn.text += data.text;
  else if (name === "card") turn.cards.push(data.data);
  else if (name === "tool") turn.tools.set(data.id, data.name);
  else if (name === "tool_finished") turn.tools.delete(data.id);
  else if (name === "restart" || name === "done") {
    Object.assign(turn, { text: data.text, cards: data.cards, tools: new Map(), revision: data.revision ?? null });
  }
}

/** Send the turn's message, and follow its reply to the end. */
export async function take(api, turn, onChange) {
  const { sessionId, key, text } = turn.item;
  const request = { body: { message: text }, headers: { "Idempotency-Key": key } };
  for await (const { name, data } of api.events(`${sessionPath(sessionId)}/messages`, request)) {
    apply(turn, name, data);
    onChange();
  }
  if (turn.revision === null) throw Object.assign(new Error("The reply broke off."), { lost: true });
}

/** The part of a turn's reply that is not among the `saved` replies. A turn with an effect is saved in pieces. */
export function unsavedPart(turn, saved) {
  let text = turn.text.trim();
  for (const piece of saved.map((each) => each.text.trim())) {
    if (text.startsWith(piece) || piece.startsWith(text)) text = text.slice(piece.length).trim();
  }
  return { text, cards: turn.cards.slice(saved.filter(({ card }) => card !== null).length) };
}
