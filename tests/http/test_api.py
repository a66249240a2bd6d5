import asyncio
import base64
import json
from contextlib import aclosing

import pytest

from picoflow import Approval, Flow, say
from picoflow.models import ModelReply
from tests.actions.test_effects import raising, shop
from tests.http.conftest import events_of
from tests.kit import Gate, Tally, counting_flow, eventually, said

SSE = {"accept": "text/event-stream"}
CALLERS = [
    "",
    "ann",
    "eve",
    "kim/supervisor",
    "op/operator",
    "ann//other",
    "kim/supervisor/other",
    "op/operator/other",
]
TABLE = {  # nobody, owner, stranger, reviewer, operator; from another tenant, each gets what a stranger does
    "GET /sessions/{s}": [401, 200, 404, 404, 200],
    "GET /sessions/{s}?select=state": [401, 422, 404, 404, 200],
    "GET /sessions/{s}/messages": [401, 200, 404, 404, 200],
    "GET /sessions/{s}/events?wait=0": [401, 200, 404, 404, 200],
    "GET /sessions/{s}/document": [401, 403, 404, 404, 200],
    "GET /sessions/{s}/explanation": [401, 403, 404, 404, 200],
    "GET /sessions/{s}/overview": [401, 403, 404, 404, 200],
    "GET /sessions/{s}/revisions": [401, 403, 404, 404, 200],
    "GET /sessions/{s}/revisions/1": [401, 403, 404, 404, 200],
    "GET /sessions/{s}/actions": [401, 403, 404, 404, 200],
    "GET /sessions/{s}/logs": [401, 403, 404, 404, 200],
    'POST /sessions/{s}/messages {"message":""}': [401, 200, 404, 404, 403],
    "POST /sessions/{s}/events/paid {}": [401, 403, 404, 404, 403],
    "POST /sessions/{s}/cancel {}": [401, 200, 404, 404, 200],
    "GET /sessions/{s}/approvals/{approval}": [401, 200, 404, 200, 200],
    'POST /sessions/{s}/approvals/{approval} {"decision":"reject"}': [401, 403, 404, 200, 403],
    'POST /sessions/{s}/actions/{action}/resolve {"resolution":"failed"}': [401, 403, 404, 404, 409],
    "POST /sessions/{s}/takeover {}": [401, 403, 404, 404, 200],
    "DELETE /sessions/{s}/takeover": [401, 403, 404, 404, 409],
    'POST /sessions/{s}/posts {"message":"hi"}': [401, 403, 404, 404, 403],
    'POST /sessions/{s}/rewind {"revision":1}': [401, 403, 404, 404, 200],
    "DELETE /sessions/{s}": [401, 403, 404, 404, 204],
}


def guarded_shop(during=None):
    return shop(during, approval=Approval(role="supervisor", editable=["item"]), depends_on=None)[0]


async def new_session(client, flow="shop", message="a", **options):
    response = await client.post("/sessions", json={"flow": flow, "message": message}, **options)
    assert response.status_code == 201, response.text
    return response.json()


async def attempt(client, line, who):
    reply = await new_session(client)
    names = {
        "{s}": reply["session_id"],
        "{approval}": reply["approvals"][0]["id"],
        "{action}": reply["actions"][0]["id"],
    }
    for name, value in names.items():
        line = line.replace(name, value)
    method, path, *body = line.split()
    return (
        await client.request(method, path, json=json.loads(body[0]) if body else None, headers={"who": who})
    ).status_code


@pytest.mark.slow
async def test_every_route_against_every_caller(engines, sqlite_url, serve):
    client = await serve(engines(guarded_shop(), store=sqlite_url))
    found = {line: [await attempt(client, line, who) for who in CALLERS] for line in TABLE}
    assert found == {line: [*statuses, 404, 404, 404] for line, statuses in TABLE.items()}
    by_an_integration = {line: await attempt(client, line, "crm/integration") for line in TABLE}
    assert by_an_integration == {line: 422 if "/events/" in line else 403 for line in TABLE}
    for path, sees in (
        ("/sessions", ["ann", "op/operator"]),
        ("/sessions?owner=ann", ["ann", "op/operator"]),
        ("/approvals", ["kim/supervisor"]),
    ):
        assert [
            who for who in CALLERS if (await client.get(path, headers={"who": who})).json().get("items")
        ] == sees
    for path in ("/sessions", "/ag-ui/shop", "/ai-sdk/shop"):
        assert (await client.post(path, json={}, headers={"who": ""})).status_code == 401
    assert (await client.get("/ai-sdk/shop/c1/stream", headers={"who": ""})).status_code == 401
    described = (await client.get("/openapi.json")).json()["paths"]
    assert (
        sum(len(methods) for path, methods in described.items() if "{session_id}" in path) == len(TABLE) - 1
    )


async def test_authorize_narrows_every_route_and_list(engines, serve):
    client = await serve(
        engines(guarded_shop()),
        authorize=lambda access: access.operation == "create" and access.actor.id == "ann",
    )
    for line, statuses in TABLE.items():
        allowed = [who for who, status in zip(CALLERS, statuses, strict=False) if status not in (401, 404)]
        assert {await attempt(client, line, who) for who in allowed} == {403}
    for path, who in (("/sessions", "ann"), ("/approvals", "kim/supervisor")):
        assert (await client.get(path, headers={"who": who})).json()["items"] == []
    assert (await client.post("/sessions", json={"flow": "shop"}, headers={"who": "eve"})).status_code == 403


async def test_each_audience_sees_only_its_own(engines, serve):
    flow = Flow("f", state=Tally)
    look = flow.tool(name="look")(lambda ctx: "INTERNAL result")
    act = flow.effect(name="act", approval=Approval(role="supervisor"), depends_on=None)(
        lambda ctx, what: "INTERNAL"
    )
    act.on_outcome(lambda ctx, outcome: say("CONVERSATION"))

    @flow.logic
    async def only(ctx):
        ctx.state.seen.append(await ctx.call(look))
        ctx.log.error("INTERNAL log")
        ctx.propose(act, "REVIEWED")
        return say("CONVERSATION") if ctx.message != "fail" else ctx.state_of("INTERNAL")

    client = await serve(engine := engines(flow), context=lambda request: {"plan": "INTERNAL"})
    reply = await new_session(client, "f")
    path = f"/sessions/{reply['session_id']}"
    seen = [
        json.dumps(reply),
        *[
            (await client.get(path + end)).text
            for end in ("", "/messages", "/events?after=0&wait=0", "?select=context")
        ],
    ]
    seen += [
        (await client.post(f"{path}/messages", json={"message": text}, headers=SSE)).text
        for text in ("fail", "b")
    ]
    assert "CONVERSATION" in seen[3]
    assert not any(word in text for text in seen for word in ("INTERNAL", "REVIEWED", "look"))
    kim = {"who": "kim/supervisor"}
    inbox = (await client.get("/approvals", headers=kim)).text
    decided = await client.post(
        f"{path}/approvals/{reply['approvals'][0]['id']}", json={"decision": "approve"}, headers=kim
    )
    assert "REVIEWED" in inbox
    assert [action["status"] for action in decided.json()["actions"]] == ["succeeded"]
    assert not any(word in inbox + decided.text for word in ("INTERNAL", "CONVERSATION"))
    stops = [
        await client.post(f"{path}/cancel", json={}, headers={"who": who}) for who in ("ann", "op/operator")
    ]
    assert ["INTERNAL" in each.text for each in (*stops, await client.get(path))] == [False, True, False]
    assert (await engine.get(reply["session_id"])).context == {"plan": "INTERNAL"}


async def test_keys_tags_and_pages(engines, serve):
    client = await serve(engines(counting_flow()))
    key = {"idempotency-key": "k"}
    first = await new_session(client, "count", headers=key)
    assert await new_session(client, "count", headers=key) == first
    assert (await new_session(client, "count", headers=key | {"who": "bob"}))["session_id"] != first[
        "session_id"
    ]
    path = f"/sessions/{first['session_id']}"
    tag = (await client.get(path)).headers["etag"]
    assert (await client.get(path, headers={"if-none-match": tag})).status_code == 304
    sent = [
        await client.post(f"{path}/messages", json={"message": "b"}, headers={"if-match": tag} | more)
        for more in ({}, {}, SSE)
    ]
    assert [(each.status_code, each.json().get("code")) for each in sent] == [
        (200, None),
        *[(409, "session_conflict")] * 2,
    ]
    assert (await client.post(f"{path}/messages", json={"message": "other"}, headers=key)).json()[
        "code"
    ] == "request_mismatch"
    assert (await client.post("/sessions/mine/messages", json={"message": "a"})).status_code == 404
    assert (await client.get(path, params={"select": "step,usage.calls"})).json() == {
        "step": "only",
        "usage.calls": 4,
    }
    for _ in range(4):
        await new_session(client, "count")
    for where, field, count in (("/sessions", "id", 5), (f"{path}/messages", "number", 4)):
        page, items = {"next": None}, []
        while not items or page["next"]:
            page = (
                await client.get(
                    where, params={"limit": 2} | ({"cursor": page["next"]} if page["next"] else {})
                )
            ).json()
            items += [item[field] for item in page["items"]]
        assert len(items) == len(set(items)) == count


class Talker:
    """Streams five chunks, and stops at a gate after the third."""

    name = "talker"

    def __init__(self, error=None):
        self.gate, self.error = Gate(), error

    async def reply(self, request):
        for index in range(5 if request.on_text else 0):
            await self.gate.passing() if index == 3 else None
            request.on_text(f"{index} ")
        if request.on_text and self.error:
            raise self.error
        return ModelReply(text="0 1 2 3 4 ")


async def test_a_dropped_connection_loses_nothing_and_the_client_catches_up_from_any_worker(
    engines, store, serve
):
    client, other = (
        await serve(engines(counting_flow(), store=store, model=(model := Talker()))),
        await serve(engines(store=store)),
    )
    path = f"/sessions/{(await new_session(client, 'count'))['session_id']}"
    async with (
        client.stream("POST", f"{path}/messages", json={"message": "b"}, headers=SSE) as response,
        aclosing(events_of(response)) as events,
    ):
        assert [(await anext(events))[1]["text"] for _ in range(3)] == ["0 ", "1 ", "2 "]
    async with (
        other.stream("GET", f"{path}/events", headers={"last-event-id": "2"}) as response,
        aclosing(events_of(response)) as events,
    ):
        model.gate.open()
        name, update, revision = await anext(events)
    assert (name, revision, [message["text"] for message in update["messages"]]) == (
        "update",
        "3",
        ["b", "0 1 2 3 4 "],
    )


async def test_an_error_after_five_chunks_is_one_final_event_that_agrees_with_the_document(engines, serve):
    client = await serve(engine := engines(counting_flow(), model=(model := Talker(OSError("private")))))
    session_id = (await new_session(client, "count"))["session_id"]
    model.gate.open()
    response = await client.post(f"/sessions/{session_id}/messages", json={"message": "b"}, headers=SSE)
    events = [event async for event in events_of(response)]
    assert [name for name, _, _ in events] == ["text"] * 5 + ["error"]
    assert (events[-1][1]["code"], "private" in response.text) == ("turn_failed", False)
    session = await engine.get(session_id)
    assert (session.journal[-1].result, said(session)) == ("failed", ["a"])


async def test_a_shutdown_lets_a_turn_commit(engines, sqlite_url, serve):
    client = await serve(engine := engines(counting_flow(), store=sqlite_url, model=(model := Talker())))
    session_id = (await new_session(client, "count"))["session_id"]
    async with client.stream("POST", f"/sessions/{session_id}/messages", json={"message": "b"}, headers=SSE):
        await model.gate.reached()
    stopping = asyncio.ensure_future(client.stop())
    assert not (await asyncio.wait([stopping], timeout=0.5))[0]
    model.gate.open()
    await stopping
    assert said(await engine.get(session_id)) == ["a", "b"]


async def test_work_runs_in_the_background_and_an_operator_resolves(engines, serve):
    client = await serve(engine := engines(guarded_shop(raising(OSError())), dispatch="worker"))
    reply = await new_session(client)
    path = f"/sessions/{reply['session_id']}"
    decision = {"json": {"decision": "approve", "args": {"item": "b"}}, "headers": {"who": "kim/supervisor"}}
    decided, again = [
        await client.post(f"{path}/approvals/{reply['approvals'][0]['id']}", **decision) for _ in "12"
    ]
    assert ([action["status"] for action in decided.json()["actions"]], again.status_code) == (
        ["superseded", "queued"],
        409,
    )

    async def unknown():
        return [
            action for action in (await engine.get(reply["session_id"])).actions if action.status == "unknown"
        ]

    (action,), operator = await eventually(unknown), {"who": "op/operator"}
    assert (await client.delete(path, headers=operator)).json()["code"] == "unsettled_effect"
    resolved = await client.post(
        f"{path}/actions/{action.id}/resolve", json={"resolution": "succeeded"}, headers=operator
    )
    assert resolved.json()["actions"][0]["status"] == "succeeded"


async def chunks():
    for _ in range(1200):
        yield b" " * 10_000


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"{broken", 400),
        (b"\xff\xfe\xfd", 400),
        (b"[" * 200_000, 400),
        (b'{"flow": NaN}', 422),
        (b'{"flow": ' + b"[" * 100 + b"]" * 100 + b"}", 422),
        (b'{"flow": "count", "session_id": "mine"}', 422),
        (b'{"flow": "\\ud800", "\\ud800": 1}', 422),
        (b'{"flow": "count", "message": "' + b"x" * 1_000_001 + b'"}', 413),
        (b" " * 12_000_000, 413),
        (chunks, 413),
        (b'\xef\xbb\xbf{"flow": "count", "message": "\\ud800\\u0000"}', 201),
    ],
    ids=lambda value: str(value)[:24] if not callable(value) else "chunked",
)
async def test_a_bad_body_is_a_problem_and_never_a_500(engines, serve, body, status):
    client = await serve(engine := engines(counting_flow()))
    response = await client.post(
        "/sessions", content=body() if callable(body) else body, headers={"content-type": "application/json"}
    )
    assert response.status_code == status
    assert response.headers["content-type"] == (
        "application/json" if status == 201 else "application/problem+json"
    )
    assert len(await engine.sessions()) == (status == 201)


async def test_a_request_of_the_wrong_shape_is_refused(engines, serve):
    client = await serve(engines(counting_flow()))
    assert (
        await client.post("/sessions", content='{"flow": "count"}', headers={"content-type": "text/plain"})
    ).status_code == 415
    assert "pending_approval" in (await client.get("/sessions?pending=true")).json()["detail"]
    assert (await client.get("/sessions?token=mine")).status_code == 200
    assert (await client.put("/sessions")).json()["code"] == "method_not_allowed"


async def test_a_photo_of_five_megabytes_fits_in_a_request(engines, serve):
    client = await serve(engine := engines(counting_flow()))
    photo = {"media_type": "image/png", "data": base64.b64encode(b"\xff" * 5 * 2**20).decode()}
    response = await client.post(
        "/sessions", json={"flow": "count", "message": "look", "attachments": [photo]}
    )
    (stored,) = (await engine.get(response.json()["session_id"])).messages[0].attachments
    assert stored.data == photo["data"]
