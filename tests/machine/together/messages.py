"""What became of each message in one session, going by what was said and not by the engine's own marks."""


def said_by_user(commit):
    return next((each for each in commit.messages if each.role == "user" and each.content), None)


def heard_by_model(commit):
    """Return the tags that the model was last shown in this commit, or None if it was not asked."""
    heard = None
    for message in commit.messages:
        if message.role == "assistant" and not message.hidden:
            if message.calls:
                heard = message.calls[0].args["heard"].split()
            elif message.content.startswith("heard"):
                heard = message.content.split()[1:]
    return heard


class Messages:
    """A stored message is "waiting", and ends as "answered", "failed" or "with a person"."""

    def __init__(self, breaches):
        self.breaches, self.fates = breaches, {}
        self.visible = set()  # the tags that a model may be shown
        self.visible_at = {}
        self.refused = set()
        self.just_answered, self.has_just_failed = [], False

    @property
    def waiting(self):
        return [tag for tag, fate in self.fates.items() if fate == "waiting"]

    def observe(self, head, commit):
        entry, message = commit.journal[0], said_by_user(commit)
        is_for_user = entry.kind == "answer" or any(each.role == "user" for each in commit.messages)
        was_stopped = entry.error is not None and entry.error.code == "turn_cancelled"
        self.just_answered = []
        self.has_just_failed = is_for_user and entry.error is not None and not was_stopped
        if self.has_just_failed and (entry.failed or entry.kind == "message"):
            self._close("failed")
        if message and not entry.failed:
            self._store(*message.content.split())
        elif is_for_user and entry.kind == "message" and not entry.failed:  # `on_error` answers it unread.
            self._store("", "", entry.request_id)
        has_spoken = any(each.role == "assistant" and not each.hidden for each in commit.messages)
        heard = None if entry.failed else heard_by_model(commit)
        if entry.kind in ("message", "answer") and has_spoken and not entry.failed:
            if heard is not None and set(self.waiting) - self.refused - set(heard):
                self.breaches.append("a turn answered some of the waiting messages and not the others")
            self.just_answered = self._close("answered")
        if heard is not None and (set(heard) - self.visible or len(set(heard)) < len(heard)):
            self.breaches.append(f"a model was shown a failed, waiting, rewound or repeated message: {heard}")
        if head.handover:
            self._close("with a person")
        if entry.kind in ("cancel", "rewind") or head.status != "running":
            self._close("failed")
        if entry.kind == "rewind":
            self.visible = set(self.visible_at[entry.input["revision"]])
        self.visible_at[entry.revision] = set(self.visible)

    def _store(self, verb, day, tag):
        if self.fates.pop(tag, "failed") != "failed":
            self.breaches.append(f"message {tag} was stored twice")
        self.fates[tag] = "waiting"
        if verb.startswith("refuse"):
            self.refused.add(tag)

    def _close(self, fate):
        closed = self.waiting
        self.fates |= dict.fromkeys(closed, fate)
        if fate != "failed":
            self.visible |= set(closed)
        return closed
