"""Carrying out one request of a chat client's: a rewind, then the answers to approvals, then the turn."""

from collections.abc import AsyncIterator
from functools import partial
from operator import attrgetter

from picoflow.document.snapshot import Snapshot
from picoflow.errors import InvalidInput, RequestInProgress, RequestMismatch, StaleDecision, TurnFailed
from picoflow.http.service.chat import answers, history, plans
from picoflow.http.service.chat.events import Asked, Began, ChatEvent, Closed, Decided, Ended, Saved
from picoflow.http.service.chat.requests import Answer, ChatRequest
from picoflow.http.service.chat.resuming import is_being_answered
from picoflow.http.service.operations import Service
from picoflow.http.service.threads import ChatThread
from picoflow.http.service.turns import AuthorizedTurn


class Exchange:
    """One request on a thread that is already authorised. A decision and a rewind go through `Service`."""

    def __init__(self, service: Service, thread: ChatThread, request: ChatRequest) -> None:
        self._service, self._thread, self._request = service, thread, request
        self._reply_id: str | None = None
        self._reply_revision: int | None = None
        self._given: set[int] = set()
        """The numbers of the messages that the client has been sent whole."""

    async def events(self) -> AsyncIterator[ChatEvent]:
        """Yield what happens, and raise whatever ends the request early."""
        thread, request = self._thread, self._request
        request_id = await self._make_way()
        if request_id:
            self._reply_id = history.reply_id_for(thread.session_id, request_id)
        for saved in (await self._catch_up())[0]:
            yield saved
        refusal = None
        for answer in request.answers:
            async for event in self._decide(answer):
                refusal = refusal or (event.refusal if event.type == "decided" else None)
                yield event
        # After a refusal the message is not sent, since it could consent to what the user tried to correct.
        if thread.turn and request_id and not refusal:
            async for event in self._take_turn(thread.turn, request_id):
                yield event
        missed, revision = await self._catch_up()
        for saved in missed:
            yield saved
        for approval_id in request.showing:
            verdict = await thread.ask(partial(answers.verdict_on, approval_id))
            if verdict and verdict.asked.status != "pending":
                yield Closed(approval_id, verdict.status)
        for approval in await thread.decidable_approvals() if revision else ():
            if approval.id not in request.showing:
                yield Asked(approval, "proposed")
        if refusal:
            raise refusal
        yield Ended(revision)

    async def _make_way(self) -> str | None:
        """Rewind if the message calls for it. Return the request id of the turn to take, if there is one."""
        thread, message = self._thread, self._request.message
        if thread.turn is None:
            return None
        if message is None:
            return history.request_id_for(history.OPENING, 0)
        thread.turn.check(message.text, message.attachments)  # Nothing is taken back for an unusable edit.
        plan = await thread.ask(partial(plans.plan_for, message))
        if plan is None:
            return history.request_id_for(message.id, 0)
        if plan.rewind_to is None:
            return plan.request_id
        await self._service.rewind(thread.session_id, plan.rewind_to, force=False)
        return await thread.ask(partial(plans.request_id_after_rewind, message))

    async def _take_turn(
        self, turn: AuthorizedTurn, request_id: str, *, may_plan_again: bool = True
    ) -> AsyncIterator[ChatEvent]:
        message, has_begun = self._request.message, False
        text, attachments = (message.text, message.attachments) if message else (None, ())
        self._reply_id = history.reply_id_for(turn.session_id, request_id)
        async for event in turn.stream(text, request_id=request_id, attachments=attachments):
            if event.type == "failed" and isinstance(event.error, RequestMismatch) and may_plan_again:
                # The message that this one edits was still being answered, and has been saved since.
                if planned := await self._make_way():
                    async for later in self._take_turn(turn, planned, may_plan_again=False):
                        yield later
                return
            if not has_begun and (event.type != "failed" or isinstance(event.error, TurnFailed)):
                has_begun = True
                yield Began(self._reply_id)
            if event.type == "failed":
                raise event.error
            if event.type == "done":
                self._reply_revision = event.reply.revision
            yield event

    async def _decide(self, answer: Answer) -> AsyncIterator[ChatEvent]:
        thread, failure = self._thread, None
        try:
            await self._record(answer)
        except (StaleDecision, InvalidInput) as refusal:
            yield Decided(answer.approval_id, refusal=refusal)
            return
        except TurnFailed as error:  # The decision stands, and the client must hear that first.
            failure = error
        if verdict := await thread.ask(partial(answers.verdict_on, answer.approval_id)):
            yield Decided(answer.approval_id, verdict.status)
            for event in self._not_yet_given(await thread.ask(partial(answers.reply_to, verdict)) or []):
                yield event
        if failure:
            raise failure

    async def _record(self, answer: Answer) -> None:
        """Decide the approval. If it is too late for that, raise unless it stands as the answer has it."""
        thread, look_up = self._thread, partial(answers.verdict_on, answer.approval_id)
        only_goes_on = answer.choice == "dismiss" and self._request.message is not None
        verdict = await thread.ask(look_up)
        if verdict is None:
            if answer.choice == "dismiss":
                return
            raise StaleDecision("This conversation has no such approval.")
        if only_goes_on and verdict.asked.in_chat:
            return
        approves = answer.choice == "approve"
        try:
            await self._service.approvals.decide(
                thread.session_id,
                answer.approval_id,
                "approve" if approves else "reject",
                note=answer.note,
                args=answers.corrections_in(answer, verdict.asked) if approves else None,
            )
        except StaleDecision:
            verdict = await thread.ask(look_up)
            if not (only_goes_on or (verdict and answers.is_satisfied(answer, verdict, thread.flow))):
                raise
            await self._wait_for_first_request()

    async def _wait_for_first_request(self) -> None:
        """The request that made this decision may still be running its effect, in any process."""
        feed = await self._service.watch(self._thread.session_id)
        async for _ in feed.updates(feed.revision - 1, self._thread.context.engine.limits.turn_seconds):
            if not await self._thread.ask(is_being_answered):
                return
        raise RequestInProgress("This decision's effect is still running. Ask again later.")

    async def _catch_up(self) -> tuple[list[Saved], int]:
        """Return the replies that the client has missed, and the latest revision, or 0 with no session."""
        seen = self._request.seen

        def read(snapshot: Snapshot) -> tuple[list[history.ChatMessage], int]:
            found = [] if seen is None else history.replies_since(snapshot, min(seen, snapshot.revision))
            return found, snapshot.revision

        missed, revision = await self._thread.ask(read) or ([], 0)
        # The turn streams its own reply, which is another request's too if their messages were merged.
        others = [
            e for e in missed if e.reply_id != self._reply_id and e.view.revision != self._reply_revision
        ]
        return self._not_yet_given(others), revision

    def _not_yet_given(self, messages: list[history.ChatMessage]) -> list[Saved]:
        new = [each for each in messages if each.view.number not in self._given]
        self._given.update(map(attrgetter("view.number"), new))
        return list(map(Saved, new))
