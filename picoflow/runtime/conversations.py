"""The calls that begin with a turn: a user's message, and an event from another system."""

import asyncio
from collections.abc import AsyncGenerator
from functools import partial
from typing import Any

from picoflow.document.snapshot import Snapshot
from picoflow.errors import PicoflowError
from picoflow.events import Done, Event, Failed, Reply
from picoflow.runtime import merging, validation
from picoflow.runtime.call import EngineCall
from picoflow.runtime.cancel_token import CancelToken
from picoflow.runtime.dispatcher import Dispatcher
from picoflow.runtime.services import Services
from picoflow.runtime.turn_runner import TurnRunner
from picoflow.runtime.validation import IncomingMessage
from picoflow.sessions.creation import check_began_with, try_create
from picoflow.turn.reply_stream import ReplyStream
from picoflow.turn.scopes import entered_flows


class Conversations:
    """Each call here does the same four things: lock the session, load it, run a turn, and run its
    effects.
    """

    def __init__(self, services: Services, dispatcher: Dispatcher) -> None:
        self._services, self._dispatcher = services, dispatcher

    async def take_message(self, incoming: IncomingMessage, stream: ReplyStream | None = None) -> Reply:
        services, session_id = self._services, incoming.identity.session_id
        merges = bool(incoming.trigger.merges)
        call = EngineCall(0, incoming.request_id, incoming.expected_revision, stream, incoming.deps)
        runner = TurnRunner(services, call, incoming.trigger)
        try:
            async with services.locks.acquire(session_id, to_store=merges) as token:
                snapshot = await runner.load(session_id)
                token.update_from(snapshot)
                snapshot = snapshot or await self._create(incoming, call)
                validation.check_caller_identity(snapshot.head, incoming.flow, incoming.identity)
                if incoming.history is not None:
                    await check_began_with(services.repository, snapshot, incoming.history)
                snapshot = await runner.run(snapshot, token)
                if not merges:
                    return await self._finish(call, snapshot, token)
        except asyncio.CancelledError:
            if not runner.began:
                unheard = runner.record_unheard_message(incoming.flow, incoming.identity)
                await services.tasks.finish_despite_cancellation(unheard)
            raise
        return await self._answer_merged(call, snapshot)

    async def _answer_merged(self, call: EngineCall, snapshot: Snapshot) -> Reply:
        services = self._services
        async with services.locks.acquire(snapshot.head.id) as token:
            snapshot = await services.repository.reload(snapshot, messages=True)
            while True:
                snapshot = await merging.answer(services, call, snapshot, token)
                snapshot = await self._dispatcher.run_awaited_effects(call, snapshot, token)
                newer = await services.repository.read(snapshot, partial(merging.message_in_the_way, call))
                if newer is None:
                    return await services.repository.read(snapshot, call.reply)
                call.first_revision = newer

    async def stream_message(self, incoming: IncomingMessage) -> AsyncGenerator[Event, None]:
        """`take_message` as events. It runs in a task of its own, so it goes on if the listener leaves."""
        events: asyncio.Queue[Event] = asyncio.Queue()

        async def take() -> None:
            try:
                reply = await self.take_message(incoming, stream := ReplyStream(events.put_nowait))
                stream.mark_saved(reply.text, reply.cards)  # The call's last turn may not have been saved.
                events.put_nowait(Done(reply))
            except Exception as error:
                events.put_nowait(Failed(error))
            except BaseException as error:  # The listener must hear of the end, whatever it was.
                events.put_nowait(Failed(PicoflowError(f"The turn ended with {type(error).__name__}.")))
                raise

        self._services.tasks.spawn(take())
        while not isinstance(event := await events.get(), Done | Failed):
            yield event
        yield event

    async def take_event(
        self, session_id: str, name: str, data: Any, request_id: str | None, deps: Any
    ) -> Reply:
        services, call = self._services, EngineCall(request_id=request_id, deps=deps)
        async with services.locks.acquire(session_id) as token:
            snapshot = await services.repository.load(session_id, messages=True, keys=call.keys)
            token.update_from(snapshot)
            # Only the session can say which flow it has, and so which events.
            services.config.validator.validate(flow := services.config.flow_of(snapshot.head))
            trigger = validation.event(entered_flows(flow, snapshot.head), name, data, services.config.limits)
            snapshot = await TurnRunner(services, call, trigger).run(snapshot, token)
            return await self._finish(call, snapshot, token)

    async def _finish(self, call: EngineCall, snapshot: Snapshot, token: CancelToken) -> Reply:
        snapshot = await self._dispatcher.run_awaited_effects(call, snapshot, token)
        return await self._services.repository.read(snapshot, call.reply)

    async def _create(self, incoming: IncomingMessage, call: EngineCall) -> Snapshot:
        """Start the session if the caller allows that. If another process starts it first, load theirs."""
        repository, limits = self._services.repository, self._services.config.limits
        if incoming.may_create and not call.expected_revision:
            created = await try_create(repository, incoming.flow, incoming.identity, incoming.history, limits)
            if created:
                if call.expected_revision == 0:  # The caller expected no session, and there was none.
                    call.expected_revision = created.revision
                return created
        return await repository.load(incoming.identity.session_id)
