"""The objects that the runners of one engine share."""

from dataclasses import dataclass

from picoflow.concurrency import ThreadLimiter
from picoflow.runtime.config import EngineConfig
from picoflow.runtime.locks import SessionLocks
from picoflow.runtime.tasks import BackgroundTasks
from picoflow.sessions.repository import SessionRepository


@dataclass(frozen=True, kw_only=True)
class Services:
    """Only wiring. `Runtime` makes it, and it has no behaviour of its own."""

    config: EngineConfig
    repository: SessionRepository
    locks: SessionLocks
    tasks: BackgroundTasks
    tool_threads: ThreadLimiter
    action_threads: ThreadLimiter
    """These are apart from the tools' threads, so that stuck tools cannot keep effects from running."""
