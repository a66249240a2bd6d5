"""A provider on loopback that speaks the OpenAI and Anthropic formats, and refuses what they would."""

import json
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Says:
    text: str = ""
    calls: list = field(default_factory=list)
    """Each is (id, name, arguments as text)."""
    thinking: str | None = None
    refuses: bool = False
    cut: bool = False
    hangs: bool = False


@dataclass
class Fails:
    status: int
    retry_after: str | None = None


def check_openai(body):
    waiting, seen = [], set()
    for message in body["messages"]:
        assert message.keys() <= {"role", "content", "tool_calls", "tool_call_id"}, f"unknown keys: {message}"
        if message["role"] == "tool":
            assert waiting.pop(0) == message["tool_call_id"], "a result for another call"
            continue
        assert not waiting, "a call with no result"
        assert message.get("content") or message.get("tool_calls"), "an empty message"
        for each in message.get("tool_calls") or ():
            assert body.get("tools"), "tool history with no tools"
            assert each["id"] not in seen and re.fullmatch(r"[\w-]{1,40}", each["id"]), "a bad id"
            assert isinstance(json.loads(each["function"]["arguments"]), dict)
            seen.add(each["id"])
            waiting.append(each["id"])
    assert not waiting, "a call with no result"


def check_anthropic(body):
    waiting, seen, messages = [], set(), body["messages"]
    assert [message["role"] for message in messages] == ["user", "assistant"] * (len(messages) // 2) + [
        "user"
    ]
    assert "dummy" not in json.dumps(body.get("tools"))
    for message in messages:
        blocks = message["content"]
        assert [block.get("tool_use_id") for block in blocks[: len(waiting)]] == waiting, "results come first"
        assert all(block["text"].strip() for block in blocks if block["type"] == "text"), "empty text"
        assert all(
            block["signature"] == f"signed:{block['thinking']}"
            for block in blocks
            if block["type"] == "thinking"
        )
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        assert not waiting or body.get("tools"), "tool history with no tools"
        for each in waiting:
            assert each not in seen and re.fullmatch(r"[\w-]+", each), "a bad id"
            seen.add(each)


def pieces(text):
    return [text[start : start + 4] for start in range(0, len(text), 4)]


def openai_reply(says, body):
    base = {"id": "r", "created": 1, "model": body["model"]}
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
    usage |= {
        "prompt_tokens_details": {"cached_tokens": 40},
        "completion_tokens_details": {"reasoning_tokens": 5},
    }
    reason = "content_filter" if says.refuses else "tool_calls" if says.calls else "stop"
    calls = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": args}}
        for id, name, args in says.calls
    ]
    if not body.get("stream"):
        message = {"role": "assistant", "content": says.text or None, "tool_calls": calls or None}
        return base | {
            "object": "chat.completion",
            "usage": usage,
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        }
    deltas = [{"role": "assistant", "content": ""}, *({"content": piece} for piece in pieces(says.text))]
    deltas += [
        {"tool_calls": [c | {"index": i, "function": c["function"] | {"arguments": ""}}]}
        for i, c in enumerate(calls)
    ]
    fragments = sorted(
        (n, i, piece) for i, (_, _, args) in enumerate(says.calls) for n, piece in enumerate(pieces(args))
    )
    deltas += [{"tool_calls": [{"index": i, "function": {"arguments": piece}}]} for _, i, piece in fragments]
    base["object"] = "chat.completion.chunk"
    chunks = [base | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    ending = [
        base | {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]},
        base | {"choices": [], "usage": usage},
    ]
    return [f"data: {json.dumps(chunk)}" for chunk in (chunks[:-1] if says.cut else chunks + ending)] + [
        "data: [DONE]"
    ] * (not says.cut)


def anthropic_reply(says, body):
    reason = "refusal" if says.refuses else "tool_use" if says.calls else "end_turn"
    usage = {"input_tokens": 60, "cache_read_input_tokens": 40, "output_tokens": 20}
    base = {"id": "r", "type": "message", "role": "assistant", "model": body["model"], "usage": usage}
    blocks = []  # each with its deltas
    if thought := says.thinking:
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(thought)]
        deltas.append({"type": "signature_delta", "signature": f"signed:{thought}"})
        blocks.append(({"type": "thinking", "thinking": thought, "signature": f"signed:{thought}"}, deltas))
    if says.text:
        blocks.append(
            (
                {"type": "text", "text": says.text},
                [{"type": "text_delta", "text": p} for p in pieces(says.text)],
            )
        )
    for id, name, args in says.calls:
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces(args)]
        blocks.append(
            (
                {
                    "type": "tool_use",
                    "id": id,
                    "name": name,
                    "input": {} if body.get("stream") else json.loads(args or "{}"),
                },
                deltas,
            )
        )
    if not body.get("stream"):
        return base | {"content": [block for block, _ in blocks], "stop_reason": reason}
    events = [{"type": "message_start", "message": base | {"content": []}}]
    for index, (block, deltas) in enumerate(blocks):
        blank = {
            key: "" if key in ("text", "thinking", "signature") else value for key, value in block.items()
        }
        events.append({"type": "content_block_start", "index": index, "content_block": blank})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    ending = [
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
        {"type": "message_stop"},
    ]
    return [
        f"event: {event['type']}\ndata: {json.dumps(event)}"
        for event in (events[:-2] if says.cut else events + ending)
    ]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        provider, anthropic = self.server, "messages" in self.path
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        provider.requests.append(body)
        try:
            (check_anthropic if anthropic else check_openai)(body)
            reply = provider.script.pop(0)
        except (AssertionError, LookupError, ValueError) as error:
            provider.objections.append((repr(error), body))
            reply = Fails(400)
        if isinstance(reply, Fails):
            error = {
                "type": "error",
                "error": {"type": "api_error", "message": "the provider quotes sk-test"},
            }
            return self.answer(reply.status, json.dumps(error), "application/json", reply.retry_after)
        if reply.hangs:
            return provider.closing.wait(30)
        content = (anthropic_reply if anthropic else openai_reply)(reply, body)
        if isinstance(content, dict):
            return self.answer(200, json.dumps(content), "application/json")
        return self.answer(200, "".join(f"{event}\n\n" for event in content), "text/event-stream")

    def answer(self, status, text, kind, retry_after=None):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        if retry_after:
            self.send_header("Retry-After", retry_after)
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self):
        self.server.objections.append(("something was fetched", self.path))
        self.answer(404, "", "text/plain")

    def log_message(self, *args): ...


@contextmanager
def serve_provider():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as provider:
        provider.script, provider.requests, provider.objections = [], [], []
        provider.closing, provider.url = threading.Event(), f"http://127.0.0.1:{provider.server_port}"
        threading.Thread(target=provider.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield provider
        finally:
            provider.closing.set()
            provider.shutdown()
    assert not provider.objections, provider.objections
