"""What another flow declared never stands for this flow's namesake."""

from types import SimpleNamespace

import pytest

from picoflow import Approval, Engine, Flow, goto, say
from picoflow.errors import FlowError, TurnFailed
from picoflow.testing import FunctionModel, call
from tests.kit import Tally, replay_here


def twin(name):
    flow = Flow(name, model=FunctionModel(lambda r: call("act") if r.step == "first" else "Hello."))
    return SimpleNamespace(
        flow=flow,
        first=flow.step("first"),
        billing=flow.step("billing", state=Tally),
        pay=flow.effect(name="pay")(lambda ctx: name),
        study=flow.job(name="study")(lambda ctx: name),
    )


async def nest(ctx, of):
    await ctx.run(of.billing)


USES = {
    "goto": lambda ctx, of: goto(of.billing),
    "say": lambda ctx, of: say("Wait.", goto=of.billing),
    "state_of": lambda ctx, of: ctx.state_of(of.billing) and None,
    "propose": lambda ctx, of: ctx.propose(of.study) and None,
    "propose an effect": lambda ctx, of: ctx.propose(of.pay) and None,
    "result_of": lambda ctx, of: ctx.result_of(of.study),
    "run": nest,
}


@pytest.mark.parametrize("place", ["on_enter", "tool", "pure tool"])
@pytest.mark.parametrize("use", USES)
async def test_a_part_of_another_flow_fails_the_turn(engines, use, place):
    ours, theirs = twin("ours"), twin("theirs")
    declare = (
        ours.first.on_enter if place == "on_enter" else ours.first.tool(name="act", pure=place != "tool")
    )
    declare(lambda ctx: USES[use](ctx, theirs))
    engine = engines(ours.flow)
    with pytest.raises((TurnFailed, FlowError), match=r"of this flow|only flow code"):
        await engine.run("ours", "go", session_id="s")
    session = await engine.get("s")
    assert (session.step, list(session.actions)) == ("first", [])
    assert (await replay_here(ours.flow, session)).status == "same"


def test_a_listed_effect_cannot_have_the_name_of_this_flows_own():
    ours, theirs = twin("ours"), twin("theirs")
    ours.flow.step("last", tools=[theirs.pay])
    with pytest.raises(FlowError, match='"pay" is declared 2 times'):
        Engine([ours.flow])


@pytest.mark.parametrize("sharing", ["listed", "declared twice", "stacked"])
async def test_two_flows_may_share_an_effect(engines, sharing):
    def pay(ctx):
        return "paid"

    theirs, flow = Flow("theirs").effect(pay), Flow("ours", model="any")
    flow.logic(name="first")(lambda ctx: None if ctx.actions else ctx.propose(theirs) and None)
    flow.step("last", tools=[theirs] if sharing == "listed" else [])
    if sharing != "listed":
        flow.effect(theirs if sharing == "stacked" else pay)
    assert (await engines(flow).run("ours", "go")).actions[0].result == "paid"


async def test_another_flows_approval_is_not_lost_to_a_declaration_of_the_same_function(engines):
    def pay(ctx): ...

    theirs, flow = Flow("theirs").effect(approval=Approval(), depends_on=None)(pay), Flow("ours")
    flow.effect(pay)
    flow.logic(name="first")(lambda ctx: ctx.propose(theirs) and None)
    with pytest.raises((TurnFailed, FlowError), match="of this flow"):
        await engines(flow).run("ours", "go")
