"""The REST routes on which a session is started, continued, read and changed."""

from functools import reduce
from operator import getitem
from typing import Any, Unpack

from starlette.requests import Request
from starlette.responses import Response

from picoflow.document.cancellation import Cancellation
from picoflow.errors import InvalidInput
from picoflow.http.endpoint import Endpoint
from picoflow.http.parsing import whole_number
from picoflow.http.rest import cursors, schemas, sse
from picoflow.http.rest.exchange import etag, idempotency_key_of, json_response, session_id_of
from picoflow.http.service import AuthorizedTurn, MessageOptions, Service
from picoflow.http.views import ReplyView, SessionView


def endpoints() -> list[Endpoint]:
    session = "/sessions/{session_id}"
    return [
        Endpoint(
            "POST",
            "/sessions",
            create_session,
            schemas.NewSession,
            ReplyView,
            status=201,
            headers=["Idempotency-Key"],
            streams=True,
            events=sse.TURN_EVENTS,
        ),
        Endpoint(
            "POST",
            f"{session}/messages",
            send_message,
            schemas.NewMessage,
            ReplyView,
            headers=["Idempotency-Key", "If-Match"],
            streams=True,
            events=sse.TURN_EVENTS,
        ),
        Endpoint("GET", "/sessions", list_sessions, schemas.SessionFilters, schemas.Sessions),
        Endpoint("GET", session, get_session, schemas.Selection, SessionView),
        Endpoint("GET", f"{session}/messages", list_messages, schemas.MessagePage, schemas.Messages),
        Endpoint(
            "GET",
            f"{session}/events",
            watch_session,
            schemas.EventOptions,
            None,
            headers=["Last-Event-ID"],
            streams=True,
            events=sse.UPDATE_EVENTS,
        ),
        Endpoint(
            "POST",
            session + "/events/{name}",
            send_event,
            schemas.EventData,
            ReplyView,
            headers=["Idempotency-Key"],
        ),
        Endpoint("POST", f"{session}/cancel", cancel_session, schemas.StopRequest, Cancellation),
        Endpoint("POST", f"{session}/takeover", take_over_session, schemas.NoInput, ReplyView),
        Endpoint(
            "DELETE",
            f"{session}/takeover",
            hand_back_session,
            schemas.HandBack,
            ReplyView,
            optional_body=True,
        ),
        Endpoint("POST", f"{session}/posts", post_message, schemas.NewPost, ReplyView),
        Endpoint("POST", f"{session}/rewind", rewind_session, schemas.Rewind, ReplyView),
        Endpoint(
            "POST", session + "/actions/{action_id}/resolve", resolve_action, schemas.Resolution, ReplyView
        ),
        Endpoint("DELETE", session, delete_session, schemas.NoInput, None, status=204),
    ]


async def create_session(service: Service, request: Request, body: schemas.NewSession) -> Response:
    """Start a session that the caller owns. With no message, the flow speaks first."""
    if not service.has_flow(body.flow):
        raise InvalidInput("There is no such flow.")
    key = idempotency_key_of(request)
    turn = await service.start_session(body.flow, key)
    response = await _take_turn(
        request, turn, body.message, 201, request_id=key, attachments=body.attachments
    )
    response.headers["Location"] = f"sessions/{turn.session_id}"
    return response


async def send_message(service: Service, request: Request, body: schemas.NewMessage) -> Response:
    """Take a turn. It is saved even if the connection drops."""
    turn = await service.continue_session(session_id_of(request))
    tag = request.headers.get("if-match", "*")
    options = MessageOptions(
        expected_revision=None if tag == "*" else whole_number(tag.removeprefix("W/").strip('"'), "If-Match"),
        request_id=idempotency_key_of(request),
        attachments=body.attachments,
    )
    return await _take_turn(request, turn, body.message, 200, **options)


async def list_sessions(service: Service, request: Request, query: schemas.SessionFilters) -> Response:
    """The caller's sessions, or for an operator the tenant's. `handed_over` adds those for their role."""
    after = cursors.session_in(query.cursor) if query.cursor else None
    found = await service.list_sessions(after=after, **query.model_dump(exclude={"cursor"}))
    cursor = cursors.after_session(found[-1]) if len(found) == query.limit else None
    return json_response(schemas.Sessions(items=found, next=cursor))


async def get_session(service: Service, request: Request, query: schemas.Selection) -> Response:
    """Where a session stands. `select` gives only those paths; an operator may select `state` too."""
    if query.select is not None:
        fields, revision = await service.get_session_fields(session_id_of(request))
        return json_response(_select(fields, query.select), revision=revision)
    view = await service.get_session(session_id_of(request))
    if request.headers.get("if-none-match") == etag(view.revision):
        return Response(status_code=304, headers={"ETag": etag(view.revision)})
    return json_response(view, revision=view.revision)


async def list_messages(service: Service, request: Request, query: schemas.MessagePage) -> Response:
    """The conversation as the user saw it, the oldest first."""
    # One message more than the page holds tells whether there is a next page, and where it starts.
    found, revision = await service.list_messages(
        session_id_of(request), start=query.cursor, limit=query.limit + 1
    )
    cursor = found[-1].number if len(found) > query.limit else None
    return json_response(schemas.Messages(items=found[: query.limit], next=cursor), revision=revision)


async def watch_session(service: Service, request: Request, query: schemas.EventOptions) -> Response:
    """An `update` event for what commits later, from any worker. Its id is the revision."""
    feed = await service.watch(session_id_of(request))
    last_seen = request.headers.get("last-event-id")
    after = whole_number(last_seen, "Last-Event-ID") if last_seen else query.after
    after = feed.revision if after is None else min(after, feed.revision)
    return sse.updates_response(feed, after, query.wait)


async def send_event(service: Service, request: Request, body: schemas.EventData) -> Response:
    """For the role `integration`: give the session an event, with the body as its data."""
    name, key = request.path_params["name"], idempotency_key_of(request)
    reply = await service.send(session_id_of(request), name, body.root, key)
    return json_response(reply, revision=reply.revision)


async def cancel_session(service: Service, request: Request, body: schemas.StopRequest) -> Response:
    """Stop the session's turns and actions."""
    return json_response(await service.cancel(session_id_of(request), reason=body.reason, end=body.end))


async def take_over_session(service: Service, request: Request, body: schemas.NoInput) -> Response:
    """For the handover's role and operators: take the session. Its flow is silent until it is handed back."""
    reply = await service.take_over(session_id_of(request))
    return json_response(reply, revision=reply.revision)


async def hand_back_session(service: Service, request: Request, body: schemas.HandBack) -> Response:
    """Give the session back to its flow, and withdraw the effects that were not yet claimed."""
    reply = await service.hand_back(session_id_of(request), note=body.note)
    return json_response(reply, revision=reply.revision)


async def post_message(service: Service, request: Request, body: schemas.NewPost) -> Response:
    """For the person who has taken the session over: write to the user."""
    reply = await service.post(session_id_of(request), body.message)
    return json_response(reply, revision=reply.revision)


async def rewind_session(service: Service, request: Request, body: schemas.Rewind) -> Response:
    """Go back to a revision. An owner may only if the flow is rewindable, and never with `force`."""
    reply = await service.rewind(session_id_of(request), body.revision, force=body.force)
    return json_response(reply, revision=reply.revision)


async def resolve_action(service: Service, request: Request, body: schemas.Resolution) -> Response:
    """For operators: settle an unknown effect, a parked outcome, or a parked timer by its id."""
    reply = await service.resolve(session_id_of(request), request.path_params["action_id"], **dict(body))
    return json_response(reply, revision=reply.revision)


async def delete_session(service: Service, request: Request, query: schemas.NoInput) -> Response:
    """For operators: delete a session, unless an effect of its is running or unknown."""
    await service.delete(session_id_of(request))
    return Response(status_code=204)


async def _take_turn(
    request: Request,
    turn: AuthorizedTurn,
    message: str | None,
    status: int,
    **options: Unpack[MessageOptions],
) -> Response:
    if "text/event-stream" in request.headers.get("accept", ""):
        return await sse.turn_response(turn.stream(message, **options), status)
    reply = await turn.run(message, **options)
    return json_response(reply, status, revision=reply.revision)


def _select(fields: dict[str, Any], paths: str) -> dict[str, Any]:
    try:
        return {path: reduce(getitem, path.split("."), fields) for path in map(str.strip, paths.split(","))}
    except (KeyError, TypeError):
        raise InvalidInput(
            f"select has a path that is not there. It may begin with: {', '.join(fields)}."
        ) from None
