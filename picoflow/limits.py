"""The bounds that an engine works within."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Bounds on one message, one turn, one document and one engine. Bytes are of UTF-8."""

    message_bytes: int = 1_000_000
    """A message with its attachments, an event's data, or a session's context."""
    result_bytes: int = 256_000
    """A tool's or an action's result. The model gets it cut; `ctx.call` raises."""
    document_bytes: int = 15_000_000
    """A stored session. Turns stop a sixteenth short of it, to leave room for outcomes and stops."""
    json_depth: int = 64
    model_calls: int = 50
    """Model calls for one message or event, with its nested steps and the outcomes that follow it."""
    actions: int = 100
    """Effects and jobs that one message or event leads to, through any number of outcomes."""
    step_moves: int = 50
    nesting: int = 8
    parallel: int = 8
    """Children of one `ctx.gather` that run at once."""
    reply_retries: int = 2
    """Times that a model is asked again after `output=` or `on_reply` turned its reply down."""
    turn_seconds: float = 300
    model_seconds: float = 90
    """One request to a model, from start to last chunk."""
    model_retries: int = 2
    reruns: int = 8
    """Times that a turn runs again after losing the revision check."""
    concurrency: int = 16
    """Sessions that `work()` handles at once, and jobs that run at once."""
    threads: int = 64
    """Sync tools that run at once. As many sync effects and jobs may run beside them."""
    cache_bytes: int = 128_000_000
    """Memory for loaded sessions. 0 turns the cache off."""
