"""What requests may hold, and reading one into its model."""

import json
from difflib import get_close_matches
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AwareDatetime, BaseModel, Field, StrictBool, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request

from picoflow.actions import approvals, claims
from picoflow.document.head import Status
from picoflow.document.json_values import safe_error_summary, to_json_value, validator_messages
from picoflow.document.records import Attachment, Record
from picoflow.errors import InvalidInput, LimitExceeded
from picoflow.limits import Limits

M = TypeVar("M", bound=BaseModel)
Remark = Annotated[str, Field(max_length=500)]
PageSize = Annotated[int, Field(ge=1, le=200)]


class Nothing(Record):
    pass


class NewSession(Record):
    flow: str
    message: str | None = None
    attachments: list[Attachment] = []


class NewMessage(Record):
    message: str
    attachments: list[Attachment] = []


class StopRequest(Record):
    reason: Remark = ""
    end: StrictBool = False


class Decision(Record):
    decision: approvals.Decision
    note: Remark = ""
    args: dict[str, Any] | None = None
    bounds: dict[str, dict[Literal["min", "max", "in"], Any]] | None = None


class Resolution(Record):
    resolution: claims.Resolution
    result: Any = None
    note: Remark = ""


class SessionFilters(Record):
    flow: str | None = None
    status: Status | None = None
    owner: str | None = None
    pending_approval: bool = False
    has_errors: bool = False
    updated_after: AwareDatetime | None = None
    updated_before: AwareDatetime | None = None
    cursor: str | None = Field(default=None, description="The `next` of the page before.")
    limit: PageSize = 50


class Selection(Record):
    select: str | None = Field(default=None, description="Dotted paths, separated by commas.")


class MessagePage(Record):
    cursor: int = Field(default=0, ge=0, description="The `next` of the page before.")
    limit: PageSize = 100


class ApprovalPage(Record):
    limit: PageSize = 100


class EventOptions(Record):
    after: int | None = Field(default=None, ge=0, description="A revision. `Last-Event-ID` overrides it.")
    wait: float = Field(default=300, ge=0, le=300, description="Seconds until the stream ends.")


class DocumentOptions(Record):
    redact: bool = False
    revision: int | None = Field(default=None, ge=1)


async def read(request: Request, model: type[M], limits: Limits) -> M:
    """A POST's body, or else the query string."""
    if request.method == "POST":
        data = await _body(request, limits)
    else:
        # Other parameters may be the application's own, but a misspelled filter must not be ignored.
        for name in request.query_params.keys() - model.model_fields.keys():
            if meant := get_close_matches(name, model.model_fields, n=1):
                raise InvalidInput(f'There is no such parameter. Did you mean "{meant[0]}"?')
        data = {name: value for name, value in request.query_params.items() if name in model.model_fields}
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise InvalidInput(f"{safe_error_summary(error)} {validator_messages(error)}".strip()) from None


async def _body(request: Request, limits: Limits) -> Any:
    # A form on another site cannot send this type, which is what protects cookie-based logins.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "The Content-Type must be application/json.")
    limit, body = 3 * limits.message_bytes + 10_000, bytearray()  # escapes can triple a text's size
    too_large = LimitExceeded(f"The body is over the limit of {limit:,} bytes.")
    if whole_number(request.headers.get("content-length", "0"), "Content-Length") > limit:
        raise too_large
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise too_large
    try:
        data = json.loads(body or b"{}")
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"The body is not JSON: {error}") from None
    return to_json_value(data, "The body", limits.json_depth)


def whole_number(text: str, what: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise InvalidInput(f"{what} must be a whole number.")
    return int(text)
