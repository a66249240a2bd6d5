"""A write reaches the server at most once, as it was approved, and its outcome is no guess."""

import asyncio
from contextlib import nullcontext, suppress

import pytest
from mcp import types

from picoflow import Actor, Approval, Retry
from picoflow.errors import ToolServerUnavailable, TurnCancelled
from picoflow.mcp import MCP
from picoflow_stores.memory import MemoryStore
from tests.kit import GUEST, KIM, Gate, cli, eventually, holding, replay_here
from tests.mcp import app
from tests.mcp.kit import FIND, REFUND, SHORT, desk, tool

pytestmark = pytest.mark.slow

SUPERVISOR = Approval(role="supervisor")
REFUSED = {"content": [{"type": "text", "text": "The card has expired."}], "isError": True}
CHANGED = tool("refund", {"amount": {"type": "integer", "description": "Now in cents."}})


async def only_action(engine):
    [action] = (await engine.get("s")).actions
    return action


async def test_a_write_waits_for_two_people_and_runs_as_it_was_corrected(shop, serve):
    rule = Approval(
        role="supervisor",
        count=2,
        editable=["amount"],
        summary=lambda amount: f"Refund {amount}?",
        when=lambda ctx, amount=0, **rest: amount > 10,
    )
    engine, say = serve(flow := desk(MCP(shop.url, approval={"refund": rule}, prefix="crm_")))
    await say('crm_refund {"amount": 5}')
    [asked] = (await say('crm_refund {"amount": 90}')).approvals
    assert asked.summary == "Refund 90?"
    [corrected] = (await engine.decide("s", asked.id, "approve", by=KIM, args={"amount": 40})).approvals
    assert (corrected.summary, len(shop.seen())) == ("Refund 40?", 1)
    reply = await engine.decide("s", corrected.id, "approve", by=Actor("lee", roles=["supervisor"]))
    assert "Result: refund done" in reply.text
    assert [each["args"] for each in shop.seen()] == [{"amount": 5}, {"amount": 40}]
    assert (await replay_here(flow, await engine.get("s"))).status == "same"


async def test_a_write_can_be_confirmed_in_chat(shop, serve):
    rule = Approval(in_chat=True, summary=lambda amount: f"Refund {amount}?")
    engine, say = serve(flow := desk(MCP(shop.url, approval={"refund": rule})))
    reply = await say('refund {"amount": 5}')
    assert (reply.text.endswith("Refund 5?"), shop.seen()) == (True, [])
    await say(f'record_confirmation {{"approval_id": "{reply.approvals[0].id}", "agreed": true}}')
    assert len(shop.seen()) == 1
    assert (await replay_here(flow, await engine.get("s"))).status == "same"


@pytest.mark.parametrize(
    ("does", "errors", "status", "words"),
    [
        (REFUSED, "unknown", "unknown", "The card has expired"),
        (REFUSED, "failed", "failed", "The card has expired"),
        ({"code": -32603, "message": "It broke"}, "failed", "unknown", "It broke"),
        ({"code": types.HEADER_MISMATCH, "message": "Mismatch"}, "unknown", "unknown", "Mismatch"),
        ("ask", "failed", "unknown", "asked for more input"),
    ],
)
async def test_a_write_that_goes_wrong_is_not_sent_again(shop, serve, clock, does, errors, status, words):
    shop.plan(does={"refund": does})
    engine, say = serve(desk(MCP(shop.url, errors=errors)), clock=clock)
    assert words in (await say("refund")).text
    clock.advance(hours=1)
    await engine.work()
    assert ((await only_action(engine)).status, len(shop.seen())) == (status, 1)


async def test_a_result_that_breaks_its_output_schema_is_still_a_success(shop, serve):
    shop.plan(tools=[REFUND | {"outputSchema": {"type": "object", "required": ["id"]}}])
    _, say = serve(desk(MCP(shop.url)))
    assert "succeeded" in (await say("refund")).text


@pytest.mark.parametrize("transport", ["command", "url"])
async def test_a_server_killed_in_the_middle_of_a_write_leaves_it_unknown(own_shop, serve, clock, transport):
    own_shop.plan(does={"refund": "die"})
    listening = own_shop.listening if transport == "url" else nullcontext
    engine, say = serve(desk(MCP(getattr(own_shop, transport), read_only=["find"])), clock=clock)
    with listening(), suppress(ToolServerUnavailable):  # The turn that tells the model needs the server too.
        await say("refund")
    own_shop.plan(does={})
    with listening():
        clock.advance(hours=1)
        await engine.work()
        assert (await say("find")).text == "find done"
    session = await engine.get("s")
    assert session.actions[0].status == "unknown"
    assert any("its outcome is unknown" in message.content for message in session.messages)
    assert [each["tool"] for each in own_shop.seen()] == ["refund", "find"]


async def test_a_write_that_hangs_is_unknown_until_its_late_result(shop, serve):
    shop.plan(held=["refund"])
    engine, say = serve(desk(MCP(shop.url, timeout=SHORT)))
    assert "its outcome is unknown" in (await say("refund")).text
    shop.plan(held=[])

    async def succeeded():
        return (await only_action(engine)).status == "succeeded"

    await eventually(succeeded)
    assert len(shop.seen()) == 1


@pytest.mark.parametrize(
    ("tools", "reason"),
    [([CHANGED], "changed this tool's schema"), ([REFUND, CHANGED], "changed"), ([FIND], "no longer has")],
)
async def test_a_tool_that_changes_under_an_open_approval_does_not_run(shop, serve, tools, reason):
    engine, say = serve(flow := desk(MCP(shop.url, approval=SUPERVISOR)))
    [asked] = (await say('refund {"amount": 5}')).approvals
    shop.plan(tools=tools)
    assert reason in (await engine.decide("s", asked.id, "approve", by=KIM)).text
    assert ((await only_action(engine)).status, shop.seen()) == ("blocked", [])
    assert (await replay_here(flow, await engine.get("s"))).status == "same"


async def test_a_new_description_or_order_of_keys_is_no_change(shop, serve):
    engine, say = serve(desk(MCP(shop.url, approval=Approval())))
    [asked] = (await say("refund")).approvals
    properties = dict(reversed(REFUND["inputSchema"]["properties"].items()))
    shop.plan(tools=[tool("refund", properties, description="Reworded.")])
    assert "succeeded" in (await engine.decide("s", asked.id, "approve", by=GUEST)).text


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"name": "other"}, "no longer has its server"), ({"only": ["find"]}, "no longer offers")],
)
async def test_a_write_that_the_flow_has_since_dropped_does_not_run(shop, serve, sqlite_url, options, reason):
    _, say = serve(desk(MCP(shop.url, approval=SUPERVISOR)), store=sqlite_url)
    [asked] = (await say("refund")).approvals
    newer, _ = serve(desk(MCP(shop.url, approval=SUPERVISOR, **options)), store=sqlite_url)
    assert reason in (await newer.decide("s", asked.id, "approve", by=KIM)).text
    assert shop.seen() == []


async def test_a_write_waits_unclaimed_while_its_server_is_down(shop, serve, clock):
    engine, say = serve(desk(MCP(shop.url)), dispatch="worker", clock=clock)
    await say("refund")
    shop.plan(status=503)
    await engine.work()
    waiting = await only_action(engine)
    assert (waiting.status, waiting.claims) == ("queued", 0)
    shop.plan(status=None)
    clock.advance(minutes=10)
    await engine.work()
    assert ((await only_action(engine)).status, len(shop.seen())) == ("succeeded", 1)


@pytest.mark.parametrize(
    ("change", "reason"),
    [({"status": 503}, "not sent"), ({"held": ["list"]}, "not sent"), ({"tools": [CHANGED]}, "changed")],
)
async def test_a_write_that_was_claimed_and_never_sent_has_failed(shop, serve, change, reason):
    gate = Gate()
    store = holding(MemoryStore(), "claim", gate, after=True)
    engine, say = serve(desk(MCP(shop.url, timeout=SHORT)), store=store)
    turn = asyncio.create_task(say("refund"))
    await gate.reached()
    shop.plan(**change)
    gate.open()
    with suppress(ToolServerUnavailable):
        await turn
    action = await only_action(engine)
    assert (action.status, reason in action.reason, shop.seen()) == ("failed", True, [])
    assert "unknown" not in [line.status for line in action.trail]


async def test_a_worker_process_that_never_listed_the_tools_runs_the_write(shop, serve, sqlite_url):
    engine, say = serve(app.build(shop.url), store=sqlite_url, dispatch="worker")
    [asked] = (await say('refund {"amount": 5}')).approvals
    await engine.decide("s", asked.id, "approve", by=KIM)
    assert shop.seen() == []
    cli("worker", "--once", "tests.mcp.app:flow", "--store", sqlite_url, SHOP_URL=shop.url)
    assert ((await only_action(engine)).result, len(shop.seen())) == ("refund done", 1)


async def test_a_write_in_flight_is_not_cut_short_by_a_cancellation(shop, serve):
    shop.plan(held=["refund"])
    engine, say = serve(desk(MCP(shop.url)))
    turn = asyncio.create_task(say("refund"))
    await shop.until_seen()
    await engine.cancel("s")
    shop.plan(held=[])
    with suppress(TurnCancelled):
        await turn
    await engine.close()
    assert ((await only_action(engine)).status, len(shop.seen())) == ("succeeded", 1)


async def test_around_tool_can_refuse_a_servers_write(shop, serve):
    flow = desk(MCP(shop.url))

    @flow.around_tool
    async def small_only(ctx, call, call_next):
        if call.args["amount"] > 10:
            raise Retry("Too much.")
        return await call_next(call)

    _, say = serve(flow)
    assert (await say('refund {"amount": 11}')).text == "Error: Too much."
    await say('refund {"amount": 1}')
    assert [each["args"] for each in shop.seen()] == [{"amount": 1}]
