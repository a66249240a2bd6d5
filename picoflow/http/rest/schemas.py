"""The bodies and query strings that the REST routes take, and the pages that they return.

The names of the bodies and pages are published in the OpenAPI description, so clients depend on them.
"""

from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, Field, RootModel, StrictBool, StrictInt

from picoflow.actions import claims
from picoflow.document.records import Attachment, Record, Status
from picoflow.http.views import MessageView
from picoflow.store import Summary

Remark = Annotated[str, Field(max_length=500)]
PageSize = Annotated[int, Field(ge=1, le=200)]


class NoInput(Record):
    """The input of a route that takes no parameters."""


# Request bodies


class NewSession(Record):
    flow: str
    message: str | None = None
    attachments: list[Attachment] = []


class NewMessage(Record):
    message: str
    attachments: list[Attachment] = []


class EventData(RootModel[Any]):
    """Any JSON value. The flow's hook for the event validates it."""


class StopRequest(Record):
    reason: Remark = ""
    end: StrictBool = False


class Resolution(Record):
    resolution: claims.Resolution
    result: Any = None
    note: Remark = ""


class NewPost(Record):
    message: str


class HandBack(Record):
    note: Remark = Field(default="", description="What the model is told. The user does not see it.")


class Rewind(Record):
    revision: StrictInt = Field(ge=1)
    force: StrictBool = False


# Query strings


class SessionFilters(Record):
    flow: str | None = None
    status: Status | None = None
    owner: str | None = None
    pending_approval: bool = False
    has_errors: bool = False
    last_turn_failed: bool = False
    needs_operator: bool = False
    handed_over: bool = False
    updated_after: AwareDatetime | None = None
    updated_before: AwareDatetime | None = None
    cursor: str | None = Field(default=None, description="The `next` of the page before.")
    limit: PageSize = 50


class Selection(Record):
    select: str | None = Field(default=None, description="Dotted paths, separated by commas.")


class MessagePage(Record):
    cursor: int = Field(default=0, ge=0, description="The `next` of the page before.")
    limit: PageSize = 100


class EventOptions(Record):
    after: int | None = Field(default=None, ge=0, description="A revision. `Last-Event-ID` overrides it.")
    wait: float = Field(default=300, ge=0, le=300, description="Seconds until the stream ends.")


# Responses. The models inside them are in `views.py`, which every protocol shares.


class Sessions(Record):
    items: list[Summary]
    next: str | None


class Messages(Record):
    items: list[MessageView]
    next: int | None


class Health(Record):
    status: Literal["ok"] = "ok"


# The data of a turn's server-sent events. Each has the fields of the engine's event that users may see.


class TextEvent(Record):
    """The next piece of the reply's text."""

    text: str


class RestartEvent(Record):
    """The text and the cards that still stand. They replace all that the stream has sent so far."""

    text: str
    cards: list[Any]


class CardEvent(Record):
    """A card that the flow shows. It is provisional until the final event."""

    data: Any


class ToolEvent(Record):
    """A tool that is declared `visible` has been called."""

    id: str
    name: str
    args: dict[str, Any]


class ToolFinishedEvent(Record):
    """The call with this `id` has ended. Its result is never sent."""

    id: str
    name: str
    failed: bool
