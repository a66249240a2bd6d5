"""The engine: load a session, run a turn, commit it, and dispatch what it made ready."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal, Self, TypedDict, TypeVar, Unpack, get_args

from picoflow.actions import approvals, cancellation, claims, expiry
from picoflow.actions.lifecycle import update_action
from picoflow.document.actions import ApprovalRequest
from picoflow.document.cancellation import Cancellation
from picoflow.document.change import Version
from picoflow.document.draft import Draft
from picoflow.document.head import Status
from picoflow.document.json_values import check_name
from picoflow.document.records import Actor, Attachment
from picoflow.document.session import Session
from picoflow.document.snapshot import Snapshot
from picoflow.errors import (
    FlowError,
    InvalidInput,
    PicoflowError,
    SessionFull,
    SessionNotFound,
    UnsettledEffect,
    suggest,
)
from picoflow.events import Done, Event, Failed, Reply
from picoflow.flow.checks import FlowChecker
from picoflow.flow.flow import Flow
from picoflow.limits import Limits
from picoflow.models.protocol import Model
from picoflow.runtime import validation
from picoflow.runtime.core import Core, DepsFactory
from picoflow.runtime.locks import CancelToken, SessionLocks
from picoflow.runtime.reply import reply_to
from picoflow.runtime.runtime import Runtime
from picoflow.runtime.sync import SyncEngine
from picoflow.runtime.turn_runner import TurnRunner
from picoflow.sessions import compatibility, queries, size
from picoflow.sessions.repository import SessionRepository
from picoflow.store import Query, Store, Summary, open_store
from picoflow.turn.reply_stream import ReplyStream

T = TypeVar("T")


class RunOptions(TypedDict, total=False):
    session_id: str | None
    """A new or absent id starts a session."""
    owner: str | None
    tenant: str | None
    """With `owner`: kept on a new session, and checked against an existing one."""
    context: Mapping[str, Any] | None
    """Kept on a new session, for `ctx.context`."""
    request_id: str | None
    """Makes the call safe to repeat: it returns the stored reply, or carries on from the last commit."""
    expected_revision: int | None
    """Refuse with `SessionConflict` unless the session is at this revision, where 0 means absent."""
    create: bool
    """False refuses a session that does not exist, with `SessionNotFound`."""
    attachments: Sequence[Attachment]


class Engine:
    """Runs flows on a store. It starts at its first call, and belongs to one event loop at a time.

    Args:
        store: A URL (`memory://`, `sqlite:///`, `mongodb://`, `postgresql://`), or a `Store` that you close.
        model: Overrides every flow's models.
        deps: What tools, effects and jobs get as `ctx.deps`.
        deps_factory: Instead: given a session's `Identity`, and entered for each turn and each action.
        dispatch: "inline" runs effects in the call that made them ready; "worker" leaves them to `work`.
        clock: Returns an aware datetime.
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
        self._checker = FlowChecker(model)
        for flow in flows:
            self._checker.check(flow)
            if self.flows.setdefault(flow.name, flow) is not flow:
                raise FlowError(f'Two flows are named "{flow.name}". Rename one.')
        self.store = open_store(store) if isinstance(store, str) else store
        self.limits, self.clock = limits, clock
        self._repository = SessionRepository(self.store, clock, limits.cache_bytes)
        self._options: dict[str, Any] = {
            "model": model,
            "deps": deps,
            "deps_factory": deps_factory,
            "dispatch": dispatch,
        }
        self._owns_store = isinstance(store, str)
        self._parts: Runtime | None = None

    async def run(self, flow: str, message: str | None = None, **options: Unpack[RunOptions]) -> Reply:
        """Take one turn. With no `message`, the flow speaks first. A turn that fails raises `TurnFailed`."""
        return await self._run(flow, message, None, **options)

    async def stream(
        self, flow: str, message: str | None = None, **options: Unpack[RunOptions]
    ) -> AsyncGenerator[Event, None]:
        """`run`, as events that end in one `Done` or `Failed`. The turn goes on if you stop listening."""
        events: asyncio.Queue[Event] = asyncio.Queue()

        async def take() -> None:
            try:
                reply = await self._run(flow, message, ReplyStream(events.put_nowait), **options)
                events.put_nowait(Done(reply))
            except Exception as error:
                events.put_nowait(Failed(error))
            except BaseException as error:  # The listener must hear of the end, whatever it was.
                events.put_nowait(Failed(PicoflowError(f"The turn ended with {type(error).__name__}.")))
                raise

        (await self._started()).core.spawn(take())
        while not isinstance(event := await events.get(), Done | Failed):
            yield event
        yield event

    async def _run(
        self, name: str, message: str | None, stream: ReplyStream | None, **options: Unpack[RunOptions]
    ) -> Reply:
        if unknown := options.keys() - RunOptions.__optional_keys__:
            hint = suggest(option := unknown.pop(), RunOptions.__optional_keys__)
            raise TypeError(f'run() and stream() have no option "{option}". {hint}')
        if (flow := self.flows.get(name)) is None:
            raise InvalidInput(f"This engine has no such flow. {suggest(str(name), self.flows)}")
        self._checker.check(flow)
        identity = validation.identity(
            options.get("session_id"),
            options.get("owner"),
            options.get("tenant"),
            options.get("context"),
            self.limits,
        )
        trigger = validation.message(message, options.get("attachments", ()), self.limits)
        request_id = validation.optional_name(options.get("request_id"), "request_id")
        parts, expected_revision, taking = await self._started(), options.get("expected_revision"), None
        try:
            async with parts.core.queue.turn(identity.session_id) as watch:
                snapshot = await self._repository.load_or_none(identity.session_id)
                watch.see(snapshot)
                if snapshot is None and options.get("create", True) and not expected_revision:
                    first = compatibility.first_commit(flow, identity, self._repository.now())
                    snapshot = await self._repository.try_commit(first.base, first.build_commit())
                    expected_revision = 1 if snapshot and expected_revision == 0 else expected_revision
                snapshot = snapshot or await self._repository.load(identity.session_id)
                validation.check_claimed_identity(snapshot.head, flow, identity)
                taking = TurnRunner(parts.core, trigger, watch, stream, request_id, expected_revision)
                return await self._take(parts, taking, snapshot)
        except asyncio.CancelledError:
            if trigger.text is not None and not (taking and taking.begun):
                taking = TurnRunner(
                    parts.core, trigger, CancelToken(identity.session_id, None), None, request_id
                )
                await parts.core.finish_despite_cancellation(taking.record_unheard(flow, identity))
            raise

    async def send(
        self, session_id: str, event: str, data: Any = None, *, request_id: str | None = None
    ) -> Reply:
        """Give the flow's `on_event` something from a system, such as a webhook."""
        validation.optional_name(request_id, "request_id")
        parts = await self._started()
        async with parts.core.queue.turn(check_name(session_id, "session_id")) as watch:
            snapshot = await self._repository.load(session_id)
            watch.see(snapshot)
            self._checker.check(flow := parts.core.flow_of(snapshot.head))
            trigger = validation.event(flow, event, data, self.limits)
            taking = TurnRunner(parts.core, trigger, watch, request_id=request_id)
            return await self._take(parts, taking, snapshot)

    async def _take(self, parts: Runtime, taking: TurnRunner, snapshot: Snapshot) -> Reply:
        snapshot, opening = await taking.commit(snapshot)
        snapshot = await parts.dispatcher.follow(
            snapshot, opening, taking.watch, taking.stream, repeated=taking.repeated
        )
        return reply_to(snapshot, opening)

    async def post(self, session_id: str, text: str, *, by: Actor) -> Reply:
        """Write to the user as a person who has taken over. No turn runs."""
        text = validation.text(text, "The text", self.limits.message_bytes)

        def change(draft: Draft) -> None:
            approvals.check_tenant(draft.head, validation.actor(by))
            size.check_running(draft.head)
            size.check_size(draft.base, len(text.encode()), self.limits)
            flow = self.flows.get(draft.head.flow)
            step = flow.find_step(draft.head.step) if flow else None
            draft.actor = validation.actor(by)
            draft.add_message("assistant", text, by.id, step.memory if step else "main")

        snapshot, _ = await self._repository.commit_with_retry(await self._load(session_id), "post", change)
        return reply_to(snapshot, snapshot.revision)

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
    ) -> Reply:
        """Decide one approval. `args` corrects its action, and `bounds` lets it cover a later one."""
        validation.choice(decision, "decision", get_args(approvals.Decision))
        note, by = validation.remark(note, "note"), validation.actor(by)
        validation.mapping(args, "args", self.limits)  # Only the effect's own types can turn these into JSON.
        bounds = validation.mapping(bounds, "bounds", self.limits)

        def change(draft: Draft, flow: Flow | None) -> None:
            draft.input = {"approval_id": approval_id, "decision": decision}
            approvals.decide(draft, flow, approval_id, decision, by=by, note=note, args=args, bounds=bounds)

        return await self._intervene(session_id, "decision", by, change)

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
        """Settle an unknown effect on an operator's word, or "redeliver" an outcome that was parked."""
        validation.choice(resolution, "resolution", get_args(claims.Resolution))
        note = validation.remark(note, "note")
        validation.payload(result, "result", self.limits)  # Only the effect's own type can turn it into JSON.

        def change(draft: Draft, flow: Flow | None) -> None:
            draft.input = {"action_id": action_id, "resolution": resolution}
            if resolution == "redeliver":
                size.check_size(draft.base, 0, self.limits, uses_reserve=True)
            claims.resolve(draft, flow, action_id, resolution, result, note or "resolved by an operator")

        reply = await self._intervene(session_id, "resolve", validation.actor(by), change)
        if resolution == "redeliver":
            snapshot = await self._load(session_id)
            error = snapshot.entry(reply.revision).error
            if error and error.code == SessionFull.code:
                raise SessionFull(error.message)
        return reply

    async def _intervene(
        self,
        session_id: str,
        kind: Literal["decision", "resolve"],
        by: Actor,
        change: Callable[[Draft, Flow | None], None],
    ) -> Reply:
        """Commit a person's word without queueing. Without the flow, the rest is left to a worker."""
        parts, snapshot = await self._started(), await self._load(session_id)
        approvals.check_tenant(snapshot.head, by)
        if flow := self.flows.get(snapshot.head.flow):
            snapshot = await parts.core.prepare(snapshot)
        inline = flow is not None and parts.core.dispatch == "inline"

        def on_draft(draft: Draft) -> None:
            draft.actor = by
            change(draft, flow)
            for action in draft.head.actions:
                if inline and action not in draft.base.head.actions:
                    update_action(draft, action, awaited_by=draft.revision)

        snapshot, _ = await self._repository.commit_with_retry(snapshot, kind, on_draft)
        opening = snapshot.revision
        return reply_to(await parts.dispatcher.follow(snapshot, opening) if inline else snapshot, opening)

    async def cancel(
        self, session_id: str, *, reason: str = "", by: Actor | None = None, end: bool = False
    ) -> Cancellation:
        """Stop the session's turns and actions, and say what is known of each effect. Safe to repeat."""
        reason, requested_at = validation.remark(reason, "reason"), self._repository.now()

        def change(draft: Draft) -> None:
            if by is not None:
                approvals.check_tenant(draft.head, validation.actor(by))
            draft.actor, draft.input = by and validation.actor(by), {"end": end}
            expiry.expire(draft)
            cancellation.record_cancellation(
                draft, reason, requested_at, full=not size.fits_in_reserve(draft.base, 0, self.limits)
            )
            if end:
                cancellation.end_session(draft, "cancelled", reason)

        snapshot, _ = await self._repository.commit_with_retry(await self._load(session_id), "cancel", change)
        (await self._started()).core.queue.stop(session_id)
        return Cancellation.of(snapshot.head)

    async def work(self) -> int:
        """Make one pass over what is due: effects, jobs, outcomes, lost claims, expiries. Returns a count."""
        return await (await self._started()).worker.work()

    async def serve(self, stop: asyncio.Event, *, interval: float = 1.0) -> None:
        """Look for due work every `interval` seconds until `stop` is set or the engine closes."""
        parts = await self._started()
        await parts.core.spawn(parts.worker.serve(stop, interval))

    async def get(self, session_id: str) -> Session:
        """A copy of the whole session."""
        return await queries.copy_of(await self._load(session_id))

    async def sessions(
        self,
        *,
        flow: str | None = None,
        status: Status | None = None,
        owner: str | None = None,
        tenant: str | None = None,
        pending_approval: bool = False,
        has_errors: bool = False,
        updated_before: datetime | None = None,
        updated_after: datetime | None = None,
        after: Summary | None = None,
        limit: int = 50,
    ) -> list[Summary]:
        """A page of sessions, the latest first. For the next page, pass the last one as `after`."""
        await self._started()
        query = Query(
            flow=validation.optional_name(flow, "flow"),
            status=status,
            owner=validation.optional_name(owner, "owner"),
            tenant=tenant and validation.optional_name(tenant, "tenant"),
            pending_approval=pending_approval,
            has_errors=has_errors,
            updated_before=updated_before,
            updated_after=updated_after,
            after=(after.updated_at, after.id) if after else None,
            limit=limit,
        )
        return list(await self.store.search(validation.query(query)))

    async def approvals(self, *, by: Actor | None = None, limit: int = 100) -> list[ApprovalRequest]:
        """Pending approvals, the latest sessions first: all of them, or those that `by` may decide."""
        await self._started()
        found = []
        async for _, approval in queries.pending_approvals(self.store, self._repository.now(), by):
            found.append(approval)
            if len(found) >= limit:
                break
        return found

    async def delete(self, session_id: str, *, force: bool = False) -> None:
        """Remove a session for good. Without `force`, one with an effect running or unknown is refused."""
        await self._started()
        check_name(session_id, "session_id")
        while not force:
            head = (await self._repository.load(session_id)).head
            if any(action.unsettled for action in head.actions):
                raise UnsettledEffect(
                    f'Session "{session_id}" has an unsettled effect. Resolve it, or use force.'
                )
            if await self.store.delete(session_id, expected=Version(head.revision, head.commit_id)):
                break
        if force and not await self.store.delete(session_id):
            raise SessionNotFound(session_id)
        self._repository.evict(session_id)

    @cached_property
    def sync(self) -> SyncEngine:
        """The same calls, blocking, on a loop thread of the engine's own."""
        return SyncEngine(self)

    async def close(self) -> None:
        """Let streams and effects finish, hand jobs back, and close the store. A later call starts again."""
        if self._parts:
            await (await self._started()).close()
            self._parts = None

    async def __aenter__(self) -> Self:
        await self._started()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _load(self, session_id: str) -> Snapshot:
        await self._started()
        return await self._repository.load(check_name(session_id, "session_id"))

    async def _started(self) -> Runtime:
        if self._parts and self._parts.loop is asyncio.get_running_loop():
            return self._parts
        if self._parts and self._parts.loop.is_running():
            raise PicoflowError(
                "This engine is in use on another event loop. Use one for each, or engine.sync."
            )
        core = Core(
            self.flows, self._repository, SessionLocks(self._repository), self.limits, **self._options
        )
        self._parts = Runtime(core, owns_store=self._owns_store)
        await self._parts.open()
        return self._parts


async def peek(engine: Engine, session_id: str) -> Snapshot:
    """For the HTTP app and the CLI: a session that is not copied, and so must not be changed."""
    return await engine._load(session_id)


async def detach(engine: Engine, work: Coroutine[Any, Any, T]) -> T:
    """For the HTTP app: await work that goes on if the caller is cancelled, and that `close` waits for."""
    return await asyncio.shield((await engine._started()).core.spawn(work))
