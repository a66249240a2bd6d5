"""What the engine asks of a model, and what it expects back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from picoflow.document.records import Call, Message, Usage
from picoflow.errors import ModelRefused, ReplyCutShort, ReplyMalformed, TurnFailed


@dataclass(frozen=True, kw_only=True)
class Identity:
    """Which session this is and whose. It is fixed when the session is created."""

    session_id: str
    owner: str | None = None
    """The id of the user whose session it is."""
    tenant: str | None = None
    """The owner's organisation."""
    context: Mapping[str, Any] = field(default_factory=dict)
    """The JSON that the application passed as `context=`."""


@dataclass(frozen=True)
class ToolSpec:
    """A tool, an effect or a job as a model sees it. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class ModelRequest(Identity):
    """One request to a model, with the `Identity` of its session. A model must change nothing in it."""

    step: str
    """The name of the step that is asking."""
    prompt: str
    """The step's instructions, for the system message."""
    messages: Sequence[Message]
    """The history, oldest first. A message with the role "notice" is from the engine or the flow."""
    tools: Sequence[ToolSpec] = ()
    """The tools, effects and jobs that the model may call."""
    output: Mapping[str, Any] | None = None
    """The JSON Schema that the reply's text must fit, if the step has an `output`."""
    params: Mapping[str, Any] = field(default_factory=dict)
    """The `params` of the flow and the step, such as `temperature`."""
    on_text: Callable[[str], None] | None = None
    """If the reply is being streamed, a function to call with each piece of its text as it arrives."""


@dataclass(frozen=True, kw_only=True)
class ModelReply:
    """A model's answer. It is complete unless `refused`, `cut_short` or `malformed` is set.

    The engine uses the text and the calls of a complete reply only. It counts the `usage` of every reply.
    """

    text: str = ""
    calls: Sequence[Call] = ()
    """The calls of tools, effects and jobs that the model made, in order."""
    usage: Usage = field(default_factory=lambda: Usage(calls=1, cost=None))
    """The tokens and the cost of this request. By default the cost is unknown."""
    refused: bool = False
    """The model or its provider declined to answer. The engine asks the fallback."""
    cut_short: bool = False
    """The reply reached a limit, such as that on tokens, before its end. The engine asks the fallback."""
    malformed: bool = False
    """The provider could not make a reply of what the model wrote. The engine asks again."""
    provider_data: Any = None
    """JSON that is stored with the message, so that the same provider can be given it back later."""


def why_incomplete(reply: ModelReply, name: str) -> TurnFailed | None:
    """Why the reply cannot be delivered, or None if it is complete."""
    if reply.refused:
        return ModelRefused(f'Model "{name}" refused to answer.')
    if reply.cut_short:
        return ReplyCutShort(
            f'Model "{name}" reached a limit before the end of its reply. '
            "Raise max_tokens in the step's params, or show it less history."
        )
    if reply.malformed:
        return ReplyMalformed(f'Model "{name}" gave a malformed reply.')
    return None


class Model(Protocol):
    """Anything that can answer a `ModelRequest`. Implement this to use a provider without LiteLLM.

    The engine does the retrying and enforces the timeout, so a model need do neither.
    """

    @property
    def name(self) -> str:
        """The name under which the session's journal and traces record this model."""

    async def reply(self, request: ModelRequest) -> ModelReply:
        """Make one attempt to answer `request`. Raise `ModelError` if the attempt fails."""
