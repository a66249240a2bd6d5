"""Amazon Bedrock's Converse API, whose streams are binary."""

import json
import re
import struct
import zlib

from tests.providers import claude
from tests.providers.script import Conversation, objects_in, pieces, require

_USAGE = {"inputTokens": 60, "cacheReadInputTokens": 40, "outputTokens": 20, "totalTokens": 120}
_METADATA = {"usage": _USAGE, "metrics": {"latencyMs": 1}}


def _unmarked(blocks):
    return [block for block in blocks if "cachePoint" not in block]


def _to_claude(block):
    require(len(block) == 1, "a block has more than one member")
    ((kind, value),) = block.items()
    if kind == "toolUse":
        return {"type": "tool_use", "id": value["toolUseId"], "name": value["name"], "input": value["input"]}
    if kind == "toolResult":
        return {"type": "tool_result", "tool_use_id": value["toolUseId"], "content": value["content"]}
    if kind == "reasoningContent":
        thought = value["reasoningText"]
        return {"type": "thinking", "thinking": thought["text"], "signature": thought.get("signature")}
    return {"type": kind, kind: value}


def _from_claude(block):
    if block["type"] == "tool_use":
        return {"toolUse": {"toolUseId": block["id"], "name": block["name"], "input": block["input"]}}
    if block["type"] == "thinking":
        thought = {"text": block["thinking"], "signature": block["signature"]}
        return {"reasoningContent": {"reasoningText": thought}}
    return {"text": block["text"]}


def _messages(request):
    messages = request.body["messages"]
    return [(each["role"], [_to_claude(block) for block in _unmarked(each["content"])]) for each in messages]


def _tools(request):
    return [tool["toolSpec"] for tool in _unmarked(request.body.get("toolConfig", {}).get("tools", []))]


def _setting(request):
    return [request.model, _unmarked(request.body.get("system", [])), _tools(request)]


def _forced(request):
    return request.body.get("toolConfig", {}).get("toolChoice", {}).get("tool", {}).get("name")


def _native_schema(request):
    text_format = request.body.get("outputConfig", {}).get("textFormat")
    return text_format and json.loads(text_format["structure"]["jsonSchema"]["schema"])


def check(request):
    messages, marks = _messages(request), sum("cachePoint" in each for each in objects_in(request.body))
    claude.check_messages(messages, bool(_tools(request)))
    require(
        all(block["text"].strip() for block in _unmarked(request.body.get("system", []))), "a text is empty"
    )
    require(marks <= 4, "there are over 4 cache marks")
    require(not marks or re.search("claude|nova", request.model), "this model takes no cache marks")
    for _, blocks in messages:
        kinds = {block["type"] for block in blocks}
        require("document" not in kinds or "text" in kinds, "a document has no text beside it")
        for block in blocks:
            if block["type"] in ("image", "document"):
                require(block[block["type"]]["source"].keys() <= {"bytes", "s3Location"}, "a source is a URL")
            if block["type"] == "tool_result":
                texts = [each["text"] for each in block["content"] if "text" in each]
                require(all(text.strip() for text in texts), "a text is empty")
                only_text = len(texts) == len(block["content"])
                require(only_text or re.search("claude|nova", request.model), "this model's results are text")
    names = [each["document"]["name"] for each in objects_in(request.body["messages"]) if "document" in each]
    require(len(set(names)) == len(names), "two documents have one name")
    for tool in _tools(request):
        require(tool["inputSchema"]["json"].get("type") == "object", "the schema's root is not an object")
        require(tool.get("description") != "", "a tool's description is empty")
        require("dummy" not in tool["name"], "LiteLLM added a dummy tool")
    if schema := _native_schema(request):
        claude.check_schema(schema)
    claude.check_thinking(_setting(request), messages)


def read(request):
    messages = _messages(request)
    forced = [tool["inputSchema"]["json"] for tool in _tools(request) if tool["name"] == _forced(request)]
    return Conversation(
        prompt="".join(block["text"] for block in _unmarked(request.body.get("system", []))),
        tools=[tool["name"] for tool in _tools(request)],
        lines=claude.lines(messages),
        schema=forced[0] if forced else _native_schema(request),
        items=claude.flattened(messages),
    )


def _answer(says, request):
    return claude.answer(says, _setting(request), _messages(request), _forced(request))


def reply(says, request):
    blocks, reason = _answer(says, request)
    message = {"role": "assistant", "content": [_from_claude(block) for block, _ in blocks]}
    return {"output": {"message": message}, "stopReason": reason, **_METADATA}


def stream(says, request):
    blocks, reason = _answer(says, request)
    events = [("messageStart", {"role": "assistant"})]
    for index, (block, source) in enumerate(blocks):
        place = {"contentBlockIndex": index}
        if block["type"] == "text":
            deltas = [{"text": piece} for piece in says.text_pieces]
        elif block["type"] == "thinking":
            deltas = [{"reasoningContent": {"text": piece}} for piece in pieces(source)]
            deltas.append({"reasoningContent": {"signature": block["signature"]}})
        else:
            start = {"toolUse": {"toolUseId": block["id"], "name": block["name"]}}
            events.append(("contentBlockStart", place | {"start": start}))
            deltas = [{"toolUse": {"input": piece}} for piece in pieces(source) or [""]]
        events += [("contentBlockDelta", place | {"delta": delta}) for delta in deltas]
        events.append(("contentBlockStop", place))
    ending = [("messageStop", {"stopReason": reason}), ("metadata", _METADATA)]
    return [_frame(*each) for each in (events[:-2] if says.cut else events + ending)]


def _frame(kind, data):
    """One message of an AWS event stream: two lengths, a checksum, headers, a payload and a checksum."""
    named = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in named.items()
    )
    payload = json.dumps(data).encode()
    lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = lengths + struct.pack(">I", zlib.crc32(lengths)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))


def error(fails):
    return {"message": fails.message}
