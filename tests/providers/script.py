"""What a test tells a mock provider to answer, and what the five wire formats have in common.

Each format is a module with these functions:

- `check(request)` raises `Objection` if the provider would refuse the request;
- `read(request)` gives the request as a `Conversation`;
- `reply(says, request)` gives the JSON of a whole reply, and `stream(says, request)` its frames;
- `error(fails)` gives the JSON of an error.

Every reply reports 100 input tokens, of which 40 were cached, and 20 output tokens.
"""

import base64
import hashlib
import json
from dataclasses import dataclass, field
from types import ModuleType


@dataclass
class Says:
    text: str = ""
    calls: list = field(default_factory=list)
    """Each is (id, name, arguments as text)."""
    thinking: str | None = None
    layout: str | None = None
    """The order of Claude's blocks, as in "thinking text thinking call". By default thinking comes first."""
    stop: str | None = None
    """The provider's own word for why the reply ended, if not the ordinary one."""
    refusal: str | None = None
    """The words of a refusal, which OpenAI's two formats keep apart from the text."""
    pieces: list | None = None
    """The text as a stream splits it. By default each piece has four characters."""
    cut: bool = False
    """The stream closes before the provider has said that the reply is over."""
    hangs: bool = False

    @property
    def text_pieces(self):
        return self.pieces or pieces(self.text)


@dataclass
class Fails:
    status: int
    headers: dict = field(default_factory=dict)
    message: str = "the provider quotes sk-test"
    code: str | None = None
    """OpenAI's name for the error."""
    retry_delay: str | None = None
    """Gemini's `RetryInfo`, such as "7s"."""


@dataclass
class Request:
    format: ModuleType
    model: str
    body: dict
    streamed: bool = False

    @property
    def conversation(self):
        return self.format.read(self)


@dataclass
class Conversation:
    """A request in terms that are the same for every format."""

    prompt: str
    tools: list
    """The names of the tools on offer."""
    lines: list
    """Each is ("user", text), ("assistant", text), ("call", name, arguments) or ("result", text)."""
    schema: dict | None
    """The output schema that the provider is asked to enforce."""
    items: list
    """The history as it is on the wire, without cache marks."""


class Objection(Exception):
    """The provider would answer this request with status 400."""


def require(condition, rule):
    if not condition:
        raise Objection(rule)


def pieces(text):
    return [text[start : start + 4] for start in range(0, len(text), 4)]


def sign(*signed):
    """A signature in base64. Like a real one, it has characters that are not allowed in a call's id."""
    digest = hashlib.sha256(json.dumps(signed, sort_keys=True).encode()).digest()
    return base64.b64encode(b"\xfb\xff\xfe" + digest).decode()


def event(data, name=None):
    """One server-sent event."""
    return ((f"event: {name}\n" if name else "") + f"data: {json.dumps(data)}\n\n").encode()


def objects_in(value):
    """Every JSON object inside a value, at any depth."""
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from objects_in(each)


def is_json_object(text):
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False
