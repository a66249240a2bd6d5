"""`picoflow chat`, which holds a conversation in a terminal or reads one from a pipe."""

import asyncio
import re
import shlex
import sys
from contextlib import suppress
from datetime import timedelta
from typing import Annotated

from typer import Exit, Option

from picoflow.actions.approvals import Decision, may_decide
from picoflow.cli.approvals import progress_of
from picoflow.cli.options import AppArgument, ModelName, StoreUrl, asynchronous, open_engine
from picoflow.cli.terminal import as_shown, card_line, one_line, show, warn
from picoflow.concurrency import in_thread
from picoflow.document.actions import ApprovalRequest
from picoflow.document.draft import random_id
from picoflow.document.failure import Failure
from picoflow.document.journal import CommitRecords
from picoflow.document.json_values import as_text
from picoflow.document.records import Actor, assistant_replies
from picoflow.document.snapshot import Snapshot
from picoflow.document.waiting import Handover
from picoflow.engine import Engine
from picoflow.errors import InvalidInput, PicoflowError, SessionNotFound, TurnFailed
from picoflow.operations.timeline import error_name

_MAX_WAIT_FOR_DUE_WORK = timedelta(seconds=30)
_YES = re.compile(r"(y|yes|yep|ok|okay|sure|confirm|approve|go ahead)([ ,]+(please|thanks|book it))*[.!]*")
_NO = re.compile(r"(n|no|nope|reject)([ ,]+thanks)?[.!]*")


@asynchronous
async def chat(
    app: AppArgument,
    session: Annotated[str | None, Option(metavar="ID", help="Start this session, or resume it.")] = None,
    model: ModelName = None,
    flow: Annotated[str | None, Option(help="Which of an engine's flows. The default is its first.")] = None,
    store: StoreUrl = None,
) -> None:
    """Talk to a flow, a message a line. /yes or /no confirms, /cancel stops its work, and /quit leaves."""
    async with open_engine(store, app, model=model, create=True) as engine:
        # A server's URL may hold a password, so it is not repeated.
        store_flag = (
            f" --store {shlex.quote(store) if store.startswith('sqlite') else 'URL'}" if store else ""
        )
        conversation = _Chat(
            engine,
            flow or next(iter(engine.flows), ""),
            session or random_id()[:8],
            f"--app {app}{store_flag}",
        )
        await conversation.open()
        stop = asyncio.Event()
        worker = asyncio.ensure_future(engine.serve(stop))
        try:
            await conversation.run()
        finally:
            stop.set()
            await worker
            if not conversation.ended:
                warn(f"To carry on: picoflow chat {app} --session {conversation.session_id}{store_flag}")
    if conversation.failed:
        raise Exit(1)


def _decision_in(line: str, approval: ApprovalRequest | None, *, with_person: bool) -> Decision | None:
    """Read a line as an answer. Words that answer an approval in chat, or a person, are left for them."""
    reads_words = approval is not None and not approval.in_chat and not with_person
    if line == "/yes" or (reads_words and _YES.fullmatch(line)):
        return "approve"
    return "reject" if line == "/no" or (reads_words and _NO.fullmatch(line)) else None


def _is_over(snapshot: Snapshot) -> bool:
    return snapshot.head.status != "running" and not snapshot.actions.open()


def _lines_of(commit: CommitRecords) -> list[str]:
    """Return what a commit shows the user. A person's words have their name."""
    entry = commit.journal[0]
    if entry.kind == "rewind":
        return [f"[the conversation was taken back to revision {entry.input['revision']}]"]
    replies = assistant_replies(commit.messages)
    return [
        f"[{one_line(each.author)}] {each.content}" if entry.kind == "post" else as_shown(each)
        for each in replies
    ]


class _Chat:
    """One conversation on standard input and output.

    Args:
        engine: A running engine.
        flow: The flow of a new session. A session that is resumed keeps its own.
        session_id: The session to start or resume.
        command_flags: The `--app` and `--store` flags to put in the commands that are suggested to the user.
    """

    def __init__(self, engine: Engine, flow: str, session_id: str, command_flags: str) -> None:
        self.engine, self.flow, self.session_id = engine, flow, session_id
        self.failed = False
        self._command_flags = command_flags
        self._started_at = engine.clock()
        self._user = Actor("guest")
        self._shown_revision = 0
        self.ended = False
        self._announced_approvals: set[tuple[str, int]] = set()  # Each has its number of approvers.
        self._users_approval: ApprovalRequest | None = None  # A "/yes" or a "/no" decides this one.
        self._last_said = ""
        self._handover: Handover | None = None  # It is the one that the user was last told of.
        self._interactive = sys.stdin.isatty()
        self._prompt = "> " if self._interactive else ""

    async def open(self) -> None:
        """Resume the session if it exists. In a terminal, a new session begins with the flow's greeting."""
        try:
            snapshot = await self.engine.queries.snapshot(self.session_id)
        except SessionNotFound:
            if self._interactive:
                await self._send_message(None)
            return
        head = snapshot.head
        if head.flow not in self.engine.flows:
            raise InvalidInput(f'Session "{head.id}" is of flow "{head.flow}", not "{self.flow}".')
        self.flow, self._user = head.flow, Actor(head.owner or "guest", tenant=head.tenant)
        self._shown_revision, self.ended = snapshot.revision, _is_over(snapshot)
        warn(f"Resuming session {head.id}, which is {head.status} at step {head.step}.")
        count = 4 if self._interactive else 0
        for message in await self.engine.queries.read(
            snapshot, lambda _: snapshot.last_spoken_messages(count)
        ):
            show(f"> {message.content}" if message.role == "user" else as_shown(message))
            self._last_said = message.content

    async def run(self) -> None:
        """Handle lines until the input ends, the user quits or, in a terminal, the session ends."""
        while (line := await self._next_line()) is not None and line != "/quit":
            try:
                await self._handle_line(line)
            except PicoflowError as error:
                self._report_error(error)

    async def _next_line(self) -> str | None:
        """Return the next line of input, or None at its end.

        In a terminal, outcomes are shown as they arrive while the user types. A pipe's next line is always
        ready, so it first waits for the session's work, as a person would.
        """
        if not self._interactive:
            await self._wait_for_work()
        await self._show_new_commits()
        if self.ended and self._interactive:
            return None
        show(self._prompt, end="")
        reading = asyncio.ensure_future(in_thread(self._read_stdin))
        while not (await asyncio.wait([reading], timeout=0.3))[0]:
            if await self._show_new_commits(prefix="\n" if self._interactive else ""):
                show(self._prompt, end="")
        return reading.result()

    def _read_stdin(self) -> str | None:
        # This is unbuffered, because a buffered read that is still waiting would abort Python at exit.
        with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as stdin:
            line = stdin.readline()
        return line.decode("utf-8-sig", "replace").strip() if line else None

    async def _handle_line(self, line: str) -> None:
        if line == "/cancel":
            cancellation = await self.engine.cancel(self.session_id, reason="the user asked", by=self._user)
            show(f"[cancellation: {cancellation.open_status.replace('_', ' ')}]")
        elif decision := _decision_in(line.lower(), self._users_approval, with_person=bool(self._handover)):
            if self._users_approval is None:
                raise InvalidInput("Nothing waits for your confirmation.")
            await self.engine.decide(self.session_id, self._users_approval.id, decision, by=self._user)
        elif line:
            await self._send_message(line)

    async def _send_message(self, text: str | None) -> None:
        # Only a new session is given an owner. One that is resumed keeps its own, or stays without.
        owner = None if self._shown_revision else self._user.id
        line_end = ""  # It is a newline while the cursor stands after streamed text.
        has_streamed = False  # Nothing streams if another caller's turn answers this message.
        async for event in self.engine.stream(self.flow, text, session_id=self.session_id, owner=owner):
            has_streamed = has_streamed or event.type in ("text", "card")
            if event.type == "text":
                show(event.text, end="")
                line_end = "\n"
            elif event.type == "card":
                show(line_end + card_line(event.data))
                line_end = ""
            elif event.type == "restart":
                show("\n".join(["\n[trying again]", *map(card_line, event.cards), event.text]), end="")
                line_end, has_streamed = "\n" if event.text else "", bool(event.text or event.cards)
            elif event.type == "failed":
                self._report_error(event.error)
            elif event.type == "done":
                show(end=line_end)
                self._last_said = event.reply.text
                await self._show_new_commits(streamed=event.reply.revision if has_streamed else None)

    def _report_error(self, error: Exception) -> None:
        self.failed = True
        warn(f"picoflow: {error}")
        cause = error.__cause__ if isinstance(error, TurnFailed) else None
        if isinstance(cause, PicoflowError) and cause.detail:
            warn(cause.detail)
        elif cause and not isinstance(cause, PicoflowError):
            warn(f"{error_name(Failure.of(cause))}: {cause}")

    async def _wait_for_work(self) -> None:
        """Wait until nothing runs or is due. Work that stays due for long is taken not to run here."""
        with suppress(SessionNotFound):
            while True:
                snapshot, now = await self.engine.queries.snapshot(self.session_id), self.engine.clock()
                due_at = snapshot.head.due_at
                due = due_at and due_at <= now < max(due_at, self._started_at) + _MAX_WAIT_FOR_DUE_WORK
                if not due and not any(action.status == "running" for action in snapshot.actions.open()):
                    return
                await asyncio.sleep(0.05)

    async def _show_new_commits(self, streamed: int | None = None, prefix: str = "") -> bool:
        """Show the replies and approvals that are new since the last time, and return whether there were any.

        Args:
            streamed: The last revision of a call whose text was shown as it streamed, and is left out here.
            prefix: What to print first, if there is anything to show.
        """
        try:
            snapshot = await self.engine.queries.snapshot(self.session_id)
        except SessionNotFound:
            return False
        head, lines = snapshot.head, list[str]()
        follows, commits = await self.engine.queries.read(
            snapshot,
            lambda _: (
                streamed and snapshot.entry_at(streamed).follows,
                [*snapshot.records_after(self._shown_revision)],
            ),
        )
        first_revision = follows or streamed
        for commit in commits:
            entry = commit.journal[0]
            if first_revision is None or first_revision not in (entry.revision, entry.follows):
                lines += _lines_of(commit)
        self._last_said = lines[-1] if lines else self._last_said
        if head.handover != self._handover:
            self._handover = head.handover
            lines.append(self._who_answers())
        pending = snapshot.actions.pending_approvals()
        self._users_approval = next((each for each in pending if may_decide(head, each, self._user)), None)
        for each in pending:
            news = (each.id, len(each.approvers))
            if news not in self._announced_approvals and (each is self._users_approval or each.role):
                self._announced_approvals.add(news)
                lines += self._announcement(each, is_alone=len(snapshot.actions.asked_in_chat()) == 1)
        self._shown_revision = snapshot.revision
        self.ended = _is_over(snapshot)
        if lines:
            show(prefix + "\n".join(lines))
        return bool(lines)

    def _who_answers(self) -> str:
        """Say who has the conversation now, so that the user knows why a message gets no reply."""
        if self._handover is None:
            return "[the handover has ended]"
        if person := self._handover.taken_by:
            return f"[{one_line(person.id)} has the conversation, and reads what you write]"
        command = shlex.join(
            ["picoflow", "sessions", "take-over", self.session_id, "--role", self._handover.role or ""]
        )
        return f"[your messages are kept for a person, who joins with: {command} {self._command_flags}]"

    def _announcement(self, approval: ApprovalRequest, *, is_alone: bool) -> list[str]:
        """Say what an approval asks, and how to decide it. `is_alone` means no other is asked in chat."""
        summary = [f"[{one_line(approval.summary, 4000)}]"] if approval.summary else []
        if approval.in_chat:
            just_said = is_alone and self._last_said.endswith(approval.summary or "")
            return [*([] if just_said else summary), "[answer in words, or with /yes or /no]"]
        lines = [*summary, f"[{approval.name} {as_text(approval.args)}]"]
        if not approval.role:
            return [*lines, "[confirm? yes or no]"]
        command = f"picoflow approvals approve {self.session_id} {approval.id} --role {approval.role}"
        if approval.count > 1:
            lines.append(f"[approved by {progress_of(approval)}]")
            command += " --by NAME"
        return [*lines, f"[waits for: {command} {self._command_flags}]"]
