// The view for people to whom conversations are handed over: the queue, beside one conversation.

import { html, nothing, render, repeat } from "../lit.js";
import { badge, empty, failure, link, loading, time } from "../parts.js";
import { conversation } from "./conversation.js";
import { watchQueue } from "./queue.js";

function holder({ taken_by: person, taken_by_you: isYours, role }) {
  if (person) return badge(isYours ? "confirmed" : "taken", isYours ? "with you" : `with ${person}`);
  return badge("pending", role ? `waits for: ${role}` : "waits");
}

export function handovers(api, { setCount }) {
  const element = Object.assign(document.createElement("section"), { className: "handovers" });
  const drafts = new Map();
  const queue = watchQueue(api, draw);
  let open = null;

  const row = ({ id, owner, flow, handover }) =>
    html`<a class="waiting" href=${link("handovers", id)} aria-current=${id === open?.id ? "true" : nothing}>
      <span class="spread"><strong><bdi>${owner ?? "No owner"}</bdi></strong>${holder(handover)}</span>
      <span class="muted">${flow} · since ${time(handover.since)}</span>
    </a>`;

  function list() {
    if (!queue.rows) return queue.error ? nothing : loading();
    if (queue.rows.length > 0) return repeat(queue.rows, ({ id }) => id, row);
    return empty("Nobody is waiting", "Conversations that are handed to your role appear here by themselves.");
  }

  function draw() {
    const isSignedOut = queue.error?.status === 401; // A stream that is already open does not notice that.
    setCount(queue.rows?.filter(({ handover }) => !handover.taken_by).length);
    const reading = isSignedOut ? null : open?.element;
    element.classList.toggle("reading", Boolean(reading));
    render(
      html`<aside aria-label="Queue">
          <h1>Handovers</h1>
          ${list()} ${queue.error ? failure(queue.error, queue.refresh) : nothing}
        </aside>
        ${reading ?? (queue.rows?.length ? empty("Choose a conversation") : nothing)}`,
      element,
    );
  }

  function shown(id) {
    if (id !== open?.id) {
      open?.close();
      if (id && !drafts.has(id)) drafts.set(id, { text: "", note: "", posted: null });
      open = id ? { id, ...conversation(api, id, drafts.get(id), queue.refresh) } : null;
    }
    draw();
    queue.refresh();
  }
  return { element, shown };
}
