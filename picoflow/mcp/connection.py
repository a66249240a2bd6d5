"""One connection to a server, and the pool that keeps an event loop's connections."""

import asyncio
import contextvars
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, TextIO, cast

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client
from pydantic import ValidationError

from picoflow.document.json_values import replace_surrogates, truncate
from picoflow.mcp.address import Address, Headers
from picoflow.mcp.log_filter import urls_hidden

MOST_KEPT = 32
"""How many connections a pool keeps. There are more only while more than that are in use at once."""
_LARGEST_EVENT = 32_000_000
"""The SDK's own limit of 1 MB would refuse a result that holds a photo."""


class Connection:
    """A client of the SDK. It must be opened and closed by one task, so it has a task of its own."""

    def __init__(self, address: Address, headers: Headers) -> None:
        self.users = 0
        self.was_opened = False
        self._address, self._headers = address, headers
        self._client: Client | None = None
        self._failure: Exception = ConnectionAbortedError()
        self._refused_with: int | None = None
        self._settled, self._scope = asyncio.Event(), anyio.CancelScope()
        # It outlives the turn that opens it, so it must not keep that turn's context.
        self.owner = asyncio.create_task(self._hold_open(), context=contextvars.Context())

    async def client(self) -> Client:
        """Wait until the connection is open, or raise what kept it from opening."""
        await self._settled.wait()
        if self._client is None:
            raise self._failure
        return self._client

    def close(self) -> None:
        """Begin to close. `owner` is done once that is over, and any child process has ended."""
        self._scope.cancel()

    def masked(self, words: str) -> str:
        """Make a server's words about an error fit to be stored."""
        return truncate(replace_surrogates(self._address.without_secrets(words, self._headers)), 1500)

    def explain(self, error: BaseException) -> str:
        """Say what went wrong. The text of a library's exception is left out, since it may quote the URL."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, MCPError):
            status = f" (the last response was HTTP {self._refused_with})" if self._refused_with else ""
            return self.masked(error.message) + status
        if isinstance(error, ValidationError):
            place = ".".join(map(str, error.errors()[0]["loc"]))
            return self.masked(f"its answer is not valid MCP, at {place}")
        return type(error).__name__

    async def _hold_open(self) -> None:
        try:
            with urls_hidden(), self._scope:
                async with Client(
                    self._transport(),
                    elicitation_callback=_decline,
                    cache=None,  # The check before a write must see today's tools.
                    validate_tool_results=False,  # A write that ran has succeeded, whatever it returned.
                ) as client:
                    self._client, self.was_opened = client, True
                    self._settled.set()
                    await anyio.sleep_forever()
        except Exception as error:
            self._failure = error
        finally:
            self._client = None
            self._settled.set()

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        address = self._address
        if address.url is None:
            child = StdioServerParameters(
                command=address.command[0], args=address.command[1:], env=address.env
            )
            # `sys.stderr` may have been replaced by something that a child process cannot write to.
            async with stdio_client(child, cast(TextIO, sys.__stderr__)) as streams:
                yield streams
            return
        hooks = {"response": [self._note_status]}
        async with (
            httpx2.AsyncClient(headers=self._headers, timeout=None, event_hooks=hooks) as http,
            streamable_http_client(
                str(address.url),
                http_client=http,
                max_sse_event_size=_LARGEST_EVENT,
                keep_open_on_network_error=True,  # Or else one failed request would end all the others.
            ) as streams,
        ):
            yield streams

    async def _note_status(self, response: httpx2.Response) -> None:
        """The SDK reports a 401 and a 503 in the same words."""
        if response.request.method == "POST":
            self._refused_with = response.status_code if response.is_error else None


async def _decline(context: Any, params: Any) -> types.ElicitResult:
    return types.ElicitResult(action="decline")


class Pool:
    """One event loop's connections to one server: one for each set of headers.

    A connection is never closed while it is in use, because that would cut short somebody's write.
    """

    def __init__(self, address: Address) -> None:
        self._address = address
        self._kept: dict[frozenset[tuple[str, str]], Connection] = {}
        """The connections that may be used again, with the least recently used first."""
        self._unfinished: set[Connection] = set()

    @contextmanager
    def use(self, headers: Headers) -> Iterator[Connection]:
        key = frozenset(headers.items())
        connection = self._kept.pop(key) if key in self._kept else self._open(headers)
        self._kept[key] = connection
        connection.users += 1
        if len(self._kept) > MOST_KEPT:
            self.retire(next(iter(self._kept.values())))
        try:
            with urls_hidden():
                yield connection
        finally:
            connection.users -= 1
            if self._kept.get(key) is not connection:
                self.retire(connection)

    def retire(self, connection: Connection) -> None:
        """Give this connection to nobody else, and close it when its last user has left."""
        self._kept = {key: each for key, each in self._kept.items() if each is not connection}
        if not connection.users:
            connection.close()

    async def close(self) -> None:
        """Retire every connection, and wait for those that no other engine is using to close."""
        for connection in list(self._unfinished):
            self.retire(connection)
        if closing := [each.owner for each in self._unfinished if not each.users]:
            await asyncio.wait(closing)

    def _open(self, headers: Headers) -> Connection:
        def forget(_: object) -> None:
            self._unfinished.discard(connection)
            self.retire(connection)

        connection = Connection(self._address, headers)
        self._unfinished.add(connection)
        connection.owner.add_done_callback(forget)
        return connection
