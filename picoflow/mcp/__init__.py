"""The tools of MCP servers, for a step's `tools=`. This needs the extra "mcp"."""

from picoflow.errors import MissingExtra

try:
    from mcp import Client  # noqa: F401 (version 1 of the SDK lacks it)
except ImportError:
    raise MissingExtra("mcp") from None

from picoflow.mcp.server import MCP

__all__ = ["MCP"]
