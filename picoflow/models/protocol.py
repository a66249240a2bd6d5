"""What the engine asks of a model, and what it expects back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from picoflow.document.records import Call, Message, Usage


@dataclass(frozen=True, kw_only=True)
class Identity:
    """Whose session this is. `context` is what the application gave when it was created."""

    session_id: str
    owner: str | None = None
    tenant: str | None = None
    context: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ToolSpec:
    """A tool, an effect or a job as a model sees it. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class ModelRequest(Identity):
    """One question to a model. Nothing in it may be changed."""

    step: str
    prompt: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    output: Mapping[str, Any] | None = None
    """The JSON Schema that the reply's text must fit, if the step has an `output`."""
    params: Mapping[str, Any] = field(default_factory=dict)
    on_text: Callable[[str], None] | None = None
    """Set when someone is watching: call it with each piece of the text as it arrives."""


@dataclass(frozen=True, kw_only=True)
class ModelReply:
    """A model's answer. It is complete unless `refused`, `cut_short` or `malformed` is set.

    The engine delivers only a complete reply, and runs only its calls. It counts the `usage` of every reply.
    """

    text: str = ""
    calls: Sequence[Call] = ()
    usage: Usage = field(default_factory=lambda: Usage(calls=1, cost=None))
    refused: bool = False
    """The model or its provider declined to answer. The engine asks the fallback."""
    cut_short: bool = False
    """The reply reached a limit, such as that on tokens, before its end. The engine asks the fallback."""
    malformed: bool = False
    """The provider could not make a reply of what the model wrote. The engine asks again."""
    provider_data: Any = None
    """JSON that is stored with the message, for the same provider to get back."""


class Model(Protocol):
    """Anything that can answer a `ModelRequest`. The engine does the retrying and keeps the deadline."""

    @property
    def name(self) -> str:
        """What the journal calls this model."""

    async def reply(self, request: ModelRequest) -> ModelReply:
        """Answer once, or raise `ModelError`."""
