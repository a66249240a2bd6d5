"""Each mock takes a good request, and refuses it once a rule is broken."""

import copy
import json

import httpx
import pytest

from tests.providers import Says, anthropic, bedrock, gemini, openai_chat, openai_responses, serve_provider
from tests.providers.script import Objection, Request, sign

OBJECT, ARRAY, URL = {"type": "object"}, {"type": "array"}, "https://files.example/a.pdf"
CLOSED = OBJECT | {"additionalProperties": False}
RECURSIVE = CLOSED | {"properties": {"a": {"$ref": "#/$defs/A"}}, "$defs": {"A": {"$ref": "#/$defs/A"}}}
GONE = object()


def chat_request():
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": ""},
    ]
    return Request(openai_chat, "m", {"messages": messages, "tools": [{"function": {"name": "f"}}]})


def responses_request():
    items = [
        {"role": "user", "content": "Hi"},
        {"type": "reasoning", "id": "rs", "encrypted_content": sign("m", "rs")},
        {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "a", "output": ""},
    ]
    return Request(openai_responses, "m", {"input": items})


SIGNED = Says("On it", [("a", "f", "{}")], thinking="Hm", layout="thinking text thinking call")


def anthropic_request():
    body = {"max_tokens": 9, "system": "Help.", "tools": [{"name": "f", "input_schema": dict(OBJECT)}]}
    request = Request(anthropic, "claude", body | {"messages": [{"role": "user", "content": "Hi"}]})
    request.body["messages"] += [
        {"role": "assistant", "content": anthropic.reply(SIGNED, request)["content"]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": ""}]},
    ]
    return request


def bedrock_request():
    tools = [{"toolSpec": {"name": "f", "inputSchema": {"json": dict(OBJECT)}}}]
    body = {"system": [{"text": "Help."}], "toolConfig": {"tools": tools}}
    request = Request(bedrock, "claude", body | {"messages": [{"role": "user", "content": [{"text": "Hi"}]}]})
    request.body["messages"] += [
        bedrock.reply(SIGNED, request)["output"]["message"],
        {"role": "user", "content": [{"toolResult": {"toolUseId": "a", "content": [{"text": "ok"}]}}]},
    ]
    return request


def gemini_request():
    contents = [
        {"role": "user", "parts": [{"text": "Hi"}]},
        {"role": "model", "parts": [{"functionCall": {"name": "f"}, "thoughtSignature": sign("gemini-3")}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "f", "response": {}}}]},
    ]
    return Request(gemini, "gemini-3", {"contents": contents, "tools": [{"functionDeclarations": []}]})


def old_gemini_request():
    request = gemini_request()
    del request.body["contents"][1]["parts"][0]["thoughtSignature"]
    return Request(gemini, "gemini-2.5-flash", request.body)


def llama_request():
    return Request(bedrock, "llama", {"messages": [{"role": "user", "content": [{"text": "Hi"}]}]})


def twice(items):
    return items + items


def thinking_first(blocks):
    return [blocks[index] for index in (0, 2, 1, 3)]


def bedrock_output(schema):
    return {"textFormat": {"structure": {"jsonSchema": {"schema": json.dumps(schema)}}}}


CLAUDES_RULES = [
    ("roles do not alternate", "messages.2", GONE),
    ("roles do not alternate", "messages.0.role", "assistant"),
    ("message is empty", "messages.0.content", []),
    ("text is empty", "messages.1.content.1.text", " "),
    ("result has no call", "messages.1.content.3", GONE),
    ("id is repeated", "messages.1.content", twice),
    ("different conversation", "messages.1.content", thinking_first),
    ("different conversation", "messages.1.content.0", GONE),
]
RULES = {
    chat_request: [
        ("unknown key", "messages.0.cache_control", {}),
        ("unknown key", "messages.1.tool_calls.0.provider_specific_fields", {}),
        ("unknown key", "messages.0.content", [{"type": "text", "text": "Hi", "cache_control": {}}]),
        ("user message follows a tool result", "messages", twice),
        ("result has no call", "messages.2.tool_call_id", "b"),
        ("result is not text", "messages.2.content", None),
        ("call has no result", "messages.2", GONE),
        ("call has no result", "messages.2", {"role": "user", "content": "Hi"}),
        ("message is empty", "messages.0.content", ""),
        ("calls and no tools", "tools", GONE),
        ("id is invalid", "messages.1.tool_calls.0.id", "a" * 41),
        ("id is repeated", "messages.1.tool_calls", twice),
        ("name is invalid", "messages.1.tool_calls.0.function.name", "no such!"),
        ("arguments are not an object", "messages.1.tool_calls.0.function.arguments", "{"),
        ("last message", "messages", lambda found: [*found, {"role": "assistant", "content": "Hi"}]),
        ("root is not an object", "response_format", {"json_schema": {"schema": ARRAY}}),
        ("file's id", "messages.0.content", [{"type": "file", "file": {"file_id": URL}}]),
        ("file's data", "messages.0.content", [{"type": "file", "file": {"file_data": URL}}]),
        ("file has an unknown key", "messages.0.content", [{"type": "file", "file": {"file_url": URL}}]),
    ],
    responses_request: [
        ("unknown key", "input.0.cache_control", {}),
        ("id is invalid", "input.2.call_id", "a" * 65),
        ("id is repeated", "input", twice),
        ("name is invalid", "input.2.name", "no such!"),
        ("arguments are not an object", "input.2.arguments", "[]"),
        ("result has no call", "input.3.call_id", "b"),
        ("call has no result", "input.3", GONE),
        ("call has no result", "input.3", {"role": "user", "content": "Hi"}),
        ("not its own", "input.1.encrypted_content", sign("another", "rs")),
        ("item that followed it", "input.2", GONE),
        ("message is empty", "input.0.content", []),
        ("does not fit its role", "input.0.content", [{"type": "output_text", "text": "Hi"}]),
        ("file's id", "input.0.content", [{"type": "input_file", "file_id": URL}]),
        ("file's data", "input.0.content", [{"type": "input_file", "file_data": URL}]),
        ("root is not an object", "text", {"format": {"schema": ARRAY}}),
    ],
    anthropic_request: [
        *CLAUDES_RULES,
        ("max_tokens", "max_tokens", GONE),
        ("unknown key", "messages.0.name", "ann"),
        ("call has no result", "messages.2.content", lambda found: [{"type": "text", "text": "Hi"}, *found]),
        ("calls and no tools", "tools", GONE),
        ("id is invalid", "messages.1.content.3.id", "a/b"),
        ("name is invalid", "messages.1.content.3.name", "no such!"),
        ("arguments are not an object", "messages.1.content.3.input", []),
        ("different conversation", "system", "Help more."),
        ("different conversation", "tools.0.description", "New"),
        ("different conversation", "messages.0.content", "Hello"),
        ("text is empty", "system", " "),
        (
            "over 4",
            "messages.2.content",
            lambda b: b + [{"type": "text", "text": "a", "cache_control": {}}] * 5,
        ),
        ("type is unknown", "messages.2.content", lambda found: [*found, {"type": "image_url"}]),
        ("file's id", "messages.2.content", lambda b: [*b, {"type": "document", "source": {"file_id": URL}}]),
        ("root is not an object", "tools.0.input_schema", ARRAY),
        ("dummy tool", "tools.0.name", "dummy_tool"),
        ("root is not an object", "output_format", {"schema": ARRAY}),
        ("is open", "output_format", {"schema": OBJECT}),
        ("recursive", "output_config", {"format": {"schema": RECURSIVE}}),
    ],
    bedrock_request: [
        *CLAUDES_RULES,
        ("more than one member", "messages.0.content.0.cachePoint2", {}),
        ("call has no result", "messages.2.content", [{"text": "Hi"}]),
        ("calls and no tools", "toolConfig", GONE),
        ("id is invalid", "messages.1.content.3.toolUse.toolUseId", "a" * 65),
        ("different conversation", "system.0.text", "Help more."),
        ("different conversation", "toolConfig.tools.0.toolSpec.description", "New"),
        ("different conversation", "messages.0.content.0.text", "Hello"),
        ("text is empty", "system.0.text", ""),
        ("text is empty", "messages.2.content.0.toolResult.content.0.text", ""),
        ("over 4", "system", lambda found: found + [{"cachePoint": {}}] * 5),
        ("no text beside it", "messages.2.content", lambda found: [*found, {"document": {}}]),
        (
            "source is a URL",
            "messages.2.content",
            lambda found: [*found, {"image": {"source": {"url": URL}}}],
        ),
        ("root is not an object", "toolConfig.tools.0.toolSpec.inputSchema.json", ARRAY),
        ("description is empty", "toolConfig.tools.0.toolSpec.description", ""),
        ("dummy tool", "toolConfig.tools.0.toolSpec.name", "dummy_tool"),
        ("recursive", "outputConfig", bedrock_output(RECURSIVE)),
    ],
    llama_request: [("no cache marks", "system", [{"cachePoint": {}}])],
    gemini_request: [
        ("role is unknown", "contents.1.role", "assistant"),
        ("first or last", "contents.2", GONE),
        ("message is empty", "contents.0.parts", []),
        ("text is empty", "contents.0.parts.0.text", ""),
        ("result has no call", "contents.1", GONE),
        ("call has no result", "contents.1.parts", twice),
        ("model's own", "contents", lambda c: [c[0], {"role": "model", "parts": [{"text": "a"}]}, *c[1:]]),
        ("file has no type", "contents.0.parts", [{"file_data": {"file_uri": URL}}]),
        ("not its own", "contents.1.parts.0.thoughtSignature", sign("another")),
        ("no signature", "contents.1.parts.0.thoughtSignature", GONE),
        ("ref is unknown", "generationConfig", {"response_schema": RECURSIVE}),
    ],
    old_gemini_request: [
        ("no response schema with tools", "generationConfig", {"response_mime_type": "application/json"})
    ],
}
"""For each good request: the objection, the path to change, and its new value or a function of the old."""


@pytest.mark.parametrize(
    ("build", "objection", "path", "value"),
    [
        pytest.param(build, *rule, id=f"{build.__name__}-{rule[0]}")
        for build in RULES
        for rule in RULES[build]
    ],
)
def test_a_broken_rule_is_refused(build, objection, path, value):
    request = build()
    request.format.check(request)
    *parents, last = [int(key) if key.isdigit() else key for key in path.split(".")]
    place = request.body
    for key in parents:
        place = place[key]
    if value is GONE:
        del place[last]
    else:
        place[last] = value(place[last]) if callable(value) else copy.deepcopy(value)
    with pytest.raises(Objection, match=objection):
        request.format.check(request)


def test_a_forced_tool_is_the_only_one_that_is_called():
    first, second = anthropic_request(), bedrock_request()
    first.body["tool_choice"] = {"type": "tool", "name": "json"}
    second.body["toolConfig"]["toolChoice"] = {"tool": {"name": "json"}}
    says = Says(calls=[("b", "f", "{}")])
    assert [block["name"] for block in anthropic.reply(says, first)["content"]] == ["json"]
    blocks = bedrock.reply(says, second)["output"]["message"]["content"]
    assert [block["toolUse"]["name"] for block in blocks] == ["json"]


def test_a_refused_request_and_a_download_each_fail_the_test_that_caused_them():
    with (
        pytest.raises(AssertionError, match=r"a message is empty.*something was fetched"),
        serve_provider() as provider,
        httpx.Client(base_url=provider.url, trust_env=False) as client,
    ):
        body = {"model": "m", "messages": [{"role": "user", "content": ""}]}
        statuses = [client.post("/chat/completions", json=body).status_code, client.get("/a.png").status_code]
    assert statuses == [400, 404]
