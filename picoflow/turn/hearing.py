"""Taking in what the user wrote: this turn's own message, and those that were stored for merging.

A turn may only *store* its message, and run no step. That is so while a person has the session, and in a flow
with `on_busy="merge"`, where a later turn answers all that were stored.
"""

from dataclasses import replace

from picoflow.actions import cancellation, timers, unanswered
from picoflow.document.journal import RouteRecord
from picoflow.document.json_form import to_display_json
from picoflow.document.json_values import replace_surrogates
from picoflow.document.waiting import Unanswered
from picoflow.flow.routes import Route
from picoflow.flow.subflow import first_step
from picoflow.turn.branch import Branch, Turn
from picoflow.turn.triggers import AnswerTrigger, Trigger, UserMessage, is_users_text, trigger_of


def only_stores(turn: Turn, trigger: Trigger) -> bool:
    return bool(turn.draft.base.head.handover or (isinstance(trigger, UserMessage) and trigger.merges))


def find_unanswered(turn: Turn, trigger: Trigger) -> None:
    """Tell the turn which stored messages it answers. A turn for an event or an outcome answers none."""
    base, waiting = turn.draft.base, turn.draft.base.head.unanswered
    if waiting and isinstance(trigger, AnswerTrigger | UserMessage) and not only_stores(turn, trigger):
        commits = [base.records_at(revision) for revision in waiting.revisions]
        turn.merged = [m for commit in commits for m in commit.messages if m.role == "user" and not m.branch]
        if isinstance(trigger, AnswerTrigger) and isinstance(newest := trigger_of(commits[-1]), UserMessage):
            arrived_at = waiting.revisions[-1] - 1 if newest.arrived_at is None else newest.arrived_at
            turn.newest_merged = replace(newest, arrived_at=arrived_at)


def hear(root: Branch, trigger: Trigger, *, is_screened: bool) -> None:
    """Add the trigger's message, if it has one. Effects are held for as long as one is unanswered."""
    turn, draft = root.turn, root.turn.draft
    if is_users_text(trigger):
        author = draft.head.owner or "user"
        root.add_message("user", root.message or "", author, attachments=root.attachments, hidden=is_screened)
        timers.user_has_written(draft)
        if trigger.merges and not draft.head.handover:
            unanswered.add(draft, turn.limits.turn_seconds)
    if turn.merged:
        unanswered.close(draft, "answered")
    if turn.merged or is_users_text(trigger):
        cancellation.set_held(draft, draft.head.unanswered is not None)


def keep_route(root: Branch, route: Route) -> None:
    """Keep a route from `on_message` for the turn that will answer. With a person, none will."""
    draft = root.turn.draft
    if draft.head.handover:
        draft.log_engine_event(
            "info", "A route from on_message was ignored, because a person has the session."
        )
        return
    if route.step:
        route._scope.step(route.target or route.step, "on_message")
    record = RouteRecord(
        kind=route.kind,
        step=route.step,
        text=replace_surrogates(route.text),
        data=to_display_json(route.data, f"the data of {route.kind}", root.turn.limits.json_depth),
        role=route.role,
        scope=route._scope.id,
    )
    unanswered.keep_route(draft, record)


def kept_route(turn: Turn) -> Route | None:
    """Return the route that `on_message` gave for one of the messages that this turn answers."""
    return _route_of(turn, turn.draft.base.head.unanswered) if turn.merged else None


def _route_of(turn: Turn, waiting: Unanswered | None) -> Route | None:
    if waiting is None or (kept := waiting.route) is None:
        return None
    if (scope := turn.scopes.get(kept.scope)) and not scope.is_left:
        return Route(kept.kind, kept.step, kept.text, kept.data, role=kept.role, _scope=scope)
    # Its sub-flow has been left. A message that it answered is hidden from models, so its answer stands.
    if kept.kind == "goto":
        return None
    return Route("say" if kept.kind == "finish" else kept.kind, None, kept.text, kept.data, role=kept.role)


def memory_after(route: Route | None) -> str | None:
    """Return the memory of the step that a kept route leads to, or None if it leads to none."""
    return first_step(route._scope.step(route.step, "on_message")).memory if route and route.step else None


def keep_together(root: Branch) -> None:
    """Store this turn's message in the memory where the kept route will have all of them answered."""
    if memory := memory_after(_route_of(root.turn, root.turn.draft.head.unanswered)):
        for index, message in enumerate(root.messages):
            if message.role == "user" and not message.branch:
                root.update_message(index, memory=memory)
