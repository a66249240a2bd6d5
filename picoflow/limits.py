"""The bounds that an engine works within."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The bounds on one message, one turn, one document and one engine. Sizes are in bytes of UTF-8.

    engine = Engine([support], limits=Limits(turn_seconds=60))
    """

    message_bytes: int = 1_000_000
    """The largest size of a message's text, an event's data, or a session's context."""
    attachment_bytes: int | None = None
    """The largest size of a message's attachments in base64, which is a third more than the files' own.

    Left out, it is 8 MB, unless you set `message_bytes`, which then covers the text and attachments together.
    """
    result_bytes: int = 256_000
    """The largest result of a tool or an action. A model is shown a longer one cut; `ctx.call` raises."""
    document_bytes: int = 64_000_000
    """The largest stored session. Turns stop a sixteenth short, to leave room for outcomes and stops."""
    json_depth: int = 64
    """How deeply lists and objects may be nested in state, results and other JSON values."""
    model_calls: int = 50
    """The most model calls for one message or event, counting nested steps and the outcomes that follow."""
    actions: int = 100
    """The most effects and jobs that one message or event may lead to, through any number of outcomes."""
    step_moves: int = 50
    """The most times that one turn may move between steps."""
    nesting: int = 8
    """How deeply `ctx.run` may nest steps."""
    parallel: int = 8
    """How many children of one `ctx.gather` run at once."""
    reply_retries: int = 2
    """How many times a model is asked again after `output=` or `on_reply` has refused its reply."""
    turn_seconds: float = 300
    """The longest that one turn may run."""
    model_seconds: float = 90
    """The longest that one request to a model may take, from its start to its last chunk."""
    model_retries: int = 2
    """How many times a failed request is sent to the same model again, before the fallback is asked."""
    reruns: int = 8
    """How many times a turn runs again because another writer saved the session first."""
    concurrency: int = 16
    """How many sessions `Engine.work` handles at once, and also how many jobs run at once."""
    threads: int = 64
    """How many sync tools run at once. As many sync effects and jobs may run beside them."""
    cache_bytes: int = 128_000_000
    """How much memory is used to keep loaded sessions. 0 turns the cache off."""


def attachment_allowance(limits: Limits) -> int:
    """Return how many bytes a message's attachments may take beyond `message_bytes`, or 0 if they share
    it.
    """
    if limits.attachment_bytes is None:
        return 8_000_000 if limits.message_bytes == Limits.message_bytes else 0
    return limits.attachment_bytes
