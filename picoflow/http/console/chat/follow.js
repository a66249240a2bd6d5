// One session and its messages, kept up to date from its `events` stream.

import { sessionPath } from "../api.js";

const FINAL_STATUSES = [401, 403, 404];
const PAUSE_MS = 1000;

/**
 * Return `{ session, messages, stops, error, ended, close() }`, and call `onChange` with it at each change.
 *
 * `session` is null until the first update. `error` is set while the stream is broken, and is cleared once it is
 * back. If the session is gone or may no longer be read, `ended` is true and that error stays.
 */
export function follow(api, sessionId, onChange) {
  const closing = new AbortController();
  const { signal } = closing;
  const close = () => closing.abort();
  const followed = { session: null, messages: [], stops: [], error: null, ended: false, close };

  function change(fields) {
    if (!signal.aborted) onChange(Object.assign(followed, fields));
  }

  async function listen() {
    // After an error everything is read again. That always brings an update, which shows that the stream is back.
    let seen = followed.error ? 0 : (followed.session?.revision ?? 0);
    for await (const { data } of api.events(`${sessionPath(sessionId)}/events?after=${seen}`, { signal })) {
      const stands = ({ revision }) => revision <= (data.replaces_after ?? seen);
      const updated = (name) => [...followed[name].filter(stands), ...data[name]];
      change({ session: data.session, messages: updated("messages"), stops: updated("stops"), error: null });
      seen = data.session.revision;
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
