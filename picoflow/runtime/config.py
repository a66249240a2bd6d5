"""What an engine was built with."""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal

from picoflow.document.head import Head
from picoflow.errors import IncompatibleSession, InvalidInput
from picoflow.flow.flow import Flow
from picoflow.flow.validation.flows import FlowValidator
from picoflow.limits import Limits
from picoflow.models.protocol import Identity, Model

DepsFactory = Callable[[Identity], AbstractAsyncContextManager[Any]]


@dataclass(frozen=True, kw_only=True)
class EngineConfig:
    """The arguments of `Engine`, which describes each of them."""

    flows: Mapping[str, Flow]
    model: Model | str | None
    deps: Any
    deps_factory: DepsFactory | None
    dispatch: Literal["inline", "worker"]
    clock: Callable[[], datetime]
    limits: Limits

    @cached_property
    def validator(self) -> FlowValidator:
        """Finds the mistakes in a flow. It is asked before each call too, since a flow may gain
        declarations.
        """
        return FlowValidator(self.model)

    def now(self) -> datetime:
        """The clock's time, in UTC."""
        now = self.clock()
        if now.tzinfo is None:
            raise InvalidInput("The engine's clock must return a datetime with a time zone.")
        return now.astimezone(UTC)

    def flow_of(self, head: Head) -> Flow:
        if head.flow not in self.flows:
            raise IncompatibleSession(
                f'Session "{head.id}" is of flow "{head.flow}", which this engine lacks.'
            )
        return self.flows[head.flow]

    def open_deps(self, flow: Flow, identity: Identity) -> AbstractAsyncContextManager[Any]:
        """A context manager that gives `ctx.deps` for one turn or one action."""
        if self.deps_factory:
            return self.deps_factory(identity)
        if self.deps is not None:
            return nullcontext(self.deps)
        return nullcontext(
            next((each.deps for each in flow.with_inner_flows() if each.deps is not None), None)
        )
