"""What each audience is shown. A field that is not listed here never leaves."""

from datetime import datetime
from itertools import islice
from typing import Any, Literal

from picoflow.actions.approvals import has_authority
from picoflow.document.actions import Action, ActionStatus, ApprovalRequest, ApprovalStatus
from picoflow.document.cancellation import Cancellation
from picoflow.document.head import Head, Status
from picoflow.document.records import Actor, Attachment, Record, Usage
from picoflow.document.snapshot import Snapshot
from picoflow.events import Reply
from picoflow.store import Summary


class ActionView(Record):
    id: str
    kind: Literal["effect", "job"]
    name: str
    status: ActionStatus
    held: bool

    @classmethod
    def of(cls, action: Action) -> "ActionView":
        return cls(**{name: getattr(action, name) for name in cls.model_fields})


class ApprovalView(Record):
    """`args` and `editable` are shown only to someone who may decide it."""

    id: str
    session_id: str
    action_id: str
    name: str
    status: ApprovalStatus
    role: str | None
    requested_at: datetime
    expires_at: datetime
    requested_by: str | None
    decidable: bool
    args: dict[str, Any] | None
    editable: list[str]

    @classmethod
    def of(cls, approval: ApprovalRequest, owner: str | None, actor: Actor) -> "ApprovalView":
        decidable = has_authority(owner, approval, actor)
        shown = {name: value for name, value in approval if name in cls.model_fields}
        hidden: dict[str, Any] = {} if decidable else {"args": None, "editable": []}
        return cls.model_validate(shown | hidden | {"decidable": decidable, "requested_by": owner})


class ReplyView(Record):
    """A reviewer is shown the action that they decided on, and nothing of the conversation."""

    text: str = ""
    data: Any = None
    session_id: str
    revision: int
    step: str | None = None
    status: Status | None = None
    usage: Usage | None = None
    approvals: list[ApprovalView] = []
    actions: list[ActionView]

    @classmethod
    def of(cls, reply: Reply, owner: str | None, actor: Actor) -> "ReplyView":
        return cls.model_validate(
            vars(reply)
            | {"approvals": [ApprovalView.of(each, owner, actor) for each in reply.approvals]}
            | {"actions": [ActionView.of(action) for action in reply.actions]}
        )


class MessageView(Record):
    number: int
    revision: int
    at: datetime
    role: str
    author: str
    text: str
    data: Any
    attachments: list[Attachment]
    failed: bool
    """Its turn failed or was cancelled, so the flow never took it in."""


def messages_since(
    snapshot: Snapshot, revision: int, *, start: int = 0, limit: int | None = None
) -> list[MessageView]:
    commits = map(
        snapshot.records_at, range(revision + 1, snapshot.revision + 1)
    )  # none is read past `limit`
    found = (
        MessageView(
            number=message.number,
            revision=message.revision,
            at=commit.journal[0].at,
            role=message.role,
            author=message.author,
            text=message.content,
            data=message.data,
            attachments=list(message.attachments),
            failed=message.hidden,
        )
        for commit in commits
        for message in commit.messages
        if message.number >= start and message.spoken
    )
    return list(islice(found, limit))


def cancellation_for(actor: Actor, cancellation: Cancellation) -> Cancellation:
    """An effect's raw result is for operators. The owner hears of it in the flow's own words."""
    return cancellation if "operator" in actor.roles else cancellation.model_copy(update={"receipts": {}})


class SessionView(Record):
    id: str
    flow: str
    owner: str | None
    status: Status
    step: str
    revision: int
    created_at: datetime
    updated_at: datetime
    usage: Usage
    approvals: list[ApprovalView]
    actions: list[ActionView]
    cancellation: Cancellation | None

    @classmethod
    def of(cls, head: Head, actor: Actor) -> "SessionView":
        return cls.model_validate(
            {name: value for name, value in head if name in cls.model_fields}
            | {"approvals": [ApprovalView.of(each, head.owner, actor) for each in head.approvals]}
            | {"actions": [ActionView.of(action) for action in head.actions]}
            | {"cancellation": cancellation_for(actor, Cancellation.of(head)) if head.stops else None}
        )


class Update(Record):
    """What has been committed since the event before."""

    session: SessionView
    messages: list[MessageView]


class Sessions(Record):
    items: list[Summary]
    next: str | None


class Messages(Record):
    items: list[MessageView]
    next: int | None


class Approvals(Record):
    items: list[ApprovalView]


class Health(Record):
    status: Literal["ok"] = "ok"
