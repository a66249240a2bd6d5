"""`when=` decides what a model is offered, and `validate` what may be proposed."""

import pytest

from picoflow import Approval, Retry, goto, say
from picoflow.errors import FlowError, TurnFailed
from picoflow.testing import call
from tests.turn.kit import assert_replays, cancelling, help_desk, results, write


def signing_in(step):
    @step.tool
    def sign_in(ctx, customer: str | None):
        ctx.state.customer = customer


def is_signed_in(ctx):
    return ctx.state.customer is not None


@pytest.mark.parametrize("kind", ["tool", "effect", "job"])
async def test_a_function_is_offered_and_runs_only_while_its_condition_holds(engines, kind):
    flow, step, model = help_desk(
        call("act", n=1),
        call("sign_in", customer="ann"),
        [call("act", n=2), call("sign_in", customer=None), call("act", n=3)],
        *["ok"] * 2,
    )
    ran = []
    signing_in(step)

    @getattr(step, kind)(when=is_signed_in)
    def act(ctx, n: int):
        ran.append(n)

    await write(engine := engines(flow, dispatch="worker"), "go")
    await engine.work()
    assert ran == [2]
    assert [len(request.tools) for request in model.requests[:4]] == [1, 1, 2, 1]
    assert "act" not in results(await engine.get("s"))[0]  # The refusal does not suggest it.
    await assert_replays(flow, engine)


async def test_a_function_that_was_not_offered_can_be_called_once_an_earlier_call_allows_it(engines):
    flow, step, _ = help_desk([call("sign_in", customer="ann"), call("cancel_order", order_id="1")], "ok")
    signing_in(step)
    cancelling(step, cancelled := [], when=is_signed_in)
    await write(engines(flow), "go")
    assert cancelled == ["1"]


async def test_the_condition_does_not_bind_flow_code(engines):
    flow, step, _ = help_desk("ok")
    effect = cancelling(step, cancelled := [], when=is_signed_in)
    step.on_enter(lambda ctx: ctx.propose(effect, "1") and None)
    await write(engines(flow), "go")
    assert cancelled == ["1"]


async def test_an_async_condition_is_refused_because_it_would_always_be_true(engines):
    async def later(ctx):
        return False

    flow, step, _ = help_desk("ok")
    cancelling(step, [], when=later)
    with pytest.raises(FlowError, match="`when`"):
        engines(flow)
    flow, step, _ = help_desk("ok")
    cancelling(step, [], when=lambda ctx: later(ctx))
    with pytest.raises(TurnFailed, match="`when`"):
        await write(engines(flow), "go")


@pytest.mark.parametrize("kind", ["effect", "job"])
async def test_validators_run_in_order_with_typed_arguments_and_the_first_refusal_wins(engines, kind):
    flow, step, _ = help_desk(call("act", n="7"), call("act", n=1), "ok", "ok")
    seen = []

    @getattr(step, kind)
    def act(ctx, n: int): ...

    for name, limit in [("first", 5), ("second", 3)]:

        @act.validate
        def at_most(ctx, n: int, name=name, limit=limit):
            seen.append((name, n))
            if n > limit:
                raise Retry(f"At most {limit}.")

    await write(engine := engines(flow, dispatch="worker"), "go")
    session = await engine.get("s")
    assert seen == [("first", 7), ("first", 1), ("second", 1)]
    assert results(session)[0] == "Error: At most 5." and [a.args for a in session.actions] == [{"n": 1}]
    await assert_replays(flow, engine)


def refuse(ctx, order_id):
    raise Retry("Not theirs.")


@pytest.mark.parametrize("by", ["hook", "ordinary tool", "pure tool"])
async def test_a_proposal_by_code_is_validated_too(engines, by):
    flow, step, _ = help_desk(call("propose"), "ok")
    effect = cancelling(flow, cancelled := [], approval=Approval(), depends_on=None)
    effect.validate(refuse)

    def propose(ctx):
        try:
            ctx.propose(effect, "1")
        except Retry as refusal:
            return say(str(refusal))

    step.on_enter(propose) if by == "hook" else step.tool(pure=by == "pure tool")(propose)
    reply = await write(engine := engines(flow), "go")
    assert (reply.text, reply.actions, reply.approvals, cancelled) == ("Not theirs.", [], [], [])
    await assert_replays(flow, engine)


async def test_a_refused_proposal_does_not_replace_an_exclusive_one(engines):
    flow, step, _ = help_desk(call("cancel_order", order_id="1"), call("cancel_order", order_id="2"), "ok")
    effect = cancelling(step, [], approval=Approval(), depends_on=None, exclusive=True)
    effect.validate(lambda ctx, order_id: order_id == "1")  # False refuses too, as it does for a check.
    reply = await write(engines(flow), "go")
    assert [(action.args, action.status) for action in reply.actions] == [({"order_id": "1"}, "proposed")]


@pytest.mark.parametrize(
    ("validator", "cause"),
    [
        (lambda ctx, order_id: ctx.state.notes.append("x"), "changed the state"),
        (lambda ctx, order_id: "Not theirs.", "returned a str"),
        (lambda ctx, order_id: Retry("Not theirs."), "returned a Retry"),
        (lambda ctx, order_id: goto("desk"), "returned a Route"),
        (lambda ctx, order_id: ctx.emit(1), "may only read"),
        (lambda ctx, order_id: ctx.deps, "no ctx.deps"),
        (lambda ctx, order_id: 1 / 0, "ZeroDivisionError"),
    ],
)
async def test_a_validator_that_is_wrong_lets_nothing_through(engines, validator, cause):
    flow, step, _ = help_desk(call("cancel_order", order_id="1"), "ok")
    cancelling(step, cancelled := []).validate(validator)
    with pytest.raises(TurnFailed, match=cause):
        await write(engines(flow), "go")
    assert cancelled == []


async def test_a_validator_cannot_change_the_arguments(engines):
    flow, step, _ = help_desk(call("act", items=["a"]), "ok")
    got = []

    @step.effect
    def act(ctx, items: list[str]):
        got.extend(items)

    act.validate(lambda ctx, items: items.append("b"))
    await write(engines(flow), "go")
    assert got == ["a"]


async def test_an_effect_that_is_declared_again_keeps_its_validators(engines):
    flow, step, _ = help_desk(call("again", order_id="1"), "ok")
    effect = cancelling(flow, cancelled := [])
    effect.validate(refuse)
    step.effect(name="again")(effect)
    await write(engines(flow), "go")
    assert cancelled == []
