"""OpenAI's Responses API."""

import json
import re

from tests.providers import openai_chat
from tests.providers.script import Conversation, event, is_json_object, objects_in, pieces, require, sign

_INPUT = {"input_text", "input_image", "input_file"}
_OUTPUT = {"output_text", "refusal"}
_USAGE = {
    "input_tokens": 100,
    "output_tokens": 20,
    "total_tokens": 120,
    "input_tokens_details": {"cached_tokens": 40, "cache_write_tokens": 0},
    "output_tokens_details": {"reasoning_tokens": 5},
}

error = openai_chat.error


def check(request):
    items, waiting, seen = request.body["input"], set(), set()
    require(not any("cache_control" in each for each in objects_in(items)), "an item has an unknown key")
    for item, following in zip(items, [*items[1:], {}], strict=True):
        kind = item.get("type", "message")
        if kind == "function_call":
            require(0 < len(item["call_id"]) <= 64, "a call's id is invalid")
            require(item["call_id"] not in seen, "a call's id is repeated")
            require(re.fullmatch(r"[\w-]{1,64}", item["name"], re.ASCII), "a name is invalid")
            require(is_json_object(item["arguments"]), "a call's arguments are not an object")
            seen.add(item["call_id"])
            waiting.add(item["call_id"])
        elif kind == "function_call_output":
            require(item["call_id"] in waiting, "a result has no call")
            waiting.remove(item["call_id"])
            parts = item["output"] if isinstance(item["output"], list) else ()
            require(all(part["type"] in _INPUT for part in parts), "a part's type does not fit a result")
        elif kind == "reasoning":
            require(item["encrypted_content"] == sign(request.model, item["id"]), "reasoning is not its own")
            follows = following.get("type") == "function_call" or following.get("role") == "assistant"
            require(follows, "reasoning lacks the item that followed it")
        else:
            require(not waiting or item["role"] == "assistant", "a call has no result")
            require(item["content"], "a message is empty")
            for part in item["content"] if isinstance(item["content"], list) else ():
                require(
                    part["type"] in (_OUTPUT if item["role"] == "assistant" else _INPUT),
                    "a part's type does not fit its role",
                )
                require(part.get("file_id", "file-").startswith("file-"), "a file's id is invalid")
                require(part.get("file_data", "data:").startswith("data:"), "a file's data is invalid")
    require(not waiting, "a call has no result")
    openai_chat.check_schema(read(request).schema)


def _text(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def read(request):
    body, lines = request.body, []
    prompt = body.get("instructions") or ""
    for item in body["input"]:
        if item.get("type") == "function_call":
            lines.append(("call", item["name"], json.loads(item["arguments"])))
        elif item.get("type") == "function_call_output":
            lines.append(("result", _text(item["output"])))
        elif item.get("role") == "system":
            prompt += _text(item["content"])
        elif "role" in item:
            lines.append((item["role"], _text(item["content"])))
    return Conversation(
        prompt=prompt,
        tools=[tool["name"] for tool in body.get("tools", ())],
        lines=lines,
        schema=body.get("text", {}).get("format", {}).get("schema"),
        items=body["input"],
    )


def reply(says, request):
    output, number = [], len(request.body["input"])
    if says.thinking:
        summary = [{"type": "summary_text", "text": says.thinking}]
        item = {"type": "reasoning", "id": f"rs_{number}", "summary": summary}
        output.append(item | {"encrypted_content": sign(request.model, item["id"])})
    if says.text or says.refusal or not (says.calls or says.stop):
        part = {"type": "output_text", "text": says.text, "annotations": []}
        content = [{"type": "refusal", "refusal": says.refusal} if says.refusal else part]
        item = {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": content}
        output.append(item | {"status": "incomplete" if says.stop else "completed"})
    for index, (call_id, name, arguments) in enumerate(says.calls):
        item = {"type": "function_call", "id": f"fc_{number}_{index}", "status": "completed"}
        output.append(item | {"call_id": call_id, "name": name, "arguments": arguments})
    return {
        "id": "resp_1",
        "object": "response",
        "created_at": 1,
        "model": request.model,
        "status": "incomplete" if says.stop else "completed",
        "incomplete_details": {"reason": says.stop} if says.stop else None,
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": _USAGE,
    }


def stream(says, request):
    whole = reply(says, request)
    begun = whole | {"status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
    events = [("created", {"response": begun})]
    for index, item in enumerate(whole["output"]):
        blank = {key: type(item[key])() for key in ("content", "summary", "arguments") if key in item}
        events.append(("output_item.added", {"output_index": index, "item": item | blank}))
        place = {"output_index": index, "item_id": item["id"]}
        events += [(kind, place | data) for kind, data in _item_events(item, says)]
        events.append(("output_item.done", {"output_index": index, "item": item}))
    events = events[:-3] if says.cut else [*events, (whole["status"], {"response": whole})]
    return [
        event({"type": f"response.{kind}", "sequence_number": number, **data}, f"response.{kind}")
        for number, (kind, data) in enumerate(events)
    ]


def _item_events(item, says):
    if item["type"] == "function_call":
        yield from (("function_call_arguments.delta", {"delta": p}) for p in pieces(item["arguments"]))
        yield "function_call_arguments.done", {"name": item["name"], "arguments": item["arguments"]}
    elif item["type"] == "reasoning":
        yield "reasoning_summary_text.delta", {"summary_index": 0, "delta": says.thinking}
    else:
        (part,) = item["content"]
        key, place = "refusal" if says.refusal else "text", {"content_index": 0, "logprobs": []}
        yield "content_part.added", place | {"part": part | {key: ""}}
        for piece in pieces(says.refusal) if says.refusal else says.text_pieces:
            yield f"{part['type']}.delta", place | {"delta": piece}
        yield f"{part['type']}.done", place | {key: part[key]}
        yield "content_part.done", place | {"part": part}
