"""Two processes on one session. One stands still at each of its saves in turn, while the other acts."""

import asyncio

import pytest

from picoflow import Reply
from picoflow.errors import RewindRefused, SessionConflict, StaleDecision, TurnCancelled
from tests.kit import KIM
from tests.over_time.kit import ALEX, BO
from tests.over_time.orders import CANCEL_1, SORRY_3, WORK, command, message, orders, texts
from tests.over_time.processes import THINKING

pytestmark = pytest.mark.slow
CLAIMED = ["before outcome", "before delivery"]
"""The points at which the vendor has the order, so that nothing can stop it."""
IN_A_TURN = [
    *[("queue", point) for point in (THINKING, "before message", "before claim", *CLAIMED)],
    *[("merge", point) for point in (THINKING, "before answer", "before claim", *CLAIMED)],
]
IN_A_TIMER = ["before timer", "before claim", *CLAIMED]
IN_A_DECISION = ["before decision", "before claim", *CLAIMED]
NUDGED = ["Still there?", "The email succeeded."]


@pytest.fixture
def held(elsewhere, point):
    return lambda call: elsewhere(call, thinks=point == THINKING).reach(point)


@pytest.fixture
def at_once(elsewhere):
    """Two processes build a commit on the same revision, and are then let go together."""

    async def race(kind, *calls):
        processes = await asyncio.gather(*[elsewhere(call).reach(f"before {kind}") for call in calls])
        results = await asyncio.gather(*[each.result() for each in processes])
        assert sorted(each.passed[1] for each in processes) == [f"after {kind}", f"lost {kind}"]
        return results

    return race


async def due_timer(desk):
    await desk.hears("remind me")
    desk.clock.advance(hours=1)


async def approving(desk):
    [approval] = (await desk.hears("a refund", "pay me")).approvals
    return command("decide", approval.id, "approve", by=KIM)


async def test_two_workers_fire_one_timer_at_once(desk, at_once):
    await due_timer(desk)
    await at_once("timer", WORK, WORK)
    assert (texts(await desk.settle())[2:], await orders()) == (NUDGED, ["email"])


@pytest.mark.parametrize("point", IN_A_TIMER)
async def test_a_second_worker_overtakes_one_that_is_firing_a_timer(desk, held):
    await due_timer(desk)
    worker = await held(WORK)
    await desk.engine.work()
    await worker.result()
    assert (texts(await desk.settle())[2:], await orders()) == (NUDGED, ["email"])


@pytest.mark.parametrize("point", ["before timer"])
@pytest.mark.parametrize("rival", ["a message", "a takeover", "a rewind"])
async def test_a_timer_that_is_about_to_commit_loses_to(desk, held, rival):
    await due_timer(desk)
    worker = await held(WORK)
    rivals = {
        "a message": message("here I am"),
        "a takeover": command("take_over", by=ALEX),
        "a rewind": command("rewind", 1),
    }
    await rivals[rival](desk.engine)
    await worker.result()
    assert ("Still there?" in texts(await desk.settle()), await orders()) == (False, [])


async def test_of_two_people_who_take_over_at_once_one_is_refused(desk, at_once):
    await desk.hears("a person, please")
    alex, bo = await at_once("takeover", command("take_over", by=ALEX), command("take_over", by=BO))
    winner, granted, refused = (ALEX, alex, bo) if bo is SessionConflict else (BO, bo, alex)
    assert (type(granted), refused, (await desk.settle()).handover.taken_by) == (
        Reply,
        SessionConflict,
        winner,
    )


@pytest.mark.parametrize(("flow", "point"), IN_A_TURN)
async def test_a_takeover_silences_a_turn_in_another_process(desk, held, flow, point):
    await desk.hears("hi", flow=flow)
    turn = await held(message(CANCEL_1, flow))
    await desk.engine.take_over("s", by=ALEX)
    assert (await turn.result()).text == ""
    sent = ["cancel 1"] * (point in CLAIMED)
    assert (texts(await desk.settle())[2:], await orders()) == ([CANCEL_1], sent)
    await desk.engine.hand_back("s", by=ALEX)
    told = ["Cancelling 1 succeeded."] * (point in CLAIMED)
    assert ([each for each in texts(await desk.settle()) if "succeeded" in each], await orders()) == (
        told,
        sent,
    )


@pytest.mark.parametrize("point", ["before message"])
@pytest.mark.parametrize("flow", ["queue", "merge"])
async def test_a_message_that_crosses_the_handing_back_is_answered_by_the_flow(desk, held, flow):
    await desk.hears("a person, please", flow=flow)
    turn = await held(message(CANCEL_1, flow))
    await desk.engine.hand_back("s", by=ALEX)
    assert (await turn.result()).text == "Cancelling 1 succeeded."
    assert (texts(await desk.settle())[2:], await orders()) == (
        [CANCEL_1, "Cancelling 1 succeeded."],
        ["cancel 1"],
    )


@pytest.mark.parametrize("point", [THINKING, "after message", "before answer", "before claim"])
async def test_a_correction_from_another_process_cancels_only_its_own_order(desk, held):
    await desk.hears("hi", flow="merge")
    first = await held(message(CANCEL_1, "merge"))
    second = await message(SORRY_3, "merge")(desk.engine)
    assert (await first.result(), second.text) == (second, "Cancelling 3 succeeded.")
    assert (texts(await desk.settle())[2:], await orders()) == (
        [CANCEL_1, SORRY_3, second.text],
        ["cancel 3"],
    )


@pytest.mark.parametrize("point", CLAIMED)
async def test_a_correction_that_comes_too_late_repeats_nothing_and_hides_nothing(desk, held, point):
    """An exclusive effect is refused for as long as its rival's outcome is not saved."""
    await desk.hears("hi", flow="merge")
    first = await held(message(CANCEL_1, "merge"))
    await message(SORRY_3, "merge")(desk.engine)
    assert (await first.result()).text == "Cancelling 1 succeeded."
    answer, sent = ("Noted.", []) if point == "before outcome" else ("Cancelling 3 succeeded.", ["cancel 3"])
    assert texts(await desk.settle())[2:] == [CANCEL_1, SORRY_3, answer, "Cancelling 1 succeeded."]
    assert await orders() == ["cancel 1", *sent]


async def test_two_messages_at_once_are_both_stored_and_get_the_one_reply(desk, elsewhere):
    await desk.hears("hi", flow="merge")
    callers = [
        await elsewhere(message(text, "merge")).reach("before message") for text in (CANCEL_1, SORRY_3)
    ]
    await asyncio.gather(*[each.reach("after message") for each in callers])
    first, second = await asyncio.gather(*[each.result() for each in callers])
    *stored, answer = texts(await desk.settle())[2:]
    assert (sorted(stored), first.text, second.text) == ([CANCEL_1, SORRY_3], answer, answer)
    assert await orders() == [f"cancel {stored[-1][-1]}"]


@pytest.mark.parametrize("point", ["before answer"])
async def test_a_caller_that_was_only_slow_gets_the_answer_that_a_worker_gave(desk, held):
    caller = await held(message(CANCEL_1, "merge"))
    desk.clock.advance(minutes=5)
    await desk.engine.work()
    assert (await caller.result()).text == "Cancelling 1 succeeded."
    assert (texts(await desk.settle()), await orders()) == (
        [CANCEL_1, "Cancelling 1 succeeded."],
        ["cancel 1"],
    )


@pytest.mark.parametrize(("flow", "point"), IN_A_TURN)
async def test_a_rewind_ends_a_turn_in_another_process_unless_its_effect_has_begun(desk, held, flow, point):
    start = await desk.hears("hi", flow=flow)
    turn = await held(message(CANCEL_1, flow))
    if point in CLAIMED:
        with pytest.raises(RewindRefused, match='"cancel" was started'):
            await desk.engine.rewind("s", start.revision)
        assert (await turn.result()).text == "Cancelling 1 succeeded."
        expected = [CANCEL_1, "Cancelling 1 succeeded."], ["cancel 1"]
    else:
        await desk.engine.rewind("s", start.revision)
        assert await turn.result() is TurnCancelled
        expected = [], []
    assert (texts(await desk.settle())[2:], await orders()) == expected


@pytest.mark.parametrize("point", ["before outcome"])
async def test_a_forced_rewind_keeps_the_outcome_of_an_effect_that_is_running(desk, held):
    start = await desk.hears("hi")
    turn = await held(message(CANCEL_1))
    await desk.engine.rewind("s", start.revision, force=True)
    assert await turn.result() is TurnCancelled
    session = await desk.settle()
    assert (texts(session)[2:], session.actions[0].status, await orders()) == ([], "succeeded", ["cancel 1"])


@pytest.mark.parametrize("point", ["before rewind"])
async def test_a_rewind_that_is_about_to_commit_is_refused_once_an_effect_has_run(desk, held):
    await desk.hears(CANCEL_1)
    rewinding = await held(command("rewind", 1))
    await desk.engine.work()
    assert await rewinding.result() is RewindRefused
    assert (texts(await desk.settle())[-1], await orders()) == ("Cancelling 1 succeeded.", ["cancel 1"])


@pytest.mark.parametrize("point", IN_A_TIMER)
async def test_a_fork_of_a_session_that_a_worker_is_busy_with_repeats_nothing(desk, held):
    await due_timer(desk)
    worker = await held(WORK)
    copy = await desk.engine.fork("s")
    await worker.result()
    assert (texts(await desk.settle())[2:], await orders()) == (NUDGED, ["email"])
    assert await desk.engine.get(copy.id) == copy


@pytest.mark.parametrize("point", ["before answer"])
async def test_a_fork_does_not_answer_a_message_that_another_process_is_answering(desk, held):
    turn = await held(message(CANCEL_1, "merge"))
    copy = await desk.engine.fork("s")
    assert (await turn.result()).text == "Cancelling 1 succeeded."
    await desk.settle()
    assert (await desk.engine.get(copy.id), await orders()) == (copy, ["cancel 1"])


async def test_two_approvals_at_once_pay_once_and_return_from_the_sub_flow_once(desk, at_once):
    approve = await approving(desk)
    assert (await at_once("decision", approve, approve)).count(StaleDecision) == 1
    session = await desk.settle()
    assert (session.step, session.state["notes"], await orders()) == ("desk", ["succeeded"], ["pay"])


@pytest.mark.parametrize("point", IN_A_DECISION[1:])
async def test_a_worker_overtakes_the_approver_of_a_sub_flows_effect(desk, held):
    approver = await held(await approving(desk))
    await desk.engine.work()
    assert (await approver.result()).text.count("The refund succeeded.") == 1
    session = await desk.settle()
    assert (session.step, session.state["notes"], await orders()) == ("desk", ["succeeded"], ["pay"])


@pytest.mark.parametrize("point", IN_A_DECISION)
async def test_leaving_a_sub_flow_withdraws_its_effect_unless_that_has_begun(desk, held, point):
    approver = await held(await approving(desk))
    assert (await message("never mind")(desk.engine)).step == "desk"
    assert (await approver.result() is StaleDecision) == (point == "before decision")
    session = await desk.settle()
    assert (session.step, session.subflows, session.state["notes"]) == ("desk", [], [])
    expected = ("succeeded", ["pay"]) if point in CLAIMED else ("cancelled", [])
    assert (session.actions[0].status, await orders()) == expected
