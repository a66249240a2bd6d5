"""Reading a request's body or query string into a model."""

import json
from difflib import get_close_matches
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request

from picoflow.document.json_values import safe_error_summary, to_json_value, validator_messages
from picoflow.errors import InvalidInput, LimitExceeded
from picoflow.limits import Limits, attachment_allowance

M = TypeVar("M", bound=BaseModel)


async def parse_input(
    request: Request, model: type[M], limits: Limits, *, optional_body: bool, has_history: bool
) -> M:
    """Validate a POST's body, or any other request's query string, as `model`.

    With `optional_body`, that other request may have a body instead. With `has_history`, a POST's body may
    also hold a whole conversation.

    Raises:
        InvalidInput: The input does not fit the model.
        LimitExceeded: The body is too large.
        HTTPException: The body is not JSON, or is not labelled as JSON.
    """
    history_bytes = limits.document_bytes if has_history else 0
    data = (
        await _read_json(request, limits, history_bytes)
        if request.method == "POST"
        else _read_query(request, model)
    )
    has_body = request.headers.get("content-length", "0") != "0" or "transfer-encoding" in request.headers
    if optional_body and has_body:
        if data:
            raise InvalidInput("Give the input in the body or in the query string, not in both.")
        data = await _read_json(request, limits)
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise InvalidInput(f"{safe_error_summary(error)} {validator_messages(error)}".strip()) from None


def whole_number(text: str, header: str) -> int:
    """Parse the value of a header, and raise `InvalidInput` unless it is a number that fits in 64 bits."""
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise InvalidInput(f"{header} must be a whole number.")
    return int(text)


def _read_query(request: Request, model: type[BaseModel]) -> dict[str, str]:
    # Other parameters may be the application's own, but a misspelled filter must not be ignored.
    for name in request.query_params.keys() - model.model_fields.keys():
        if meant := get_close_matches(name, model.model_fields, n=1):
            raise InvalidInput(f'There is no such parameter. Did you mean "{meant[0]}"?')
    return {name: value for name, value in request.query_params.items() if name in model.model_fields}


async def _read_json(request: Request, limits: Limits, history_bytes: int = 0) -> Any:
    # A form on another site cannot send this type, which is what protects cookie-based logins.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "The Content-Type must be application/json.")
    # Escapes can triple a text's size. In base64, only "/" is ever escaped, which is one character in 64.
    body = await _read_body(
        request, 3 * limits.message_bytes + attachment_allowance(limits) * 21 // 20 + history_bytes + 10_000
    )
    try:
        data = json.loads(body or b"{}")
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"The body is not JSON: {error}") from None
    return to_json_value(data, "The body", limits.json_depth)


async def _read_body(request: Request, limit: int) -> bytearray:
    # Starlette's `max_body_size` cannot do this. When Content-Length is over its limit, it replaces any
    # response with a plain-text 413, so the client would get no problem with the code "limit_exceeded".
    too_large = LimitExceeded(f"The body is over the limit of {limit:,} bytes.")
    if whole_number(request.headers.get("content-length", "0"), "Content-Length") > limit:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise too_large
    return body
