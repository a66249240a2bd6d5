"""`picoflow chat`: a conversation in a terminal, or from a pipe."""

import asyncio
import re
import shlex
import sys
from contextlib import suppress
from datetime import timedelta
from typing import Annotated

from typer import Exit, Option

from picoflow.actions.approvals import may_decide
from picoflow.cli.options import App, ModelName, StoreUrl, asynchronous, open_engine
from picoflow.cli.terminal import show, warn
from picoflow.concurrency import in_thread
from picoflow.document.actions import ApprovalRequest
from picoflow.document.draft import random_id
from picoflow.document.failure import Failure
from picoflow.document.json_values import as_text
from picoflow.document.records import Actor, assistant_replies
from picoflow.engine import Engine
from picoflow.errors import InvalidInput, PicoflowError, SessionNotFound, TurnFailed
from picoflow.operations.timeline import error_name

_PATIENCE = timedelta(seconds=30)
_YES = re.compile(r"(y|yes|yep|ok|okay|sure|confirm|approve|go ahead)([ ,]+(please|thanks|book it))*[.!]*")
_NO = re.compile(r"(n|no|nope|reject)([ ,]+thanks)?[.!]*")


@asynchronous
async def chat(
    app: App,
    session: Annotated[str | None, Option(metavar="ID", help="Start this session, or resume it.")] = None,
    model: ModelName = None,
    flow: Annotated[str | None, Option(help="Which of an engine's flows. The default is its first.")] = None,
    store: StoreUrl = None,
) -> None:
    """Talk to a flow, a message a line. /cancel stops its work, and /quit or Ctrl-D leaves."""
    async with open_engine(store, app, model=model, create=True) as engine:
        # A server's URL may hold a password, so it is not repeated.
        where = f" --store {shlex.quote(store) if store.startswith('sqlite') else 'URL'}" if store else ""
        conversation = _Chat(
            engine, flow or next(iter(engine.flows), ""), session or random_id()[:8], f"--app {app}{where}"
        )
        await conversation.open()
        stop = asyncio.Event()
        background = asyncio.ensure_future(engine.serve(stop))
        try:
            await conversation.converse()
        finally:
            stop.set()
            await background
            warn(f"To carry on: picoflow chat {app} --session {conversation.session_id}{where}")
    if conversation.failed:
        raise Exit(1)


class _Chat:
    def __init__(self, engine: Engine, flow: str, session_id: str, options: str) -> None:
        self._options = options
        self.engine, self.flow, self.session_id = engine, flow, session_id
        self.failed, self._opened = False, engine.clock()
        self._me, self._shown, self._ended = Actor("guest"), 0, False
        self._announced: set[str] = set()
        self._mine: ApprovalRequest | None = None
        self._prompt = "> " if sys.stdin.isatty() else ""

    async def open(self) -> None:
        try:
            snapshot = await self.engine.queries.snapshot(self.session_id)
        except SessionNotFound:
            if self._prompt:
                await self._say(None)
            return
        head = snapshot.head
        if head.flow not in self.engine.flows:
            raise InvalidInput(f'Session "{head.id}" is of flow "{head.flow}", not "{self.flow}".')
        self.flow, self._me = head.flow, Actor(head.owner or "guest", tenant=head.tenant)
        self._shown = snapshot.revision
        warn(f"Resuming session {head.id}, which is {head.status} at step {head.step}.")
        for message in snapshot.last_spoken_messages(4) if self._prompt else ():
            show(f"> {message.content}" if message.role == "user" else message.content)

    async def converse(self) -> None:
        while (line := await self._read()) is not None and line != "/quit":
            try:
                await self._take(line)
            except PicoflowError as error:
                self._report(error)

    async def _read(self) -> str | None:
        """The next line. Meanwhile, outcomes are shown as they come; a pipe waits for them first."""
        if not self._prompt:
            await self._wait_for_work()
        await self._catch_up()
        if self._ended and self._prompt:
            return None
        show(self._prompt, end="")
        reading = asyncio.ensure_future(in_thread(self._read_line))
        while not (await asyncio.wait([reading], timeout=0.3))[0]:
            if await self._catch_up(first="\n" if self._prompt else ""):
                show(self._prompt, end="")
        return reading.result()

    def _read_line(self) -> str | None:
        # Unbuffered, because a buffered read that is still waiting would abort Python at exit.
        with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as stdin:
            line = stdin.readline()
        return line.decode("utf-8-sig", "replace").strip() if line else None

    async def _take(self, line: str) -> None:
        if line == "/cancel":
            stop = await self.engine.cancel(self.session_id, reason="the user asked", by=self._me)
            show(f"[cancellation: {stop.status.replace('_', ' ')}]")
        elif self._mine and (_YES.fullmatch(line.lower()) or _NO.fullmatch(line.lower())):
            agreed = _YES.fullmatch(line.lower())
            await self.engine.decide(
                self.session_id, self._mine.id, "approve" if agreed else "reject", by=self._me
            )
        elif line:
            await self._say(line)

    async def _say(self, text: str | None) -> None:
        owner = None if self._shown else self._me.id
        async for event in self.engine.stream(self.flow, text, session_id=self.session_id, owner=owner):
            if event.type == "text":
                show(event.text, end="")
            elif event.type == "restart":
                show(f"\n[trying again]\n{event.text}", end="")
            elif event.type == "failed":
                self._report(event.error)
            elif event.type == "done":
                show(end="\n" if event.reply.text else "")
                await self._catch_up(streamed=event.reply.revision)

    def _report(self, error: Exception) -> None:
        self.failed = True
        warn(f"picoflow: {error}")
        cause = error.__cause__ if isinstance(error, TurnFailed) else None
        if isinstance(cause, PicoflowError) and cause.detail:
            warn(cause.detail)
        elif cause and not isinstance(cause, PicoflowError):
            warn(f"{error_name(Failure.of(cause))}: {cause}")

    async def _wait_for_work(self) -> None:
        """Until nothing runs and nothing is due. What stays due for long cannot run here."""
        with suppress(SessionNotFound):
            while True:
                head, now = (await self.engine.queries.snapshot(self.session_id)).head, self.engine.clock()
                due = (
                    head.due_at is not None
                    and head.due_at <= now < max(head.due_at, self._opened) + _PATIENCE
                )
                if not due and not any(action.status == "running" for action in head.actions):
                    return
                await asyncio.sleep(0.05)

    async def _catch_up(self, streamed: int | None = None, first: str = "") -> bool:
        """Show what has been committed since the last look, but for the call that was just streamed."""
        try:
            snapshot = await self.engine.queries.snapshot(self.session_id)
        except SessionNotFound:
            return False
        head, lines = snapshot.head, list[str]()
        opening = (snapshot.entry_at(streamed).follows or streamed) if streamed else None
        for commit in snapshot.records_after(self._shown):
            if opening is None or opening not in (commit.journal[0].revision, commit.journal[0].follows):
                lines += [message.content for message in assistant_replies(commit.messages)]
        pending = [approval for approval in head.approvals if approval.status == "pending"]
        self._mine = next((each for each in pending if may_decide(head, each, self._me)), None)
        for each in pending:
            if each.id not in self._announced and (each is self._mine or each.role):
                self._announced.add(each.id)
                waits = f"picoflow approvals approve {head.id} {each.id} --role {each.role} {self._options}"
                lines.append(f"[{each.name} {as_text(each.args)}]")
                lines.append(f"[waits for: {waits}]" if each.role else "[confirm? yes or no]")
        self._shown = snapshot.revision
        self._ended = head.status != "running" and not any(action.open for action in head.actions)
        if lines:
            show(first + "\n".join(lines))
        return bool(lines)
