"""Every operation that HTTP offers, each with its authorisation.

A protocol module gets a `Service` and no engine, so it cannot skip a check or show more than a view holds. An
operation of several steps returns an object that is already authorised, which lets a protocol refuse with an
HTTP status before it begins to stream.
"""

from picoflow.http.service.context import RequestContext
from picoflow.http.service.feed import SessionFeed
from picoflow.http.service.operations import Service
from picoflow.http.service.turns import AuthorizedTurn, MessageOptions, TurnEvent

__all__ = [
    "AuthorizedTurn",
    "MessageOptions",
    "RequestContext",
    "Service",
    "SessionFeed",
    "TurnEvent",
]
