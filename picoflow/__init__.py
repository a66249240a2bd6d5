"""picoflow: multi-turn LLM conversations, each kept in one document that can be resumed and replayed."""

from picoflow.document.actions import Action, ApprovalRequest
from picoflow.document.cancellation import Cancellation
from picoflow.document.records import Actor, Attachment, Message, Usage
from picoflow.document.session import Session
from picoflow.document.waiting import Handover, Timer
from picoflow.engine import Engine, SyncEngine
from picoflow.errors import (
    NotAuthorized,
    PicoflowError,
    RequestInProgress,
    RewindRefused,
    SessionConflict,
    SessionEnded,
    SessionNotFound,
    StaleDecision,
    TurnCancelled,
    TurnFailed,
)
from picoflow.events import (
    Card,
    Done,
    Event,
    Failed,
    Reply,
    Restart,
    StepEntered,
    TextDelta,
    ToolFinished,
    ToolStarted,
)
from picoflow.flow.context import ActionContext, Context, Log, MemoryView
from picoflow.flow.flow import Flow
from picoflow.flow.functions import Approval, Effect, EffectFailed, Job, Tool
from picoflow.flow.hooks import NextModel, NextTool
from picoflow.flow.outcome import Outcome, Succeeded, Unsuccessful
from picoflow.flow.policies import Budget, Migration
from picoflow.flow.routes import Retry, Route, finish, goto, hand_over, say
from picoflow.flow.step import Step
from picoflow.flow.subflow import SubFlow
from picoflow.limits import Limits
from picoflow.models.protocol import Identity
from picoflow.runtime.validation import RunOptions

__all__ = [
    "Action",
    "ActionContext",
    "Actor",
    "Approval",
    "ApprovalRequest",
    "Attachment",
    "Budget",
    "Cancellation",
    "Card",
    "Context",
    "Done",
    "Effect",
    "EffectFailed",
    "Engine",
    "Event",
    "Failed",
    "Flow",
    "Handover",
    "Identity",
    "Job",
    "Limits",
    "Log",
    "MemoryView",
    "Message",
    "Migration",
    "NextModel",
    "NextTool",
    "NotAuthorized",
    "Outcome",
    "PicoflowError",
    "Reply",
    "RequestInProgress",
    "Restart",
    "Retry",
    "RewindRefused",
    "Route",
    "RunOptions",
    "Session",
    "SessionConflict",
    "SessionEnded",
    "SessionNotFound",
    "StaleDecision",
    "Step",
    "StepEntered",
    "SubFlow",
    "Succeeded",
    "SyncEngine",
    "TextDelta",
    "Timer",
    "Tool",
    "ToolFinished",
    "ToolStarted",
    "TurnCancelled",
    "TurnFailed",
    "Unsuccessful",
    "Usage",
    "finish",
    "goto",
    "hand_over",
    "say",
]
