"""`Engine`, the public calls. Each one validates its arguments and hands the work to one other object.

The story of a message is in `runtime/conversations.py`: lock the session, load it, run a turn and commit it,
and then run the effects that the turn made ready. docs/architecture.md walks through it.
"""

import asyncio
import copy
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal, Self, Unpack, get_args

from picoflow.actions.approvals import Decision
from picoflow.actions.claims import Resolution
from picoflow.document.actions import ApprovalRequest
from picoflow.document.cancellation import Cancellation
from picoflow.document.draft import random_id
from picoflow.document.json_values import check_name
from picoflow.document.records import Actor, Status
from picoflow.document.session import Session
from picoflow.errors import FlowError, InvalidInput, PicoflowError, suggest
from picoflow.events import Event, Failed, Reply
from picoflow.flow.flow import Flow
from picoflow.limits import Limits
from picoflow.models.protocol import Model
from picoflow.runtime import validation
from picoflow.runtime.config import DepsFactory, EngineConfig
from picoflow.runtime.portal import Portal
from picoflow.runtime.runtime import Runtime
from picoflow.runtime.validation import IncomingMessage, RunOptions
from picoflow.sessions.copies import save_copy
from picoflow.sessions.inbox import Order, place_of
from picoflow.sessions.profiles import load_profile
from picoflow.sessions.queries import SessionQueries
from picoflow.sessions.repository import SessionRepository
from picoflow.store import Query, Store, Summary, open_store


class Engine:
    """Runs flows, and keeps their sessions in a store.

    An engine starts at its first call, and belongs to one event loop at a time. Any number of engines, in any
    number of processes, may share a store. Every call can raise `InvalidInput` for an argument that cannot be
    used, and `StoreUnavailable`. One that names a session can raise `SessionNotFound`.

        async with Engine([support], store="sqlite:///chat.db") as engine:
            reply = await engine.run("support", "Where is my order?", session_id="s1")

    Args:
        flows: The flows that this engine can run.
        store: A URL (`memory://`, `sqlite:///`, `mongodb://`, `postgresql://`), or a `Store` that you close.
        model: A model to use in place of every flow's own, fallbacks included.
        deps: What tools, effects and jobs get as `ctx.deps`, such as a database pool.
        deps_factory: In place of `deps`, a function of a session's `Identity` that returns an async context
            manager. It is entered for each turn and each action.
        dispatch: "inline" runs an effect within the call that made it ready. "worker" leaves it to `work`.
        clock: A function that returns the time, with a time zone.
        limits: The bounds on messages, turns and documents.

    Raises:
        FlowError: A flow has a mistake in its declarations.
    """

    def __init__(
        self,
        flows: Iterable[Flow],
        *,
        store: Store | str = "memory://",
        model: Model | str | None = None,
        deps: Any = None,
        deps_factory: DepsFactory | None = None,
        dispatch: Literal["inline", "worker"] = "inline",
        clock: Callable[[], datetime] = lambda: datetime.now(UTC),
        limits: Limits = Limits(),  # noqa: B008 (it is frozen)
    ) -> None:
        if isinstance(flows, Flow):
            raise InvalidInput("Engine takes a list of flows: Engine([flow]).")
        if deps is not None and deps_factory:
            raise InvalidInput("Give the engine deps or deps_factory, not both.")
        validation.choice(dispatch, "dispatch", ("inline", "worker"))
        self.flows: dict[str, Flow] = {}
        self.limits, self.clock = limits, clock
        self.config = EngineConfig(
            flows=self.flows,
            model=model,
            deps=deps,
            deps_factory=deps_factory,
            dispatch=dispatch,
            clock=clock,
            limits=limits,
        )
        """What the engine was built with. It is for picoflow's own front ends, and is not promised."""
        validator = self.config.validator
        for flow in flows:
            validator.validate(flow)
            if self.flows.setdefault(flow.name, flow) is not flow:
                raise FlowError(f'Two flows are named "{flow.name}". Rename one.')
        self.store = open_store(store) if isinstance(store, str) else store
        self._repository = SessionRepository(self.store, self.config.now, limits.cache_bytes)
        self.queries = SessionQueries(self._repository)
        """Reads that share the engine's cache. It is for picoflow's own front ends, and is not promised."""
        self._owns_store = isinstance(store, str)
        self._runtime: Runtime | None = None

    # Conversations

    async def run(self, flow: str, message: str | None = None, **options: Unpack[RunOptions]) -> Reply:
        """Give a user's message to a flow, and return the reply once it is saved.

        Args:
            flow: The flow's name.
            message: What the user wrote. With None, the flow speaks first.
            **options: The session to use, and the rest of `RunOptions`.

        Raises:
            TurnFailed: The turn failed, and changed no state. The error's `actions` tell what did happen.
            NotAuthorized: The session has another owner or tenant than the one given.
            SessionEnded, SessionFull, IncompatibleSession: The session cannot take a message.
            SessionConflict: It is not at `expected_revision`, or other processes kept committing first.
            RequestInProgress, RequestMismatch: The request id is still being served, or had other content.
            LimitExceeded: The message is too large.
        """
        incoming = self._validate_message(flow, message, options)
        return await (await self._started()).conversations.take_message(incoming)

    async def stream(
        self, flow: str, message: str | None = None, **options: Unpack[RunOptions]
    ) -> AsyncGenerator[Event, None]:
        """Do what `run` does, and yield events as it happens. The turn goes on if you stop listening.

        The last event is a `Done` with the reply, or a `Failed` with the error that `run` would have raised.
        """
        runtime = await self._started()
        try:
            incoming = self._validate_message(flow, message, options)
        except Exception as error:
            yield Failed(error)
            return
        async for event in runtime.conversations.stream_message(incoming):
            yield event

    async def send(
        self,
        session_id: str,
        event: str,
        data: Any = None,
        *,
        request_id: str | None = None,
        deps: Any = None,
    ) -> Reply:
        """Give a session an event from another system, such as a webhook. It raises what `run` does.

        Args:
            session_id: A session that exists.
            event: The name that the flow gave to `@flow.on_event`.
            data: What that hook gets, validated by its annotation.
            request_id: Makes the call safe to repeat, as for `run`.
            deps: What the tools that run within this call get as `ctx.deps`, as for `run`.
        """
        validation.optional_name(request_id, "request_id")
        check_name(session_id, "session_id")
        return await (await self._started()).conversations.take_event(
            session_id, event, data, request_id, deps
        )

    # What people do from outside a conversation

    async def post(self, session_id: str, text: str, *, by: Actor) -> Reply:
        """Write `text` to the user as the person `by`. No turn runs, and the model sees it in the next one.

        Raises:
            NotAuthorized: `by` belongs to another tenant, or someone else has taken the session over.
            SessionEnded, SessionFull: The session cannot take a message.
        """
        text, by = validation.text(text, "The text", self.limits.message_bytes), validation.actor(by)
        return await (await self._started()).commands.post(check_name(session_id, "session_id"), text, by)

    async def take_over(self, session_id: str, *, by: Actor) -> Reply:
        """Give the session to the person `by`, who writes with `post`. The flow is silent until `hand_back`.

        A turn that is running, in any process, is dropped, and its message is only stored.

        Raises:
            SessionConflict: Someone else has taken it.
            NotAuthorized: `by` is its owner, belongs to another tenant, or has neither the role that the flow
                asked for nor "operator".
            SessionEnded: The session has ended.
        """
        by = validation.actor(by)
        return await (await self._started()).commands.take_over(check_name(session_id, "session_id"), by)

    async def hand_back(self, session_id: str, *, by: Actor, note: str = "") -> Reply:
        """Give a session back to its flow, and withdraw the effects that were not yet claimed.

        Args:
            session_id: A session that is with a person, or waits for one.
            by: Who has it, or an operator.
            note: What the model is told of what was done. The user does not see it.

        Raises:
            NotAuthorized: Someone else has the session, or `by` could not take it.
            StaleDecision: The session is not handed over.
        """
        note, by = validation.short_text(note, "note"), validation.actor(by)
        return await (await self._started()).commands.hand_back(
            check_name(session_id, "session_id"), by, note
        )

    async def decide(
        self,
        session_id: str,
        approval_id: str,
        decision: Literal["approve", "reject", "revoke"],
        *,
        by: Actor,
        note: str = "",
        args: Mapping[str, Any] | None = None,
        bounds: Mapping[str, Any] | None = None,
        deps: Any = None,
    ) -> Reply:
        """Decide one approval. With inline dispatch, the effect runs and the reply tells of its outcome.

        Args:
            session_id: The session that the approval is in.
            approval_id: The `id` of an `ApprovalRequest`.
            decision: "revoke" takes back an approval that has not been used.
            by: Who decides.
            note: A reason, which is stored and which the model is told.
            args: Corrections to the effect's editable arguments.
            bounds: Ranges within which the approval also covers a later proposal, as in `{"cost": {"max":
                400}}`.
            deps: What the tools that run within this call get as `ctx.deps`, as for `run`.

        Raises:
            NotAuthorized: `by` may not decide this approval.
            StaleDecision: It is already decided, withdrawn or expired, or the session has no such approval.
            TurnFailed: The decision stands, and the turn that tells the user about it failed.
        """
        validation.choice(decision, "decision", get_args(Decision))
        note, by = validation.short_text(note, "note"), validation.actor(by)
        validation.mapping(args, "args", self.limits)  # Only the effect's own types can turn these into JSON.
        bounds = validation.mapping(bounds, "bounds", self.limits)
        return await (await self._started()).commands.decide(
            check_name(session_id, "session_id"),
            approval_id,
            decision,
            by=by,
            note=note,
            args=args,
            bounds=bounds,
            deps=deps,
        )

    async def resolve(
        self,
        session_id: str,
        action_id: str,
        resolution: Literal["succeeded", "failed", "redeliver"],
        *,
        by: Actor,
        result: Any = None,
        note: str = "",
    ) -> Reply:
        """Settle an effect whose outcome is unknown, on an operator's word.

        Args:
            session_id: The session that the action is in.
            action_id: The `id` of an `Action`, or of a parked `Timer`.
            resolution: What became of it. "redeliver" is for an outcome that was parked after its turn kept
                failing. For a timer, it has `work` fire it again, and "failed" drops it.
            by: The operator.
            result: With "succeeded", what the effect would have returned.
            note: A reason, which is stored.

        Raises:
            NotAuthorized: `by` belongs to another tenant.
            StaleDecision: The action is not unknown, or has no parked outcome.
            SessionFull: There is no room to deliver the outcome.
            TurnFailed: The resolution stands, and the turn that tells the user about it failed.
        """
        validation.choice(resolution, "resolution", get_args(Resolution))
        note, by = validation.short_text(note, "note"), validation.actor(by)
        validation.payload(result, "result", self.limits)  # Only the effect's own type can turn it into JSON.
        return await (await self._started()).commands.resolve(
            check_name(session_id, "session_id"), action_id, resolution, by=by, result=result, note=note
        )

    async def cancel(
        self, session_id: str, *, reason: str = "", by: Actor | None = None, end: bool = False
    ) -> Cancellation:
        """Stop the session's turns and actions, and say what is known of each effect. It is safe to repeat.

        Args:
            session_id: The session to stop.
            reason: A reason, which is stored.
            by: Who asks. Someone of another tenant gets `NotAuthorized`.
            end: Also end the session, so that it takes no more messages.
        """
        reason, by = validation.short_text(reason, "reason"), None if by is None else validation.actor(by)
        return await (await self._started()).commands.cancel(
            check_name(session_id, "session_id"), reason, by, end=end
        )

    async def rewind(
        self, session_id: str, revision: int, *, by: Actor | None = None, force: bool = False
    ) -> Reply:
        """Bring back the step, the state and the visible history that the session had at `revision`.

        It is a new commit, and erases nothing. Like `cancel`, it ends the turn in flight and withdraws every
        unclaimed action and live approval. To edit a message or to get another answer, rewind to just before
        it, and `run` a message with a new request id.

        Args:
            session_id: The session to take back.
            revision: The revision to go back to, such as an earlier `Reply.revision`. 1 is the very start.
            by: Who asks. Someone of another tenant gets `NotAuthorized`.
            force: Go back even past what cannot be undone. The model is then told what did happen.

        Raises:
            RewindRefused: Since then an effect was claimed or delivered, or an event, a timer or a handover
                came.
            SessionFull: The document has no room left.
        """
        revision, by = validation.revision(revision), None if by is None else validation.actor(by)
        commands = (await self._started()).commands
        return await commands.rewind(check_name(session_id, "session_id"), revision, by, force=force)

    async def fork(self, session_id: str, revision: int | None = None) -> Session:
        """Save a copy of a session as it was at `revision`, or is now, under a new id. Return the copy.

        The copy can be continued. None of the actions and timers that it inherits will ever run, and it never
        writes to its owner's profile.
        """
        session = await self.get(session_id)
        if revision is not None:
            session = session.at(validation.revision(revision))
        return await save_copy(self.store, session, "fork", random_id(), self.config.now())

    async def delete(self, session_id: str, *, force: bool = False) -> None:
        """Remove a session for good.

        Raises:
            UnsettledEffect: It has an effect that is running or unknown, and `force` is not set.
        """
        await (await self._started()).commands.delete(check_name(session_id, "session_id"), force=force)

    async def forget(self, owner: str, tenant: str | None = None) -> int:
        """Delete all of an owner's sessions, whatever is open in them, and then their profile.

        With `tenant=None` it is the owner who has no tenant. Return how many sessions were deleted.
        """
        owner, tenant = check_name(owner, "owner"), validation.optional_name(tenant, "tenant")
        return await (await self._started()).commands.forget(owner, tenant)

    # Work that nobody is waiting for

    async def work(self) -> int:
        """Make one pass over all that is due: effects, jobs, outcomes, timers, lost claims and expiries.
        Return a count.
        """
        return await (await self._started()).worker.work_once()

    async def serve(self, stop: asyncio.Event, *, interval: float = 1.0) -> None:
        """Do due work, looking for more every `interval` seconds, until `stop` is set or the engine
        closes.
        """
        validation.seconds(interval, "interval")
        await (await self._started()).worker.serve(stop, interval)

    # Reading

    async def get(self, session_id: str) -> Session:
        """Return a copy of the whole session. Changing it changes nothing that is stored."""
        await self._started()
        return await self.queries.session(session_id)

    async def profile(self, owner: str, tenant: str | None = None) -> dict[str, Any] | None:
        """Return the fields that flows have set in an owner's profile, as JSON, or None if they have none.

        With `tenant=None` it is the owner who has no tenant.
        """
        owner, tenant = check_name(owner, "owner"), validation.optional_name(tenant, "tenant")
        await self._started()
        stored = await load_profile(self.store, owner, tenant)
        return copy.deepcopy(stored.state) if stored else None

    async def sessions(
        self,
        *,
        flow: str | None = None,
        status: Status | None = None,
        owner: str | None = None,
        tenant: str | None = None,
        pending_approval: bool = False,
        has_errors: bool = False,
        last_turn_failed: bool = False,
        needs_operator: bool = False,
        handed_over: bool = False,
        updated_before: datetime | None = None,
        updated_after: datetime | None = None,
        after: Summary | None = None,
        limit: int = 50,
    ) -> list[Summary]:
        """Return a page of the sessions that match every filter given, the latest changed first.

        Args:
            flow, status, owner: Only sessions that have this one.
            tenant: Only this tenant's sessions. The empty string finds those that have none.
            pending_approval: Only sessions that wait for a decision.
            has_errors: Only sessions in which a turn failed or your code raised.
            last_turn_failed: Only sessions in which no turn has succeeded since one failed.
            needs_operator: Only sessions that wait for `resolve`, with an unknown effect or something parked.
            handed_over: Only sessions that are with a person, or wait for one.
            updated_before, updated_after: Bounds on the last change, each with a time zone.
            after: The last result of the page before.
            limit: The size of the page, from 1 to 1,000.
        """
        await self._started()
        query = Query(
            flow=validation.optional_name(flow, "flow"),
            status=status,
            owner=validation.optional_name(owner, "owner"),
            tenant=tenant and validation.optional_name(tenant, "tenant"),
            pending_approval=pending_approval,
            has_errors=has_errors,
            last_turn_failed=last_turn_failed,
            needs_operator=needs_operator,
            handed_over=handed_over,
            updated_before=updated_before,
            updated_after=updated_after,
            after=(after.updated_at, after.id) if after else None,
            limit=limit,
        )
        return await self.queries.search(validation.query(query))

    async def approvals(
        self,
        *,
        by: Actor | None = None,
        order: Literal["newest", "oldest"] = "newest",
        after: ApprovalRequest | None = None,
        limit: int = 100,
    ) -> list[ApprovalRequest]:
        """Return the approvals that wait for a decision.

        Args:
            by: Only those that this person may decide.
            order: "newest" puts the latest changed sessions first, and "oldest" the longest waiting.
            after: With "oldest", the last result of the page before. It may have been decided since.
            limit: The most to return, which is 1 or more.
        """
        validation.choice(order, "order", get_args(Order))
        if not isinstance(after, ApprovalRequest | None):
            raise InvalidInput("after must be an ApprovalRequest: the last result of the page before.")
        if limit < 1:
            raise InvalidInput("limit must be 1 or more.")
        by = None if by is None else validation.actor(by)
        place = place_of(after) if after else None
        await self._started()
        found = []
        async for _, approval, _ in self.queries.pending_approvals(by, order, place):
            found.append(approval)
            if len(found) >= limit:
                break
        return found

    # Starting and closing

    @cached_property
    def sync(self) -> "SyncEngine":
        """The same calls, blocking, for code that has no event loop."""
        return SyncEngine(self)

    async def close(self) -> None:
        """Let streams and effects finish, hand jobs back, and close the store. A later call starts again."""
        if self._runtime:
            await (await self._started()).close()
            self._runtime = None

    async def __aenter__(self) -> Self:
        await self._started()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _started(self) -> Runtime:
        if self._runtime and self._runtime.loop is asyncio.get_running_loop():
            return self._runtime
        if self._runtime and self._runtime.loop.is_running():
            raise PicoflowError(
                "This engine is in use on another event loop. Use one for each, or engine.sync."
            )
        self._runtime = Runtime(self.config, self._repository, owns_store=self._owns_store)
        await self._runtime.open()
        return self._runtime

    def _validate_message(self, name: str, message: str | None, options: RunOptions) -> IncomingMessage:
        if (flow := self.flows.get(name)) is None:
            raise InvalidInput(f"This engine has no such flow. {suggest(str(name), self.flows)}")
        self.config.validator.validate(flow)
        return validation.incoming_message(flow, message, options, self.limits)


class SyncEngine:
    """`engine.sync`: each of the engine's calls, blocking. Any number of threads may use it at once.

    The engine then runs on an event loop of its own. In a server that forks, make the first call after the
    fork.
    """

    def __init__(self, engine: Engine) -> None:
        self._portal = portal = Portal()
        self.run = portal.blocking(engine.run)
        self.stream = portal.iterating(engine.stream)
        self.send = portal.blocking(engine.send)
        self.post = portal.blocking(engine.post)
        self.take_over = portal.blocking(engine.take_over)
        self.hand_back = portal.blocking(engine.hand_back)
        self.decide = portal.blocking(engine.decide)
        self.resolve = portal.blocking(engine.resolve)
        self.cancel = portal.blocking(engine.cancel)
        self.rewind = portal.blocking(engine.rewind)
        self.fork = portal.blocking(engine.fork)
        self.work = portal.blocking(engine.work)
        self.get = portal.blocking(engine.get)
        self.sessions = portal.blocking(engine.sessions)
        self.approvals = portal.blocking(engine.approvals)
        self.delete = portal.blocking(engine.delete)
        self.profile = portal.blocking(engine.profile)
        self.forget = portal.blocking(engine.forget)
        self._close = portal.blocking(engine.close)

    def close(self) -> None:
        """Close the engine, and end its event loop."""
        self._close()
        self._portal.stop()
