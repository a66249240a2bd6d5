"""Per-request deps, visible tools, cards and approvals, as each audience gets them from a real server."""

import asyncio
import json

import jsonschema
import pytest

from picoflow import Approval, Flow, say
from picoflow.errors import InvalidInput
from picoflow.http import create_app
from picoflow.testing import ScriptedModel, call
from tests.counter import counter
from tests.http.conftest import authenticate, events_of
from tests.http.test_api import SSE, new_session
from tests.kit import KIM, Gate

AS_KIM, AS_LEE, AS_OPERATOR = ({"who": who} for who in ("kim/supervisor", "lee/supervisor", "op/operator"))
LAMP = {"item": "lamp", "price": 5}


async def frames(client, message, flow="counter"):
    """Each event of a first turn, after checking it against the OpenAPI description."""
    described = (await client.get("/openapi.json")).json()
    schemas = described["paths"]["/sessions"]["post"]["responses"]["201"]["content"]["text/event-stream"]
    response = await client.post("/sessions", json={"flow": flow, "message": message}, headers=SSE)
    found = [(name, data) async for name, data, _ in events_of(response)]
    for name, data in found:
        jsonschema.validate(data, schemas["x-events"][name] | {"components": described["components"]})
    return found


def decide(client, approval, decision="approve", headers=None, **more):
    path = f"/sessions/{approval['session_id']}/approvals/{approval['id']}"
    return client.post(path, json={"decision": decision, **more}, headers=headers)


async def ag_ui(client, text=None, flow="counter", **more):
    messages = [{"id": text, "role": "user", "content": text}] if text else []
    body = {"threadId": "t", "runId": "r", "messages": messages} | more
    return [data async for _, data, _ in events_of(await client.post(f"/ag-ui/{flow}", json=body))]


def who_asks(role=None):
    """A flow whose tool notes its deps in each turn, and whose effect notes its own."""
    flow, seen = Flow("f"), []
    look = flow.tool(name="look")(lambda ctx: seen.append(ctx.deps))
    act = flow.effect(name="act", approval=Approval(role=role), depends_on=None)(
        lambda ctx: seen.append(f"effect: {ctx.deps}")
    )

    @act.on_outcome
    async def told(ctx, outcome):
        await ctx.call(look)

    @flow.logic
    async def only(ctx):
        await ctx.call(look)
        ctx.propose(act)
        return say("ok")

    return flow, seen


def token(request):
    return f"TOKEN of {request.headers['who']}"


@pytest.mark.parametrize("hook", [token, lambda request: asyncio.sleep(0, token(request))])
async def test_an_owners_deps_reach_the_tools_of_every_route_and_no_effect_or_store(engines, serve, hook):
    flow, seen = who_asks()
    client = await serve(engine := engines(flow, deps="engine"), deps=hook)
    reply = await new_session(client, "f")
    await client.post(f"/sessions/{reply['session_id']}/messages", json={"message": "b"}, headers=SSE)
    await decide(client, reply["approvals"][0])
    (interrupt,) = (await ag_ui(client, "a", "f"))[-1]["outcome"]["interrupts"]
    answer = {"interruptId": interrupt["id"], "status": "resolved", "payload": {"approved": True}}
    await ag_ui(client, flow="f", resume=[answer])
    own = "TOKEN of ann"
    assert seen == [own, own, "effect: engine", own, own, "effect: engine", own]
    for found in await engine.sessions():
        assert "TOKEN" not in (await engine.get(found.id)).to_json()


async def test_a_reviewers_deps_never_reach_the_owners_tools(engines, serve):
    flow, seen = who_asks("supervisor")
    client = await serve(engines(flow, deps="engine"), deps=token)
    await decide(client, (await new_session(client, "f"))["approvals"][0], headers=AS_KIM)
    assert seen == ["TOKEN of ann", "effect: engine", "engine"]


@pytest.mark.parametrize("headers", [{}, SSE])
async def test_a_deps_hook_that_raises_takes_no_turn_and_a_stranger_never_reaches_it(engines, serve, headers):
    client = await serve(engine := engines(counter()), deps=lambda request: request.headers["INTERNAL"])
    response = await client.post("/sessions", json={"flow": "counter", "message": "a"}, headers=headers)
    assert (response.status_code, "INTERNAL" in response.text, await engine.sessions()) == (500, False, [])
    await engine.run("counter", "a", session_id="s", owner="bob")
    assert (await client.post("/sessions/s/messages", json={"message": "b"})).status_code == 404


async def test_deps_that_are_not_a_function_are_refused(engines):
    with pytest.raises(InvalidInput, match="function of the request"):
        create_app(engines(counter()), authenticate=authenticate, deps={"db": None})


@pytest.mark.parametrize(("item", "failed"), [("lamp", False), ("nothing", True)])
async def test_a_visible_tool_is_announced_with_its_arguments_and_never_its_result(
    engines, serve, item, failed
):
    found = await frames(await serve(engines(counter())), f"find {item}")
    named = {"id": found[0][1]["id"], "name": "find"}
    assert found[:-1] == [
        ("tool", named | {"args": {"item": item}}),
        ("card", {"data": {"item": item, "price": 5}}),
        ("tool_finished", named | {"failed": failed}),
        ("text", {"text": "Noted."}),
    ]
    assert "INTERNAL" not in json.dumps(found)


async def test_any_other_tool_is_in_no_stream(engines, serve):
    client = await serve(engines(counter()))
    assert [name for name, _ in await frames(client, "audit lamp")] == ["text", "done"]
    assert not any(event["type"].startswith("TOOL") for event in await ag_ui(client, "audit lamp"))


async def test_a_card_is_in_the_reply_the_history_and_the_feed_unless_its_turn_failed(engines, serve):
    client = await serve(engines(counter()))
    reply = await new_session(client, "counter", "find lamp")
    path = f"/sessions/{reply['session_id']}"
    assert (await client.post(f"{path}/messages", json={"message": "find trouble"})).status_code == 502
    history = (await client.get(f"{path}/messages")).json()["items"]
    (update,) = [data async for _, data, _ in events_of(await client.get(f"{path}/events?after=0&wait=0"))]
    assert (reply["cards"], update["messages"]) == ([LAMP], history)
    assert [(each["text"], each["card"], each["failed"]) for each in history] == [
        ("find lamp", None, False),
        ("", LAMP, False),
        ("Noted.", None, False),
        ("find trouble", None, True),
    ]


async def test_a_restart_carries_the_cards_that_stand(engines, sqlite_url, serve):
    """The first card is saved with the effect. The second is in a turn that another process overtakes."""
    gate, flow = Gate(), Flow("f", model=ScriptedModel(call("act"), "One", "Two"))
    step = flow.step("only")
    act = step.effect(name="act")(lambda ctx: None)
    flow.on_message(lambda ctx, text: ctx.emit("saved"))

    @act.on_outcome
    async def told(ctx, outcome):
        ctx.emit("provisional")
        await gate.passing()

    client, other = await serve(engines(flow, store=sqlite_url), work=False), engines(store=sqlite_url)
    turn = asyncio.ensure_future(frames(client, "go", "f"))
    await gate.reached()
    await other.post((await other.sessions())[0].id, "Hello", by=KIM)
    gate.open()
    found = await turn
    assert [data for name, data in found if name == "restart"] == [{"text": "", "cards": ["saved"]}]
    assert [data["data"] for name, data in found if name == "card"] == ["saved", *["provisional"] * 2]
    assert found[-1][1]["cards"] == ["saved", "provisional"]


async def test_a_summary_and_the_approvers_are_shown_only_to_those_who_are_asked(engines, serve):
    client = await serve(engines(counter()))
    reply = await new_session(client, "counter", "refund lamp")
    path = f"/sessions/{reply['session_id']}"
    await decide(client, reply["approvals"][0], headers=AS_KIM)
    for headers in ({}, AS_OPERATOR, {"who": "ann/supervisor"}):  # An owner may not review their own.
        response = await client.get(path, headers=headers)
        (approval,) = response.json()["approvals"]
        assert (approval["approved_count"], approval["count"], approval["decidable"]) == (1, 2, False)
        assert not any(word in response.text + json.dumps(reply) for word in ("lamp", "kim"))
    (asked,) = (await client.get("/approvals", headers=AS_LEE)).json()["items"]
    assert (asked["summary"], asked["approvers"], asked["decidable"]) == ("Refund the lamp?", ["kim"], True)


@pytest.mark.parametrize("item", ["lamp", "vase"], ids=["as asked", "corrected"])
async def test_a_first_approver_is_told_that_it_still_waits_and_cannot_approve_again(engines, serve, item):
    client = await serve(engines(counter()))
    reply = await new_session(client, "counter", "refund lamp")
    await client.post(f"/sessions/{reply['session_id']}/messages", json={"message": "refund rug"})
    first = (await decide(client, reply["approvals"][0], headers=AS_KIM, args={"item": item})).json()
    (waiting,) = first["approvals"]
    assert (first["actions"][-1]["status"], first["text"]) == ("proposed", "")
    assert (waiting["summary"], waiting["approved_count"], waiting["decidable"]) == (
        f"Refund the {item}?",
        1,
        False,
    )
    inbox = (await client.get("/approvals", headers=AS_KIM)).json()["items"]
    assert [each["summary"] for each in inbox] == ["Refund the rug?"]
    assert (await decide(client, waiting, headers=AS_KIM)).json()["code"] == "stale_decision"
    second = (await decide(client, waiting, headers=AS_LEE)).json()
    assert ([each["status"] for each in second["actions"]], second["approvals"]) == (["succeeded"], [])


@pytest.mark.parametrize("in_words", [True, False])
async def test_an_owner_confirms_in_words_or_by_button(engines, serve, in_words):
    client = await serve(engines(counter()))
    reply = await new_session(client, "counter", "cancel lamp")
    (approval,), path = reply["approvals"], f"/sessions/{reply['session_id']}"
    assert reply["text"].endswith(approval["summary"]) and approval["in_chat"] and approval["decidable"]
    answer = (
        client.post(f"{path}/messages", json={"message": "yes"}) if in_words else decide(client, approval)
    )
    assert (await answer).json()["cards"] == [["succeeded"]]
    (used,) = (await client.get(path)).json()["approvals"]
    assert (used["approved_count"], used["approvers"]) == (1, ["ann"])
