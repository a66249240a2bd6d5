"""Validating what callers pass in. Each function returns the value in the form that the engine uses.

`what` is the argument's name, for the error.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypedDict, get_args

from pydantic import BaseModel

from picoflow.document.attachments import size_of_attachments
from picoflow.document.draft import random_id
from picoflow.document.head import Head
from picoflow.document.json_values import as_text, check_name, replace_surrogates, to_json_value
from picoflow.document.records import Actor, Attachment, Status
from picoflow.errors import InvalidInput, LimitExceeded, NotAuthorized, suggest
from picoflow.exception_log import logger
from picoflow.flow.flow import Flow
from picoflow.limits import Limits, attachment_allowance
from picoflow.models.protocol import Identity
from picoflow.models.transcript import Transcript, read_transcript
from picoflow.store import Query
from picoflow.turn.triggers import SystemEvent, UserMessage


class RunOptions(TypedDict, total=False):
    """The keyword arguments of `Engine.run` and `Engine.stream`."""

    session_id: str | None
    """The session to carry on. A new id starts a session, and so does None, with a random id."""
    owner: str | None
    """The user's id. It is kept on a new session, and checked against an existing one."""
    tenant: str | None
    """The owner's organisation. It is kept and checked as `owner` is."""
    context: Mapping[str, Any] | None
    """JSON that a new session keeps for `ctx.context`. An existing session keeps the one that it has."""
    request_id: str | None
    """Makes the call safe to repeat: it returns the stored reply, or carries on from the last commit."""
    expected_revision: int | None
    """Refuse with `SessionConflict` unless the session is at this revision, where 0 means absent."""
    create: bool
    """False refuses a session that does not exist, with `SessionNotFound`."""
    attachments: Sequence[Attachment]
    """The images and files that come with the message."""
    history: Sequence[Mapping[str, Any] | BaseModel] | None
    """Earlier messages in OpenAI's chat format, with which a new session begins. Nothing in them runs, and
    `on_message` does not see them. An existing session refuses any history but the one that it began with.
    """
    deps: Any
    """What the tools that run within this call get as `ctx.deps`, in place of the engine's. It is never
    stored, so effects and jobs get the engine's.
    """


@dataclass(frozen=True)
class IncomingMessage:
    """The arguments of `Engine.run`, once they have been validated."""

    flow: Flow
    identity: Identity
    trigger: UserMessage
    request_id: str | None
    expected_revision: int | None
    may_create: bool
    deps: Any
    history: Transcript | None


def incoming_message(flow: Flow, text: str | None, options: RunOptions, limits: Limits) -> IncomingMessage:
    if unknown := options.keys() - RunOptions.__optional_keys__:
        hint = suggest(option := unknown.pop(), RunOptions.__optional_keys__)
        raise TypeError(f'run() and stream() have no option "{option}". {hint}')
    session_id = options.get("session_id")
    message = _user_message(text, options.get("attachments", ()), limits)
    if flow.on_busy == "merge" and message.text is not None:
        message = replace(message, merges=True)
    return IncomingMessage(
        flow=flow,
        identity=Identity(
            session_id=random_id() if session_id is None else check_name(session_id, "session_id"),
            owner=optional_name(options.get("owner"), "owner"),
            tenant=optional_name(options.get("tenant"), "tenant"),
            context=mapping(options.get("context"), "context", limits),
        ),
        trigger=message,
        request_id=optional_name(options.get("request_id"), "request_id"),
        expected_revision=options.get("expected_revision"),
        may_create=options.get("create", True),
        deps=options.get("deps"),
        history=None if (given := options.get("history")) is None else history(given, "history", limits),
    )


def history(value: object, what: str, limits: Limits) -> Transcript:
    transcript = read_transcript(value, what, limits)
    for message in transcript.messages:
        try:
            if message.role != "tool" or message.attachments:
                _user_message("" if message.role == "tool" else message.content, message.attachments, limits)
        except LimitExceeded as error:
            raise LimitExceeded(f"A message in {what} is too large. {error}") from None
    return transcript


def text(value: object, what: str, limit: int) -> str:
    if not isinstance(value, str):
        raise InvalidInput(f"{what} must be a string, not {type(value).__name__}.")
    if len(value) > limit or len((value := replace_surrogates(value)).encode()) > limit:
        raise LimitExceeded(f"{what} is over the limit of {limit:,} bytes.")
    return value


def short_text(value: object, what: str) -> str:
    """A note or a reason."""
    return text(value, what, 2_000)


def payload(value: Any, what: str, limits: Limits) -> Any:
    """Any value, as JSON within the limits on depth and size."""
    data = to_json_value(value, what, limits.json_depth)
    text(as_text(data), what, limits.message_bytes)
    return data


def mapping(value: object, what: str, limits: Limits) -> dict[str, Any]:
    if not isinstance(value, Mapping | None):
        raise InvalidInput(f"{what} must be a mapping.")
    return dict(payload(value, what, limits)) if value else {}


def optional_name(value: str | None, what: str) -> str | None:
    return None if value is None else check_name(value, what)


def actor(by: object) -> Actor:
    if not isinstance(by, Actor):
        raise InvalidInput('by must be an Actor, such as Actor("kim", roles=["supervisor"]).')
    return by.model_copy(deep=True)  # The session keeps it, and the caller may change its roles later.


def choice(value: Any, what: str, allowed: Sequence[str]) -> None:
    if value not in allowed:
        raise InvalidInput(f"{what} must be one of: {', '.join(allowed)}.")


def revision(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise InvalidInput(f"revision must be a whole number, not {type(value).__name__}.")
    return value


def seconds(value: object, what: str) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not value >= 0:  # NaN fails too.
        raise InvalidInput(f"{what} must be a number of seconds, 0 or more.")


def _user_message(value: str | None, attachments: Sequence[Attachment], limits: Limits) -> UserMessage:
    if not attachments:
        return UserMessage(None if value is None else text(value, "The message", limits.message_bytes))
    if not all(isinstance(each, Attachment) for each in attachments):
        raise InvalidInput("attachments must be a list of Attachment.")
    if any(each.same_as is not None for each in attachments):
        raise InvalidInput("An attachment's same_as belongs to stored sessions. Give its data or its url.")
    size = size_of_attachments(attachments)
    shared = limits.attachment_bytes is None and not attachment_allowance(limits)
    limit = limits.message_bytes if shared else attachment_allowance(limits)
    if size > limit:
        name = "message_bytes" if shared else "attachment_bytes"
        raise LimitExceeded(
            f"The attachments are over the limit of {limit:,} bytes (Limits.{name}). Use a URL."
        )
    room = limits.message_bytes - size if shared else limits.message_bytes
    return UserMessage(text(value or "", "The message", room), tuple(attachments))


def event(flows: Sequence[Flow], name: str, data: Any, limits: Limits) -> SystemEvent:
    """`flows` are those that the conversation is in, outermost first."""
    hooks = {event: hook for flow in flows for event, hook in flow.events.items()}
    if (hook := hooks.get(check_name(name, "The event's name"))) is None:
        raise InvalidInput(f'Flow "{flows[0].name}" has no event "{name}". {suggest(name, hooks)}')
    (data,) = hook.signature.bind([data], {}, limits.json_depth).values()
    data = payload(data, "data", limits)
    hook.signature.validate_data(data, f'The data of the event "{name}"')
    return SystemEvent(name, data)


def check_caller_identity(head: Head, flow: Flow, caller: Identity) -> None:
    """Refuse a caller who names another owner, tenant or flow than the session has."""
    if caller.owner not in (None, head.owner) or caller.tenant not in (None, head.tenant):
        raise NotAuthorized(f'Session "{head.id}" has another owner or tenant.')
    if head.flow != flow.name:
        raise InvalidInput(f'Session "{head.id}" is of flow "{head.flow}", not "{flow.name}".')
    if caller.context and caller.context != head.context:
        logger.warning(
            "session %s: the context= given is not the session's own, and is not used. A context is fixed "
            "when its session is created.",
            head.id,
        )


def query(search: Query) -> Query:
    choice(search.status or "running", "status", get_args(Status))
    if not isinstance(search.limit, int) or not 1 <= search.limit <= 1_000:
        raise InvalidInput("limit must be from 1 to 1,000.")
    if any(time and time.tzinfo is None for time in (search.updated_before, search.updated_after)):
        raise InvalidInput("A time to search by must have a time zone.")
    return search
