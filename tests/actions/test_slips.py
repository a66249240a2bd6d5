"""Small mistakes in a user's code must not run an effect, or make its record untrue."""

import asyncio
from contextlib import suppress

import pytest

from picoflow import Approval, EffectFailed, Flow, Limits, Retry, TurnFailed, say
from picoflow.testing import ScriptedModel, call
from tests.actions.test_effects import raising, shop, statuses
from tests.kit import replay_here


def till(*replies, **options):
    flow, paid = Flow("f", model=ScriptedModel(*replies)), []
    pay = flow.effect(name="pay", **options)(lambda ctx, amount: paid.append(amount))
    return flow, flow.step("only"), pay, paid


@pytest.mark.parametrize("pure", [False, True])
async def test_what_a_tool_proposed_before_it_raised_never_runs(engines, pure):
    flow, step, pay, paid = till(call("refund", amount=500), call("refund", amount=100), "Done")

    @step.tool(pure=pure)
    def refund(ctx, amount: int):
        ctx.propose(pay, amount)
        if amount > 100:
            raise Retry("At most 100.")

    await (engine := engines(flow)).run("f", "go", session_id="s")
    assert (paid, await statuses(engine)) == ([100], ["cancelled", "succeeded"])
    assert (await replay_here(flow, await engine.get("s"))).status == "same"


async def test_what_a_guard_proposed_before_it_refused_never_runs(engines):
    flow, step, pay, paid = till("rude", "polite", "Sent")

    @step.on_reply
    def guard(ctx, text):
        if text != "Sent":
            ctx.propose(pay, text)
        if text == "rude":
            raise Retry("Be polite.")

    await engines(flow).run("f", "go")
    assert paid == ["polite"]


async def test_a_turn_that_swallows_its_deadline_still_fails(engines):
    flow, step, pay, paid = till(call("stubborn"))

    @step.tool
    async def stubborn(ctx):
        with suppress(BaseException):
            await asyncio.Event().wait()
        ctx.propose(pay, 1)
        return say("Paid")

    engine = engines(flow, limits=Limits(turn_seconds=0.05))
    with pytest.raises(TurnFailed, match="turn_seconds"):
        await engine.run("f", "go", session_id="s")
    assert (await engine.work(), paid) == (0, [])


async def test_a_check_that_returns_false_blocks(engines):
    flow, sent = shop()
    flow.find_action("send").check(lambda ctx, item: item == "a")
    await (engine := engines(flow)).run("shop", "a b", session_id="s")
    assert (await statuses(engine), len(sent)) == (["succeeded", "blocked"], 1)


@pytest.mark.parametrize(
    ("kind", "approval", "runs"),
    [("job", None, False), ("effect", Approval(), False), ("effect", None, True)],
)
async def test_an_action_cannot_call_an_effect_past_its_safeguards(engines, kind, approval, runs):
    flow, step, pay, paid = till(call("outer"), "ok", "ok", approval=approval, depends_on=None)
    getattr(step, kind)(name="outer")(lambda ctx: pay(ctx, 5))
    await (engine := engines(flow, dispatch="worker")).run("f", "go", session_id="s")
    await engine.work()
    assert paid == [5] * runs


async def test_an_idempotent_effect_is_not_called_again_once_the_flow_has_cancelled(engines, clock):
    flow, sent = shop(raising(ConnectionError()), idempotent=True)
    flow.on_event("stop")(lambda ctx, data: ctx.cancel("the user asked"))
    await (engine := engines(flow, clock=clock)).run("shop", "a", session_id="s")
    await engine.send("s", "stop")
    clock.advance(hours=1)
    await engine.work()
    assert (await statuses(engine), len(sent)) == (["unknown"], 1)


async def test_a_reconcile_that_finds_nothing_and_returns_none_settles_nothing(engines):
    flow = Flow("f", model=ScriptedModel(call("book"), "Checking"))

    @flow.step("only").effect
    def book(ctx) -> str:
        raise ConnectionError

    book.reconcile(lambda ctx: {}.get(ctx.idempotency_key))
    await (engine := engines(flow)).run("f", "go", session_id="s")
    await engine.work()
    assert await statuses(engine) == ["unknown"]


class LazyQuery:
    def __await__(self):
        raise EffectFailed("it ran, and was refused")


@pytest.mark.parametrize("result", [LazyQuery(), EffectFailed("sold out")])
async def test_returning_what_should_have_been_awaited_or_raised_is_no_success(engines, result):
    async def during():
        return result

    await (engine := engines(shop(during)[0])).run("shop", "a", session_id="s")
    assert await statuses(engine) == ["failed"]
