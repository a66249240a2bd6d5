import asyncio

import pytest

from picoflow import Actor, NotAuthorized, StaleDecision, TurnFailed
from picoflow.errors import InvalidInput, UnsettledEffect
from picoflow.testing import ScriptedModel
from tests.actions.conftest import Desk
from tests.child import approve, crash, exit_code, race
from tests.kit import KIM, OPERATOR, Gate, eventually, holding, named, said

FRIDAY, MONDAY = ("North", "2030-01-04"), ("South", "2030-01-07")


@pytest.mark.parametrize("dispatch", ["inline", "worker"])
async def test_what_is_approved_is_booked_once(desk, dispatch):
    approval = await desk.request()
    assert await desk.engine.work() == 0
    assert await desk.booked() == []
    reply = await desk.restart(dispatch=dispatch).decide("s", approval.id, "approve", by=KIM)
    assert (reply.actions[-1].status, reply.text[:6]) == (
        ("succeeded", "Booked") if dispatch == "inline" else ("queued", "")
    )
    await asyncio.gather(desk.restart().work(), desk.restart().work())
    session = await desk.engine.get("s")
    assert await desk.booked() == [FRIDAY]
    assert [line.status for line in session.actions[-1].trail] == [
        "proposed",
        "queued",
        "running",
        "succeeded",
    ]
    assert (session.approvals[0].status, session.approvals[0].decided_by) == ("consumed", KIM)
    assert sum(text.startswith("Booked") for text in said(session, "assistant")) == 1


async def test_a_changed_request_supersedes_what_was_approved_and_reuses_research(desk):
    await desk.approved()
    assert "Nothing was submitted" in (await desk.say("Make it South on Monday instead")).text
    await desk.restart().work()
    assert (await desk.booked(), await desk.statuses()) == ([], ["superseded", "proposed"])
    assert (await desk.statuses("coverage"), await desk.statuses("availability")) == (
        ["succeeded"],
        ["succeeded"] * 2,
    )
    await desk.engine.decide("s", (await desk.engine.approvals())[0].id, "approve", by=KIM)
    await desk.engine.work()
    assert await desk.booked() == [MONDAY]


async def test_changing_back_does_not_revive_an_approval(desk):
    await desk.approved()
    await desk.say("South on Monday")
    await desk.request("North on Friday")
    assert (await desk.booked(), await desk.statuses()) == ([], ["superseded", "proposed"])


async def test_an_unrelated_question_leaves_the_approval_standing(desk):
    await desk.approved()
    await desk.say("What can you do?")
    await desk.engine.work()
    assert await desk.booked() == [FRIDAY]


async def test_an_old_job_that_returns_late_is_kept_and_acts_on_nothing(desk):
    await desk.request("North on Thursday")
    await desk.say("North on Friday")
    desk.vendor.gate = gate = Gate()
    slow = asyncio.ensure_future(desk.restart().work())
    await gate.reached()
    desk.vendor.gate = None
    approval = await desk.request("South on Monday")
    told = said(await desk.engine.get("s"), "assistant")
    gate.open()
    await slow
    session = await desk.engine.get("s")
    old = named(session, "availability")[1]
    assert (old.status, old.result, len(old.trail[-1].result)) == ("superseded", None, 3)
    assert (said(session, "assistant"), await desk.engine.approvals()) == (told, [approval])


async def test_a_repeated_decision_is_stale(desk):
    approval = await desk.request()
    deciding = [desk.restart(dispatch="inline").decide("s", approval.id, "approve", by=KIM) for _ in range(4)]
    results = await asyncio.gather(*deciding, return_exceptions=True)
    assert sorted(type(result).__name__ for result in results) == ["Reply", *["StaleDecision"] * 3]
    assert await desk.booked() == [FRIDAY]


async def test_two_processes_that_approve_at_once_book_once(engines, url, clock):
    desk = Desk(engines, url, clock)
    command = (approve, url, (await desk.request()).id)
    assert sorted(await race(command, command)) == ["decided", "stale"]
    assert await desk.booked() == [FRIDAY]


@pytest.mark.parametrize(
    ("kind", "moment", "status", "bookings"),
    [
        ("decision", "before", "proposed", 0),
        ("decision", "after", "succeeded", 1),
        ("claim", "before", "succeeded", 1),
        ("claim", "after", "unknown", 0),
        ("outcome", "before", "succeeded", 1),
        ("outcome", "after", "succeeded", 1),
        ("delivery", "before", "succeeded", 1),
        ("delivery", "after", "succeeded", 1),
    ],
)
@pytest.mark.slow
async def test_kill_9_around_each_save_never_books_twice(engines, url, clock, kind, moment, status, bookings):
    desk = Desk(engines, url, clock)
    assert await exit_code(crash, url, (await desk.request()).id, kind, moment) == -9
    for _ in range(3):
        await desk.engine.work()
        clock.advance(minutes=2)
    session = await desk.engine.get("s")
    assert (await desk.statuses(), await desk.booked()) == ([status], [FRIDAY] * bookings)
    assert sum(text.startswith("Booked") for text in said(session, "assistant")) == bookings
    unrecorded = (kind, moment) in (("claim", "after"), ("outcome", "before"))
    assert any(line.status == "unknown" for line in session.actions[-1].trail) == unrecorded


async def test_the_check_stops_what_is_no_longer_available(desk):
    await desk.approved()
    desk.vendor.slots = 0
    await desk.engine.work()
    assert (await desk.booked(), await desk.statuses()) == ([], ["blocked"])
    assert "no longer free" in said(await desk.engine.get("s"), "assistant")[-1]


async def test_a_lost_response_is_reconciled_before_anything_else_is_tried(desk):
    await desk.approved()
    desk.vendor.lose_responses = 1
    await desk.engine.work()
    assert await desk.statuses() == ["unknown"]
    assert "not known yet" in (await desk.say("North on Friday again")).text
    with pytest.raises(UnsettledEffect):
        await desk.engine.delete("s")
    await desk.engine.work()
    assert (await desk.booked(), await desk.statuses()) == ([FRIDAY], ["succeeded"])


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"by": Actor("lee", roles=["janitor"])}, NotAuthorized),
        ({"by": Actor("kim", roles=["supervisor"], tenant="other")}, NotAuthorized),
        ({"by": Actor("guest", roles=["supervisor"])}, NotAuthorized),
        ({"by": KIM, "args": {"trade": "heating"}}, InvalidInput),
        ({"by": KIM, "args": {"cost": "a lot"}}, InvalidInput),
        ({"by": KIM, "args": ["cost"]}, InvalidInput),
        ({"by": KIM, "bounds": {"trade": {"in": ["general"]}}}, InvalidInput),
        ({"by": KIM, "bounds": {"cost": {"max": 1}}}, InvalidInput),
        ({"by": KIM, "bounds": {"cost": {"below": 900}}}, InvalidInput),
    ],
)
async def test_a_wrong_decision_changes_nothing(desk, options, error):
    approval = await desk.request()
    before = await desk.engine.get("s")
    with pytest.raises(error):
        await desk.restart(dispatch="inline").decide("s", approval.id, "approve", **options)
    assert (await desk.engine.get("s"), await desk.booked()) == (before, [])
    assert await desk.engine.approvals(by=options["by"]) == [approval] * (error is InvalidInput)


async def test_an_approval_means_nothing_in_another_session(desk):
    approval = await desk.request()
    await desk.engine.run("maintenance", "North on Friday", session_id="other", owner="guest")
    await desk.engine.work()
    with pytest.raises(StaleDecision):
        await desk.engine.decide("other", approval.id, "approve", by=KIM)
    assert len(await desk.engine.approvals(by=KIM)) == 2


@pytest.mark.parametrize("approved_first", [False, True])
@pytest.mark.parametrize("ending", ["expired", "revoked"])
async def test_an_expired_or_revoked_approval_runs_nothing(desk, clock, ending, approved_first):
    approval = await (desk.approved() if approved_first else desk.request())
    if ending == "expired":
        clock.advance(hours=4)
        assert await desk.engine.approvals() == []
    else:
        await desk.engine.decide("s", approval.id, "revoke", by=KIM)
    with pytest.raises(StaleDecision):
        await desk.engine.decide("s", approval.id, "approve", by=KIM)
    await desk.engine.work()
    assert (await desk.booked(), await desk.statuses()) == ([], [ending])


async def test_an_engine_without_the_flow_refuses_a_late_decision_too(desk, engines, clock):
    approval = await desk.request()
    clock.advance(hours=4)
    with pytest.raises(StaleDecision, match="expired"):
        await engines(store=desk.store, clock=clock).decide("s", approval.id, "approve", by=KIM)


async def test_an_approval_that_expires_during_the_check_runs_nothing(desk, clock):
    await desk.approved()
    free = desk.vendor.free
    desk.vendor.free = lambda slots: clock.advance(hours=4) or free(slots)
    await desk.engine.work()
    assert (await desk.booked(), await desk.statuses()) == ([], ["expired"])


async def test_a_correction_runs_once_and_the_model_is_told(desk):
    await desk.approved(args={"cost": 200})
    await desk.engine.work()
    assert [order["cost"] for order in await desk.vendor.orders()] == [200]
    assert await desk.statuses() == ["superseded", "succeeded"]
    await desk.restart(model=(model := ScriptedModel("ok"))).run("maintenance", "well?", session_id="s")
    notices = " ".join(message.content for message in model.requests[0].messages if message.role == "notice")
    assert '"cost":200} succeeded. It is a reviewer\'s correction' in notices


BOUNDS = {"day": {"min": "2030-01-03", "max": "2030-01-07"}, "cost": {"max": 300}}


async def test_a_proposal_outside_the_bounds_waits(desk):
    await desk.approved(bounds=BOUNDS)
    for outside in ("North on 20 January", "South on Friday", "North on Friday, the heating"):
        assert (await desk.request(outside)).status == "pending"
        assert await desk.booked() == []


async def test_a_proposal_inside_the_bounds_goes_through_once(desk):
    await desk.approved(bounds=BOUNDS)
    await desk.say("Monday")
    await desk.engine.work()
    assert await desk.booked() == [("North", "2030-01-07")]
    await desk.request("Saturday")
    assert (await desk.statuses(), len(await desk.booked())) == (["superseded", "succeeded", "proposed"], 1)


@pytest.mark.parametrize("ending", ["cancel", "revoke", "expire"])
async def test_bounds_that_outlive_their_action_can_still_end(desk, clock, ending):
    approval = await desk.approved(bounds=BOUNDS)
    await desk.say("20 January")
    if ending == "expire":
        clock.advance(hours=4)
    else:
        await (
            desk.engine.cancel("s")
            if ending == "cancel"
            else desk.engine.decide("s", approval.id, "revoke", by=KIM)
        )
    await desk.request("Monday")
    assert await desk.booked() == []


async def test_a_change_that_commits_before_the_claim_wins(desk):
    await desk.approved()
    worker = asyncio.ensure_future(desk.restart(store=holding(desk.store, "claim", gate := Gate())).work())
    await gate.reached()
    assert "Nothing was submitted" in (await desk.say("South on Monday")).text
    gate.open()
    await worker
    assert await desk.booked() == []


async def test_a_claim_that_commits_before_the_change_wins_and_the_user_never_hears_otherwise(desk):
    await desk.approved()
    engine = desk.restart(store=holding(desk.store, "message", gate := Gate()))

    async def change():
        return [event async for event in engine.stream("maintenance", "South on Monday", session_id="s")]

    changing = asyncio.ensure_future(change())
    await gate.reached()
    await desk.engine.work()
    gate.open()
    heard = "".join(event.text for event in await changing if event.type == "text")
    assert await desk.booked() == [FRIDAY]
    assert "already booked" in heard
    assert "Nothing was submitted" not in heard


@pytest.mark.parametrize(
    ("next_message", "bookings"), [("South on Monday", []), ("What can you do?", [FRIDAY])]
)
async def test_a_failed_message_holds_the_booking_until_one_succeeds(desk, clock, next_message, bookings):
    await desk.approved()
    with pytest.raises(TurnFailed) as caught:
        await desk.restart(model=ScriptedModel()).run("maintenance", "South on Monday", session_id="s")
    assert [(action.status, action.held) for action in caught.value.actions] == [("queued", True)]
    await desk.say(None)  # the flow speaking is no word from the user
    clock.advance(hours=1)
    assert (await desk.engine.work(), await desk.booked()) == (0, [])
    await desk.say(next_message)
    await desk.engine.work()
    assert await desk.booked() == bookings


async def test_a_paused_worker_is_never_called_failed_and_lets_no_rival_through(desk, clock):
    await desk.approved()
    paused = asyncio.ensure_future(
        desk.restart(store=holding(desk.store, "claim", gate := Gate(), after=True)).work()
    )
    await gate.reached()
    clock.advance(minutes=2)
    await desk.engine.work()
    await desk.say("South on Monday")
    await desk.engine.work()
    assert (await desk.statuses(), await desk.engine.approvals()) == (["unknown"], [])
    assert (await desk.engine.cancel("s")).status == "outcome_unknown"
    gate.open()
    await paused
    assert (await desk.engine.cancel("s")).status == "already_submitted"
    assert await desk.booked() == [FRIDAY]
    assert "failed" not in [line.status for line in named(await desk.engine.get("s"), "book")[0].trail]


async def test_an_operator_settles_what_stays_unknown(desk, clock):
    await desk.approved()
    desk.vendor.lose_responses = 1
    await desk.engine.work()
    action = (await desk.engine.get("s")).actions[-1]
    with pytest.raises(InvalidInput, match="type"):
        await desk.engine.resolve("s", action.id, "succeeded", by=OPERATOR, result={"not": "text"})
    reply = await desk.restart(dispatch="inline").resolve(
        "s", action.id, "succeeded", by=OPERATOR, result="M-7"
    )
    assert reply.text.endswith("Reference M-7.")
    assert reply.actions[-1].trail[-1].actor == "op"
    with pytest.raises(StaleDecision):
        await desk.engine.resolve("s", action.id, "failed", by=OPERATOR)


async def test_inline_jobs_run_while_the_chat_goes_on(desk):
    desk.vendor.gate = gate = Gate()
    engine = desk.restart(dispatch="inline")
    await engine.run("maintenance", "North on Friday", session_id="s")
    await gate.reached()
    assert "offline demo" in (await engine.run("maintenance", "Hello?", session_id="s")).text
    gate.open()
    assert len(await eventually(engine.approvals)) == 1


async def test_a_list_of_no_approvals_is_refused(engines):
    with pytest.raises(InvalidInput, match="limit must be 1 or more"):
        await engines().approvals(limit=0)
