"""What happens in answer to a chat client's request. A `Failed` ends the events, and else an `Ended`."""

from dataclasses import dataclass
from typing import Literal

from picoflow.document.actions import ActionStatus
from picoflow.errors import PicoflowError
from picoflow.http.service.chat.history import ChatMessage
from picoflow.http.service.turns import TurnEvent
from picoflow.http.views import ApprovalView


@dataclass(frozen=True)
class Began:
    """The reply to a message follows. Its id is the same whenever that request is sent again."""

    reply_id: str
    type: Literal["began"] = "began"


@dataclass(frozen=True)
class Saved:
    """A whole message to the user, which was not streamed."""

    message: ChatMessage
    type: Literal["saved"] = "saved"


@dataclass(frozen=True)
class Asked:
    """An approval that is, or was, for this user to decide."""

    approval: ApprovalView
    status: ActionStatus
    """Its action's status, which is "proposed" while it waits for the answer."""
    type: Literal["asked"] = "asked"


@dataclass(frozen=True)
class Decided:
    """What became of an answer: the `status` of its action, or the `refusal` if it decided nothing."""

    approval_id: str
    status: ActionStatus | None = None
    refusal: PicoflowError | None = None
    type: Literal["decided"] = "decided"


@dataclass(frozen=True)
class Closed:
    """An approval that the client is showing waits no longer, though this request did not answer it."""

    approval_id: str
    status: ActionStatus
    type: Literal["closed"] = "closed"


@dataclass(frozen=True)
class Ended:
    """The request is done, and the client has been given the replies up to this revision."""

    revision: int
    type: Literal["ended"] = "ended"


ChatEvent = TurnEvent | Began | Saved | Asked | Decided | Closed | Ended
