"""Which of a server's tools a model is offered, and as what."""

import re

import pytest

from picoflow import Approval, Flow, say
from picoflow.errors import ToolServerUnavailable, TurnFailed
from picoflow.mcp import MCP
from picoflow.testing import FunctionModel
from tests.mcp.kit import FIND, REFUND, careless_server, desk, obey, tool

pytestmark = pytest.mark.slow

HINTED = tool("peek", annotations={"readOnlyHint": True})
UNSURE = tool("poke", annotations={"title": "No hint is set"})


@pytest.mark.parametrize(
    ("options", "effects"),
    [
        ({}, ["find", "peek", "poke"]),
        ({"read_only": ["find"]}, ["peek", "poke"]),
        ({"trust_hints": True}, ["find", "poke"]),
        (
            {"trust_hints": True, "approval": dict.fromkeys(["find", "peek", "poke"])},
            ["find", "peek", "poke"],
        ),
    ],
)
async def test_a_tool_is_an_effect_unless_the_author_says_that_it_reads(shop, serve, options, effects):
    shop.plan(tools=[FIND, HINTED, UNSURE])
    engine, say = serve(desk(MCP(shop.url, **options)))
    for name in ("find", "peek", "poke"):
        assert f"{name} done" in (await say(name)).text
    assert [action.name for action in (await engine.get("s")).actions] == effects


@pytest.mark.parametrize(
    ("options", "offered"),
    [
        ({"only": ["find"]}, "find"),
        ({"only": []}, "none"),
        ({"approval": {"refund": Approval()}, "read_only": ["find"]}, "find refund"),
        ({"approval": {}, "trust_hints": True}, "peek"),
    ],
)
async def test_a_tool_that_the_options_leave_out_is_not_offered_and_cannot_run(shop, serve, options, offered):
    shop.plan(tools=[FIND, REFUND, HINTED, UNSURE])
    _, say = serve(desk(MCP(shop.url, **options)))
    assert (await say("tools")).text == offered
    assert "no such tool" in (await say("poke")).text
    assert shop.seen() == []


@pytest.mark.parametrize("options", [{"only": ["fnd"]}, {"read_only": ["fnd"]}, {"approval": {"fnd": None}}])
async def test_a_name_that_the_server_lacks_is_warned_of_once(shop, serve, caplog, options):
    _, say = serve(desk(MCP(shop.url, **options)))
    await say("tools")
    await say("tools")
    assert (
        caplog.text.count(
            f"""{next(iter(options))}= names 'fnd', and it has no such tool. Did you mean "find"?"""
        )
        == 1
    )


async def test_a_taken_name_is_not_offered_until_a_prefix_frees_it(shop, serve, caplog):
    flow = desk(MCP(shop.url), MCP(shop.url, name="second", prefix="crm_", read_only=["find"]))

    @flow.steps[0].tool
    def find(ctx):
        return "the flow's own"

    @flow.effect
    def refund(ctx):
        """The step does not offer this, but its name is the flow's."""

    _, say = serve(flow)
    assert (await say("tools")).text == "find crm_find crm_refund"
    assert (await say("find")).text == "the flow's own"
    assert (await say("crm_find")).text == "find done"
    assert 'its tool "refund" is not offered, because that name is taken' in caplog.text


async def test_names_that_providers_refuse_are_changed_and_the_server_gets_its_own(shop, serve, caplog):
    names = ["2fa", "a_b", "crm.find/all", "x" * 70 + "1", "x" * 70 + "2", "é"]
    shop.plan(tools=[tool(name) for name in [*names, "a.b"]], page=2)
    _, say = serve(desk(MCP(shop.url)))
    offered = (await say("tools")).text.split()
    for name in offered:
        assert re.fullmatch(r"[A-Za-z_][\w-]{0,63}", name, re.ASCII)
        await say(name)
    assert sorted(each["tool"] for each in shop.seen()) == names
    assert '"a_b" is not offered, because that name is taken' in caplog.text


async def test_a_tool_that_cannot_be_used_is_warned_of_and_the_rest_are_offered(shop, serve, caplog):
    bad = [
        tool("twice"),
        tool("twice", {"x": {}}),
        tool("invalid", {"x": {"type": "text"}}),
        tool("remote", {"x": {"$ref": f"{shop.url}/schema.json"}}),
        tool("pattern", {"x": {"type": "string", "pattern": "("}}),
        {"name": "endless", "inputSchema": {"type": "object", "$ref": "#"}},
    ]
    shop.plan(tools=[*bad, FIND])
    _, say = serve(desk(MCP(shop.url)))
    assert (await say("tools")).text == "find"
    assert set(re.findall(r"its tool '(\w+)' is not offered", caplog.text)) == {each["name"] for each in bad}


async def test_a_write_that_its_approval_does_not_fit_is_not_offered(shop, serve, caplog):
    _, say = serve(desk(MCP(shop.url, approval=Approval(summary=lambda amount: f"Refund {amount}?"))))
    assert (await say("tools")).text == "refund"
    assert 'has no argument "amount"' in caplog.text


async def test_arguments_are_validated_first_and_may_have_any_name(shop, serve):
    odd = {"ctx": {"type": "integer"}, "self": {}, "a-b": {}}
    shop.plan(tools=[tool("find", odd), tool("refund", odd)])
    _, say = serve(desk(MCP(shop.url, read_only=["find"])))
    for name in ("find", "refund"):
        assert "nothing was run" in (await say(name + ' {"ctx": "one"}')).text
        await say(name + ' {"ctx": 1, "self": 2, "a-b": 3}')
    assert [each["args"] for each in shop.seen()] == [{"ctx": 1, "self": 2, "a-b": 3}] * 2


async def test_a_long_list_is_warned_of_and_a_huge_one_needs_only(shop, serve, caplog):
    shop.plan(tools=[tool(f"t{n}") for n in range(130)], page=50)
    _, say = serve(desk(MCP(shop.url)))
    assert len((await say("tools")).text.split()) == 130
    assert "it has 130 tools" in caplog.text
    shop.plan(tools=[FIND, tool("wordy", description="x" * 1_100_000)])
    with pytest.raises(ToolServerUnavailable, match="Choose some with only="):
        await say("tools")
    _, say = serve(desk(MCP(shop.url, only=["find"])))
    assert (await say("tools")).text == "find"


async def test_a_list_that_never_ends_fails_the_turn(shop, serve, monkeypatch):
    monkeypatch.setattr("picoflow.mcp.remote._MOST_PAGES", 5)
    shop.plan(endless=True)
    _, say = serve(desk(MCP(shop.url)))
    with pytest.raises(ToolServerUnavailable, match="more than 5 pages"):
        await say("tools")


async def test_a_list_is_stored_only_when_it_has_changed(shop, serve):
    engine, say = serve(desk(MCP(shop.url)))
    for tools, offered in [
        ([FIND, REFUND], "find refund"),
        ([REFUND, FIND], "find refund"),
        ([FIND], "find"),
    ]:
        shop.plan(tools=tools)
        assert (await say("tools")).text == offered
    turns = [entry for entry in (await engine.get("s")).journal if entry.kind == "message"]
    assert ["Find a customer" in str(entry.prompts) for entry in turns] == [True, False, True]


async def test_a_nested_step_is_offered_the_reads_and_flow_code_cannot_propose_a_write(shop, serve):
    flow = Flow("desk", model=FunctionModel(obey))

    @flow.logic
    async def start(ctx):
        if ctx.message == "propose":
            ctx.propose("refund")
        return say(await ctx.run(inner))

    inner = flow.step("inner", tools=[MCP(shop.url, read_only=["find"])])
    _, talk = serve(flow)
    assert (await talk("tools")).text == "find"
    with pytest.raises(TurnFailed, match="is not one"):
        await talk("propose")


async def test_a_list_that_is_not_valid_mcp_fails_the_turn_and_says_where(serve):
    _, say = serve(desk(MCP(careless_server(FIND, {"name": "bare"}))))
    with pytest.raises(ToolServerUnavailable, match=r"not valid MCP, at tools\.1\.inputSchema"):
        await say("tools")
