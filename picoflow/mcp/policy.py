"""The author's word on a server's tools: which are offered, which only read, and who approves the rest."""

from collections.abc import Collection, Iterator, Mapping
from typing import Literal

from picoflow.errors import FlowError, suggest
from picoflow.flow.functions import Approval
from picoflow.flow.options import validate_flag, validate_list_of_names
from picoflow.flow.validation.functions import validate_approval_options
from picoflow.mcp.listing import ListedTool

ApprovalOption = Approval | Mapping[str, Approval | None] | None


class Policy:
    """Four of the options of `MCP`. Raises `FlowError` for a mistake in them."""

    def __init__(
        self,
        read_only: Collection[str],
        only: Collection[str] | None,
        trust_hints: bool,
        approval: ApprovalOption,
    ) -> None:
        validate_list_of_names(read_only, "read_only=")
        validate_list_of_names(() if only is None else only, "only=")
        validate_flag(trust_hints, "trust_hints=")
        self.only = None if only is None else frozenset(only)
        self._read_only, self._trust_hints = frozenset(read_only), trust_hints
        self._by_name = dict(approval) if isinstance(approval, Mapping) else None
        self._for_all = None if isinstance(approval, Mapping) else approval
        self._approved = frozenset(self._by_name or ())
        validate_list_of_names(self._approved, "the keys of approval=")
        for name, rule in [(None, self._for_all), *(self._by_name or {}).items()]:
            if rule is not None:
                validate_approval_options(rule, f'its tool "{name}"' if name else "each write")
        if both := self._read_only & self._approved:
            raise FlowError(f'"{min(both)}" is in both read_only= and approval=, and a read has no approval.')
        if self.only is not None and (unused := (self._read_only | self._approved) - self.only):
            raise FlowError(f'"{min(unused)}" is in read_only= or approval=, and only= leaves it out.')

    def kind_of(self, tool: ListedTool) -> Literal["read", "write"] | None:
        """Say what a tool is offered as, or None if it is not offered."""
        if self.only is not None and tool.name not in self.only:
            return None
        if tool.name in self._approved:  # The author's word outranks the server's hint.
            return "write"
        if tool.name in self._read_only or (self._trust_hints and tool.read_only):
            return "read"
        return "write" if self._by_name is None else None

    def approval_of(self, tool: str) -> Approval | None:
        return self._for_all if self._by_name is None else self._by_name.get(tool)

    def unknown_names(self, tools: Collection[str]) -> Iterator[str]:
        """Yield a sentence for each name in the options that is not among the server's `tools`."""
        known = [name for name in tools if name.isprintable()]
        options = {"only": self.only or (), "read_only": self._read_only, "approval": self._approved}
        for option, names in options.items():
            for name in sorted(set(names).difference(tools)):
                yield f"{option}= names {name!r}, and it has no such tool. {suggest(name, known)}"
