// What the browser remembers of a message until the session has taken it in. It outlasts a reload and a closed tab.
//
// An unsent message is `{ key, text, flow, sessionId, at, after, error }`. `key` is its idempotency key, and
// `sessionId` is null until the session exists. Its last try began after the revision `after`, and ended in `error` if
// that is known. Each has an entry of its own, so that two tabs do not overwrite each other's.

const PREFIX = "picoflow.unsent.";

export const unsent = {
  all: () =>
    Object.keys(localStorage)
      .filter((name) => name.startsWith(PREFIX))
      .map((name) => JSON.parse(localStorage.getItem(name)))
      .filter(Boolean) // Another tab may have just dropped it.
      .sort((one, other) => one.at - other.at),

  /** Those of a conversation, oldest first. */
  of: ({ flow, sessionId }) =>
    unsent.all().filter((each) => each.sessionId === sessionId && (sessionId !== null || each.flow === flow)),

  keep: (item) => localStorage.setItem(PREFIX + item.key, JSON.stringify(item)),

  drop: ({ key }) => localStorage.removeItem(PREFIX + key),
};

/** The idempotency key that creates a flow's next session. It stays the same until a try is known to have worked. */
export const startKey = {
  of: (flow) => (localStorage[`picoflow.start.${flow}`] ??= crypto.randomUUID()),
  spend: (flow) => localStorage.removeItem(`picoflow.start.${flow}`),
};
