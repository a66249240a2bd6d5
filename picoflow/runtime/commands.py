"""What a person does to a session from outside: post, decide, resolve, take over, cancel and the like.

None of these takes the session's lock, so none waits behind a slow turn. Each commits at once, and a turn
that is running then loses its revision check and runs again on top of the change.
"""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from picoflow.actions import approvals, cancellation, claims, handover, rewind, timers
from picoflow.actions.expiry import expire
from picoflow.actions.lifecycle import update_action
from picoflow.document.cancellation import Cancellation
from picoflow.document.change import Version
from picoflow.document.draft import Draft
from picoflow.document.journal import Kind
from picoflow.document.json_values import as_text, size_of
from picoflow.document.records import Actor, Usage
from picoflow.document.schedule import EXPIRIES, due_work
from picoflow.document.snapshot import Snapshot
from picoflow.errors import SessionFull, SessionNotFound, UnsettledEffect
from picoflow.events import Reply
from picoflow.flow.flow import Flow
from picoflow.flow.functions import ActionDefinition
from picoflow.runtime.call import EngineCall
from picoflow.runtime.dispatcher import Dispatcher
from picoflow.runtime.live_io import LiveIO
from picoflow.runtime.services import Services
from picoflow.sessions.compatibility import identity_of
from picoflow.sessions.forget import forget_owner
from picoflow.sessions.size import check_running, check_size, fits_in_reserve
from picoflow.sessions.upgrade import upgrade_and_expire
from picoflow.turn.branch import Turn
from picoflow.turn.run import validate_correction
from picoflow.turn.scopes import current_memory

_NOTHING_SAID: dict[str, Any] = {"text": "", "data": None, "usage": Usage.model_construct(), "cards": []}


class Commands:
    """Each method is the call of the same name on `Engine`, which describes its arguments."""

    def __init__(self, services: Services, dispatcher: Dispatcher) -> None:
        self._config, self._repository = services.config, services.repository
        self._locks, self._dispatcher = services.locks, dispatcher

    async def post(self, session_id: str, text: str, by: Actor) -> Reply:
        def edit(draft: Draft) -> None:
            handover.check_is_theirs(draft.head, by)
            check_running(draft.head)
            check_size(draft.base, len(text.encode()), self._config.limits)
            draft.actor, flow = by, self._config.flows.get(draft.head.flow)
            draft.add_message("assistant", text, by.id, current_memory(flow, draft.head))

        snapshot = await self._repository.load(session_id)
        snapshot, _ = await self._repository.commit_with_retry(snapshot, "post", edit)
        return await self._repository.read(snapshot, EngineCall(snapshot.revision).reply)

    async def take_over(self, session_id: str, by: Actor) -> Reply:
        def edit(draft: Draft, flow: Flow | None) -> None:
            check_running(draft.head)
            handover.take(draft, by, current_memory(flow, draft.head))

        return await self._commit_at_once(session_id, "takeover", by, edit)

    async def hand_back(self, session_id: str, by: Actor, note: str) -> Reply:
        def edit(draft: Draft, flow: Flow | None) -> None:
            draft.input = {"note": note} if note else None
            handover.hand_back(
                draft, by, note, current_memory(flow, draft.head), flow.idle_ttl if flow else None
            )

        return await self._commit_at_once(session_id, "handback", by, edit)

    async def rewind(self, session_id: str, revision: int, by: Actor | None, *, force: bool) -> Reply:
        def edit(draft: Draft, flow: Flow | None) -> None:
            if notice := rewind.rewind(
                draft, revision, force=force, idle_ttl=flow.idle_ttl if flow else None
            ):
                draft.add_message("notice", notice, "engine", current_memory(flow, draft.head))
            check_size(draft.base, size_of(as_text(draft.head.state)), self._config.limits)

        return await self._commit_at_once(session_id, "rewind", by, edit)

    async def _commit_at_once(
        self, session_id: str, kind: Kind, by: Actor | None, edit: Callable[[Draft, Flow | None], None]
    ) -> Reply:
        """Commit a change that no turn follows, and that a running turn must hear of."""
        snapshot = await self._repository.load(session_id)
        if by:
            approvals.check_tenant(snapshot.head, by)
        if due_work(snapshot.head, self._config.now(), *EXPIRIES):
            snapshot, _ = await self._repository.commit_with_retry(snapshot, "expiry", expire)

        def edit_as_actor(draft: Draft) -> bool:
            draft.actor = by
            edit(draft, self._config.flows.get(draft.head.flow))
            return not draft.empty

        earlier_work = self._locks.work_on(session_id)
        snapshot, has_changed = await self._repository.commit_with_retry(snapshot, kind, edit_as_actor)
        if kind == "rewind":
            self._locks.cancel(earlier_work, snapshot)
        self._locks.notice(snapshot)
        reply = await self._repository.read(snapshot, EngineCall(snapshot.revision).reply)
        return reply if has_changed else reply.model_copy(update=_NOTHING_SAID)

    async def decide(
        self,
        session_id: str,
        approval_id: str,
        decision: approvals.Decision,
        *,
        by: Actor,
        note: str,
        args: Mapping[str, Any] | None,
        bounds: Mapping[str, Any],
        deps: Any,
    ) -> Reply:
        def edit(draft: Draft, flow: Flow | None) -> None:
            draft.input = {"approval_id": approval_id, "decision": decision}
            details: dict[str, Any] = {"by": by, "note": note, "args": args, "bounds": bounds}
            approvals.decide(
                draft, flow, approval_id, decision, **details, validate=self._validate_correction
            )

        call, snapshot = await self._commit_and_follow_up(session_id, "decision", by, edit, deps)
        return await self._repository.read(snapshot, call.reply)

    def _validate_correction(
        self, draft: Draft, function: ActionDefinition[..., Any], values: dict[str, Any], scope: str | None
    ) -> None:
        config = self._config
        io = LiveIO(config.now, config.limits, None)
        turn = Turn(config.flow_of(draft.head), draft, io, config.limits, identity_of(draft.head))
        validate_correction(turn, function, values, scope)

    async def resolve(
        self,
        session_id: str,
        action_id: str,
        resolution: claims.Resolution,
        *,
        by: Actor,
        result: Any,
        note: str,
    ) -> Reply:
        def edit(draft: Draft, flow: Flow | None) -> None:
            draft.input = {"action_id": action_id, "resolution": resolution}
            if resolution == "redeliver":
                check_size(draft.base, 0, self._config.limits, uses_reserve=True)
            if timer := timers.find(draft, action_id):
                draft.input = {"timer_id": action_id, "resolution": resolution, "note": note}
                timers.resolve(draft, timer, resolution)
            else:
                claims.resolve(draft, flow, action_id, resolution, result, note or "resolved by an operator")

        call, snapshot = await self._commit_and_follow_up(session_id, "resolve", by, edit)
        reply = await self._repository.read(snapshot, call.reply)
        error = snapshot.entry_at(reply.revision).error
        if resolution == "redeliver" and error and error.code == SessionFull.code:
            raise SessionFull(error.message)  # The delivery was all that the operator asked for.
        return reply

    async def _commit_and_follow_up(
        self,
        session_id: str,
        kind: Literal["decision", "resolve"],
        by: Actor,
        edit: Callable[[Draft, Flow | None], None],
        deps: Any = None,
    ) -> tuple[EngineCall, Snapshot]:
        """Commit a person's word on an action, and then run the effect or deliver the outcome that it leads
        to.

        An engine that lacks the session's flow, or that has `dispatch="worker"`, leaves that to a worker.
        """
        snapshot = await self._repository.load(session_id)
        approvals.check_tenant(snapshot.head, by)
        if flow := self._config.flows.get(snapshot.head.flow):
            snapshot = await upgrade_and_expire(self._repository, flow, snapshot)
        inline = flow is not None and self._config.dispatch == "inline"

        def edit_and_await(draft: Draft) -> None:
            draft.actor = by
            edit(draft, flow)
            if inline and not draft.head.handover:
                for action in draft.actions.changed_since(draft.revision):
                    if action.status != "proposed":  # Such a one still needs someone else's approval.
                        update_action(draft, action, awaited_by=draft.revision)

        snapshot, _ = await self._repository.commit_with_retry(snapshot, kind, edit_and_await)
        call = EngineCall(snapshot.revision, deps=deps)
        return call, await self._dispatcher.run_awaited_effects(call, snapshot) if inline else snapshot

    async def cancel(self, session_id: str, reason: str, by: Actor | None, *, end: bool) -> Cancellation:
        requested_at = self._config.now()

        def edit(draft: Draft) -> None:
            if by is not None:
                approvals.check_tenant(draft.head, by)
            draft.actor, draft.input = by, {"end": end}
            expire(draft)
            full = not fits_in_reserve(draft.base, 0, self._config.limits)
            cancellation.record_cancellation(draft, reason, requested_at, full=full)
            if end:
                cancellation.end_session(draft, "cancelled", reason)

        snapshot = await self._repository.load(session_id)
        earlier_work = self._locks.work_on(session_id)
        snapshot, _ = await self._repository.commit_with_retry(snapshot, "cancel", edit)
        self._locks.cancel(earlier_work, snapshot)
        return Cancellation.of(await self._repository.read(snapshot, Snapshot.whole_head))

    async def delete(self, session_id: str, *, force: bool) -> None:
        if force:
            if not await self._repository.delete(session_id):
                raise SessionNotFound(session_id)
            return
        while True:  # An effect may be claimed between the look and the delete, so the delete is conditional.
            snapshot = await self._repository.load(session_id)
            if any(action.unsettled for action in snapshot.actions.open()):
                raise UnsettledEffect(
                    f'Session "{session_id}" has an unsettled effect. Resolve it, or use force.'
                )
            if await self._repository.delete(
                session_id, expected=Version(snapshot.revision, snapshot.head.commit_id)
            ):
                return

    async def forget(self, owner: str, tenant: str | None) -> int:
        return await forget_owner(self._repository, owner, tenant)
