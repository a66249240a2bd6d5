"""`kill -9` before and after each save of a timer, a handover, a merge, a rewind, a fork and a sub-flow."""

import pytest

from picoflow.errors import NotAuthorized, StaleDecision
from tests.kit import KIM, said
from tests.over_time.kit import ALEX, BO
from tests.over_time.orders import CANCEL_1, SORRY_3, WORK, command, message, orders, texts
from tests.over_time.processes import DONE, around

pytestmark = pytest.mark.slow
EFFECT = "claim outcome delivery"


def at_each_save(saves):
    """Run the test with each path to a kill. The last goes on to the end, to show that no save is missed."""
    points = around(saves)
    paths = [*[points[:length] for length in range(1, len(points))], [*points, DONE]]
    return pytest.mark.parametrize("path", paths, ids=lambda path: path[-1])


@pytest.fixture
def crash(elsewhere, path):
    async def make_and_kill(call):
        process = await elsewhere(call).reach(path[-1])
        process.kill()
        assert process.passed == path

    return make_and_kill


def fate(path, order):
    """How the effect ends, and the vendor's orders. One that was claimed and never sent is not sent later."""
    return ("failed", []) if path[-1] == "after claim" else ("succeeded", [order])


@at_each_save("message")
async def test_a_timer_is_saved_with_its_turn_or_not_at_all(desk, crash, path):
    await desk.hears("hi")
    await crash(message("remind me"))
    saved = "after message" in path
    rest = ["remind me", "Noted.", "Still there?", "The email succeeded."]
    assert (texts(await desk.settle())[2:], await orders()) == (rest * saved, ["email"] * saved)


@at_each_save(f"timer {EFFECT}")
async def test_a_timer_fires_once(desk, crash, path):
    await desk.hears("remind me")
    desk.clock.advance(hours=1)
    await crash(WORK)
    status, sent = fate(path, "email")
    assert (texts(await desk.settle())[2:], await orders()) == (
        ["Still there?", f"The email {status}."],
        sent,
    )


@at_each_save("message")
async def test_a_user_who_is_told_to_wait_for_a_person_is_on_their_list(desk, crash, path):
    await desk.hears("hi")
    await crash(message("a person, please"))
    saved = "after message" in path
    assert len(await desk.engine.sessions(handed_over=True)) == saved
    assert texts(await desk.settle())[2:] == ["a person, please", "One moment."] * saved
    assert (await desk.hears("a person, please")).text == "One moment."
    assert texts(await desk.settle())[2:] == ["a person, please", "One moment."]


@at_each_save("takeover")
async def test_a_takeover_holds_the_effect_and_the_timer_or_neither(desk, crash, path):
    await desk.hears(CANCEL_1, "remind me")
    await crash(command("take_over", by=ALEX))
    taken, session = "after takeover" in path, await desk.settle()
    assert len(await desk.engine.sessions(handed_over=True)) == taken
    if taken:
        assert (session.handover.taken_by, await orders()) == (ALEX, [])
        with pytest.raises(NotAuthorized):
            await desk.engine.post("s", "Bo here.", by=BO)
    else:
        assert (session.handover, await orders()) == (None, ["cancel 1", "email"])


@pytest.mark.parametrize("flow", ["queue", "merge"])
@at_each_save("message")
async def test_a_message_to_a_person_is_stored_once_and_never_acted_on(desk, crash, path, flow):
    await desk.hears("a person, please", flow=flow)
    await crash(message(CANCEL_1, flow))
    assert texts(await desk.settle())[2:] == [CANCEL_1] * ("after message" in path)
    assert (await desk.hears(CANCEL_1, flow=flow)).text == ""
    await desk.engine.hand_back("s", by=ALEX)
    assert (texts(await desk.settle())[2:], await orders()) == ([CANCEL_1], [])


@at_each_save("handback")
async def test_handing_back_never_frees_an_effect_that_the_person_may_have_done(desk, crash, path):
    await desk.hears(CANCEL_1, "remind me")
    await desk.engine.take_over("s", by=ALEX)
    await crash(command("hand_back", by=ALEX))
    if "after handback" not in path:
        assert ((await desk.settle()).handover.taken_by, await orders()) == (ALEX, [])
        await desk.engine.hand_back("s", by=ALEX)
    session = await desk.settle()
    assert (session.handover, session.actions[0].status, await orders()) == (None, "cancelled", ["email"])


@at_each_save(f"message answer {EFFECT}")
async def test_a_worker_answers_a_stored_message_with_the_one_that_it_corrects(desk, elsewhere, crash, path):
    await desk.hears("hi", flow="merge")
    (await elsewhere(message(CANCEL_1, "merge")).reach("after message")).kill()
    await crash(message(SORRY_3, "merge"))
    # A correction that was never stored was never acknowledged either.
    stored, order = ([CANCEL_1, SORRY_3], 3) if "after message" in path else ([CANCEL_1], 1)
    status, sent = fate(path, f"cancel {order}")
    answer = f"Cancelling {order} {status}."
    await desk.settle()
    assert {(await message(text, "merge")(desk.engine)).text for text in stored} == {answer}
    assert (texts(await desk.engine.get("s"))[2:], await orders()) == ([*stored, answer], sent)


@at_each_save(f"retry answer {EFFECT}")
async def test_a_worker_takes_over_from_one_that_died_answering(desk, elsewhere, crash, path):
    (await elsewhere(message(CANCEL_1, "merge")).reach("after message")).kill()
    assert await desk.engine.work() == 0
    desk.clock.advance(minutes=5)
    await crash(WORK)
    status, sent = fate(path, "cancel 1")
    assert (texts(await desk.settle()), await orders()) == ([CANCEL_1, f"Cancelling 1 {status}."], sent)


async def test_a_message_that_kills_three_workers_fails_and_is_never_acted_on(desk, elsewhere):
    for call in message(CANCEL_1, "merge"), WORK, WORK, WORK:
        (await elsewhere(call).reach("before answer")).kill()
        desk.clock.advance(minutes=5)
    assert [await desk.engine.work(), await desk.engine.work()] == [1, 0]
    assert len(await desk.engine.sessions(last_turn_failed=True)) == 1
    assert ((await message("hi", "merge")(desk.engine)).text, await orders()) == ("Heard: hi", [])


@at_each_save("rewind")
async def test_a_rewind_takes_back_the_words_the_effect_and_the_timer_or_nothing(desk, crash, path):
    start = await desk.hears("hi")
    await desk.hears(CANCEL_1, "remind me")
    await crash(command("rewind", start.revision))
    expected = (
        (["hi"], []) if "after rewind" in path else (["hi", CANCEL_1, "remind me"], ["cancel 1", "email"])
    )
    shown = [each.content for each in (await desk.settle()).transcript if each.role == "user"]
    assert (shown, await orders()) == expected


@at_each_save("copy")
async def test_a_fork_is_whole_or_absent_and_repeats_nothing(desk, crash, path):
    await desk.hears(CANCEL_1, "remind me")
    original = await desk.engine.get("s")
    await crash(command("fork"))
    assert await desk.engine.get("s") == original
    await desk.settle()
    copies = [await desk.engine.get(each.id) for each in await desk.engine.sessions() if each.id != "s"]
    assert [texts(each) for each in copies] == [texts(original)] * ("after copy" in path)
    assert await orders() == ["cancel 1", "email"]


@pytest.mark.parametrize("fatal", ["a refund", "pay me"])
@at_each_save("message")
async def test_a_sub_flow_is_entered_once_and_asks_once(desk, crash, path, fatal):
    script = ["hi", "a refund", "pay me"]
    await desk.hears(*script[: script.index(fatal)])
    await crash(message(fatal))
    [approval] = (await desk.hears(*script)).approvals
    await desk.engine.work()
    session = await desk.engine.get("s")
    assert (said(session), session.step, len(session.subflows)) == (script, "refund.ask", 1)
    assert (session.approvals, await orders()) == ([approval], [])


@at_each_save(f"decision {EFFECT}")
async def test_a_sub_flows_approved_effect_runs_once_and_it_returns_once(desk, crash, path):
    [approval] = (await desk.hears("a refund", "pay me")).approvals
    await crash(approve := command("decide", approval.id, "approve", by=KIM))
    if "after decision" not in path:
        assert (await desk.engine.work(), await orders()) == (0, [])
        await approve(desk.deferring)
    with pytest.raises(StaleDecision):
        await approve(desk.engine)
    session, (status, sent) = await desk.settle(), fate(path, "pay")
    assert (session.step, session.subflows, session.state["notes"]) == ("desk", [], [status])
    assert (texts(session).count(f"The refund {status}."), await orders()) == (1, sent)
