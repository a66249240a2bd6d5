"""What a session and the logs keep of a server: enough to replay without it, and no secret."""

import asyncio
import logging
import traceback

import httpx2
import pytest

from picoflow import Session, goto
from picoflow.errors import ToolServerUnavailable
from picoflow.http import create_app
from picoflow.mcp import MCP
from picoflow.operations.explain import explain
from picoflow.operations.redaction import redact
from picoflow.replay import replay
from picoflow.testing import ScriptedModel, call
from tests.evals.kit import cases, kinds, verdicts
from tests.kit import GUEST, KIM, ROOT, replay_here
from tests.mcp import app
from tests.mcp.kit import FIND, REFUND, desk, tool

pytestmark = pytest.mark.slow


async def eventful_session(shop, serve, **options):
    """It has a read, a failed turn, a change of tools, and a write that a reviewer corrected."""
    engine, say = serve(app.build(shop.url), **options)
    await say('find {"who": "ann@shop.example"}')
    shop.plan(status=503)
    with pytest.raises(ToolServerUnavailable):
        await say("find")
    own = {"to": {"enum": ["ann@shop.example"]}, "amount": {"type": "integer", "maximum": 2147483647}}
    shop.plan(status=None, tools=[FIND, tool("refund", own, description="Pays:\nann@shop.example")])
    [asked] = (await say('refund {"amount": 90, "to": "ann@shop.example"}')).approvals
    await engine.decide("s", asked.id, "approve", by=KIM, args={"amount": 40})
    return await engine.get("s")


async def test_a_session_replays_the_same_in_the_sandbox_with_no_server_or_address(shop, serve, monkeypatch):
    session = await eventful_session(shop, serve)
    shop.reset()
    monkeypatch.chdir(ROOT)
    report = await asyncio.to_thread(replay, session, app="tests.mcp.app:flow")
    assert report.status == "same", str(report)
    assert shop.seen("list") == shop.seen() == []


async def test_a_session_is_stored_exported_and_explained(shop, serve, store):
    session = await eventful_session(shop, serve, store=store)
    assert Session.from_json(session.to_json()) == session
    assert (session.actions[-1].status, session.actions[-1].source.tool) == ("succeeded", "refund")
    explained = str(explain(session, text=True))
    assert "refund" in explained
    assert "ToolServerUnavailable" in explained


async def test_redaction_reaches_into_the_schemas_and_the_copy_still_replays(shop, serve):
    copy = redact(await eventful_session(shop, serve))
    assert "ann@shop.example" not in copy.to_json()
    report = await replay_here(app.build(shop.url), copy)
    assert report.status == "same", str(report)


async def test_replay_notices_that_a_write_has_become_a_read(shop, serve):
    engine, say = serve(desk(MCP(shop.url)))
    await say("refund")
    report = await replay_here(desk(MCP(shop.url, read_only=["refund"])), await engine.get("s"))
    assert report.status == "diverged"


async def test_a_server_that_came_back_within_a_turn_does_so_in_replay(shop, serve):
    keys = iter([None])
    server = MCP(shop.url, headers=lambda identity: {"Key": next(keys, "found")})
    flow = desk(server)
    second = flow.step("second", tools=[server])
    flow.on_error(lambda ctx, error: goto(second, str(error)))
    engine, say = serve(flow)
    await say("tools")
    session = await engine.get("s")
    assert (session.step, (await replay_here(flow, session)).status) == ("second", "same")


@pytest.mark.parametrize("legacy", [False, True])
async def test_no_secret_reaches_the_document_the_logs_or_an_error(shop, serve, caplog, legacy):
    caplog.set_level(logging.DEBUG)
    url = f"http://me:hunter22-a@127.0.0.1:{shop.port}/hunter22-b/mcp?key=hunter22-c"
    engine, say = serve(desk(MCP(url, read_only=["find"], headers={"X-Key": "Token hunter22-d"})))
    shop.plan(legacy=legacy)
    await say("find")
    await say("refund")
    shop.plan(status=401)
    with pytest.raises(ToolServerUnavailable) as raised:
        await say("find")
    document = (await engine.get("s")).to_json()
    await engine.close()
    assert f"HTTP Request: POST http://127.0.0.1:{shop.port} " in caplog.text
    assert "hunter22" not in document + caplog.text + "".join(traceback.format_exception(raised.value))


async def test_the_applications_own_requests_are_logged_whole(shop, serve, caplog):
    caplog.set_level(logging.INFO)
    _, say = serve(desk(MCP(shop.url)))
    await say("tools")
    async with httpx2.AsyncClient() as client:
        await client.post(f"{shop.url}/mine")
    assert f"{shop.url}/mine" in caplog.text


@pytest.mark.parametrize("transport", ["command", "url"])
async def test_a_secret_that_the_server_quotes_in_an_error_is_masked(shop, own_shop, serve, transport):
    if transport == "url":
        server, quoted = shop, "hunter22-a hunter22-b"
        address, options = f"{shop.url}?key=hunter22-a", {"headers": {"Authorization": "Bearer hunter22-b"}}
    else:
        server, quoted, address, options = (
            own_shop,
            "hunter22",
            own_shop.command,
            {"env": {"KEY": "hunter22"}},
        )
    result = {"content": [{"type": "text", "text": f"Bad key {quoted}"}], "isError": True}
    does = {"find": result, "refund": result, "void": {"code": -32603, "message": f"Bad key {quoted}"}}
    server.plan(tools=[FIND, REFUND, tool("void")], does=does)
    engine, say = serve(desk(MCP(address, read_only=["find"], **options)))
    for name in does:
        assert "Bad key [secret]" in (await say(name)).text
    assert "hunter22" not in (await engine.get("s")).to_json()


@pytest.mark.parametrize(
    ("headers", "why"),
    [
        (lambda identity: {}["hunter22"], "its headers= function raised KeyError"),
        (lambda identity: {"Key": "hunter22\n"}, "a character that is not allowed"),
        (lambda identity: None, "must give a mapping"),
    ],
)
async def test_nothing_is_sent_when_the_headers_cannot_be_had(shop, serve, headers, why):
    engine, say = serve(desk(MCP(shop.url, headers=headers)))
    with pytest.raises(ToolServerUnavailable, match=why):
        await say("tools")
    assert ("hunter22" in (await engine.get("s")).to_json(), shop.seen("list")) == (False, [])


async def test_a_user_over_http_is_not_told_the_servers_address(shop, serve):
    shop.plan(status=503)
    engine, _ = serve(desk(MCP(shop.url)))
    transport = httpx2.ASGITransport(create_app(engine, authenticate=lambda request: GUEST))
    async with httpx2.AsyncClient(transport=transport, base_url="http://test") as client:
        response = await client.post("/sessions", json={"flow": "desk", "message": "tools"})
    assert (response.status_code, response.json()["code"]) == (502, "tool_server_unavailable")
    assert "127.0.0.1" not in response.text


async def test_an_eval_needs_no_server_and_sees_another_write(shop, serve):
    engine, say = serve(app.build(shop.url))
    await say('find {"who": "ann"}')
    await say('refund {"amount": 90}')
    session = await engine.get("s")
    shop.reset()
    today = app.build("http://shop.invalid/mcp")
    assert verdicts(await cases(session, flow=today)) == ["agreed", "agreed"]
    generous = ScriptedModel(call("find", who="ann"), "Found.", call("refund", amount=900), "Asked.")
    assert [kinds(case) for case in await cases(session, generous, flow=today)] == [
        [],
        [("changed", "refund")],
    ]
    assert shop.seen("list") == shop.seen() == []


async def test_a_transcripts_calls_to_a_server_cannot_be_judged(shop, serve):
    engine, _ = serve(app.build(shop.url))
    await engine.run("desk", "tools", session_id="s", history=[{"role": "user", "content": "refund"}])
    imported = (await engine.get("s")).at(1)
    (case,) = await cases(imported, flow=app.build(shop.url))
    assert (case.verdict, "never recorded" in case.reason) == ("inconclusive", True)
