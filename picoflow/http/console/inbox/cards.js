// A card is a plain object for one approval. These are its fields, and the questions that are asked of it.

import { sessionPath } from "../api.js";
import { loadDraft } from "./drafts.js";

/** An approval's route, which is also its card's key. Its id alone is not enough: a copied session has it too. */
export const keyOf = ({ session_id: session, id }) => `${sessionPath(session)}/approvals/${encodeURIComponent(id)}`;

export function newCard(approval) {
  const draft = loadDraft(keyOf(approval));
  return {
    key: keyOf(approval),
    asked: approval, // As it was first shown. The card's values never change.
    approval, // As it is now.
    reports: [], // What became of it, and then of each replacement in turn.
    draft,
    startsOpen: Object.keys(draft.edits).length > 0,
    sent: null, // The reviewer's decision is "sending", "recorded" or "lost", and after "lost", "checked".
    refusal: null,
    replaces: null, // The card of the request that this one is a change of.
    replacement: null,
    gone: false, // The server no longer lets the reviewer see it.
    height: 0, // Once it is gone, the room that it keeps.
    cleared: false,
    lookups: 0,
    lookedUpAt: 0,
    lookupError: null,
  };
}

export const asksYou = (approval) => approval.status === "pending" && approval.decidable;

export const isWaiting = (card) => asksYou(card.approval) && card.sent !== "recorded" && !card.gone;

export const canDecide = (card) => isWaiting(card) && card.sent !== "sending" && card.sent !== "lost";

/** Whether a card that no longer waits may yet have more to tell, such as that its effect has run. */
export function isUnfolding({ reports, replacement, gone }) {
  if (gone || replacement) return false;
  const last = reports.at(-1);
  if (!last || ["pending", "approved"].includes(last.approval.status)) return true;
  return ["running", "unknown"].includes(last.action.status);
}
