// The sessions that wait for a person or are with one, the longest waiting first.

import { sessionPath } from "../api.js";

const POLL_MS = 3000;

/** Return `{ rows, error, refresh() }`, and call `onChange` when it changes. `rows` is null until it is known. */
export function watchQueue(api, onChange) {
  const queue = { rows: null, error: null, refresh };
  let latest = 0;

  async function summaries(cursor) {
    const page = await api.json(`sessions?${new URLSearchParams({ handed_over: true, limit: 200, ...cursor })}`);
    return page.next ? [...page.items, ...(await summaries({ cursor: page.next }))] : page.items;
  }

  // A summary does not say who has the session, so each one that has changed is asked.
  async function withHandover(summary) {
    const known = queue.rows?.find((row) => row.commit_id === summary.commit_id);
    const asked = () =>
      api.json(`${sessionPath(summary.id)}?select=handover`).catch((error) => {
        if (error.status !== 404) throw error; // It was handed back meanwhile.
      });
    return known ?? { ...summary, ...(await asked()) };
  }

  async function refresh() {
    const mine = ++latest;
    let found;
    try {
      const rows = (await Promise.all((await summaries()).map(withHandover))).filter((row) => row.handover);
      rows.sort((one, other) => new Date(one.handover.since) - new Date(other.handover.since));
      found = { rows, error: null };
    } catch (error) {
      found = { error, ...([401, 403].includes(error.status) && { rows: null }) };
    }
    if (mine === latest) onChange(Object.assign(queue, found));
  }

  async function poll() {
    if (!document.hidden) await refresh();
    setTimeout(poll, POLL_MS);
  }
  poll();
  return queue;
}
