"""`MCP`, which turns a server's listing into tools and effects."""

import json
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import lru_cache, partial
from typing import Any, Literal

from mcp import types

from picoflow.document.actions import Source
from picoflow.document.json_values import canonical
from picoflow.errors import FlowError, InvalidInput
from picoflow.flow.functions import DeclaredFunction, Effect, EffectFailed, Tool
from picoflow.flow.options import validate_duration
from picoflow.flow.servers import ToolServer
from picoflow.flow.validation.functions import validate_function
from picoflow.mcp.address import Address, Command, Headers, HeadersFunction
from picoflow.mcp.listing import LARGEST_LISTING, ListedTool, name_for_models, read_listing, write_listing
from picoflow.mcp.policy import ApprovalOption, Policy
from picoflow.mcp.remote import ErrorResult, Remote
from picoflow.mcp.results import value_of
from picoflow.models.protocol import Identity

_MOST_FOR_PROVIDERS = 128


class MCP(ToolServer):
    """An MCP server, whose tools a step offers when it lists this in `tools=`.

    Each tool is an effect, with a claim and any approval, unless you say that it only reads. Nothing is
    connected until a turn needs the server, and closing the engine disconnects it.

        crm = MCP("https://crm.example/mcp", read_only=["find"], approval=Approval(role="supervisor"))
        desk = flow.step("desk", prompt="...", tools=[crm])

    Args:
        server: The URL of a server that speaks streamable HTTP, or the command that starts one on stdio.
        read_only: The tools that change nothing, and so run inside the turn. Here and in `only` and
            `approval`, a name is the server's own, with no prefix.
        only: The tools to offer. None offers them all.
        trust_hints: Whether a tool that the server marks as read-only counts as one.
        approval: The approval that every write needs, or a mapping from a tool's name to its approval or to
            None. A write that a mapping leaves out is not offered.
        errors: What a write's error result means. Say "failed" only if the server then changed nothing.
        headers: For a URL, HTTP headers, or a function that returns them for a session's `Identity`. It may
            be async. A sync one runs on the event loop, so it must not block.
        env: For a command, environment variables. It inherits only a few, such as PATH and HOME.
        prefix: Text to put before each tool's name, such as "crm_".
        name: What sessions call the server. The default is the URL's host and port, or the program's name.
        timeout: How long it may take to connect and list the tools, and how long each call may take.

    Raises:
        FlowError: An option cannot be used.
    """

    def __init__(
        self,
        server: str | Command,
        *,
        read_only: Collection[str] = (),
        only: Collection[str] | None = None,
        trust_hints: bool = False,
        approval: ApprovalOption = None,
        errors: Literal["unknown", "failed"] = "unknown",
        headers: Headers | HeadersFunction | None = None,
        env: Mapping[str, str] | None = None,
        prefix: str = "",
        name: str | None = None,
        timeout: timedelta = timedelta(minutes=1),
    ) -> None:
        try:
            address = Address(server, headers, env)
            self._policy = Policy(read_only, only, trust_hints, approval)
            validate_duration(timeout, "timeout=")
            if errors not in ("unknown", "failed"):
                raise FlowError('errors= must be "unknown" or "failed".')
            if not (isinstance(prefix, str) and re.fullmatch(r"[\w-]{0,32}", prefix, re.ASCII)):
                raise FlowError('prefix= must be at most 32 letters, digits, "_" or "-".')
            if name is not None and not (
                isinstance(name, str) and name.isprintable() and 0 < len(name) <= 64
            ):
                raise FlowError("name= must be 1 to 64 printable characters.")
        except FlowError as error:
            raise FlowError(f"MCP: {error}") from None
        super().__init__(name or address.public_name)
        self._errors, self._prefix, self._timeout = errors, prefix, timeout
        self._remote = Remote(self.name, address, timeout.total_seconds())
        # Checking a schema takes milliseconds, and every turn asks for the same functions again.
        self._cached_functions = lru_cache(32)(self._make_functions)
        self._cached_effect = lru_cache(256)(self._make_effect)

    def __repr__(self) -> str:
        return f"<MCP server {self.name!r}>"

    async def _listing(self, identity: Identity) -> str:
        tools = await self._remote.tools(identity)
        for problem in self._policy.unknown_names({tool.name for tool in tools}):
            self._warn(problem)
        listing = write_listing(self.name, tools, self._policy.only)
        if len(listing) > LARGEST_LISTING:
            raise self._remote.unavailable("its list of tools is over 1 MB. Choose some with only=.")
        return listing

    def _functions(self, listing: str) -> Sequence[DeclaredFunction[..., Any]]:
        return self._cached_functions(listing)

    def _effect(self, name: str, source: Source) -> Effect[..., Any]:
        return self._cached_effect(name, source.server, source.tool, source.parameters)

    async def _disconnect(self) -> None:
        await self._remote.disconnect()

    def _make_functions(self, listing: str) -> list[DeclaredFunction[..., Any]]:
        # A replay may have another address, and so another name. Its proposals must match the recorded ones.
        server, tools = read_listing(listing)
        counts, functions = Counter(tool.name for tool in tools), list[DeclaredFunction[..., Any]]()
        # Of two that come to share a name the first is offered, so those that keep their own go first.
        for tool in sorted(tools, key=lambda tool: name_for_models(tool.name) != tool.name):
            if not (kind := self._policy.kind_of(tool)):
                continue
            try:
                if counts[tool.name] > 1:
                    raise FlowError("the server lists it more than once.")
                functions.append(self._make_function(server, tool, kind))
            except Exception as error:  # The schema is a stranger's, and one bad tool must not stop the rest.
                why = str(error) if isinstance(error, FlowError) else "its schema cannot be used."
                self._warn(f"its tool {tool.name!r} is not offered: {why!r}")
        if len(functions) > _MOST_FOR_PROVIDERS:
            self._warn(
                f"it has {len(functions)} tools, more than some providers take. Choose some with only=."
            )
        return functions

    def _make_function(self, server: str, tool: ListedTool, kind: str) -> DeclaredFunction[..., Any]:
        async def read(ctx: Any, /, **args: Any) -> Any:
            return value_of(await self._remote.read(_identity_of(ctx), tool.name, args), attach=True)

        name = name_for_models(self._prefix + tool.name)
        function: DeclaredFunction[..., Any] = (
            Tool(read, name)
            if kind == "read"
            else self._make_effect(name, server, tool.name, canonical(tool.parameters))
        )
        function.schema, function.description = tool.parameters, tool.description
        validate_function(function)
        with suppress(InvalidInput):
            function.signature.validate({})  # A schema that includes itself fails only when it is used.
        return function

    def _make_effect(self, name: str, server: str, tool: str, parameters: str) -> Effect[..., Any]:
        source = Source(server=server, tool=tool, parameters=parameters)
        require_unchanged = partial(self._require_unchanged, source)

        async def check(ctx: Any, /, **args: Any) -> None:
            require_unchanged(await self._remote.tools(_identity_of(ctx)))

        async def write(ctx: Any, /, **args: Any) -> Any:
            try:
                result = await self._remote.write(_identity_of(ctx), tool, args, require_unchanged)
            except ErrorResult as error:
                if self._errors == "failed":
                    raise EffectFailed(str(error)) from None
                raise
            return value_of(result, attach=False)

        effect = Effect[..., Any](write, name)
        effect.source, effect.schema, effect.checkers = source, json.loads(parameters), (check,)
        effect.timeout, effect.approval = self._timeout, self._policy.approval_of(tool)
        effect.declares_dependency = True
        return effect

    def _require_unchanged(self, source: Source, tools: list[types.Tool]) -> None:
        """Raise `EffectFailed` unless the server's tool is still the one that was proposed."""
        _, found = read_listing(write_listing(self.name, tools, [source.tool]))
        if not found:
            raise EffectFailed("the server no longer has this tool")
        if [canonical(tool.parameters) for tool in found] != [source.parameters]:
            raise EffectFailed("the server has changed this tool's schema since it was proposed")
        if self._policy.kind_of(found[0]) is None:
            raise EffectFailed("the flow no longer offers this tool")


def _identity_of(ctx: Any) -> Identity:
    return Identity(session_id=ctx.session_id, owner=ctx.owner, tenant=ctx.tenant, context=ctx.context)
