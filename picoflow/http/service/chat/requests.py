"""What a chat client asks for, in no protocol's words."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import ValidationError

from picoflow.document.records import Attachment
from picoflow.errors import InvalidInput

_LONGEST_ID = 230
"""A message's id is stored within a request id, which has at most 256 characters."""

Intent = Literal["send", "edit", "regenerate", "unstated"]
"""Why a client sends a message that the session may have already.

- "send": it is new, or the same request again. Other content under a known id is a mistake.
- "edit": it replaces the message with its id, and all that followed.
- "regenerate": it is to be answered again.
- "unstated": it is an edit if its content has changed, and otherwise the same request again.
"""


@dataclass(frozen=True)
class ClientMessage:
    """The user's last message, under the id that the client knows it by."""

    id: str
    text: str
    attachments: tuple[Attachment, ...]
    intent: Intent
    unwanted_reply: str | None = None
    """With "regenerate", the id of the reply to replace. If it has been replaced, the request is a repeat."""

    def __post_init__(self) -> None:
        if not (0 < len(self.id) <= _LONGEST_ID and self.id.isprintable()):
            raise InvalidInput(f"A message's id must have 1 to {_LONGEST_ID} printable characters.")


@dataclass(frozen=True)
class Answer:
    """The user's answer to an approval.

    "dismiss" is a rejection from a client that must answer every approval before it can go on. So beside a
    message it is never refused, and it leaves an `in_chat` approval for that message to decide.
    """

    approval_id: str
    choice: Literal["approve", "reject", "dismiss"]
    note: str = ""
    args: Mapping[str, Any] | None = None
    """The arguments that the user approves. Those that differ from the approval's are corrections."""


@dataclass(frozen=True)
class ChatRequest:
    """With no message, the flow speaks first in a new conversation, and takes no new turn in any other."""

    message: ClientMessage | None = None
    answers: Sequence[Answer] = ()
    seen: int | None = None
    """If given, the revision up to which the client has the replies. It is sent those that it has missed."""
    showing: Collection[str] = ()
    """The ids of the approvals that the client is showing already, and must not be sent again."""
    opening: Intent | None = None
    """It is set if the client holds no messages, and so may have lost the flow's opening or seen it fail."""


def attachment_from(source: object, media_type: object, name: object) -> Attachment | None:
    """Return the attachment at a `data:`, `http:` or `https:` URL, or None if no model could be given it."""
    if not isinstance(source, str):
        return None
    content = {"url": source}
    if source.startswith("data:"):
        header, _, data = source.removeprefix("data:").partition(",")
        if not (header.endswith(";base64") and data):
            return None
        content, media_type = {"data": data}, media_type or header
    kind = str(media_type).partition(";")[0].strip()
    if kind.startswith(("audio/", "video/")):
        return None
    try:
        return Attachment.model_validate(content | {"media_type": kind, "name": name})
    except ValidationError:
        return None
