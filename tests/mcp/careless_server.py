"""A stdio server that sends what one built with the SDK would not. Its argument is its tools."""

import json
import sys

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "x", "version": "1"}}
RESULTS = {
    "initialize": HELLO,
    "tools/list": {"tools": json.loads(sys.argv[1])},
    "tools/call": {"content": 3},
}

for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = RESULTS.get(request["method"])
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "No such method."}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
