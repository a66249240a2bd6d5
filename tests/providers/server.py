"""A server on loopback that answers in whichever wire format the request's path names."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from tests.providers import anthropic, bedrock, gemini, openai_chat, openai_responses
from tests.providers.script import Fails, Objection, Request, require

_PATHS = {
    r"/chat/completions$": openai_chat,
    r"/responses$": openai_responses,
    r"/v1/messages$": anthropic,
    r"/models/(?P<model>[^:]+):(generateContent|(?P<stream>streamGenerateContent))$": gemini,
    r"/model/(?P<model>.+)/converse(?P<stream>-stream)?$": bedrock,
}


class Provider(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = []
        """The answers to give, in order. Each is a `Says`, a `Fails`, or a function of the `Request`."""
        self.received = []
        """Each `Request`, the refused ones too."""
        self.objections = []
        """The rules that were broken. The test fails if any is left here."""
        self.closing = threading.Event()

    @property
    def requests(self):
        """The JSON body of each request."""
        return [request.body for request in self.received]

    def answer(self, request):
        self.received.append(request)
        try:
            request.format.check(request)
            require(self.script, "the script has no answer left")
        except (Objection, LookupError, TypeError) as error:
            self.objections.append(str(error) if isinstance(error, Objection) else f"bad shape: {error!r}")
            return Fails(400, message=self.objections[-1])
        answer = self.script.pop(0)
        return answer(request) if callable(answer) else answer


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        request = _request(unquote(self.path.partition("?")[0]), body)
        if request is None:
            return self.do_GET()
        answer, wire = self.server.answer(request), request.format
        if isinstance(answer, Fails):
            return self._send(answer.status, json.dumps(wire.error(answer)).encode(), headers=answer.headers)
        if answer.hangs:
            return self.server.closing.wait(30)
        if not request.streamed:
            return self._send(200, json.dumps(wire.reply(answer, request)).encode())
        kind = "application/vnd.amazon.eventstream" if wire is bedrock else "text/event-stream"
        return self._send(200, b"".join(wire.stream(answer, request)), kind)

    def do_GET(self):
        self.server.objections.append(f"something was fetched: {self.command} {self.path}")
        self._send(404, b"")

    do_HEAD = do_GET

    def _send(self, status, content, kind="application/json", headers=None):
        self.send_response(status)
        for name, value in {"Content-Type": kind, **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *args): ...


def _request(path, body):
    for pattern, wire in _PATHS.items():
        if match := re.search(pattern, path):
            named = body | match.groupdict()
            return Request(wire, named["model"], body, bool(named.get("stream")))
    return None


@contextmanager
def serve_provider():
    """Run a `Provider`, and fail at the end if any request broke a rule or anything was downloaded."""
    with Provider() as provider:
        threading.Thread(target=provider.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield provider
        finally:
            provider.closing.set()
            provider.shutdown()
    assert not provider.objections, provider.objections
