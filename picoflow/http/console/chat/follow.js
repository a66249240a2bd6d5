// One session and its messages, kept up to date from its `events` stream.

import { sessionPath } from "../api.js";

const FINAL_STATUSES = [401, 403, 404];
const PAUSE_MS = 1000;

/**
 * Return `{ session, messages, error, ended, close() }`, and call `onChange` with it whenever it changes.
 *
 * `session` is null until the first update. `error` is set while the stream is broken, and is cleared once it is
 * back. If the session is gone or may no longer be read, `ended` is true and that error stays.
 */
export function follow(api, sessionId, onChange) {
  const closing = new AbortController();
  const { signal } = closing;
  const followed = { session: null, messages: [], error: null, ended: false, close: () => closing.abort() };

  function change(fields) {
    if (!signal.aborted) onChange(Object.assign(followed, fields));
  }

  async function listen() {
    // After an error everything is read again. That always brings an update, which shows that the stream is back.
    let seen = followed.error ? 0 : (followed.session?.revision ?? 0);
    for await (const { data } of api.events(`${sessionPath(sessionId)}/events?after=${seen}`, { signal })) {
      const standing = followed.messages.filter(({ revision }) => revision <= (data.replaces_after ?? seen));
      seen = data.session.revision;
      change({ session: data.session, messages: [...standing, ...data.messages], error: null });
    }
  }

  async function keepListening() {
    while (!signal.aborted && !followed.ended) {
      await listen().catch((error) => change({ error, ended: FINAL_STATUSES.includes(error.status) }));
      await new Promise((resume) => setTimeout(resume, PAUSE_MS));
    }
  }

  keepListening();
  return followed;
}
