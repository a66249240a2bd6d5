"""A server of tools, as the engine needs to know it. `picoflow.mcp.MCP` is the one that is bundled."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import timedelta
from functools import lru_cache, partial
from typing import Any

from picoflow.document.actions import Action, Source
from picoflow.exception_log import logger
from picoflow.flow.functions import DeclaredFunction, Effect, EffectFailed
from picoflow.models.protocol import Identity


class ToolServer(ABC):
    """Something in a step's `tools=` whose tools and effects are known only once it is asked.

    A turn asks it for its *listing* and records the answer. The functions are made from the listing alone, so
    replay has the same ones with no server.
    """

    name: str
    """What stored actions call the server. It is unique in a flow."""

    def __init__(self, name: str) -> None:
        self.name = name
        # Every turn would find the same problems, and the cache has each of them logged once.
        self._warn = lru_cache(1024)(partial(logger.warning, 'MCP server "%s": %s', name))

    @abstractmethod
    async def _listing(self, identity: Identity) -> str:
        """Ask the server what it offers this session, as text. Raises `ToolServerUnavailable`."""

    @abstractmethod
    def _functions(self, listing: str) -> Sequence[DeclaredFunction[..., Any]]:
        """Return the tools and effects of a listing, with no I/O. Each effect has its `source` set."""

    @abstractmethod
    def _effect(self, name: str, source: Source) -> Effect[..., Any]:
        """Return the effect that runs a stored action, with no I/O.

        Its check refuses the action if the server's tool is no longer as `source` describes it.
        """

    @abstractmethod
    async def _disconnect(self) -> None:
        """Close the connections that belong to the running event loop. A later use opens them again."""


def effect_without_server(action: Action) -> Effect[..., Any]:
    """Return a stand-in for an action whose server the flow no longer lists. It blocks the action."""

    def refuse(ctx: Any, /, **args: Any) -> None:
        raise EffectFailed("the flow no longer has its server")

    effect = Effect[..., Any](refuse, action.name)
    effect.schema, effect.timeout, effect.checkers = {"type": "object"}, timedelta(minutes=1), (refuse,)
    return effect
