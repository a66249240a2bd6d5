"""The MCP server that the corpus was made with. A change to a tool's schema would block its stored action."""

import json
import sys

SCHEMA = {"type": "object", "properties": {"item": {"type": "string"}}, "required": ["item"]}
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "depot", "version": "1"}}
TOOLS = [{"name": name, "description": "A service.", "inputSchema": SCHEMA} for name in ("stock", "reserve")]


def answer(method, params):
    if method == "initialize":
        return {"result": HELLO}
    if method == "tools/list":
        return {"result": {"tools": TOOLS}}
    if method == "tools/call":
        text = f"{params['name']} {params['arguments']['item']}: done"
        return {"result": {"content": [{"type": "text", "text": text}]}}
    return {"error": {"code": -32601, "message": "No such method."}}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            reply = answer(request["method"], request.get("params"))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
