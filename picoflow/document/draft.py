"""The next revision of a session, while it is being built."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from picoflow.document.action_index import ActionIndex
from picoflow.document.actions import Action
from picoflow.document.change import Change
from picoflow.document.commit import head_patch, new_prompts, pack_commit
from picoflow.document.failure import Failure
from picoflow.document.head import SCHEMA_VERSION, WHOLE_MEMORY, Head
from picoflow.document.history import NotLoaded
from picoflow.document.journal import (
    Closed,
    CommitRecords,
    JournalEntry,
    Kind,
    ModelCall,
    Reading,
    ToolCall,
    TurnResult,
    prompt_key,
)
from picoflow.document.json_values import digest
from picoflow.document.records import Actor, Attachment, Level, LogRecord, Message, Role, Usage, Visit
from picoflow.document.snapshot import Snapshot
from picoflow.exception_log import frames_of

# These lines are also stored in the session, so they are not printed unless the application sets up logging.
logger = logging.getLogger("picoflow.session")
logger.addHandler(logging.NullHandler())


def random_id() -> str:
    return os.urandom(16).hex()


@dataclass
class Draft:
    """The changes that will become the next commit, on top of the snapshot `base`.

    `head` is a shallow copy of the snapshot's. Assign new values to its fields, and never change a value in
    place, because the snapshot shares it. The other fields become those of the same name in `JournalEntry`
    and `CommitRecords`, where they are described.
    """

    base: Snapshot
    kind: Kind
    now: datetime
    """The time of the commit. Every deadline in it is computed from this one reading of the clock."""
    commit_id: str = field(default_factory=random_id)
    input: Any = None
    actor: Actor | None = None
    request_id: str | None = None
    follows: int | None = None
    dispatch: Literal["inline", "worker"] = "inline"
    result: TurnResult | None = None
    closed: Closed | None = None
    error: Failure | None = None
    trace_id: str | None = None
    messages: list[Message] = field(default_factory=list)
    sequence: list[Visit] = field(default_factory=list)
    logs: list[LogRecord] = field(default_factory=list)
    model_calls: list[ModelCall] = field(default_factory=list)
    tool_calls: list[ToolCall] = field(default_factory=list)
    readings: list[Reading] = field(default_factory=list)
    prompts: dict[str, str] = field(default_factory=dict)
    """Every prompt that the turn used. The commit stores those that are new."""
    reads_actions: bool = False
    """Whether flow code has asked for the closed actions."""
    head: Head = field(init=False)
    _missing: NotLoaded | None = None

    def __post_init__(self) -> None:
        self.reset_head()

    def reset_head(self) -> None:
        """Drop the changes to the head."""
        self.head, self.closed = self.base.head.model_copy(), None

    @property
    def revision(self) -> int:
        return self.base.revision + 1

    @property
    def actions(self) -> ActionIndex:
        return ActionIndex(self.head, self.base)

    def all_actions(self) -> list[Action]:
        """Return every action, for flow code. If that raises `NotLoaded`, the draft must not be committed."""
        self.reads_actions = True
        try:
            return self.actions.all()
        except NotLoaded as missing:
            self._missing = missing
            raise

    def raise_if_incomplete(self) -> None:
        """Raise again what `all_actions` raised, which the application's code may have caught."""
        if self._missing:
            raise self._missing

    def new_actions(self) -> list[Action]:
        """Return the actions that this commit proposes."""
        return self.actions.added_since(self.base.actions.action_count)

    @property
    def empty(self) -> bool:
        """Whether there is nothing worth committing."""
        return not (self.messages or self.logs or self.model_calls) and self.head == self.base.head

    def mark_continuation_of(self, revision: int | None) -> None:
        """Mark this commit as part of the call that began at `revision`."""
        if revision:
            self.follows, self.request_id = revision, self.base.entry_at(revision).request_id

    def derive_id(self, label: str) -> str:
        """Return an id for `label` that is as random as the commit's, and the same when the commit is
        replayed.
        """
        return digest(f"{self.commit_id}/{label}")[:32]

    def add_message(
        self, role: Role, content: str, author: str, memory: str, attachments: tuple[Attachment, ...] = ()
    ) -> None:
        """Add a message in a commit that runs no flow code. A turn adds its messages through its branches."""
        place = {
            "memory": memory,
            "number": self.base.next_message_number + len(self.messages),
            "revision": self.revision,
        }
        self.messages.append(
            Message.model_validate(
                {"role": role, "content": content, "author": author, "attachments": attachments, **place}
            )
        )

    def remember_prompt(self, text: str) -> str:
        """Return a prompt's key, and note its text for the commit."""
        for key, known in self.prompts.items():  # A turn's calls mostly share one, and hashing is slower.
            if known == text:
                return key
        self.prompts[key := prompt_key(text)] = text
        return key

    def log(self, level: Level, message: str, data: Any = None, *, step: str | None = None) -> None:
        """Add a line to the session's log, under `step` or else the current step."""
        step = step or self.head.step
        self.logs.append(
            LogRecord(level=level, message=message, data=data, step=step, revision=self.revision)
        )

    def log_engine_event(self, level: Level, message: str, frames: Sequence[str] = ()) -> None:
        """Log a line of the engine's own. It holds no user content, so it also goes to Python's `logging`."""
        self.log(level, message, {"frames": list(frames)} if frames else None)
        number = logging.getLevelNamesMapping().get(level.upper(), logging.DEBUG)
        logger.log(number, "session %s: %s", self.head.id, "\n  ".join([message, *frames]))

    def record_exception(self, what: str, error: BaseException) -> None:
        """Count an exception in the session's `errors` and log its frames, for an operator to find."""
        self.head.errors += 1
        self.log_engine_event("error", f"{what}: {type(error).__name__}.", frames_of(error))

    def build_commit(self) -> Change:
        """Return the new head and its records, packed and ready to save. It is always in the newest
        format.
        """
        head, commit = self._build(SCHEMA_VERSION)
        return pack_commit(self.base, head, commit, reads_actions=self.reads_actions)

    def build_whole_commit(self) -> Change:
        """Do as `build_commit` does without packing, for a session whose head is whole, as in a replay."""
        head, commit = self._build(self.head.schema_version)
        return Change(head, [commit])

    def _build(self, schema_version: int) -> tuple[Head, CommitRecords]:
        # The cache will keep this head, so nothing that holds the draft may reach it.
        head = self.head.model_copy(update={"schema_version": schema_version})
        if self.model_calls:
            head.usage = Usage.total([head.usage, *[call.usage for call in self.model_calls]])
        if names := [message.memory for message in self.messages if message.memory not in head.memories]:
            head.memories = head.memories | dict.fromkeys(names, WHOLE_MEMORY)
        changes = head_patch(self.base, head)
        head.revision, head.commit_id, head.updated_at = self.revision, self.commit_id, self.now
        entry = JournalEntry(
            revision=self.revision,
            commit_id=self.commit_id,
            at=self.now,
            kind=self.kind,
            input=self.input,
            actor=self.actor,
            request_id=self.request_id,
            follows=self.follows,
            result=self.result,
            error=self.error,
            dispatch=self.dispatch,
            model_calls=tuple(self.model_calls),
            tool_calls=tuple(self.tool_calls),
            readings=tuple(self.readings),
            prompts=new_prompts(self.base, self.prompts),
            trace_id=self.trace_id,
            patch=changes,
            closed=self.closed,
        )
        records = CommitRecords(
            journal=(entry,),
            messages=tuple(self.messages),
            sequence=tuple(self.sequence),
            logs=tuple(self.logs),
        )
        return head, records
