"""The flow that other processes load: a worker, and replay's sandbox, which is not told the address."""

import os

from picoflow import Approval
from picoflow.mcp import MCP
from tests.mcp.kit import desk


def build(url):
    rule = Approval(role="supervisor", editable=["amount"], summary=lambda amount: f"Refund {amount}?")
    return desk(MCP(url, read_only=["find"], approval=rule))


flow = build(os.environ.get("SHOP_URL", "http://shop.invalid/mcp"))
