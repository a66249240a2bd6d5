"""Google's Gemini API."""

import base64
import json
import re

from tests.providers.script import Conversation, event, objects_in, require, sign

_UNSIGNED = base64.b64encode(b"skip_thought_signature_validator").decode()
"""What Google says to put on a call that another model made."""
_USAGE = {
    "promptTokenCount": 100,
    "cachedContentTokenCount": 40,
    "candidatesTokenCount": 15,
    "thoughtsTokenCount": 5,
    "totalTokenCount": 120,
}
_STATUSES = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 429: "RESOURCE_EXHAUSTED"}
_OPAQUE = ("args", "response", "parameters", "parametersJsonSchema", "responseSchema", "responseJsonSchema")


def _camel(value):
    """Google takes each field's name in snake case too."""
    if isinstance(value, list):
        return [_camel(each) for each in value]
    if not isinstance(value, dict):
        return value
    named = {re.sub("_(.)", lambda match: match[1].upper(), key): each for key, each in value.items()}
    return {key: each if key in _OPAQUE else _camel(each) for key, each in named.items()}


def _each(content, kind):
    return [part[kind] for part in content["parts"] if kind in part]


def check(request):
    body, old = _camel(request.body), request.model.startswith("gemini-2")
    contents, waiting = body["contents"], []
    roles = [content.get("role", "user") for content in contents]
    require(set(roles) <= {"user", "model"}, "a role is unknown")
    require(roles[0] == roles[-1] == "user", "the first or last message is the model's")
    turn = max(
        i for i, each in enumerate(contents) if roles[i] == "user" and not _each(each, "functionResponse")
    )
    for index, content in enumerate(contents):
        require(content["parts"], "a message is empty")
        require(all(part.get("text") != "" or len(part) > 1 for part in content["parts"]), "a text is empty")
        answered = [result["name"] for result in _each(content, "functionResponse")]
        nested = any("parts" in result for result in _each(content, "functionResponse"))
        require(not (old and nested), "Gemini 2 takes no attachment inside a result")
        require(waiting or not answered, "a result has no call")
        require(answered == waiting, "a call has no result")
        waiting = [call["name"] for call in _each(content, "functionCall")]
        require(not waiting or roles[index - 1] == "user", "a call follows the model's own message")
        require(all(file.get("mimeType") for file in _each(content, "fileData")), "a file has no type")
        for signature in _each(content, "thoughtSignature"):
            require(signature in (sign(request.model), _UNSIGNED), "a signature is not its own")
        if waiting and index > turn and not old:
            first = next(part for part in content["parts"] if "functionCall" in part)
            require("thoughtSignature" in first, "a call in this turn has no signature")
    config = body.get("generationConfig", {})
    as_json = config.get("responseMimeType") == "application/json"
    require(not (old and as_json and body.get("tools")), "Gemini 2 takes no response schema with tools")
    require(not any("$ref" in each for each in objects_in(config.get("responseSchema"))), "$ref is unknown")


def read(request):
    body, lines = _camel(request.body), []
    for content in body["contents"]:
        for part in content["parts"]:
            if call := part.get("functionCall"):
                lines.append(("call", call["name"], call.get("args", {})))
            elif result := part.get("functionResponse"):
                response = result["response"]
                lines.append(("result", response.get("content", json.dumps(response, separators=(",", ":")))))
            elif part.get("text") and not part.get("thought"):
                lines.append(("assistant" if content.get("role") == "model" else "user", part["text"]))
    config = body.get("generationConfig", {})
    return Conversation(
        prompt="".join(_each(body.get("systemInstruction", {"parts": []}), "text")),
        tools=[each["name"] for tool in body.get("tools", ()) for each in tool["functionDeclarations"]],
        lines=lines,
        schema=config.get("responseJsonSchema") or config.get("responseSchema"),
        items=[(content.get("role"), part) for content in body["contents"] for part in content["parts"]],
    )


def _parts(says, request, texts):
    thoughts = [{"text": says.thinking, "thought": True}] if says.thinking else []
    parts = [{"text": text} for text in texts if text]
    calls = [
        {"functionCall": {"name": name, "args": json.loads(args or "{}")}} for _, name, args in says.calls
    ]
    if not request.model.startswith("gemini-2"):  # the first call is signed, or else the last text
        for part in calls[:1] or parts[-1:]:
            part["thoughtSignature"] = sign(request.model)
    return thoughts + parts + calls


def _response(request, parts, reason):
    head = {"modelVersion": request.model, "responseId": "r", "usageMetadata": _USAGE}
    if reason == "PROMPT_BLOCKED":  # this ending has no candidate at all
        return head | {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}
    candidate = {"index": 0, "content": {"role": "model"} | ({"parts": parts} if parts else {})}
    if reason is None:
        return head | {"candidates": [candidate], "usageMetadata": {"promptTokenCount": 100}}
    return head | {"candidates": [candidate | {"finishReason": reason}]}


def reply(says, request):
    return _response(request, _parts(says, request, [says.text]), says.stop or "STOP")


def stream(says, request):
    parts = _parts(says, request, says.text_pieces)
    frames = [event(_response(request, [part], None)) for part in parts[:-1]]
    return frames if says.cut else [*frames, event(_response(request, parts[-1:], says.stop or "STOP"))]


def error(fails):
    found = {
        "code": fails.status,
        "message": fails.message,
        "status": _STATUSES.get(fails.status, "INTERNAL"),
    }
    if fails.retry_delay:
        found["details"] = [
            {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": fails.retry_delay}
        ]
    return {"error": found}
