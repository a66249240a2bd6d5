// One request's card. Its height changes only when the reviewer opens its editor: whatever else can change is in
// the badges or in the news, which have a fixed height, and a card that is finished keeps all of its parts.

import { html, live, nothing } from "../lit.js";
import { fields, link, time } from "../parts.js";
import { canDecide, isWaiting } from "./cards.js";
import { saveDraft } from "./drafts.js";
import { editorView, isEdited } from "./editor.js";
import { badges, news } from "./news.js";

const GONE = "You can no longer see this request. Its session was deleted, or your access has changed.";

export const cardView = (card, actions) =>
  html`<article
    class="card ${isWaiting(card) ? "" : "finished"}"
    aria-label=${card.gone ? "A request that is gone" : `Approval of ${card.asked.name}`}
    data-key=${card.key}
    tabindex="-1"
    .style=${card.height ? `height: ${card.height}px` : ""}
  >
    ${card.gone ? html`<p class="gone muted">${GONE}</p>` : contents(card, actions)}
  </article>`;

function contents(card, { decide, draw, goTo }) {
  const { asked, draft } = card;
  const locked = !canDecide(card);
  const typed = () => {
    saveDraft(card);
    draw();
  };
  const keepNote = (event) => {
    draft.note = event.target.value;
    saveDraft(card);
  };
  // The second click of a double click decides nothing, even if the first has brought this card under it.
  const onClick = (decision) => (event) => event.detail > 1 || decide(card, decision);

  return html`<div class="title"><h2 title=${asked.name}>${asked.name}</h2>${badges(card)}</div>
    <p class="about muted">
      <span>For <bdi>${asked.requested_by ?? "a session with no owner"}</bdi></span>
      <span>Asked ${time(asked.requested_at)}</span>
      <span>Expires ${time(asked.expires_at)}</span>
      <a href=${link("inspector", asked.session_id)} title=${asked.session_id}>Open the session</a>
    </p>
    ${asked.summary ? html`<p class="summary">${asked.summary}</p>` : nothing}
    ${Object.keys(asked.args).length ? fields(asked.args) : nothing} ${editorView(card, { locked, typed })}
    <div class="news" aria-live="polite">${news(card, goTo)}</div>
    <div class="decision">
      <input dir="auto" aria-label="Note, which the user may be shown" placeholder="Optional" maxlength="500"
        .value=${live(draft.note)} ?readonly=${locked} @input=${keepNote} />
      <small class="muted" aria-hidden="true">Note. The user may be shown it.</small>
      <button type="button" ?disabled=${locked} @click=${onClick("reject")}>Reject</button>
      <button type="button" class="primary" ?disabled=${locked} @click=${onClick("approve")}>
        ${isEdited(card) ? "Approve with changes" : "Approve"}
      </button>
    </div>`;
}
