// What a card says about itself: its badges, and in sentences, where it stands or what became of it.

import { asText } from "../json.js";
import { html, nothing } from "../lit.js";
import { badge, progress, time } from "../parts.js";
import { asksYou, isWaiting } from "./cards.js";

const HELD = "the user's last message failed or has no answer yet, and may have changed this request";

// For each status of an action: the card's badge, and what that means for the effect.
const EFFECTS = {
  proposed: ["needs another", "It has not run: it waits for someone else."],
  queued: ["approved", "It has not run yet."],
  running: ["running", "It is running."],
  succeeded: ["done", "It ran and succeeded."],
  failed: ["failed", "It was tried and failed."],
  unknown: ["outcome unknown", "It was started, and whether it happened is not known yet."],
  blocked: ["blocked", "It was blocked, and did not run."],
  rejected: ["rejected", "It did not run."],
  revoked: ["revoked", "It did not run."],
  expired: ["expired", "It expired, and did not run."],
  cancelled: ["withdrawn", "It was withdrawn, and did not run."],
  superseded: ["replaced", "The request changed, and these values did not run."],
};
const VERBS = { rejected: "Rejected", revoked: "Revoked" };

/** The report that says how a card ended. After a correction, that is its replacement's. */
const endOf = ({ reports, replacement }) =>
  (!replacement && reports.find((report) => !report.corrected && !asksYou(report.approval))) || reports[0];

export function badges(card) {
  if (isWaiting(card)) {
    const held = card.approval.held ? badge("held") : nothing;
    return [card.replaces ? badge("pending", "changed") : nothing, held];
  }
  if (isAhead(card)) return badge("decided");
  const { status, held } = endOf(card).action;
  return held && status === "queued" ? badge("held") : badge(status, EFFECTS[status][0]);
}

/** Whether the reviewer's decision is recorded, and the card has yet to learn what came of it. */
const isAhead = (card) => card.sent === "recorded" && asksYou(card.approval);

export function news(card, goTo) {
  const refusal = card.refusal ? html`<p class="bad" role="alert">Not recorded. ${card.refusal}</p>` : nothing;
  const doubt = card.lookupError ? warning(`This may be out of date. ${card.lookupError}`) : nothing;
  return [refusal, isWaiting(card) ? whileWaiting(card) : html`<p>${afterwards(card, goTo)}</p>`, doubt];
}

function whileWaiting({ approval, sent, refusal, replaces }) {
  if (sent === "sending") return html`<p>Sending your decision…</p>`;
  if (sent === "lost") return warning("No answer came, so your decision may or may not stand. Finding out…");
  const lines = [
    sent === "checked" && warning("No answer came, and the request still waits. You can decide it again."),
    approval.held && warning(`Held: ${HELD}. If you approve, it waits too.`),
    replaces && warning(html`Changed since you were shown it. ${differences(replaces.asked, approval)}`),
    approval.count > 1 && html`<p>${approvedSoFar(approval)}</p>`,
  ].filter(Boolean);
  return lines.length || refusal ? lines : html`<p class="muted">Waits for your decision.</p>`;
}

function afterwards(card, goTo) {
  if (isAhead(card)) return "Your decision is recorded. Finding out what came of it…";
  const { asked, reports, replacement } = card;
  const [end, last] = [endOf(card), reports.at(-1)];
  return [
    card.sent === "checked" && "No answer came to your decision, so the server was asked.",
    reports[0].corrected && "A reviewer corrected it.",
    decision(end),
    effect(end),
    differences(asked, last.approval),
    end.note && html`Note: <q dir="auto">${end.note}</q>`,
    replacement && !replacement.cleared && goToButton(replacement, goTo),
    !replacement && asksYou(last.approval) && "The new request is at the end of the inbox.",
  ].filter(Boolean).map((sentence) => html`${sentence} `);
}

function decision({ approval, action, decided_by: person, decided_at: at }) {
  if (!person) return approval.approved_count > 0 && approvedSoFar(approval);
  const verb = VERBS[action.status] ?? "Approved";
  const people = verb === "Approved" && approval.count > 1 ? approval.approvers.join(", ") : person;
  return html`${verb} by <bdi>${people}</bdi> on ${time(at)}.`;
}

function effect({ approval, action }) {
  if (action.held && action.status === "queued") return `It has not run, and is held: ${HELD}.`;
  const outlives = approval.status === "approved" && ["superseded", "blocked"].includes(action.status);
  return EFFECTS[action.status][1] + (outlives ? " The approval still covers a request within its bounds." : "");
}

const approvedSoFar = (approval) =>
  `Approved by ${progress(approval)}${approval.approvers.length ? `: ${approval.approvers.join(", ")}` : ""}.`;

function differences({ args: before }, { args: after }) {
  const changed = Object.keys({ ...before, ...after }).filter(
    (name) => JSON.stringify(before[name]) !== JSON.stringify(after[name]),
  );
  const shown = (value) => (value === undefined ? "nothing" : html`<bdi>${asText(value)}</bdi>`);
  return changed.map((name) => html`${name} was ${shown(before[name])}, and is now ${shown(after[name])}. `);
}

const warning = (text) => html`<p class="wait">${text}</p>`;

const goToButton = (card, goTo) =>
  html`<button type="button" class="link" @click=${() => goTo(card)}>Go to the new request</button>`;
