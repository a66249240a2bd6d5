import asyncio
import signal
from datetime import timedelta

import pytest

from picoflow import (
    Approval,
    EffectFailed,
    Flow,
    Limits,
    RequestInProgress,
    StaleDecision,
    TurnFailed,
    finish,
    say,
)
from picoflow.actions.claims import AttemptResult, claim
from picoflow.document.change import Change
from picoflow.document.draft import Draft
from picoflow.errors import SessionFull, StoreUnavailable
from picoflow.testing import FunctionModel, ScriptedModel, call
from picoflow_flows.maintenance import maintenance
from picoflow_flows.vendor import Vendor
from tests.kit import GUEST, KIM, OPERATOR, Gate, Tally, Tampered, eventually, holding, said, spawn


def shop(during=None, **options):
    """Each word of a message is sent as an item. `sent` is the vendor's own record."""

    def reply(request):
        last = request.messages[-1]
        return (
            [call("send", item=word) for word in last.content.split()]
            if last.role == "user"
            else last.content
        )

    flow, sent = Flow("shop", state=Tally, model=FunctionModel(reply)), []

    @flow.step("only").effect(**options)
    async def send(ctx, item: str):
        sent.append((item, ctx.idempotency_key))
        ctx.log.info("sent")
        return (await during() if during else None) or f"receipt {item}"

    return flow, sent


def raising(*errors):
    left = list(errors)

    async def during():
        if left:
            raise left.pop(0)

    return during


async def statuses(engine):
    return [action.status for action in (await engine.get("s")).actions]


async def test_an_inline_effect_runs_between_two_commits_of_one_call(engines, store):
    flow, sent = shop()
    engine = engines(flow, store=store)
    reply = await engine.run("shop", "a b", session_id="s", request_id="r")
    session = await engine.get("s")
    assert reply.text == 'send {"item":"b"} succeeded. Result: receipt b'
    assert [entry.kind for entry in session.journal[1:]] == [
        "message",
        *["claim", "outcome"] * 2,
        "delivery",
        "delivery",
    ]
    assert {entry.request_id for entry in session.journal[1:]} == {"r"}
    assert (reply.usage.calls, [log.message for log in session.logs]) == (2, ["sent", "sent"])
    assert await engine.run("shop", "a b", session_id="s", request_id="r") == reply
    assert [item for item, _ in sent] == ["a", "b"]


async def test_a_turn_that_loses_its_commit_has_run_nothing(engines, store):
    flow, sent = shop()
    turn = asyncio.ensure_future(
        engines(flow, store=holding(store, "message", gate := Gate())).run("shop", "a", session_id="s")
    )
    await gate.reached()
    await engines(flow, store=store).post("s", "interference", by=KIM)
    assert sent == []
    gate.open()
    await turn
    assert len(sent) == 1


@pytest.mark.parametrize("kind", ["claim", "delivery"])
async def test_a_repeated_request_carries_on_from_its_last_commit(engines, store, kind):
    async def down(saving, save):
        if saving == kind:
            raise StoreUnavailable("down")
        return await save()

    flow, sent = shop()
    with pytest.raises(StoreUnavailable):
        await engines(flow, store=Tampered(store, down)).run("shop", "a", session_id="s", request_id="r")
    engine = engines(flow, store=store)
    assert "receipt a" in (await engine.run("shop", "a", session_id="s", request_id="r")).text
    assert (len(sent), said(await engine.get("s"))) == (1, ["a"])


async def test_a_claim_whose_save_failed_is_not_mistaken_for_anothers(engines, store):
    flow, sent = shop()
    rival, failed = engines(flow, store=holding(store, "outcome", gate := Gate()), dispatch="worker"), []

    async def lose_first_claim(kind, save):
        if kind == "claim" and not failed:
            failed.append(asyncio.ensure_future(rival.work()))
            await gate.reached()  # the action is now running, but not by us
            raise StoreUnavailable("no answer")
        return await save()

    await rival.run("shop", "a", session_id="s")
    await engines(flow, store=Tampered(store, lose_first_claim)).work()
    gate.open()
    await failed[0]
    assert len(sent) == 1


async def test_three_approvals_in_one_reply_each_decide_only_their_own(engines, store):
    flow, sent = shop(approval=Approval(), depends_on=None)
    a, b, c = (
        await engines(flow, store=store).run("shop", "a b c a", session_id="s", owner="guest")
    ).approvals
    for approval, decision in ((c, "approve"), (a, "reject")):
        await engines(flow, store=store).decide("s", approval.id, decision, by=GUEST)
    engine = engines(flow, store=store)
    assert (await engine.run("shop", "c", session_id="s")).approvals[0].id == b.id
    with pytest.raises(StaleDecision):  # an answer to the earlier pause for "c"
        await engine.decide("s", c.id, "approve", by=GUEST)
    await engine.decide("s", b.id, "approve", by=GUEST)
    assert [item for item, _ in sent] == ["c", "b"]
    assert await statuses(engine) == ["rejected", "succeeded", "succeeded", "proposed"]


@pytest.mark.parametrize(
    "approval",
    [
        Approval(),
        Approval(role="x", when=lambda ctx, item: 1 / 0),
        Approval(role="x", when=lambda ctx, item: None),
    ],
)
async def test_an_approval_that_cannot_be_asked_for_runs_nothing(engines, store, approval):
    flow, sent = shop(approval=approval, depends_on=None)
    engine = engines(flow, store=store)
    with pytest.raises(TurnFailed):
        await engine.run("shop", "a", session_id="s")
    assert (await engine.work(), sent, await statuses(engine)) == (0, [], [])


async def test_approval_can_be_conditional_and_exclusion_by_argument(engines):
    rule = Approval(role="supervisor", when=lambda ctx, item: item != "free")
    flow, _ = shop(approval=rule, depends_on=None, exclusive=lambda item: item[0])
    await (engine := engines(flow)).run("shop", "a1 b1 a2 free", session_id="s")
    assert await statuses(engine) == ["superseded", "proposed", "proposed", "succeeded"]


async def test_an_exclusive_effect_is_refused_while_one_is_unknown(engines):
    flow, sent = shop(raising(OSError()), exclusive=True)
    await (engine := engines(flow)).run("shop", "a", session_id="s")
    assert "outcome is not known yet" in (await engine.run("shop", "b", session_id="s")).text
    assert (len(sent), await statuses(engine)) == (1, ["unknown"])


async def test_a_model_that_is_told_of_a_withdrawal_is_not_streamed_before_the_commit(engines, store):
    flow, _ = shop(approval=Approval(role="x"), depends_on=lambda state: state.seen)
    flow.steps[0].tool(name="change")(lambda ctx: ctx.state.seen.append("x"))
    await engines(flow, store=store).run("shop", "a", session_id="s")
    model, events, gate = ScriptedModel(call("change"), "Nothing was submitted."), [], Gate()

    async def listen():
        async for event in engines(flow, store=holding(store, "message", gate), model=model).stream(
            "shop", "b", session_id="s"
        ):
            events.append(event.type)

    listening = asyncio.ensure_future(listen())
    await gate.reached()
    await asyncio.sleep(0.01)
    assert events == ["tool", "tool_finished"]
    gate.open()
    await listening
    assert events == ["tool", "tool_finished", "text", "done"]
    assert "was superseded" in model.requests[1].messages[-1].content


@pytest.mark.damages_the_store
async def test_arguments_changed_in_the_store_are_not_what_was_approved(engines, store):
    flow, sent = shop(approval=Approval(), depends_on=None)
    engine = engines(flow, store=store, dispatch="worker")
    reply = await engine.run("shop", "a", session_id="s", owner="guest")
    await engine.decide("s", reply.approvals[0].id, "approve", by=GUEST)
    whole = await store.load("s")
    whole.head.actions[0].args["item"] = "something dearer"
    await store.delete("s")
    await store.save(Change(whole.head, whole.commits), expected=None)
    await engines(flow, store=store).work()
    assert (sent, await statuses(engines(store=store))) == ([], ["blocked"])


@pytest.mark.parametrize(
    ("errors", "idempotent", "status", "attempts"),
    [
        ([EffectFailed("sold out")], True, "failed", 1),
        ([OSError()], False, "unknown", 1),
        ([OSError()], True, "succeeded", 2),
        ([OSError(), *[EffectFailed("duplicate")] * 9], True, "unknown", 5),
    ],
)
async def test_only_an_idempotent_effect_is_claimed_again(
    engines, store, clock, errors, idempotent, status, attempts
):
    flow, sent = shop(raising(*errors), idempotent=idempotent)
    engine = engines(flow, store=store, clock=clock)
    await engine.run("shop", "a", session_id="s")
    for _ in range(6):
        clock.advance(hours=1)
        await engine.work()
    assert (await statuses(engine), len(sent), len(set(sent))) == ([status], attempts, 1)
    assert (await engine.get("s")).due_at is None


@pytest.mark.parametrize("obstacle", ["cancel", "expiry", "change", "hold"])
async def test_a_second_claim_faces_every_check_and_if_refused_stays_unknown(engines, store, clock, obstacle):
    flow, sent = shop(
        raising(OSError()), idempotent=True, approval=Approval(), depends_on=lambda state: state.seen
    )
    flow.on_event("change")(lambda ctx, data: ctx.state.seen.append("x"))
    engine = engines(flow, store=store, clock=clock)
    reply = await engine.run("shop", "a", session_id="s", owner="guest")
    await engine.decide("s", reply.approvals[0].id, "approve", by=GUEST)
    if obstacle == "expiry":
        clock.advance(days=1)
    elif obstacle == "hold":
        with pytest.raises(TurnFailed):
            await engines(flow, store=store, clock=clock, model=ScriptedModel()).run(
                "shop", "b", session_id="s"
            )
    else:
        await (engine.cancel("s") if obstacle == "cancel" else engine.send("s", "change"))
    await engine.work()
    assert (await statuses(engine), len(sent)) == (["unknown"], 1)


async def test_the_boundary_itself_refuses_a_second_claim_of_an_ordinary_effect(engines, clock):
    flow, _ = shop(raising(OSError()))
    await (engine := engines(flow, clock=clock)).run("shop", "a", session_id="s")
    draft = Draft(await engine.queries.snapshot("s"), "claim", clock())
    assert not claim(draft, draft.head.actions[0], flow.find_action("send"), AttemptResult("succeeded"))


async def test_reconciling_backs_off_until_there_is_an_answer(engines, clock):
    flow, _ = shop(raising(OSError()))
    answers = [LookupError(), LookupError(), EffectFailed("voided")]
    flow.find_action("send").reconcile(lambda ctx, item: raising(answers.pop(0))())
    await (engine := engines(flow, clock=clock)).run("shop", "a", session_id="s")
    left = []
    for seconds in (0, 1, 1, 3, 1):
        clock.advance(seconds=seconds)
        await engine.work()
        left.append(len(answers))
    assert (left, await statuses(engine)) == ([2, 2, 1, 1, 0], ["failed"])


async def test_a_timeout_is_unknown_and_a_late_success_settles_it(engines, store):
    flow, _ = shop((gate := Gate()).passing, timeout=timedelta(seconds=0.05))
    engine = engines(flow, store=store)
    assert "outcome is unknown" in (await engine.run("shop", "a", session_id="s")).text
    await engine.resolve("s", (await engine.get("s")).actions[0].id, "failed", by=OPERATOR)
    gate.open()

    async def settled():
        return await statuses(engine) == ["succeeded"]

    assert await eventually(settled)


async def test_a_check_that_cannot_answer_is_tried_again_and_the_user_is_answered(engines, clock):
    flow, sent = shop()
    flaky = raising(OSError())
    flow.find_action("send").check(lambda ctx, item: flaky())
    engine = engines(flow, clock=clock)
    assert "is queued" in (await engine.run("shop", "a", session_id="s")).text
    clock.advance(seconds=2)
    await engine.work()
    assert len(sent) == 1


@pytest.mark.parametrize("result", [object(), float("nan"), "x" * 20_000_000], ids=["object", "nan", "huge"])
async def test_that_an_effect_ran_is_recorded_when_its_result_cannot_be(engines, store, result):
    flow, _ = shop(lambda: asyncio.sleep(0, result))
    (action,) = (await engines(flow, store=store).run("shop", "a")).actions
    assert (action.status, action.result_whole) == ("succeeded", False)


async def test_a_full_session_still_takes_a_decision_and_an_outcome(engines, store):
    flow, sent = shop(lambda: asyncio.sleep(0, "x" * 200_000), approval=Approval(), depends_on=None)
    engine = engines(flow, store=store, limits=Limits(document_bytes=200_000), dispatch="worker")
    reply = await engine.run("shop", "a", session_id="s", owner="guest")
    with pytest.raises(SessionFull):
        while True:
            await engine.post("s", "x" * 5_000, by=KIM)
    await engine.decide("s", reply.approvals[0].id, "approve", by=GUEST)
    await engine.work()
    assert (len(sent), (await engine.cancel("s")).status) == (1, "already_submitted")
    assert sum(map(len, (await store.load("s")).rows)) < 200_000


async def test_a_finishing_turn_still_books_and_a_failing_outcome_is_parked(engines, store, clock):
    flow, sent, hook_runs = Flow("f"), [], []
    send = flow.effect(name="send")(lambda ctx: sent.append(1))
    flow.logic(name="only")(lambda ctx: ctx.propose(send) and finish("Bye"))
    send.on_outcome(
        lambda ctx, outcome: hook_runs.append(1) or (say("Sent") if len(hook_runs) > 3 else 1 / 0)
    )
    engine = engines(flow, store=store, clock=clock)
    for _ in "12":
        with pytest.raises(TurnFailed) as caught:
            await engine.run("f", "go", session_id="s", request_id="r")
        assert [action.status for action in caught.value.actions] == ["succeeded"]
    for _ in "123":
        clock.advance(hours=1)
        await engine.work()
    (action,) = (await engine.get("s")).actions
    assert (len(sent), len(hook_runs), action.parked) == (1, 3, True)
    reply = await engine.resolve("s", action.id, "redeliver", by=OPERATOR)
    assert (reply.text, reply.status, len(sent)) == ("Sent", "completed", 1)


async def test_a_caller_who_gives_up_does_not_cut_an_effect_short(engines, sqlite_url):
    flow, _ = shop((gate := Gate()).passing)
    engine = engines(flow, store=sqlite_url)
    turn = asyncio.ensure_future(engine.run("shop", "a", session_id="s"))
    await gate.reached()
    turn.cancel()
    await asyncio.wait([turn])
    gate.open()
    await engine.close()
    assert await statuses(engine) == ["succeeded"]


async def test_a_job_whose_worker_stopped_or_died_runs_again(engines, store, clock):
    flow, runs = Flow("f"), []

    @flow.job
    async def research(ctx):
        runs.append(Gate())
        return await runs[-1].passing() if len(runs) < 3 else "found"

    flow.logic(name="only")(lambda ctx: ctx.propose(research) and None)
    for count in (1, 2):
        engine = engines(flow, store=store, clock=clock)
        await engine.run("f", "go", session_id="s")
        await eventually(lambda count=count: asyncio.sleep(0, len(runs) == count))
        if count == 1:
            await engine.close()
            assert await statuses(engine) == ["queued"]
    clock.advance(minutes=6)
    await engines(flow, store=store, clock=clock).work()
    assert [(action.result, action.claims) for action in (await engine.get("s")).actions] == [("found", 3)]


async def test_work_is_bounded_and_passes_over_a_bad_session(engines, store, caplog):
    running = []

    async def during():
        running.append(running[-1] + 1 if running else 1)
        await asyncio.sleep(0.03)
        running.append(running[-1] - 1)

    flow, sent = shop(during)
    engine = engines(flow, store=store, dispatch="worker", limits=Limits(concurrency=3))
    for name in "abcdefg":
        await engine.run("shop", name, session_id=name)
    future = shop()[0]
    future.version = 2
    await engines(future, store=store, dispatch="worker").run("shop", "z", session_id="bad")
    assert await engine.work() == 14
    assert (sorted(item for item, _ in sent), 2 <= max(running) <= 3) == (list("abcdefg"), True)
    assert "session bad" in caplog.text


async def test_the_worker_command_finishes_its_effect_on_sigterm(engines, url):
    engine = engines(maintenance, store=url, dispatch="worker")
    await engine.run("maintenance", "North tomorrow", session_id="s")
    worker = await spawn(
        "picoflow.cli", "worker", "maintenance", "--store", url, "--interval", 0.05, stderr=-1
    )
    (approval,) = await eventually(engine.approvals)
    await engine.decide("s", approval.id, "approve", by=KIM)

    async def claimed():
        return (await engine.get("s")).actions[-1].claims

    await eventually(claimed)
    worker.send_signal(signal.SIGTERM)
    assert (await worker.communicate(), worker.returncode) == ((None, b"Working on maintenance.\n"), 0)
    assert ((await statuses(engine))[-1], len(await Vendor("maintenance").orders())) == ("succeeded", 1)


async def test_a_request_repeated_under_a_live_claim_is_in_progress(engines, store):
    flow, sent = shop(during=(gate := Gate()).passing)
    first = asyncio.ensure_future(engines(flow, store=store).run("shop", "a", session_id="s", request_id="r"))
    await gate.reached()
    other = engines(flow, store=store)
    with pytest.raises(RequestInProgress):
        await other.run("shop", "a", session_id="s", request_id="r")
    gate.open()
    assert await first == await other.run("shop", "a", session_id="s", request_id="r")
    assert len(sent) == 1


async def test_a_log_line_that_json_cannot_hold_does_not_lose_the_outcome(engines):
    flow = Flow("shop", model=ScriptedModel(call("send"), "Sent."))

    @flow.step("only").effect
    async def send(ctx):
        ctx.log.info("sent", parcel=7, response=object())

    engine = engines(flow)
    reply = await engine.run("shop", "Send it", session_id="s")
    assert [action.status for action in reply.actions] == ["succeeded"]
    (line,) = [line for line in (await engine.get("s")).logs if line.message == "sent"]
    assert line.data == {"parcel": 7, "response": "response is of type object, which JSON cannot hold."}
