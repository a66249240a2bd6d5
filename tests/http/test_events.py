"""The route on which another system gives a session an event."""

from typing import Any

import pytest
from pydantic import BaseModel

from picoflow import say
from tests.kit import counting_flow

HOOK = "stripe/integration"


class Payment(BaseModel):
    cents: int


@pytest.fixture
async def hooked(engines, serve):
    """Gives a function that posts an event to Ann's session, and one that returns what her flow has seen."""

    async def start(**options):
        flow = counting_flow()

        @flow.on_event("paid")
        def paid(ctx, data: Payment):
            ctx.state.seen.append(f"paid {data.cents}")
            return say(f"PRIVATE: {100 // data.cents}")

        @flow.on_event("noted")
        def noted(ctx, data: Any):
            ctx.state.seen.append(repr(data))

        engine = engines(flow)
        client = await serve(engine, **options)
        await engine.run("count", "hi", session_id="s", owner="ann")

        async def post(name, body, who=HOOK, session="s", **headers):
            headers |= {"who": who, "content-type": "application/json"}
            return await client.post(f"/sessions/{session}/events/{name}", content=body, headers=headers)

        async def seen():
            return (await engine.get("s")).state["seen"][1:]

        return post, seen

    return start


async def test_an_event_commits_once_and_its_sender_is_shown_nothing_of_the_conversation(hooked):
    post, seen = await hooked()
    first, again = [await post("paid", '{"cents": 5}', **{"Idempotency-Key": "evt_1"}) for _ in range(2)]
    assert (first.status_code, again.json()) == (200, first.json())
    assert "PRIVATE" not in first.text
    other = await post("paid", '{"cents": 6}', **{"Idempotency-Key": "evt_1"})
    assert (other.status_code, other.json()["code"]) == (422, "request_mismatch")
    assert await seen() == ["paid 5"]


async def test_the_body_may_be_any_json_value(hooked):
    post, seen = await hooked()
    for body in ("null", "[1]", '"text"', "9007199254740993", '{"root": 1}'):
        assert (await post("noted", body)).status_code == 200
    assert await seen() == ["None", "[1]", "'text'", "9007199254740993", "{'root': 1}"]


async def test_only_an_integration_of_the_sessions_tenant_may_send(hooked):
    post, seen = await hooked()
    refused = {"": 401, "ann": 403, "op/operator": 403, "eve": 404, "stripe/integration/other": 404}
    assert {who: (await post("noted", "1", who)).status_code for who in refused} == refused
    assert (await post("noted", "1", session="absent")).status_code == 404
    assert await seen() == []


async def test_the_hook_is_asked_about_sending(hooked):
    post, seen = await hooked(authorize=lambda access: access.operation != "send")
    assert (await post("noted", "1")).status_code == 403
    assert await seen() == []


@pytest.mark.parametrize(
    ("name", "body", "status", "words"),
    [
        ("payed", "{}", 422, "paid"),
        ("paid", '{"cents": "many"}', 422, "cents"),
        ("noted", "NaN", 422, "The body"),
        ("noted", "{", 400, "not JSON"),
        ("paid", '{"cents": 0}', 502, "changed no state"),
    ],
)
async def test_a_bad_event_is_refused_by_its_cause_and_changes_no_state(hooked, name, body, status, words):
    post, seen = await hooked()
    response = await post(name, body)
    assert (response.status_code, words in response.json()["detail"]) == (status, True)
    assert await seen() == []
