"""The routes. One table drives the routing, the validation and the OpenAPI description."""

import base64
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any, TypeVar

from pydantic import BaseModel
from pydantic_core import to_json
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from picoflow.actions.approvals import may_decide
from picoflow.document.cancellation import Cancellation
from picoflow.document.draft import random_id
from picoflow.document.json_values import canonical, check_name, digest
from picoflow.document.session import Session
from picoflow.errors import InvalidInput, SessionNotFound, TurnFailed
from picoflow.http import views
from picoflow.http.access import Caller, refusal
from picoflow.http.rest import schemas as inputs
from picoflow.http.rest import sse as streaming
from picoflow.operations.explain import Explanation, explain
from picoflow.operations.redaction import redact
from picoflow.runtime.validation import RunOptions
from picoflow.store import Summary

Handler = Callable[[Caller, Any], Awaitable[Response]]
H = TypeVar("H", bound=Handler)


@dataclass(frozen=True)
class Endpoint:
    method: str
    path: str
    handler: Handler
    takes: type[BaseModel]
    gives: type[BaseModel] | None
    status: int = 200
    headers: Sequence[str] = ()
    streams: bool = False


ENDPOINTS: list[Endpoint] = []


def route(
    line: str, takes: type[BaseModel], gives: type[BaseModel] | None, **options: Any
) -> Callable[[H], H]:
    def declare(handler: H) -> H:
        method, path = line.split()
        ENDPOINTS.append(Endpoint(method, path, handler, takes, gives, **options))
        return handler

    return declare


def answer(body: Any, status: int = 200, *, revision: int | None = None) -> Response:
    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    return Response(
        to_json(body), status, headers | ({"ETag": f'"{revision}"'} if revision else {}), "application/json"
    )


def scoped_id(caller: Caller, *parts: str) -> str:
    """A session id that only this caller can arrive at."""
    return digest(canonical([caller.actor.tenant, caller.actor.id, *parts]))[:32]


def _idempotency_key(caller: Caller) -> str | None:
    key = caller.request.headers.get("idempotency-key")
    return None if key is None else check_name(key, "Idempotency-Key")


async def _turn(caller: Caller, flow: str, message: str | None, options: RunOptions, status: int) -> Response:
    engine, actor = caller.engine, caller.actor
    options["owner"], options["tenant"] = actor.id, actor.tenant
    if "text/event-stream" in caller.request.headers.get("accept", ""):
        return await streaming.turn_response(caller, engine.stream(flow, message, **options), status)
    reply = await caller.tasks.run_shielded(engine.run(flow, message, **options))
    return answer(views.ReplyView.of(reply, actor.id, actor), status, revision=reply.revision)


@route(
    "POST /sessions",
    inputs.NewSession,
    views.ReplyView,
    status=201,
    headers=["Idempotency-Key"],
    streams=True,
)
async def create_session(caller: Caller, body: inputs.NewSession) -> Response:
    """Start a session that the caller owns. With no message, the flow speaks first."""
    if body.flow not in caller.engine.flows:
        raise InvalidInput("There is no such flow.")
    key, context = _idempotency_key(caller), await caller.context_for_new(body.flow)
    session_id = scoped_id(caller, "key", key) if key else random_id()
    if key:
        with suppress(SessionNotFound):  # a repeat reads the stored reply, or takes the turn again
            await caller.open("message", session_id)
    options = RunOptions(session_id=session_id, context=context, request_id=key, attachments=body.attachments)
    response = await _turn(caller, body.flow, body.message, options, 201)
    response.headers["Location"] = f"sessions/{session_id}"
    return response


@route(
    "POST /sessions/{session_id}/messages",
    inputs.NewMessage,
    views.ReplyView,
    headers=["Idempotency-Key", "If-Match"],
    streams=True,
)
async def send_message(caller: Caller, body: inputs.NewMessage) -> Response:
    """Take a turn. It is saved even if the connection drops."""
    head, tag = (await caller.open("message")).head, caller.request.headers.get("if-match", "*")
    expected = None if tag == "*" else inputs.whole_number(tag.removeprefix("W/").strip('"'), "If-Match")
    options = RunOptions(
        session_id=head.id,
        create=False,
        request_id=_idempotency_key(caller),
        expected_revision=expected,
        attachments=body.attachments,
    )
    return await _turn(caller, head.flow, body.message, options, 200)


@route("GET /sessions", inputs.SessionFilters, views.Sessions)
async def list_sessions(caller: Caller, query: inputs.SessionFilters) -> Response:
    """The caller's sessions, or for an operator the tenant's, the latest first."""
    try:
        after = Summary.model_validate_json(base64.urlsafe_b64decode(query.cursor)) if query.cursor else None
    except ValueError:
        raise InvalidInput("The cursor is not one that this server gave.") from None
    if not caller.is_operator and query.owner not in (None, caller.actor.id):
        return answer(views.Sessions(items=[], next=None))
    filters: dict[str, Any] = query.model_dump(exclude={"cursor"}) | (
        {} if caller.is_operator else {"owner": caller.actor.id}
    )
    shown: list[Summary] = []
    while len(shown) < query.limit and (
        page := await caller.engine.sessions(**filters, tenant=caller.actor.tenant or "", after=after)
    ):
        shown += [summary for summary in page if await caller.allows("read", summary)]
        after = page[-1]
    full = len(shown) >= query.limit
    cursor = base64.urlsafe_b64encode(to_json(shown[query.limit - 1])).decode() if full else None
    return answer(views.Sessions(items=shown[: query.limit], next=cursor))


@route("GET /sessions/{session_id}", inputs.Selection, views.SessionView)
async def get_session(caller: Caller, query: inputs.Selection) -> Response:
    """Where a session stands. `select` gives only those paths; an operator may select `state` too."""
    head = (await caller.open("read")).head
    view = views.SessionView.of(head, caller.actor).model_dump(mode="json")
    if query.select is None:
        tag = f'"{head.revision}"'
        unchanged = caller.request.headers.get("if-none-match") == tag
        return (
            Response(status_code=304, headers={"ETag": tag})
            if unchanged
            else answer(view, revision=head.revision)
        )
    if caller.is_operator and await caller.allows("inspect", head):
        view = head.model_dump(mode="json") | view
    try:
        selected = {
            path: reduce(getitem, path.split("."), view) for path in map(str.strip, query.select.split(","))
        }
    except (KeyError, TypeError):
        raise InvalidInput(
            f"select has a path that is not there. It may begin with: {', '.join(view)}."
        ) from None
    return answer(selected, revision=head.revision)


@route("GET /sessions/{session_id}/messages", inputs.MessagePage, views.Messages)
async def list_messages(caller: Caller, query: inputs.MessagePage) -> Response:
    """The conversation as the user saw it, the oldest first."""
    snapshot = await caller.open("read")
    found = views.messages_since(snapshot, 0, start=query.cursor, limit=query.limit + 1)
    page = views.Messages(
        items=found[: query.limit], next=found[-1].number if len(found) > query.limit else None
    )
    return answer(page, revision=snapshot.revision)


@route(
    "GET /sessions/{session_id}/events", inputs.EventOptions, None, headers=["Last-Event-ID"], streams=True
)
async def watch_session(caller: Caller, query: inputs.EventOptions) -> Response:
    """An `update` event for what commits later, from any worker. Its id is the revision."""
    snapshot, last = await caller.open("read"), caller.request.headers.get("last-event-id")
    after = inputs.whole_number(last, "Last-Event-ID") if last else query.after
    return streaming.updates_response(
        caller, snapshot, snapshot.revision if after is None else min(after, snapshot.revision), query.wait
    )


@route("POST /sessions/{session_id}/cancel", inputs.StopRequest, Cancellation)
async def cancel_session(caller: Caller, body: inputs.StopRequest) -> Response:
    """Stop the session's turns and actions."""
    engine, head = caller.engine, (await caller.open("cancel")).head
    stop = await caller.tasks.run_shielded(engine.cancel(head.id, by=caller.actor, **dict(body)))
    return answer(views.cancellation_for(caller.actor, stop))


@route("GET /approvals", inputs.ApprovalPage, views.Approvals)
async def list_approvals(caller: Caller, query: inputs.ApprovalPage) -> Response:
    """The pending approvals that the caller may decide."""
    items = []
    async for head, approval in caller.engine.queries.pending_approvals(caller.actor):
        if await caller.allows("decide", head):
            items.append(views.ApprovalView.of(approval, head.owner, caller.actor))
        if len(items) == query.limit:
            break
    return answer(views.Approvals(items=items))


@route("POST /sessions/{session_id}/approvals/{approval_id}", inputs.Decision, views.ReplyView)
async def decide_approval(caller: Caller, body: inputs.Decision) -> Response:
    """Approve, reject or revoke one approval."""
    engine, actor, approval_id = caller.engine, caller.actor, caller.request.path_params["approval_id"]
    head = (await engine.queries.snapshot(caller.session_id)).head
    if not caller.relations(head) and not any(may_decide(head, each, actor) for each in head.approvals):
        raise SessionNotFound(head.id)
    if not await caller.allows("decide", head):
        raise refusal("decide")
    reads = bool(caller.relations(head)) and await caller.allows("read", head)
    try:
        reply = await caller.tasks.run_shielded(engine.decide(head.id, approval_id, by=actor, **dict(body)))
        if reads:
            return answer(views.ReplyView.of(reply, head.owner, actor), revision=reply.revision)
    except TurnFailed:  # the decision stands: it is the turn that tells the user which failed
        if reads:
            raise
    head = (await engine.queries.snapshot(head.id)).head
    # A correction makes a second action, with an approval that was decided in the same commit.
    decided = next(action for action in reversed(head.actions) if action.approval_id == approval_id)
    made = [
        a
        for a in head.actions
        if body.args and a.name == decided.name and a.trail[0].revision == decided.trail[-1].revision
    ]
    actions = [views.ActionView.of(action) for action in (decided, *made)]
    return answer(views.ReplyView(session_id=head.id, revision=head.revision, actions=actions))


@route("GET /sessions/{session_id}/document", inputs.DocumentOptions, Session)
async def get_document(caller: Caller, query: inputs.DocumentOptions) -> Response:
    """For operators: the whole document."""
    snapshot = await caller.open("inspect")

    def document() -> Response:
        session = snapshot.session().at(query.revision) if query.revision else snapshot.session()
        return answer(redact(session) if query.redact else session, revision=session.revision)

    return await run_in_threadpool(document)


@route("GET /sessions/{session_id}/explanation", inputs.Nothing, Explanation)
async def get_explanation(caller: Caller, query: inputs.Nothing) -> Response:
    """For operators: the timeline, and the causes of each action and error."""
    snapshot = await caller.open("inspect")
    return await run_in_threadpool(
        lambda: answer(explain(snapshot.session(), text=True), revision=snapshot.revision)
    )


@route("POST /sessions/{session_id}/actions/{action_id}/resolve", inputs.Resolution, views.ReplyView)
async def resolve_action(caller: Caller, body: inputs.Resolution) -> Response:
    """For operators: settle an unknown effect, or deliver a parked outcome again."""
    engine, head = caller.engine, (await caller.open("resolve")).head
    reply = await caller.tasks.run_shielded(
        engine.resolve(head.id, caller.request.path_params["action_id"], by=caller.actor, **dict(body)),
    )
    view = views.ReplyView.of(reply, head.owner, caller.actor)
    hidden = views.ReplyView(session_id=head.id, revision=reply.revision, actions=view.actions)
    return answer(view if await caller.allows("read", head) else hidden, revision=reply.revision)


@route("DELETE /sessions/{session_id}", inputs.Nothing, None, status=204)
async def delete_session(caller: Caller, query: inputs.Nothing) -> Response:
    """For operators: delete a session, unless an effect of its is running or unknown."""
    await caller.engine.delete((await caller.open("delete")).head.id)
    return Response(status_code=204)
