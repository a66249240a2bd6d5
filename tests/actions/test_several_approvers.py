"""An approval that needs several different people."""

import asyncio

import pytest

from picoflow import Actor, Approval, Retry
from picoflow.errors import InvalidInput, NotAuthorized, StaleDecision
from tests.kit import KIM, Gate, holding
from tests.turn.kit import assert_replays, cancelling, clerk, help_desk, write

LEE, MAX = (Actor(name, roles=["supervisor"]) for name in ("lee", "max"))


class Refunds:
    def __init__(self, engines, store):
        self.flow, step, _ = help_desk(model=clerk())
        self.cancelled = []
        rule = Approval(
            role="supervisor", count=2, editable=["order_id"], summary=lambda order_id: f"Order {order_id}"
        )
        self.effect = cancelling(step, self.cancelled, approval=rule, depends_on=None)
        self.engine = engines(self.flow, store=store)

    async def decide(self, by, decision="approve", **options):
        approval = (await self.engine.get("s")).approvals[-1]
        return await self.engine.decide("s", approval.id, decision, by=by, **options)


@pytest.fixture
async def refunds(engines, store):
    refunds = Refunds(engines, store)
    await write(refunds.engine, "cancel 1")
    return refunds


async def test_it_runs_after_the_second_person_and_not_before(refunds):
    first = await refunds.decide(KIM, note="fine by me")
    await refunds.engine.work()
    assert (refunds.cancelled, first.text, first.approvals[0].approvers) == ([], "", (KIM,))
    assert "cancelled 1" in (await refunds.decide(LEE)).text and refunds.cancelled == ["1"]
    session = await refunds.engine.get("s")
    assert [each.id for each in session.approvals[0].approvers] == ["kim", "lee"]
    assert "fine by me" in session.to_json()
    await assert_replays(refunds.flow, refunds.engine)


async def test_one_person_counts_once_whatever_roles_they_come_with(refunds):
    await refunds.decide(KIM)
    for again in (KIM, Actor("kim", roles=["supervisor", "operator"])):
        with pytest.raises(StaleDecision, match="already approved"):
            await refunds.decide(again)
    with pytest.raises(NotAuthorized):
        await refunds.decide(Actor("guest", roles=["supervisor"]))
    assert refunds.cancelled == []


async def test_the_inbox_shows_it_only_to_those_who_have_yet_to_approve(refunds):
    await refunds.decide(KIM)
    for order in ("newest", "oldest"):
        assert await refunds.engine.approvals(by=KIM, order=order) == []
        (waiting,) = await refunds.engine.approvals(by=LEE, order=order)
        assert (waiting.summary, waiting.count, waiting.approvers) == ("Order 1", 2, (KIM,))


@pytest.mark.parametrize(("by", "decision"), [(LEE, "reject"), (KIM, "reject"), (KIM, "revoke")])
async def test_one_refusal_ends_it(refunds, by, decision):
    await refunds.decide(KIM)
    await refunds.decide(by, decision)
    with pytest.raises(StaleDecision):
        await refunds.decide(MAX)
    assert refunds.cancelled == []


async def test_a_correction_starts_the_count_again_with_the_new_words(refunds):
    await refunds.decide(KIM)
    (corrected,) = (await refunds.decide(LEE, args={"order_id": "2"})).approvals
    assert (corrected.summary, corrected.approvers, refunds.cancelled) == ("Order 2", (LEE,), [])
    await refunds.decide(KIM)
    assert refunds.cancelled == ["2"]
    await assert_replays(refunds.flow, refunds.engine)


async def test_a_correction_is_validated_against_the_state(refunds):
    @refunds.effect.validate
    def is_theirs(ctx, order_id):
        if ctx.state.customer is None:
            raise Retry("This customer has no such order.")

    before = await refunds.engine.get("s")
    with pytest.raises(InvalidInput, match="no such order"):
        await refunds.decide(KIM, args={"order_id": "2"})
    assert await refunds.engine.get("s") == before


async def test_one_person_cannot_set_bounds_for_both(refunds):
    with pytest.raises(InvalidInput, match="takes no bounds"):
        await refunds.decide(KIM, bounds={"order_id": {"max": "9"}})


@pytest.mark.parametrize("second", [LEE, KIM])
async def test_two_decisions_at_once_are_both_counted_unless_one_person_made_them(
    refunds, engines, store, second
):
    gate, (approval,) = Gate(), await refunds.engine.approvals()
    slow = engines(refunds.flow, store=holding(store, "decision", gate))
    deciding = asyncio.ensure_future(slow.decide("s", approval.id, "approve", by=second))
    await gate.reached()
    await refunds.decide(KIM)
    gate.open()
    await asyncio.wait([deciding])
    assert isinstance(deciding.exception(), StaleDecision) == (second is KIM)
    assert refunds.cancelled == ([] if second is KIM else ["1"])
