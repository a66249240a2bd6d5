"""What a replay uses in place of the record, when it is asked to."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from picoflow.concurrency import ThreadLimiter
from picoflow.flow.callables import names_context
from picoflow.flow.step import Step
from picoflow.limits import Limits
from picoflow.models.protocol import ModelRequest
from picoflow.turn.io import ModelResult


@dataclass
class Substitutes:
    """The stubs, live tools and model that were named in the replay's options, ready to call."""

    stubs: Mapping[str, Callable[..., Any]]
    """The function to call in place of a tool, an effect or a job, by its name."""
    live: Sequence[str]
    """The names of the tools to run for real."""
    deps: Any
    """What tools get as `ctx.deps`."""
    ask: Callable[[Step, ModelRequest], Awaitable[ModelResult | None]]
    """Asks a real or offline model. It returns None when the recorded answer is to be used."""
    threads: ThreadLimiter = field(default_factory=lambda: ThreadLimiter(Limits().threads))

    def stub(self, name: str) -> Callable[..., Any]:
        """Return a stub as a function of `ctx` and the arguments, whether or not it takes `ctx` itself."""
        fn = self.stubs[name]
        names = list(inspect.signature(fn).parameters)
        return fn if names and names_context(names[0]) else lambda ctx, /, **args: fn(**args)
