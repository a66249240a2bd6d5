"""OpenAI's chat completions, with the stricter order of roles that Mistral asks of the same format."""

import json
import re

from tests.providers.script import Conversation, event, is_json_object, pieces, require

_KEYS = {"role", "content", "tool_calls", "tool_call_id"}
_USAGE = {
    "prompt_tokens": 100,
    "completion_tokens": 20,
    "total_tokens": 120,
    "prompt_tokens_details": {"cached_tokens": 40},
    "completion_tokens_details": {"reasoning_tokens": 5},
}


def check(request):
    body, waiting, seen, role = request.body, [], set(), None
    for message in body["messages"]:
        require(message.keys() <= _KEYS, "a message has an unknown key")
        require((role, message["role"]) != ("tool", "user"), "a user message follows a tool result")
        role = message["role"]
        if role == "tool":
            require(waiting and waiting.pop(0) == message["tool_call_id"], "a result has no call")
            require(isinstance(message["content"], str), "a result is not text")
            continue
        require(not waiting, "a call has no result")
        require(message.get("content") or message.get("tool_calls"), "a message is empty")
        for part in message["content"] if isinstance(message.get("content"), list) else ():
            _check_part(part)
        for call in message.get("tool_calls") or ():
            require(body.get("tools"), "there are calls and no tools")
            require(call.keys() == {"id", "type", "function"}, "a call has an unknown key")
            require(re.fullmatch(r"[\w-]{1,40}", call["id"], re.ASCII), "a call's id is invalid")
            require(call["id"] not in seen, "a call's id is repeated")
            require(re.fullmatch(r"[\w-]{1,64}", call["function"]["name"], re.ASCII), "a name is invalid")
            require(is_json_object(call["function"]["arguments"]), "a call's arguments are not an object")
            seen.add(call["id"])
            waiting.append(call["id"])
    require(not waiting, "a call has no result")
    require(role in ("user", "tool"), "the last message is the assistant's")
    check_schema(read(request).schema)


def _check_part(part):
    require(part.keys() == {"type", part["type"]}, "a part has an unknown key")
    if part["type"] == "file":
        file = part["file"]
        require(file.get("file_id", "file-").startswith("file-"), "a file's id is invalid")
        require(file.keys() <= {"file_id", "file_data", "filename"}, "a file has an unknown key")
        require("file_id" in file or file["file_data"].startswith("data:"), "a file's data is invalid")


def check_schema(schema):
    require(schema is None or schema.get("type") == "object", "the schema's root is not an object")


def read(request):
    body, lines = request.body, []
    for message in body["messages"]:
        content = message.get("content") or ""
        text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
        if message["role"] == "tool":
            lines.append(("result", text))
        elif text and message["role"] != "system":
            lines.append((message["role"], text))
        for call in message.get("tool_calls") or ():
            lines.append(("call", call["function"]["name"], json.loads(call["function"]["arguments"])))
    return Conversation(
        prompt="".join(message["content"] for message in body["messages"] if message["role"] == "system"),
        tools=[tool["function"]["name"] for tool in body.get("tools", ())],
        lines=lines,
        schema=body.get("response_format", {}).get("json_schema", {}).get("schema"),
        items=body["messages"],
    )


def _call(call_id, name, arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _reason(says):
    return says.stop or ("tool_calls" if says.calls else "stop")


def reply(says, request):
    message = {"role": "assistant", "content": says.text or None, "refusal": says.refusal}
    if says.calls:
        message["tool_calls"] = [_call(*call) for call in says.calls]
    choice = {"index": 0, "message": message, "finish_reason": _reason(says)}
    head = {"id": "r", "object": "chat.completion", "created": 1, "model": request.model}
    return head | {"choices": [choice], "usage": _USAGE}


def stream(says, request):
    deltas = [{"role": "assistant", "content": ""}]
    deltas += [{"content": piece} for piece in says.text_pieces]
    deltas += [{"refusal": piece} for piece in pieces(says.refusal or "")]
    for index, (call_id, name, _) in enumerate(says.calls):
        deltas.append({"tool_calls": [{"index": index, **_call(call_id, name, "")}]})
    # The arguments of several calls arrive mixed, and only the index tells them apart.
    fragments = [
        (n, i, piece) for i, call in enumerate(says.calls) for n, piece in enumerate(pieces(call[2]))
    ]
    for _, index, piece in sorted(fragments):
        deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    head = {"id": "r", "object": "chat.completion.chunk", "created": 1, "model": request.model}
    frames = [event(head | {"choices": [{"index": 0, "delta": delta}]}) for delta in deltas]
    if says.cut:
        return frames[:-1]
    frames.append(event(head | {"choices": [{"index": 0, "delta": {}, "finish_reason": _reason(says)}]}))
    if request.body.get("stream_options", {}).get("include_usage"):
        frames.append(event(head | {"choices": [], "usage": _USAGE}))
    return [*frames, b"data: [DONE]\n\n"]


def error(fails):
    kind = "invalid_request_error" if fails.status == 400 else "api_error"
    return {"error": {"message": fails.message, "type": kind, "param": None, "code": fails.code}}
