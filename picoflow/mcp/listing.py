"""A server's tools as a turn records them, and the names under which a model is offered them."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from mcp import types

from picoflow.document.json_values import digest, replace_surrogates

LARGEST_LISTING = 1_000_000
"""In characters. A listing is stored in each session, and sent with each request to a model."""


@dataclass(frozen=True)
class ListedTool:
    """One tool. Its fields are part of the stored format."""

    name: str
    description: str
    parameters: dict[str, Any]
    read_only: bool
    """Whether the server says that it changes nothing."""


def write_listing(server: str, tools: list[types.Tool], only: Collection[str] | None) -> str:
    """Return the listing as JSON. It is sorted, so that a server which shuffles its tools changes nothing."""
    listed = [
        ListedTool(
            name=tool.name,
            description=tool.description or tool.title or "",
            parameters=tool.input_schema,
            read_only=bool(tool.annotations and tool.annotations.read_only_hint),
        )
        for tool in sorted(tools, key=lambda tool: tool.name)
        if only is None or tool.name in only
    ]
    listing = {"server": server, "tools": [vars(tool) for tool in listed]}
    return replace_surrogates(json.dumps(listing, ensure_ascii=False, separators=(",", ":")))


def read_listing(text: str) -> tuple[str, list[ListedTool]]:
    """Return the name that the server had when it was listed, and its tools."""
    listing = json.loads(text)
    return listing["server"], [ListedTool(**tool) for tool in listing["tools"]]


def name_for_models(name: str) -> str:
    """Return a name that every provider accepts: at most 64 of a few characters, with no digit first."""
    safe = re.sub(r"[^\w-]|^(?=[\d-]|$)", "_", name, flags=re.ASCII)
    return safe if len(safe) <= 64 else f"{safe[:55]}_{digest(name)[:8]}"
