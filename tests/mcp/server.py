"""A real MCP server that a test steers through the files of a folder: `server.py FOLDER [PORT]`.

`plan.json` says what it lists, and how each tool behaves. It appends all that it is asked to `seen.jsonl`.
"""

import json
import os
import signal
import sys
from pathlib import Path

import anyio
import uvicorn
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from starlette.datastructures import Headers
from starlette.responses import Response

FOLDER = Path(sys.argv[1])
QUESTION = {"message": "Sure?", "requested_schema": {"type": "object", "properties": {}}}


def plan():
    return json.loads((FOLDER / "plan.json").read_text())


def note(what, **more):
    with (FOLDER / "seen.jsonl").open("a") as file:
        file.write(json.dumps({"what": what, "pid": os.getpid(), **more}) + "\n")


async def while_held(name):
    while name in plan().get("held", ()):
        await anyio.sleep(0.02)


async def list_tools(ctx, params):
    note("list")
    await while_held("list")
    tools, size = plan()["tools"], plan().get("page", 1000)
    start = int(params.cursor) if params and params.cursor else 0
    more = start + size < len(tools) or plan().get("endless")
    page = [types.Tool.model_validate(tool) for tool in tools[start : start + size]]
    return types.ListToolsResult(
        tools=page, next_cursor=str(start + size) if more else None, ttl_ms=600_000, cache_scope="public"
    )


async def call_tool(ctx, params):
    headers = ctx.request.headers if ctx.request else {}
    key = headers.get("authorization") or os.environ.get("SHOP_KEY")
    note("call", tool=params.name, args=params.arguments, key=key, session=headers.get("mcp-session-id"))
    await while_held(params.name)
    match plan().get("does", {}).get(params.name):
        case "die":
            os.kill(os.getpid(), signal.SIGKILL)
        case "ask" if ctx.protocol_version < "2026":
            return text((await ctx.session.elicit_form(**QUESTION, related_request_id=ctx.request_id)).action)
        case "ask" if params.input_responses:
            return text(params.input_responses["sure"].action)
        case "ask" | "ask for ever":
            request = types.ElicitRequest(params=types.ElicitRequestFormParams(**QUESTION))
            return types.InputRequiredResult(input_requests={"sure": request})
        case {"code": code, "message": message}:
            raise MCPError(code, message)
        case dict(result):
            return types.CallToolResult.model_validate(result)
    return text(f"{params.name} done")


def text(words):
    return types.CallToolResult(content=[types.TextContent(text=words)])


server = Server("shop", on_list_tools=list_tools, on_call_tool=call_tool)


async def over_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


def over_http(port):
    inner = server.streamable_http_app()

    async def app(scope, receive, send):
        if scope["type"] == "http":
            scope = {**scope, "path": "/mcp"}  # Any path will do, so that a test can put a key in it.
            probing = Headers(scope=scope).get("mcp-method") == "server/discover"
            if scope["method"] == "DELETE":
                note("goodbye")
            if status := plan().get("status") or (probing and plan().get("legacy") and 400):
                return await Response(status_code=status)(scope, receive, send)
        return await inner(scope, receive, send)

    uvicorn.run(app, host="127.0.0.1", port=port, log_level="critical", timeout_graceful_shutdown=0)


note("start")
if sys.argv[2:]:
    over_http(int(sys.argv[2]))
else:
    anyio.run(over_stdio)
