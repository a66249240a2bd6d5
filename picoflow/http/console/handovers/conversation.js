// One conversation, in which a person can take over, write to the user, and hand back.

import { sessionPath } from "../api.js";
import { composer } from "../chat/composer.js";
import { follow } from "../chat/follow.js";
import { message } from "../chat/messages.js";
import { keepAtEnd } from "../chat/scroll.js";
import { html, live, nothing, render } from "../lit.js";
import { failure, link, loading, time } from "../parts.js";

const UNCONFIRMED = "No answer came. Your text is kept here, and goes by itself if the message turns up above.";

/**
 * Return `{ element, close() }`. What is typed is kept in `draft`, as its `text` and its `note`, and so outlives
 * this. `onHandover` is called when the conversation may have changed hands.
 */
export function conversation(api, id, draft, onHandover) {
  const element = Object.assign(document.createElement("div"), { className: "conversation" });
  const followed = follow(api, id, onUpdate);
  let busy = false;
  let error = null;

  function onUpdate() {
    // A post has no idempotency key, so only the transcript can tell whether one that got no answer was saved.
    const { posted } = draft;
    const isIt = ({ author, text, revision }) =>
      revision > posted.after && author === posted.author && text === posted.text;
    if (posted && followed.messages.some(isIt)) confirmPost();
    draw();
  }

  function confirmPost() {
    if (draft.posted && draft.text.trim().startsWith(draft.posted.text)) {
      draft.text = draft.text.trimStart().slice(draft.posted.text.length).trimStart();
    }
    draft.posted = error = null;
  }

  async function attempt(work) {
    if (busy) return;
    [busy, error] = [true, null];
    draw();
    await work().catch((problem) => (error = problem));
    busy = false;
    draw();
  }

  const post = (text) =>
    attempt(async () => {
      const { revision, handover } = followed.session;
      draft.posted = { text, after: revision, author: handover.taken_by };
      toEnd();
      try {
        await api.json(`${sessionPath(id)}/posts`, { message: text });
        confirmPost();
      } catch (problem) {
        if (draft.posted) throw problem.lost ? new Error(UNCONFIRMED) : problem;
      }
    });

  const changeHands = (method, body) =>
    attempt(async () => {
      try {
        await api.json(`${sessionPath(id)}/takeover`, body, { method });
      } catch (problem) {
        if (!problem.lost) throw problem;
        // If only the answer was lost, the session shows the change.
        const { handover } = await api.json(`${sessionPath(id)}?select=handover`);
        if (method === "POST" ? !handover?.taken_by_you : handover) throw problem;
      } finally {
        onHandover();
      }
    });

  function handBack(event) {
    event.preventDefault();
    changeHands("DELETE", { note: draft.note });
  }

  const handBackForm = () =>
    html`<details>
      <summary>Hand back…</summary>
      <form class="stack" @submit=${handBack}>
        <p class="muted">
          The assistant answers again, and effects that have not begun are withdrawn. It is told your note, and may
          repeat it to the user.
        </p>
        <div class="buttons">
          <input
            aria-label="Note for the assistant"
            placeholder="What you did (optional)"
            maxlength="500"
            dir="auto"
            .value=${live(draft.note)}
            @input=${(event) => (draft.note = event.target.value)}
          />
          <button ?disabled=${busy}>Hand back</button>
        </div>
      </form>
    </details>`;

  function controls({ handover }) {
    if (!handover) return html`<p class="note">This conversation is with the assistant.</p>`;
    if (handover.taken_by_you) {
      const options = { onSend: post, busy: busy || Boolean(followed.error), label: "Reply" };
      return [handBackForm(), composer(draft, { ...options, placeholder: "Write to the user" })];
    }
    if (handover.taken_by) {
      return html`<p class="note">
          <bdi>${handover.taken_by}</bdi> has this conversation. Only they or an operator can hand it back.
        </p>
        ${handBackForm()}`;
    }
    return html`<div class="spread">
      <span class="muted">Waiting since ${time(handover.since)}</span>
      <button class="primary" ?disabled=${busy} @click=${() => changeHands("POST", {})}>Take over</button>
    </div>`;
  }

  function streamProblem() {
    if (followed.error.status !== 404) return failure(followed.error);
    return html`<p class="note">This conversation has been handed back, or is not yours to see.</p>`;
  }

  function draw() {
    const session = followed.ended ? null : followed.session;
    render(
      html`<div class="spread">
          <h2><bdi>${session ? (session.owner ?? "No owner") : "Conversation"}</bdi></h2>
          <a class="back" href=${link("handovers")}>Back to the queue</a>
        </div>
        <div class="transcript" tabindex="0">
          <div class="stack" role="log" aria-label="Conversation with the user">
            ${session ? followed.messages.map(message) : followed.error ? nothing : loading()}
          </div>
        </div>
        ${followed.error ? streamProblem() : nothing} ${error && session ? failure(error) : nothing}
        ${session ? controls(session) : nothing}`,
      element,
    );
  }

  draw();
  const toEnd = keepAtEnd(element.querySelector(".transcript"));
  return { element, close: followed.close };
}
