"""picoflow: multi-turn LLM conversations, each kept in one document that can be resumed and replayed."""

from picoflow.document.actions import Action, ApprovalRequest
from picoflow.document.cancellation import Cancellation
from picoflow.document.records import Actor, Attachment, Message, Usage
from picoflow.document.session import Session
from picoflow.engine import Engine
from picoflow.errors import (
    NotAuthorized,
    PicoflowError,
    RequestInProgress,
    SessionConflict,
    SessionEnded,
    SessionNotFound,
    StaleDecision,
    TurnCancelled,
    TurnFailed,
)
from picoflow.events import Event, Reply
from picoflow.flow.context import ActionContext, Context
from picoflow.flow.flow import Budget, Flow, Migration
from picoflow.flow.functions import Approval, EffectFailed
from picoflow.flow.outcome import Outcome
from picoflow.flow.routes import Retry, Route, finish, goto, say
from picoflow.limits import Limits
from picoflow.models.protocol import Identity

__all__ = [
    "Action",
    "ActionContext",
    "Actor",
    "Approval",
    "ApprovalRequest",
    "Attachment",
    "Budget",
    "Cancellation",
    "Context",
    "EffectFailed",
    "Engine",
    "Event",
    "Flow",
    "Identity",
    "Limits",
    "Message",
    "Migration",
    "NotAuthorized",
    "Outcome",
    "PicoflowError",
    "Reply",
    "RequestInProgress",
    "Retry",
    "Route",
    "Session",
    "SessionConflict",
    "SessionEnded",
    "SessionNotFound",
    "StaleDecision",
    "TurnCancelled",
    "TurnFailed",
    "Usage",
    "finish",
    "goto",
    "say",
]
