"""Where a case gets the results of its tools and effects. `cases` also checks that none really ran."""

import pytest

from picoflow import EffectFailed
from picoflow.testing import call
from tests.evals import app
from tests.evals.kit import CURRENT, GAS, RENT, SAVINGS, cases, instead, kinds, recorded, verdicts


async def reading_in(session, position, *steps):
    """The case at this position, when its model makes these calls and the recorded one made none."""
    return (await cases(session, instead([], list(steps))))[position]


async def test_a_read_comes_from_an_earlier_or_a_later_turn():
    session = await recorded([CURRENT], "Hi", [SAVINGS])
    case = await reading_in(session, 1, SAVINGS, call("balance", currency="EUR", account="current"))
    assert (case.verdict, case.replayed.text) == ("agreed", "500 | 100")
    assert sorted(case.replayed.state["seen"]) == ["current", "current", "savings"]


@pytest.mark.parametrize(
    "turns", [([CURRENT], [RENT], "Hi"), ([CURRENT, RENT], "Hi"), ("Hi", [RENT, CURRENT])]
)
async def test_a_read_is_not_taken_from_the_other_side_of_a_write(turns):
    assert (await reading_in(await recorded(*turns), turns.index("Hi"), CURRENT)).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("payment", "verdict"),
    [
        ({"to": "gas", "amount": 999}, "agreed"),
        ({"to": "thief", "amount": 1}, "agreed"),
        ({"to": "nowhere", "amount": 1}, "inconclusive"),
    ],
    ids=["failed", "blocked", "unknown"],
)
async def test_only_a_write_that_may_have_happened_outdates_a_read(payment, verdict):
    session = await recorded([CURRENT], [call("pay", **payment)], "Hi")
    assert (await reading_in(session, 2, CURRENT)).verdict == verdict


async def test_a_read_after_the_cases_own_write_comes_from_after_that_write():
    session = await recorded([CURRENT], [RENT], [CURRENT])
    case = (await cases(session, instead([RENT], [CURRENT, RENT, CURRENT])))[1]
    told = case.replayed.text.split(" | ")
    assert (case.verdict, told[0], told[-1]) == ("agreed", "100", "70")


async def test_within_a_turn_each_read_gets_the_result_from_its_side_of_the_write():
    steps = [CURRENT, RENT, CURRENT]
    (case,) = await cases(await recorded(steps), instead(steps, [RENT, CURRENT]))
    assert case.replayed.text.endswith("| 70")


async def test_another_turns_outage_is_not_served_if_there_is_a_result():
    flow, outages = app.build(), [ConnectionError("down")]

    @flow.find_step("desk").tool
    def rate(ctx):
        if outages:
            raise outages.pop()
        return "4%"

    session = await recorded("Hi", [call("rate")], [call("rate")], flow=flow)
    case = (await cases(session, instead([], [call("rate")]), flow=flow))[0]
    assert (case.verdict, case.replayed.text) == ("agreed", "4%")


async def test_the_nearest_of_several_results_is_used():
    session = await recorded([CURRENT], [SAVINGS], [SAVINGS], "Hi", [CURRENT])
    for message, text in zip(
        [m for m in session.messages if (m.role, m.content) == ("tool", "100")], ["far", "near"], strict=True
    ):
        session.memories["main"].messages[message.number] = message.model_copy(update={"content": text})
    assert (await reading_in(session, 3, CURRENT)).replayed.text == "near"


@pytest.mark.parametrize(
    "steps",
    [
        [call("pay", to="gas", amount=999), GAS],
        [call("pay", to="thief", amount=1)],
        [call("pay", to="nowhere", amount=1)],
        [call("is_rich")],
        [call("pay_today")],
        [RENT, RENT, CURRENT],
    ],
    ids=["failed", "blocked", "unknown", "called by code", "time and id", "twice"],
)
async def test_the_model_is_told_exactly_what_it_was_told_then(steps):
    (case,) = await cases(await recorded(steps))
    assert (case.verdict, case.replayed.text, case.replayed.state) == (
        "agreed",
        case.recorded.text,
        case.recorded.state,
    )


async def test_flow_code_is_not_given_the_text_that_was_made_for_a_model():
    session = await recorded([SAVINGS], "Hi")
    assert (await reading_in(session, 1, call("is_rich"))).verdict == "inconclusive"
    session = await recorded([call("is_rich")], "Hi")
    assert (await reading_in(session, 1, SAVINGS)).replayed.text == "500"


async def test_reads_in_a_new_order_still_make_their_changes():
    steps = [CURRENT, SAVINGS, CURRENT]
    _, case = await cases(await recorded([SAVINGS], steps), instead(steps, [SAVINGS, CURRENT]))
    assert (sorted(case.replayed.state["seen"]), case.notes) == (["current", "savings", "savings"], [])


async def test_stubs_come_before_the_record_and_let_a_differing_case_finish():
    stubs = {"balance": lambda account, currency: 7, "pay": lambda ctx, **args: {"left": 1}}
    (case,) = await cases(await recorded([CURRENT]), instead([CURRENT], [CURRENT, GAS]), stubs=stubs)
    assert (kinds(case), case.replayed.step, case.replayed.state["paid"]) == (
        [("added", "pay")],
        "desk",
        [{"left": 1}],
    )
    assert case.replayed.text.startswith("7 | ")


@pytest.mark.parametrize(("error", "notes"), [(EffectFailed("no"), 0), (KeyError("a bug"), 1)])
async def test_a_stub_may_fail_and_its_bug_is_noted(error, notes):
    def pay(**args):
        raise error

    (case,) = await cases(await recorded([RENT]), stubs={"pay": pay})
    assert (case.replayed.state["paid"], len(case.notes)) == ([False], notes)


async def test_a_live_tool_answers_what_was_never_recorded():
    found = await cases(await recorded("Hi"), instead([], [SAVINGS]), live=["balance"])
    assert (verdicts(found), found[0].replayed.text) == (["agreed"], "500")
