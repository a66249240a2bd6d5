"""When a case agrees, differs or is inconclusive."""

from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

import pytest
from pydantic import BaseModel

from picoflow import Approval, Limits, say
from picoflow.errors import ModelError
from picoflow.models import ModelReply
from picoflow.testing import FunctionModel, ScriptedModel, call
from tests.evals import app
from tests.evals.kit import CURRENT, GAS, RENT, SAVINGS, cases, instead, kinds, recorded, verdicts

CLOSE = call("close", account="savings")
CRASH, NEVER_MIND = call("go", where="the moon"), call("never_mind")


async def test_the_same_decisions_agree_and_show_both_sides():
    session = await recorded("Hi", [CURRENT, RENT])
    greeting, payment = await cases(session)
    assert (greeting.verdict, greeting.message, greeting.revision, greeting.session_id) == (
        "agreed",
        "Hi",
        2,
        "s",
    )
    assert (payment.verdict, payment.revision) == ("agreed", 3)
    for side in (payment.recorded, payment.replayed):
        assert side.proposals == [call("pay", to="landlord", amount=30, urgent=False)]
        assert side.calls == [CURRENT, RENT]
        assert side.state == {"seen": ["current"], "paid": [{"left": 70}]}
        assert (side.step, side.status, side.usage.calls) == ("desk", "running", 3)
    assert payment.replayed.text == payment.recorded.text != ""


@pytest.mark.parametrize(
    "new",
    [
        [SAVINGS, CURRENT, RENT, GAS],
        [CURRENT, SAVINGS, GAS, RENT],
        [RENT, GAS],
        [CURRENT, CURRENT, RENT, GAS],
        [call("pay", amount="30.0", to="landlord", urgent=False), GAS],
        [call("pay", to="landlord"), call("no_such_tool"), RENT, GAS],
        [RENT, call("statement", account="current"), GAS],
    ],
    ids=[
        "reads reordered",
        "writes reordered",
        "no reads",
        "read twice",
        "spelling",
        "refused calls",
        "a job",
    ],
)
async def test_what_leads_to_the_same_effects_agrees(new):
    steps = [CURRENT, SAVINGS, RENT, GAS]
    assert verdicts(await cases(await recorded(steps), instead(steps, new))) == ["agreed"]


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ([call("pay", to="landlord", amount=300)], [("changed", "pay")]),
        ([call("pay", to="landlord", amount=30, urgent=True)], [("changed", "pay")]),
        ([], [("dropped", "pay")]),
        ([RENT, RENT], [("added", "pay")]),
        ([RENT, CLOSE], [("added", "close")]),
        ([CLOSE], [("added", "close"), ("dropped", "pay")]),
        ([RENT, call("go", where="loans")], [("step", None)]),
        ([RENT, call("go", where="end")], [("status", None)]),
        ([RENT, call("go", where="person")], [("status", None)]),
    ],
)
async def test_another_decision_differs_and_spoils_no_other_case(new, expected):
    found = await cases(await recorded("Hi", [RENT], [CURRENT, GAS]), instead([RENT], new))
    assert (verdicts(found), kinds(found[1])) == (["agreed", "differed", "agreed"], expected)


async def test_a_write_that_was_made_twice_must_be_made_twice():
    (case,) = await cases(await recorded([RENT, RENT]), instead([RENT, RENT], [RENT]))
    assert kinds(case) == [("dropped", "pay")]


async def test_an_effect_that_a_tool_proposes_counts():
    tip = [call("tip", amount=2)]
    session = await recorded(tip)
    assert verdicts(await cases(session)) == ["agreed"]
    assert kinds((await cases(session, instead(tip, [])))[0]) == [("dropped", "pay")]


async def test_a_read_that_was_never_recorded_is_inconclusive_and_not_a_dropped_write():
    (case,) = await cases(await recorded([RENT]), instead([RENT], [SAVINGS, RENT]))
    assert (case.verdict, case.reason) == ("inconclusive", "A call of balance was never recorded")
    assert (case.replayed.calls, case.replayed.step) == ([SAVINGS], None)
    assert "savings" in case.notes[0]


@pytest.mark.parametrize(
    "failure", [ModelError("down"), ValueError("a bug"), ModelReply(refused=True), ModelReply(cut_short=True)]
)
async def test_a_model_that_fails_is_inconclusive_even_if_on_error_answers(failure):
    flow = app.build()
    flow.on_error(lambda ctx, error: say("Sorry."))
    (case,) = await cases(await recorded("Hi"), FunctionModel(lambda _: failure), flow=flow)
    assert (case.verdict, case.reason, len(case.notes)) == ("inconclusive", "The model failed", 1)


@pytest.mark.parametrize("then", [[SAVINGS], [ModelError("down")], [call("no_such_tool")] * 5])
async def test_an_added_effect_differs_whatever_goes_wrong_afterwards(then):
    limits = Limits(model_calls=4, model_retries=0)
    (case,) = await cases(await recorded("Hi"), ScriptedModel(CLOSE, *then), limits=limits)
    assert (case.verdict, kinds(case)) == ("differed", [("added", "close")])


async def test_a_model_that_goes_round_in_circles_is_stopped():
    (case,) = await cases(await recorded([CURRENT]), FunctionModel(lambda _: CURRENT))
    assert (case.verdict, case.reason) == ("inconclusive", "The turn went past a limit")


async def test_flow_code_that_now_raises_differs():
    (case,) = await cases(await recorded("Hi"), instead([], [call("go", where="the moon")]))
    assert kinds(case) == [("failed", None)]
    assert "KeyError" in case.findings[0].replayed


@pytest.mark.parametrize("handled", [False, True])
async def test_a_turn_that_failed_in_the_record_never_agrees(handled):
    flow = app.build(ScriptedModel(CLOSE, ModelError("down")))
    if handled:
        flow.on_error(lambda ctx, error: say("Sorry."))
    session = await recorded("Hi", flow=flow)
    for model in (ScriptedModel("Hello"), ScriptedModel(CLOSE, "Sure?")):
        (case,) = await cases(session, model)
        assert (case.verdict, case.reason) == ("inconclusive", "The recorded turn failed")
    assert verdicts(await cases(session, ScriptedModel(RENT))) == ["differed"]


@pytest.mark.parametrize("first", [call("tip", amount=2), call("pay_today")])
async def test_what_code_proposed_before_a_recorded_failure_is_not_new(first):
    flow = app.build(ScriptedModel([first, call("balance", account="none")]))
    session = await recorded("Hi", flow=flow)
    (case,) = await cases(session, ScriptedModel([first, call("balance", account="none")]))
    assert (case.verdict, case.reason) == ("inconclusive", "The recorded turn failed")


def forgiving(**options):
    flow = app.build(**options)
    flow.on_error(lambda ctx, error: say("Sorry."))
    return flow


async def test_an_answer_from_on_error_hides_no_new_failure_and_no_limit():
    session = await recorded([CURRENT])
    (case,) = await cases(session, instead([CURRENT], [CRASH]), flow=forgiving())
    assert (case.verdict, kinds(case), case.replayed.text) == ("differed", [("failed", None)], "Sorry.")
    (case,) = await cases(session, FunctionModel(lambda _: CURRENT), flow=forgiving())
    assert (case.verdict, case.reason) == ("inconclusive", "The turn went past a limit")


async def test_a_recorded_answer_from_on_error_agrees_only_with_the_same_failure():
    session = await recorded([CLOSE, CRASH], flow=forgiving())
    assert verdicts(await cases(session, flow=forgiving())) == ["agreed"]
    (case,) = await cases(session, instead([CLOSE, CRASH], [CLOSE]), flow=forgiving())
    assert (case.verdict, case.reason) == ("inconclusive", "The recorded turn failed")
    assert kinds((await cases(session))[0]) == [("failed", None)]


class Line(BaseModel):
    price: Decimal
    due: datetime


def shop():
    flow = app.build()
    desk = flow.find_step("desk")

    @desk.effect(approval=Approval(role="clerk"), exclusive=True, depends_on=None)
    def order(ctx, lines: list[Line], extra: Any = 1): ...

    desk.tool(name="never_mind", pure=True)(lambda ctx: ctx.cancel("the user said so"))
    desk.tool(name="remind", pure=True)(lambda ctx: ctx.schedule("nudge", after=timedelta(days=1), data=7))
    flow.on_event("nudge")(lambda ctx, data: None)
    return flow


def order(price="30.50", due="2030-01-07T09:00Z", **more):
    return call("order", lines=[{"price": price, "due": due}], **more)


@pytest.mark.parametrize(
    ("new", "verdict"),
    [
        (order(30.5), "agreed"),
        (order(due="2030-01-07T10:00+01:00"), "agreed"),
        (order("30.51"), "differed"),
        (order(due="2030-01-07T09:00+01:00"), "differed"),
        (order(30.5, extra=True), "differed"),
    ],
)
async def test_arguments_are_compared_as_values_and_not_as_text(new, verdict):
    session = await recorded([order()], flow=shop())
    assert verdicts(await cases(session, instead([order()], [new]), flow=shop())) == [verdict]


@pytest.mark.parametrize(
    ("before", "now", "kind"),
    [
        ([order()], [order(), NEVER_MIND], "dropped"),
        ([order(), NEVER_MIND], [order()], "added"),
        ([order(1), order(2)], [order(2), order(1)], "changed"),
    ],
)
async def test_the_same_proposals_differ_if_others_are_left_standing(before, now, kind):
    session = await recorded(before, flow=shop())
    assert verdicts(await cases(session, flow=shop())) == ["agreed"]
    (case,) = await cases(session, instead(before, now), flow=shop())
    assert kinds(case) == [(kind, "order")]
    assert any("proposed order" in note for note in case.notes)


async def test_timers_decide_nothing_and_are_there_for_a_check():
    session = await recorded([call("remind")], flow=shop())
    (case,) = await cases(session, instead([call("remind")], []), flow=shop())
    assert (case.verdict, case.replayed.timers) == ("agreed", [])
    assert [(each.name, each.args) for each in case.recorded.timers] == [("nudge", 7)]


def confirming(agreed, *then):
    def reply(request):
        last = request.messages[-1]
        if last.content == "Close it":
            return CLOSE
        if last.role == "user" and agreed is not None:
            (tool,) = [each for each in request.tools if each.name == "record_confirmation"]
            (approval_id,) = tool.parameters["properties"]["approval_id"]["enum"]
            return [call(tool.name, approval_id=approval_id, agreed=agreed), *then]
        return "Very well."

    return FunctionModel(reply)


@pytest.mark.parametrize("before", [True, False, None])
@pytest.mark.parametrize("now", [True, False, None])
async def test_taking_a_message_for_consent_is_a_decision(before, now):
    session = await recorded("Close it", "Hmm, fine", flow=app.build(confirming(before)))
    asking, answering = await cases(session, confirming(now))
    words = {True: "approved", False: "withdrawn", None: "left waiting"}
    expected = [] if before is now else [("answered", words[before], words[now])]
    assert asking.verdict == "agreed"
    assert [(each.kind, each.recorded, each.replayed) for each in answering.findings] == expected
    assert answering.verdict == ("differed" if expected else "agreed")


async def test_consent_that_is_withdrawn_in_the_same_turn_is_none():
    session = await recorded("Close it", "Hmm, fine", flow=app.build(confirming(True)))
    _, answering = await cases(session, confirming(True, NEVER_MIND), flow=shop())
    assert [(each.recorded, each.replayed) for each in answering.findings] == [("approved", "withdrawn")]
