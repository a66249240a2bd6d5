// The list of the user's conversations, the latest first.

import { sessionPath } from "../api.js";
import { html, nothing } from "../lit.js";
import { badge, empty, failure, link, loading, time } from "../parts.js";
import { unsent } from "./unsent.js";

const PAGE = 10;
const OPENING_MESSAGES = 5;

/** Start loading the list. Returns `{ items, next, error, busy, more() }`, where an item is a session's summary. */
export function loadEarlier(api, onChange) {
  const list = { items: [], next: null, error: null, busy: false, more };

  // A session whose messages cannot be read is listed all the same, and opening it tells why.
  async function withTitle(session) {
    const path = `${sessionPath(session.id)}/messages?limit=${OPENING_MESSAGES}`;
    const { items } = await api.json(path).catch(() => ({ items: [] }));
    return { ...session, title: items.find(({ role, text }) => role === "user" && text)?.text };
  }

  async function more() {
    if (list.busy) return;
    Object.assign(list, { busy: true, error: null });
    try {
      const query = new URLSearchParams({ limit: PAGE, ...(list.next && { cursor: list.next }) });
      const { items, next } = await api.json(`sessions?${query}`);
      list.items.push(...(await Promise.all(items.map(withTitle))));
      list.next = next;
    } catch (error) {
      list.error = error;
    }
    list.busy = false;
    onChange();
  }

  more();
  return list;
}

function row({ id, flow, title, status, pending, updated_at: updatedAt }) {
  const [waiting] = unsent.of({ sessionId: id });
  return html`<a class="card" href=${link("chat", id)}>
    <strong dir="auto">${title ?? waiting?.text ?? "No message yet"}</strong>
    <span class="muted">
      ${flow} · ${time(updatedAt)} ${status === "running" ? nothing : badge(status)}
      ${pending ? badge("pending", "awaiting approval") : nothing}
      ${waiting ? badge("failed", "unsent message") : nothing}
    </span>
  </a>`;
}

function rows({ items, next, error, busy, more }) {
  if (!items.length && !error) return busy ? loading() : empty("No earlier chats", "They will be listed here.");
  return html`${items.map(row)} ${error ? failure(error, more) : nothing}
  ${next && !error ? html`<button @click=${more}>Show older chats</button>` : nothing}`;
}

export const earlier = (list) =>
  html`<div class="earlier stack" role="region" aria-label="Earlier chats">${rows(list)}</div>`;
