"""An action never runs with a value that its proposal, and so its reviewer, did not have."""

import pytest
from pydantic import BaseModel, Field

from picoflow import Approval, Flow, say
from picoflow.errors import InvalidInput
from tests.document.kinds import Charge, Refund
from tests.kit import KIM


class Account(BaseModel):
    id: str


class ClosingAccount(Account):
    close: bool = True


class NoId(BaseModel):
    pass


def released(ctx, amount: int, to: Account, times: int): ...
def new_parameter(ctx, amount: int, to: Account, times: int, close_account: bool = True): ...
def new_field(ctx, amount: int, to: ClosingAccount, times: int): ...
def dropped_field(ctx, amount: int, to: NoId, times: int): ...
def coerced(ctx, amount: int, to: Account, times: bool): ...
def reordered(ctx, times: int, to: Account, amount: float): ...
def stricter(ctx, to: Account, times: int, amount: int = Field(le=4)): ...
def either(ctx, amount: int, to: Charge | Refund | Account, times: int): ...


CHANGES = [
    (new_parameter, "refund.close_account"),
    (new_field, "refund.to.close"),
    (dropped_field, "refund.to.id"),
    (coerced, "refund.times"),
]


@pytest.fixture
def deployed(engines):
    """Proposes with the released function. Gives a way to approve with another, and that one's calls."""

    def flow_with(fn, ran):
        def refund(ctx, **args):
            ran.append(args)

        refund.__wrapped__, refund.__annotations__ = fn, fn.__annotations__
        flow, rule = Flow("f"), Approval(role="supervisor", editable=["amount", "to"])
        effect = flow.effect(approval=rule, depends_on=None)(refund)

        @flow.logic
        def only(ctx):
            ctx.propose(effect, amount=5, to={"id": "a"}, times=1)
            return say("asked")

        return flow

    async def deploy(fn):
        old, ran = engines(flow_with(released, [])), []
        await old.run("f", "hi", session_id="s", owner="guest")
        (approval,) = (await old.get("s")).approvals
        new = engines(flow_with(fn, ran), store=old.store)

        async def approve(**terms):
            await new.decide("s", approval.id, "approve", by=KIM, **terms)
            return (await new.get("s")).actions[-1]

        return approve, ran

    return deploy


@pytest.mark.parametrize(("fn", "path"), CHANGES)
async def test_a_value_that_the_reviewer_never_saw_blocks_the_action(deployed, fn, path):
    approve, ran = await deployed(fn)
    action = await approve()
    assert (action.status, ran) == ("blocked", [])
    assert path in action.reason


@pytest.mark.parametrize("correction", [{"amount": 4}, {"to": {"id": "b"}}])
@pytest.mark.parametrize(("fn", "path"), CHANGES)
async def test_a_correction_does_not_bring_such_a_value_in(deployed, fn, path, correction):
    approve, ran = await deployed(fn)
    with pytest.raises(InvalidInput, match=path):
        await approve(args=correction)
    assert ran == []


@pytest.mark.parametrize(("fn", "correction"), [(reordered, None), (stricter, {"amount": 4})])
async def test_a_change_that_leaves_the_values_alone_blocks_nothing(deployed, fn, correction):
    approve, ran = await deployed(fn)
    assert (await approve(args=correction)).status == "succeeded"
    assert ran == [{"amount": 5, "to": Account(id="a"), "times": 1} | (correction or {})]


async def test_bounds_do_not_cover_a_proposal_to_a_changed_function(engines):
    def flow_with(kind):
        flow = Flow("f")

        @flow.effect(approval=Approval(role="supervisor", editable=["to"]), depends_on=None)
        def refund(ctx, to: kind): ...

        @flow.logic
        def only(ctx):
            return say(ctx.propose(refund, {"id": ctx.message}).status)

        return flow

    old = engines(flow_with(Account), dispatch="worker")
    await old.run("f", "a", session_id="s", owner="guest")
    (approval,) = (await old.get("s")).approvals
    await old.decide("s", approval.id, "approve", by=KIM, bounds={"to": {"in": [{"id": "a"}, {"id": "b"}]}})
    new = engines(flow_with(ClosingAccount), store=old.store, dispatch="worker")
    assert (await new.run("f", "b", session_id="s")).text == "proposed"


async def test_a_correction_that_would_change_class_is_refused(deployed):
    approve, ran = await deployed(either)
    with pytest.raises(InvalidInput, match=r"refund\.to is of type Refund"):
        await approve(args={"to": Refund(amount=5)})
    assert ran == []
