"""What Claude asks of a request and how it answers, whether Anthropic or Bedrock serves it.

Blocks here have Anthropic's shape. The Bedrock mock translates to and from it.
"""

import json
import re

from tests.providers.script import objects_in, require, sign


def check_messages(messages, has_tools):
    """`messages` is a list of (role, blocks)."""
    roles = [role for role, _ in messages]
    require(roles == ["user", "assistant"] * (len(roles) // 2) + ["user"], "the roles do not alternate")
    waiting, seen = [], set()
    for _, blocks in messages:
        require(blocks, "a message is empty")
        require(all(b["text"].strip() for b in blocks if b["type"] == "text"), "a text is empty")
        require([b.get("tool_use_id") for b in blocks[: len(waiting)]] == waiting, "a call has no result")
        require(all(b["type"] != "tool_result" for b in blocks[len(waiting) :]), "a result has no call")
        waiting = []
        for call in (block for block in blocks if block["type"] == "tool_use"):
            require(has_tools, "there are calls and no tools")
            require(re.fullmatch(r"[\w-]{1,64}", call["id"], re.ASCII), "a call's id is invalid")
            require(call["id"] not in seen, "a call's id is repeated")
            require(re.fullmatch(r"[\w-]{1,64}", call["name"], re.ASCII), "a name is invalid")
            require(isinstance(call["input"], dict), "a call's arguments are not an object")
            seen.add(call["id"])
            waiting.append(call["id"])


def flattened(messages):
    return [(role, block) for role, blocks in messages for block in blocks]


def check_thinking(setting, messages):
    """A thinking block is bound to the setting (model, system and tools) and to every block before it."""
    blocks = flattened(messages)
    for index, (_, block) in enumerate(blocks):
        if block["type"] == "thinking":
            expected = sign(setting, blocks[:index], block["thinking"])
            require(block["signature"] == expected, "The block is bound to a different conversation")


def check_schema(schema):
    """The limits of Claude's structured outputs."""
    require(schema.get("type") == "object", "the schema's root is not an object")
    for part in objects_in(schema):
        closed = part.get("type") != "object" or part.get("additionalProperties") is False
        require(closed, "an object in the schema is open")

    def follow(part, path):
        for name in (each["$ref"].rpartition("/")[2] for each in objects_in(part) if "$ref" in each):
            require(name not in path, "the schema is recursive")
            follow(schema["$defs"][name], [*path, name])

    follow(schema, [])


def lines(messages):
    found = []
    for role, block in flattened(messages):
        if block["type"] == "text":
            found.append((role, block["text"]))
        elif block["type"] == "tool_use":
            found.append(("call", block["name"], block["input"]))
        elif block["type"] == "tool_result":
            content = block.get("content", "")
            found.append(("result", content if isinstance(content, str) else content[0]["text"]))
    return found


def answer(says, setting, messages, forced):
    """The reply's blocks, each with the text that a stream splits. A `forced` tool is all that it calls."""
    text, calls = says.text, list(says.calls)
    if forced:
        text, calls = "", [call for call in calls if call[1] == forced] or [("forced", forced, text or "{}")]
    usual = ["thinking"] * bool(says.thinking and not forced) + ["text"] * bool(text) + ["call"] * len(calls)
    before, blocks = flattened(messages), []
    for kind in says.layout.split() if says.layout else usual:
        if kind == "thinking":
            source = says.thinking
            block = {"type": "thinking", "thinking": source, "signature": sign(setting, before, source)}
        elif kind == "text":
            source, block = text, {"type": "text", "text": text}
        else:
            call_id, name, source = calls.pop(0)
            block = {"type": "tool_use", "id": call_id, "name": name, "input": json.loads(source or "{}")}
        before.append(("assistant", block))
        blocks.append((block, source))
    called = any(block["type"] == "tool_use" for block, _ in blocks)
    return blocks, says.stop or ("tool_use" if called else "end_turn")
