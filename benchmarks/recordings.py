"""Recorded conversations in OpenAI's chat format, and a provider on loopback that repeats them."""

import json
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from picoflow import EffectFailed

Json = dict[str, Any]

WRITE_PREFIXES = ("book_", "cancel_", "update_", "send_")
THE_END = "(The recording ends here.)"
"""The provider's answer when a conversation stops on a user's message or on a tool's result."""


@dataclass
class Recording:
    """One conversation. It also stands in for the vendor, and notes all that the engine does differently."""

    name: str
    prompt: str
    messages: list[Json]
    calls_made: list[tuple[str, Any]] = field(default_factory=list)
    wrong_requests: list[str] = field(default_factory=list)
    requests: int = 0

    def calls(self) -> list[tuple[str, Any]]:
        return [call for message in self.messages for call in _calls_in(message)]

    def turns(self) -> list[tuple[str, str]]:
        """Each of the user's messages, with all that was said in reply."""
        turns: list[tuple[str, list[str]]] = []
        for message in self._with_an_ending():
            if message["role"] == "user":
                turns.append((message["content"], []))
            elif message["role"] == "assistant" and message.get("content"):
                turns[-1][1].append(message["content"])
        return [(text, "\n\n".join(said)) for text, said in turns]

    def call(self, name: str, args: Json) -> str:
        """The recorded result of the next call. A write that answered with an error is declined."""
        results = [message["content"] for message in self.messages if message["role"] == "tool"]
        result: str = results[len(self.calls_made)]
        self.calls_made.append((name, args))
        if _is_declined(name, result):
            raise EffectFailed(result)
        return result

    def answer(self, sent: list[Json]) -> Json:
        """The recorded answer to a request, which must hold the recording up to that answer."""
        messages = self._with_an_ending()
        place = [index for index, m in enumerate(messages) if m["role"] == "assistant"][self.requests]
        self.requests += 1
        system = [{"role": "system", "content": self.prompt}] if self.prompt else []
        if problem := _first_difference([*system, *messages[:place]], sent):
            self.wrong_requests.append(f"request {self.requests}: {problem}")
        return messages[place]

    def _with_an_ending(self) -> list[Json]:
        ended = self.messages[-1]["role"] == "assistant"
        return self.messages if ended else [*self.messages, {"role": "assistant", "content": THE_END}]


def _calls_in(message: Json) -> list[tuple[str, Any]]:
    functions = [call["function"] for call in message.get("tool_calls") or ()]
    return [(function["name"], json.loads(function["arguments"])) for function in functions]


def _is_declined(name: str, result: str) -> bool:
    return name.startswith(WRITE_PREFIXES) and result.startswith("Error")


def _first_difference(recorded: list[Json], sent: list[Json]) -> str | None:
    if [message["role"] for message in recorded] != [message["role"] for message in sent]:
        return "the roles are not the recorded ones"
    unanswered: list[Json] = []
    for number, (before, now) in enumerate(zip(recorded, sent, strict=True)):
        text, same = before.get("content") or "", (before.get("content") or "") == (now.get("content") or "")
        unanswered += now.get("tool_calls") or ()
        if now["role"] == "tool":
            call = unanswered.pop(0)
            if call["id"] != now["tool_call_id"]:
                return f"message {number} answers another call"
            if _is_declined(call["function"]["name"], text):  # The engine says so around the vendor's words.
                same = text in now["content"] and "failed" in now["content"]
        if not same or _calls_in(before) != _calls_in(now):
            return f"message {number} is not the recorded one"
    return None


def read_recordings(path: Path) -> list[Recording]:
    """A JSON list or JSON Lines, of records that have their conversation under `messages` or `traj`."""
    text = path.read_text(encoding="utf-8-sig").strip()
    recordings, decoder, records, position = [], json.JSONDecoder(), list[Any](), 0
    while position < len(text):
        value, position = decoder.raw_decode(text, position)
        records += value if isinstance(value, list) else [value]
        while text[position : position + 1].isspace():
            position += 1
    for number, record in enumerate(records, 1):
        messages = (record.get("messages") or record.get("traj")) if isinstance(record, dict) else None
        prompt = messages.pop(0)["content"] if messages and messages[0]["role"] == "system" else ""
        if not messages or messages[0]["role"] != "user":
            raise ValueError(f'record {number} has no "messages" or "traj" that begin with the user\'s')
        if unknown := {message["role"] for message in messages} - {"user", "assistant", "tool"}:
            raise ValueError(f"record {number} has a message with the role {unknown.pop()!r}")
        recordings.append(Recording(f"{number}-{record.get('id', 'conversation')}", prompt, messages))
    if not recordings:
        raise ValueError("it holds no conversation")
    return recordings


@contextmanager
def provider_for(recordings: Sequence[Recording]) -> Iterator[str]:
    """The URL of an OpenAI chat server, under which `/0` repeats the first recording, and so on."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            message = recordings[int(self.path.split("/")[1])].answer(body["messages"])
            choice = {"message": message, "finish_reason": "tool_calls" if _calls_in(message) else "stop"}
            reply = {"id": "recorded", "model": body["model"], "choices": [{"index": 0, **choice}]}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, format: str, *args: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
