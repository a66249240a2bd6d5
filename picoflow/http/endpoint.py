"""`Endpoint`, the form in which a protocol module describes a route to `app.py`."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import Response

from picoflow.http.service import Service

Handler = Callable[[Service, Request, Any], Awaitable[Response]]
"""Serves an authenticated request. Its last argument is the input, as the endpoint's `request_model`."""


@dataclass(frozen=True)
class Endpoint:
    """One method on one path. Routing, validation and the OpenAPI description all come from it."""

    method: Literal["GET", "POST", "DELETE"]
    path: str
    handler: Handler
    """In the OpenAPI description, its name is the operation's id and its docstring is the summary."""
    request_model: type[BaseModel]
    """The model of a POST's body, or of any other method's query string."""
    response_model: type[BaseModel] | None
    """The model of the JSON response, if there is one."""
    optional_body: bool = False
    """Whether a method other than POST also takes its input as a body, which keeps it out of access logs."""
    has_history: bool = False
    """Whether the body repeats the whole conversation, and so may be larger by the size of a session."""
    status: int = 200
    """The status of a successful response."""
    may_be_empty: bool = False
    """Whether it answers 204 when it has nothing to give."""
    headers: Sequence[str] = ()
    """The request headers that the handler reads."""
    streams: bool = False
    """Whether the response can be a stream of server-sent events."""
    events: Mapping[str, type[BaseModel]] = field(default_factory=dict)
    """The model of each such event's data, by the event's name, unless another standard describes them."""
    promised: bool = True
    """False for a route that is shaped for the console's pages, and may change with them in any release."""
