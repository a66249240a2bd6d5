"""The load: users who hold conversations over HTTP, and remember what they sent and were told."""

import asyncio
import itertools
import random
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import httpx

from benchmarks.drill.process import Process

CLIENTS = 16
PATIENCE_SECONDS = 90
"""How long a client keeps trying one request."""
_WORTH_REPEATING = ("store_unavailable", "session_conflict", "request_in_progress")


class Answer(NamedTuple):
    revision: int
    text: str


@dataclass
class Conversation:
    """One session as its user knows it. Messages are known by their labels, which `app.py` explains."""

    number: int
    flow: str
    padding: int = 0
    """How many characters are added to each message."""
    session_id: str = ""
    sent: dict[str, str] = field(default_factory=dict)
    answers: dict[str, Answer] = field(default_factory=dict)
    repeated_answer: Answer | None = None
    """The answer to the first message, when that was sent again at the end."""
    orders: list[str] = field(default_factory=list)
    """The labels that should each lead to one effect."""


Script = Callable[["Clients"], Awaitable[None]]


class Clients:
    """Spreads requests as a load balancer would, and repeats those that fail, with their idempotency key."""

    def __init__(self, servers: list[Process], *, sticky: bool = False) -> None:
        self.servers, self.sticky = servers, sticky
        """If `sticky`, a session always goes to the same place in `servers`. Otherwise it goes anywhere."""
        self.scripts: Sequence[Script] = ()
        """The conversations that the clients take in turn."""
        self.conversations: list[Conversation] = []
        self.in_flight: Counter[Process] = Counter()
        self.repeats: Counter[str] = Counter()
        """How many requests had to be sent again, by the reason."""
        self.longest_wait = 0.0
        self._answered = 0
        self._http = httpx.AsyncClient(timeout=PATIENCE_SECONDS, trust_env=False)

    @asynccontextmanager
    async def running(self, scripts: Sequence[Script]) -> AsyncIterator[asyncio.TaskGroup]:
        """Keep the clients talking during the block, and then let them finish their conversations."""
        self.scripts, turns = scripts, itertools.count()

        async def keep_talking() -> None:
            while self.scripts:
                await self.scripts[next(turns) % len(self.scripts)](self)

        async with self._http, asyncio.TaskGroup() as tasks:
            for _ in range(CLIENTS):
                tasks.create_task(keep_talking())
            yield tasks
            self.scripts = ()

    async def progress(self, requests: int) -> None:
        """Wait until this many more requests have been answered, so that a slow machine does no less."""
        goal = self._answered + requests
        while self._answered < goal:
            await asyncio.sleep(0.02)

    def begin(self, flow: str, padding: int = 0) -> Conversation:
        self.conversations.append(Conversation(len(self.conversations), flow, padding))
        return self.conversations[-1]

    async def say(self, conversation: Conversation, label: str) -> Any:
        """Send a message until it is answered, and return the reply. The first one starts the session."""
        conversation.sent[label] = f"{label} {random.randbytes(conversation.padding // 2).hex()}".strip()
        reply = await self._send_message(conversation, label)
        conversation.session_id = reply["session_id"]
        conversation.answers[label] = Answer(reply["revision"], reply["text"])
        return reply

    async def repeat_first_message(self, conversation: Conversation) -> None:
        reply = await self._send_message(conversation, next(iter(conversation.sent)))
        conversation.repeated_answer = Answer(reply["revision"], reply["text"])

    async def approve(self, conversation: Conversation, approval_id: str) -> None:
        path = f"/sessions/{conversation.session_id}/approvals/{approval_id}"
        await self._post(conversation, path, {"decision": "approve"}, {"who": "supervisor"})

    async def abandon_message(self, server: Process) -> None:
        """Send a message, kill its server between storing and answering it, and never ask again."""
        await self.say(conversation := self.begin("merging"), "hello")
        conversation.sent["abandoned"] = "abandoned"
        url = f"http://127.0.0.1:{server.port}/sessions/{conversation.session_id}/messages"
        guest = {"who": "guest"}
        sending = asyncio.create_task(self._http.post(url, json={"message": "abandoned"}, headers=guest))
        async with asyncio.timeout(PATIENCE_SECONDS):
            while "abandoned" not in (await self._http.get(url, headers=guest)).text:
                await asyncio.sleep(0.05)
        server.kill()
        with suppress(httpx.TransportError):
            await sending

    async def _send_message(self, conversation: Conversation, label: str) -> Any:
        body = {"message": conversation.sent[label]}
        headers = {"who": "guest", "idempotency-key": f"{conversation.number} {label}"}
        if label == next(iter(conversation.sent)):
            return await self._post(conversation, "/sessions", body | {"flow": conversation.flow}, headers)
        return await self._post(conversation, f"/sessions/{conversation.session_id}/messages", body, headers)

    async def _post(self, conversation: Conversation, path: str, body: Any, headers: dict[str, str]) -> Any:
        began, code = time.monotonic(), None
        while time.monotonic() - began < PATIENCE_SECONDS:
            place = conversation.number if self.sticky else random.randrange(len(self.servers))
            server, is_repeat = self.servers[place % len(self.servers)], code is not None
            self.in_flight[server] += 1
            try:
                url = f"http://127.0.0.1:{server.port}{path}"
                answer = (await self._http.post(url, json=body, headers=headers)).json()
            except httpx.TransportError:
                answer = {"code": "no connection"}
            finally:
                self.in_flight[server] -= 1
            # A decision is stale if an earlier try of it was saved.
            if (code := answer.get("code")) is None or (code == "stale_decision" and is_repeat):
                self._answered += 1
                self.longest_wait = max(self.longest_wait, time.monotonic() - began)
                return answer
            if code not in (*_WORTH_REPEATING, "no connection"):
                raise RuntimeError(f"POST {path} in the flow {conversation.flow} was refused: {answer}")
            self.repeats[code] += 1
            await asyncio.sleep(0.1)
        raise RuntimeError(f"POST {path} got no answer in {PATIENCE_SECONDS} s. The last error was: {code}.")
