"""Opening, losing, sharing and closing connections."""

import asyncio
import os
import signal
import sys

import pytest

from picoflow import Engine
from picoflow.errors import ToolServerUnavailable, TurnCancelled
from picoflow.mcp import MCP
from tests.mcp.kit import SHORT, desk, is_alive

pytestmark = pytest.mark.slow


def bearer(identity):
    return {"Authorization": f"Bearer {identity.owner}"}


async def bearer_later(identity):
    return bearer(identity)


async def test_one_child_serves_every_session_and_is_started_again_when_it_dies(own_shop, serve):
    engine, say = serve(desk(MCP(own_shop.command, read_only=["find"], env={"SHOP_KEY": "k"})))
    assert own_shop.seen("start") == []
    await asyncio.gather(*(say("find", f"s{n}") for n in range(5)))
    [child] = own_shop.living_children()
    own_shop.plan(held=["find"])
    turn = asyncio.create_task(say("find"))
    await own_shop.until_seen(times=6)
    os.kill(child, signal.SIGKILL)
    own_shop.plan(held=[])
    assert (await turn).text == "find done"
    assert {each["key"] for each in own_shop.seen()} == {"k"}
    await engine.close()
    assert (len(own_shop.seen("start")), own_shop.living_children()) == (2, [])


@pytest.mark.parametrize("how", ["sync", "never closed"])
def test_no_child_is_left_when_the_engines_loop_ends(own_shop, how):
    engine = Engine([desk(MCP(own_shop.command))], store="memory://")
    if how == "sync":
        reply = engine.sync.run("desk", "refund")
        engine.sync.close()
    else:
        reply = asyncio.run(engine.run("desk", "refund"))
    assert ("succeeded" in reply.text, own_shop.living_children()) == (True, [])


async def test_a_child_that_hangs_at_its_start_fails_the_turn_and_is_ended(serve, tmp_path):
    hang = "import os, time; open('pid', 'w').write(str(os.getpid())); time.sleep(60)"
    engine, say = serve(desk(MCP([sys.executable, "-c", hang], name="slow", timeout=SHORT)))
    with pytest.raises(ToolServerUnavailable, match='"slow" is unavailable: it gave no answer in 2 s'):
        await say("tools")
    await engine.close()
    assert not is_alive(int((tmp_path / "pid").read_text()))


@pytest.mark.parametrize(
    ("command", "why"),
    [(["./absent"], "FileNotFoundError"), ([sys.executable, "-c", ""], "Connection closed")],
)
async def test_a_command_that_is_no_server_fails_the_turn_by_name(serve, command, why):
    _, say = serve(desk(MCP(command)))
    with pytest.raises(ToolServerUnavailable, match=why):
        await say("tools")


async def test_a_server_that_is_down_at_the_start_is_used_once_it_is_up_and_after_a_restart(own_shop, serve):
    own_shop.plan(legacy=True)  # Its sessions then end with its process.
    _, say = serve(desk(MCP(own_shop.url, read_only=["find"])))
    with pytest.raises(ToolServerUnavailable, match="ConnectError"):
        await say("find")
    for _ in range(2):
        with own_shop.listening():
            assert (await say("find")).text == "find done"


async def test_a_refusal_names_its_status(shop, serve):
    shop.plan(status=401)
    _, say = serve(desk(MCP(shop.url)))
    with pytest.raises(ToolServerUnavailable, match="HTTP 401"):
        await say("tools")


@pytest.mark.parametrize(("held", "seen"), [("list", "list"), ("find", "call")])
async def test_a_cancelled_turn_stops_waiting_and_leaves_the_connection_usable(shop, serve, held, seen):
    shop.plan(held=[held], legacy=True)
    engine, say = serve(desk(MCP(shop.url, read_only=["find"])))
    turn = asyncio.create_task(say("find"))
    await shop.until_seen(seen)
    await engine.cancel("s")
    with pytest.raises(TurnCancelled):
        await turn
    shop.plan(held=[])
    assert ((await say("find")).text, shop.seen("goodbye")) == ("find done", [])


@pytest.mark.parametrize("headers", [bearer, bearer_later])
async def test_each_owner_reads_and_writes_over_a_connection_of_their_own(shop, serve, headers):
    shop.plan(legacy=True)  # Each connection then has an id.
    _, say = serve(desk(MCP(shop.url, read_only=["find"], headers=headers)))
    calls = [(tool, who) for tool in ("find", "refund") for who in ("ann", "bob")]
    await asyncio.gather(*(say(f'{tool} {{"who": "{who}"}}', tool + who, who) for tool, who in calls))
    assert [each["key"] for each in shop.seen()] == [f"Bearer {each['args']['who']}" for each in shop.seen()]
    assert (len(shop.seen()), len({each["session"] for each in shop.seen()})) == (4, 2)


async def test_old_connections_are_closed_but_never_under_a_write(shop, serve, monkeypatch):
    monkeypatch.setattr("picoflow.mcp.connection.MOST_KEPT", 2)
    shop.plan(legacy=True, held=["refund"])
    engine, say = serve(desk(MCP(shop.url, headers=bearer)))
    writing = asyncio.create_task(say("refund"))
    await shop.until_seen()
    for who in "abcd":
        await say("tools", who, who)
    await shop.until_seen("goodbye", 2)
    shop.plan(held=[])
    assert "succeeded" in (await writing).text
    await engine.close()
    assert len(shop.seen("goodbye")) == 6


async def test_closing_ends_a_connection_on_which_a_write_still_hangs(shop, serve):
    shop.plan(legacy=True, held=["refund"])
    engine, say = serve(desk(MCP(shop.url, timeout=SHORT)))
    await say("refund")
    await engine.close()
    assert len(shop.seen("goodbye")) == 1


async def test_closing_one_engine_does_not_cut_short_the_write_of_another(shop, serve):
    shop.plan(held=["refund"])
    flow = desk(MCP(shop.url))
    (first, ask), (_, say) = serve(flow), serve(flow)
    await ask("tools")
    writing = asyncio.create_task(say("refund"))
    await shop.until_seen()
    await first.close()
    shop.plan(held=[])
    assert "succeeded" in (await writing).text


async def test_engines_on_two_loops_share_a_server_and_no_connection(shop, serve):
    shop.plan(legacy=True)
    flow = desk(MCP(shop.url, read_only=["find"]))
    _, say = serve(flow)
    await say("find")
    other = Engine([flow], store="memory://")
    await asyncio.to_thread(other.sync.run, "desk", "find")
    await asyncio.to_thread(other.sync.close)
    await say("find")
    here, there, here_again = [each["session"] for each in shop.seen()]
    assert here == here_again != there
