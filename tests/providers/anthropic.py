"""Anthropic's Messages API."""

from tests.providers import claude
from tests.providers.script import Conversation, event, objects_in, pieces, require

_BLOCKS = {"text", "image", "document", "thinking", "tool_use", "tool_result"}
_USAGE = {"input_tokens": 60, "cache_read_input_tokens": 40, "output_tokens": 20}
_ERRORS = {400: "invalid_request_error", 401: "authentication_error", 429: "rate_limit_error"}


def _unmarked(blocks):
    blocks = [{"type": "text", "text": blocks}] if isinstance(blocks, str) else blocks
    return [{key: value for key, value in block.items() if key != "cache_control"} for block in blocks]


def _messages(request):
    return [(message["role"], _unmarked(message["content"])) for message in request.body["messages"]]


def _setting(request):
    return [
        request.model,
        _unmarked(request.body.get("system", [])),
        _unmarked(request.body.get("tools", [])),
    ]


def _schema(body):
    return (body.get("output_config", {}).get("format") or body.get("output_format") or {}).get("schema")


def check(request):
    body, messages = request.body, _messages(request)
    require(body.get("max_tokens"), "max_tokens is missing")
    require(
        all(each.keys() == {"role", "content"} for each in body["messages"]), "a message has an unknown key"
    )
    claude.check_messages(messages, bool(body.get("tools")))
    require(all(block["text"].strip() for block in _unmarked(body.get("system", []))), "a text is empty")
    require(sum("cache_control" in each for each in objects_in(body)) <= 4, "there are over 4 cache marks")
    for _, block in claude.flattened(messages):
        require(block["type"] in _BLOCKS, "a block's type is unknown")
        require(block.get("source", {}).get("file_id", "file_").startswith("file_"), "a file's id is invalid")
        inside = list(objects_in(block.get("content")))
        require(not any("cache_control" in each for each in inside), "a cache mark is inside a result")
    for tool in body.get("tools", ()):
        require(tool["input_schema"].get("type") == "object", "the schema's root is not an object")
        require("dummy" not in tool["name"], "LiteLLM added a dummy tool")
    if schema := _schema(body):
        claude.check_schema(schema)
    claude.check_thinking(_setting(request), messages)


def read(request):
    body, messages = request.body, _messages(request)
    forced = [tool["input_schema"] for tool in body.get("tools", ()) if tool["name"] == _forced(request)]
    return Conversation(
        prompt="".join(block["text"] for block in _unmarked(body.get("system", []))),
        tools=[tool["name"] for tool in body.get("tools", ())],
        lines=claude.lines(messages),
        schema=forced[0] if forced else _schema(body),
        items=claude.flattened(messages),
    )


def _forced(request):
    return request.body.get("tool_choice", {}).get("name")


def _answer(says, request):
    return claude.answer(says, _setting(request), _messages(request), _forced(request))


def reply(says, request):
    blocks, reason = _answer(says, request)
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": request.model, "usage": _USAGE}
    return head | {"content": [block for block, _ in blocks], "stop_reason": reason, "stop_sequence": None}


def stream(says, request):
    blocks, reason = _answer(says, request)
    begun = reply(says, request) | {
        "content": [],
        "stop_reason": None,
        "usage": _USAGE | {"output_tokens": 1},
    }
    events = [{"type": "message_start", "message": begun}]
    for index, (block, source) in enumerate(blocks):
        if block["type"] == "text":
            deltas = [{"type": "text_delta", "text": piece} for piece in says.text_pieces]
        elif block["type"] == "thinking":
            deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(source)]
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        else:
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in ["", *pieces(source)]]
        blank = {
            key: type(block[key])() for key in ("text", "thinking", "signature", "input") if key in block
        }
        events.append({"type": "content_block_start", "index": index, "content_block": block | blank})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    delta = {"stop_reason": reason, "stop_sequence": None}
    ending = [{"type": "message_delta", "delta": delta, "usage": _USAGE}, {"type": "message_stop"}]
    return [event(each, each["type"]) for each in (events[:-2] if says.cut else events + ending)]


def error(fails):
    return {
        "type": "error",
        "error": {"type": _ERRORS.get(fails.status, "api_error"), "message": fails.message},
    }
