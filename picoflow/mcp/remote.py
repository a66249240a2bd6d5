"""The three requests that are made of a server: list, read and write. A write is never repeated."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, TypeVar

from mcp import (
    Client,
    ConnectionClosedError,
    InputRequiredRoundsExceededError,
    MCPError,
    SessionNotFoundError,
    types,
)
from pydantic import ValidationError

from picoflow.errors import FlowError, ToolServerUnavailable
from picoflow.flow.functions import EffectFailed
from picoflow.flow.routes import Retry
from picoflow.mcp.address import Address
from picoflow.mcp.connection import Connection, Pool
from picoflow.mcp.results import error_words
from picoflow.models.protocol import Identity

T = TypeVar("T")

_MOST_PAGES = 200
_WANTS_INPUT = "The server asked for more input, which was declined."


class ErrorResult(Exception):
    """The server answered a write, and said that it went wrong."""


class NoResult(Exception):
    """A write was sent, and no result came back."""


class Remote:
    """A server, as any event loop reaches it. `seconds` bounds connecting and listing, and each read."""

    def __init__(self, name: str, address: Address, seconds: float) -> None:
        self._name, self._address, self._seconds = name, address, seconds
        self._pools: dict[asyncio.AbstractEventLoop, Pool] = {}

    async def tools(self, identity: Identity) -> list[types.Tool]:
        """List the tools that the server has now. Raises `ToolServerUnavailable`."""
        async with self._asked(identity, _all_tools, self._seconds) as (_, tools):
            return tools

    async def read(self, identity: Identity, tool: str, args: dict[str, Any]) -> types.CallToolResult:
        """Call a tool that changes nothing. Raises `Retry` with words for the model if that goes wrong."""

        async def call(client: Client) -> types.CallToolResult | Exception:
            try:
                return await client.call_tool(tool, args)
            except (ConnectionClosedError, SessionNotFoundError):
                raise
            except (MCPError, ValidationError, InputRequiredRoundsExceededError) as error:
                return error  # The server has answered, so the connection is sound.

        try:
            async with self._asked(identity, call, self._seconds, may_be_slow=True) as (connection, result):
                if isinstance(result, InputRequiredRoundsExceededError):
                    raise Retry(_WANTS_INPUT)
                if isinstance(result, Exception):
                    raise Retry(connection.explain(result))
                if result.is_error:
                    raise Retry(connection.masked(error_words(result)))
                return result
        except TimeoutError:
            raise Retry(f"The server gave no answer in {self._seconds:g} s.") from None

    async def write(
        self, identity: Identity, tool: str, args: dict[str, Any], check: Callable[[list[types.Tool]], None]
    ) -> types.CallToolResult:
        """Send a write once. It has no time limit here, so that the engine can record a late result.

        The tools are listed first, over the same connection, and given to `check`. That finds a dead
        connection while it is still certain that nothing was sent.

        Raises:
            EffectFailed: It was not sent.
            ErrorResult, NoResult: It was sent.
        """
        async with AsyncExitStack() as stack:
            try:
                # Half of the time, so that this ends before the engine calls the outcome unknown.
                asked = self._asked(identity, _all_tools, self._seconds / 2)
                connection, tools = await stack.enter_async_context(asked)
                check(tools)
                session = (await connection.client()).session
            except ToolServerUnavailable as error:
                raise EffectFailed(f"it was not sent. {error}") from None
            try:
                # `Client.call_tool` would send it again after a request for input or a header mismatch.
                result = await session.call_tool(tool, args, allow_input_required=True)
            except Exception as error:
                raise NoResult(connection.explain(error)) from None
            if not isinstance(result, types.CallToolResult):
                raise NoResult(_WANTS_INPUT)
            if result.is_error:
                raise ErrorResult(connection.masked(error_words(result)))
            return result

    async def disconnect(self) -> None:
        await self._pool().close()

    def unavailable(self, why: str) -> ToolServerUnavailable:
        return ToolServerUnavailable(f'MCP server "{self._name}" is unavailable: {why.rstrip(".")}.')

    @asynccontextmanager
    async def _asked(
        self,
        identity: Identity,
        ask: Callable[[Client], Awaitable[T]],
        seconds: float,
        *,
        may_be_slow: bool = False,
    ) -> AsyncIterator[tuple[Connection, T]]:
        """Give the answer to a request that is safe to repeat, and the connection that it came over.

        If an open connection fails, a new one is tried once. With `may_be_slow`, running out of time on an
        open connection is no fault of the connection, and raises `TimeoutError`.
        """
        pool, deadline = self._pool(), asyncio.get_running_loop().time() + seconds
        try:
            async with asyncio.timeout_at(deadline):
                headers = await self._address.headers_for(identity)
        except (FlowError, TimeoutError) as error:
            why = str(error) or f"its headers= function took over {seconds:g} s."
            raise self.unavailable(why) from error
        for last_try in (False, True):
            with pool.use(headers) as connection:
                clock = asyncio.timeout_at(deadline)
                try:
                    async with clock:
                        answer = await ask(await connection.client())
                except Exception as error:
                    if clock.expired() and may_be_slow and connection.was_opened:
                        raise
                    pool.retire(connection)
                    if clock.expired():
                        raise self.unavailable(f"it gave no answer in {seconds:g} s.") from None
                    if last_try or not connection.was_opened:
                        raise self.unavailable(connection.explain(error)) from None
                else:
                    yield connection, answer
                    return

    def _pool(self) -> Pool:
        """Return the running loop's pool. Each loop touches only its own, so threads need no lock."""
        loop = asyncio.get_running_loop()
        if loop not in self._pools:
            for ended in [each for each in list(self._pools) if each.is_closed()]:
                self._pools.pop(ended, None)
            self._pools[loop] = Pool(self._address)
        return self._pools[loop]


async def _all_tools(client: Client) -> list[types.Tool]:
    tools, cursor = list[types.Tool](), None
    for _ in range(_MOST_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            return tools
    raise MCPError(types.INTERNAL_ERROR, f"its list of tools has more than {_MOST_PAGES} pages.")
