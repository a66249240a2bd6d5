"""`on_busy="merge"`: a message is stored as it arrives, and one turn answers all that are stored."""

import asyncio
from contextlib import suppress

import pytest

from picoflow import Attachment, Done, Limits, Restart, TextDelta, finish, goto, say
from picoflow.errors import RequestMismatch, SessionEnded, TurnCancelled, TurnFailed
from picoflow.testing import FunctionModel, ScriptedModel, call
from tests.kit import Gate, PlainStore, holding, named
from tests.over_time.kit import gates_for, heard, listener, started, transcript
from tests.turn.kit import ASK_IN_CHAT, assert_replays, cancelling, clerk, help_desk, streamed, write


def merging(model):
    return help_desk(model=model, on_busy="merge")


def pausing_at(gates):
    return lambda text: gates[text].passing() if text in gates else asyncio.sleep(0)


async def abandon(engine, text, gate):
    """Leave a message stored, with nobody waiting for its answer."""
    task = await started(write(engine, text), gate)
    task.cancel()
    await asyncio.wait([task])


@pytest.mark.parametrize("same_engine", [True, False])
async def test_a_correction_is_answered_with_the_message_that_it_corrects(engines, store, same_engine):
    gates = gates_for("cancel 1")
    flow, step, _ = merging(clerk(pausing_at(gates)))
    cancelling(step, cancelled := [])
    step.on_enter(lambda ctx: ctx.state.notes.append(ctx.message))
    engine = engines(flow, store=store)
    first = await started(write(engine, "cancel 1", request_id="a"), gates["cancel 1"])
    second = await write(engine if same_engine else engines(flow, store=store), "cancel 3", request_id="b")
    assert (await first, cancelled) == (second, ["3"])
    assert "cancelled 3" in second.text
    for text, request_id in ("cancel 1", "a"), ("cancel 3", "b"):
        assert await write(engines(flow, store=store), text, request_id=request_id) == second
    with pytest.raises(RequestMismatch):
        await write(engine, "cancel 2", request_id="a")
    session = await engine.get("s")
    assert (session.state["notes"], session.unanswered, session.held) == (["cancel 3"], None, False)
    assert await transcript(engine) == ["cancel 1", "cancel 3", second.text]
    await assert_replays(flow, engine)


async def test_a_turn_that_is_about_to_commit_loses_to_a_newer_message(engines, store):
    flow, step, _ = merging(clerk())
    cancelling(step, cancelled := [])
    first = await started(
        write(engines(flow, store=holding(store, "answer", gate := Gate())), "cancel 1"), gate
    )
    second = await write(engines(flow, store=store), "cancel 3")
    gate.open()
    assert ((await first).text, cancelled) == (second.text, ["3"])
    assert (await engines(store=store).get("s")).usage.calls == 3  # The lost run was paid for.


async def test_many_messages_keep_their_order_and_losing_to_them_is_not_counted(engines):
    gates = gates_for(*map(str, range(12)))
    flow, _, _ = merging(listener(gates))
    engine = engines(flow, store=PlainStore(), limits=Limits(reruns=1))
    tasks = [await started(write(engine, text), gate) for text, gate in gates.items()]
    replies = await asyncio.gather(*tasks, write(engine, "end"))
    assert {each.text for each in replies} == {"+".join([*gates, "end"])}


async def test_the_first_callers_stream_starts_again_and_ends_with_the_one_reply(engines):
    gate = Gate()

    async def reply(request):
        request.on_text("+".join(heard(request)))
        if heard(request) == ["a"]:
            await gate.passing()
        return "+".join(heard(request))

    engine = engines(merging(FunctionModel(reply))[0])
    first = await started(streamed(engine, "a"), gate)
    for events in await asyncio.gather(first, streamed(engine, "b")):
        text = ""
        for event in events:
            if isinstance(event, Restart | TextDelta):
                text = event.text if isinstance(event, Restart) else text + event.text
        assert (text, type(events[-1]), events[-1].reply.text) == ("a+b", Done, "a+b")


async def test_an_effect_that_was_committed_is_held_until_the_newer_message_is_answered(engines, store):
    flow, step, _ = merging(clerk(pausing_at(gates := gates_for("cancel 3"))))
    cancelling(step, cancelled := [], exclusive=True)
    first = await started(
        write(engines(flow, store=holding(store, "claim", gate := Gate())), "cancel 1"), gate
    )
    second = await started(write(engine := engines(flow, store=store), "cancel 3"), gates["cancel 3"])
    assert await engine.work() == 0
    gate.open()
    gates["cancel 3"].open()
    assert ((await first).text, cancelled) == ((await second).text, ["3"])
    await assert_replays(flow, engine)


async def test_an_outcome_that_comes_between_does_not_see_the_message_or_run_an_effect(engines, store):
    gates, seen = gates_for("pay", "and this"), []

    async def reply(request):
        seen.append((heard(request), request.messages[-1].role))
        if request.messages[-1].content == "and this":
            await gates["and this"].passing()
        return call("pay") if request.messages[-1].content == "pay" else "ok"

    flow, step, _ = merging(FunctionModel(reply))
    cancelling(step, cancelled := [])
    pay = step.effect(name="pay")(lambda ctx: gates["pay"].passing())
    pay.on_outcome(lambda ctx, outcome: ctx.propose("cancel_order", "1") and None)
    first = await started(write(engine := engines(flow, store=store), "pay"), gates["pay"])
    second = await started(write(engines(flow, store=store), "and this"), gates["and this"])
    gates["pay"].open()
    await first
    assert (seen[2], cancelled) == ((["pay"], "notice"), [])
    gates["and this"].open()
    await second
    assert (seen[3], cancelled) == ((["pay", "and this"], "user"), ["1"])
    await assert_replays(flow, engine)


async def test_a_failure_closes_them_for_good_and_holds_effects(engines, store, clock):
    gates = gates_for("a")
    flow, step, _ = merging(listener(gates))
    cancelling(step, cancelled := [])
    flow.on_event("go")(lambda ctx, data: ctx.propose("cancel_order", "1") and None)
    await write(engine := engines(flow, store=store, clock=clock), "hi")
    await engines(flow, store=store, clock=clock, dispatch="worker").send("s", "go")
    first = await started(write(engine, "a", request_id="r"), gates["a"])
    errors = await asyncio.gather(first, write(engine, "fail"), return_exceptions=True)
    assert [(type(each), each.session_id) for each in errors] == [(TurnFailed, "s")] * 2
    clock.advance(hours=1)
    assert (await engine.work(), cancelled, len(await engine.sessions(last_turn_failed=True))) == (0, [], 1)
    gates["a"].open()
    for _ in range(2):  # A request that failed may be sent again, and is then remembered.
        assert (await write(engines(flow, store=store, clock=clock), "a", request_id="r")).text.endswith(
            "hi+a"
        )
    assert (await transcript(engine), cancelled) == (["hi", "hi", "a", "fail", "a", "hi+a", "hi+a"], ["1"])
    await assert_replays(flow, engine)


@pytest.mark.parametrize("handled", [False, True])
async def test_a_message_that_fails_in_on_message_takes_the_earlier_one_with_it(engines, handled):
    flow, step, _ = merging(clerk(pausing_at(gates := gates_for("cancel 1"))))
    cancelling(step, cancelled := [])
    flow.on_message(lambda ctx, text: 1 / 0 if text == "no, wait" else None)
    flow.on_error(lambda ctx, error: say("Sorry.") if handled else None)
    first = await started(write(engine := engines(flow), "cancel 1"), gates["cancel 1"])
    with suppress(TurnFailed):
        await write(engine, "no, wait")
    gates["cancel 1"].open()
    with pytest.raises(TurnFailed):
        await first
    assert cancelled == []


async def test_on_error_answers_both_callers(engines):
    flow, _, _ = merging(listener(gates := gates_for("a")))
    flow.on_error(lambda ctx, error: say(f"Sorry about {ctx.message}."))
    first = await started(write(engine := engines(flow), "a"), gates["a"])
    assert [each.text for each in await asyncio.gather(first, write(engine, "fail"))] == [
        "Sorry about fail."
    ] * 2
    assert (await write(engine, "b")).text == "a+fail+b"
    await assert_replays(flow, engine)


@pytest.mark.parametrize("same_engine", [True, False])
async def test_a_stop_closes_them_for_good(engines, store, clock, same_engine):
    flow, _, _ = merging(listener(gates := gates_for("a", "b")))
    engine = engines(flow, store=store, clock=clock)
    tasks = [await started(write(engine, text), gate) for text, gate in gates.items()]
    await (engine if same_engine else engines(store=store)).cancel("s")
    assert [type(each) for each in await asyncio.gather(*tasks, return_exceptions=True)] == [
        TurnCancelled
    ] * 2
    clock.advance(hours=1)
    assert (await engine.work(), (await write(engine, "c")).text) == (0, "c")


async def test_a_session_that_ends_meanwhile_says_so(engines, store):
    flow, _, _ = merging(listener(gates := gates_for("a")))
    flow.on_event("close")(lambda ctx, data: finish())
    turn = await started(write(engines(flow, store=store), "a"), gates["a"])
    await engines(flow, store=store).send("s", "close")
    with pytest.raises(SessionEnded):
        await turn


async def test_a_worker_answers_a_message_whose_caller_left_once_its_deadline_has_passed(
    engines, store, clock
):
    flow, step, _ = merging(clerk(pausing_at(gates := gates_for("cancel 1"))))
    cancelling(step, cancelled := [])
    await abandon(engine := engines(flow, store=store, clock=clock), "cancel 1", gates["cancel 1"])
    gates["cancel 1"].open()
    assert await engine.work() == 0
    clock.advance(minutes=5)
    await asyncio.gather(engine.work(), engines(flow, store=store, clock=clock).work())
    assert (cancelled, len(await transcript(engine)), (await engine.get("s")).due_at) == (["1"], 2, None)
    await assert_replays(flow, engine)


async def test_workers_try_three_times_at_most(engines, store, clock):
    flow, _, model = merging(listener(gates := gates_for("a")))
    await abandon(engine := engines(flow, store=store, clock=clock), "a", gates["a"])
    stalled = []
    for _ in range(3):
        clock.advance(minutes=5)
        dying = engines(flow, store=holding(store, "retry", gate := Gate(), after=True), clock=clock)
        await started(dying.work(), gate)
        stalled.append(gate)
    clock.advance(minutes=5)
    assert await engine.work() == 1
    for gate in stalled:
        gate.open()
    session = await engine.get("s")
    assert (session.unanswered, session.journal[-1].failed, session.errors) == (None, True, 1)
    assert ((await write(engine, "b")).text, len(model.requests)) == ("b", 2)
    await assert_replays(flow, engine)


@pytest.mark.parametrize("on_busy", ["merge", "queue"])
async def test_the_next_message_answers_one_whose_caller_left(engines, store, on_busy):
    flow, _, _ = merging(listener(gates := gates_for("a")))
    await abandon(engines(flow, store=store), "a", gates["a"])
    flow.on_busy = on_busy
    engine = engines(flow, store=store)
    assert (await write(engine, "b")).text == "a+b"
    assert (await engine.get("s")).unanswered is None
    await assert_replays(flow, engine)


async def test_each_is_screened_as_it_arrives_and_its_route_is_followed(engines):
    flow, _, _ = merging(listener(gates := gates_for("card ****", "law")))
    legal = flow.step("legal", memory="legal")
    flow.on_message(lambda ctx, text: text.replace("4111", "****"))
    flow.on_message(lambda ctx, text: goto(legal) if text == "law" else None)
    engine = engines(flow)
    tasks = [
        await started(write(engine, text), gates[text.replace("4111", "****")])
        for text in ("card 4111", "law")
    ]
    assert "4111" not in (await engine.get("s")).to_json()
    gates.clear()
    replies = await asyncio.gather(*tasks, write(engine, "so"))
    assert {(each.step, each.text) for each in replies} == {("legal", "card ****+law+so")}
    await assert_replays(flow, engine)


async def test_a_judge_in_on_message_does_not_count_as_entering_the_first_step(engines):
    flow, step, _ = merging(listener())
    judge = flow.step("judge", model=ScriptedModel("fine"))
    step.on_enter(lambda ctx: say("Welcome."))

    @flow.on_message
    async def moderate(ctx, text):
        await ctx.run(judge)

    engine = engines(flow)
    assert (await write(engine, "hi")).text == "Welcome."
    await assert_replays(flow, engine)


async def test_a_small_window_and_a_cleared_memory_keep_them_together(engines):
    flow, step, model = merging(listener(gates := gates_for("a", "b")))
    flow.memory(window=2)
    step.prompt = lambda ctx: ctx.memory.clear() or ""
    await write(engine := engines(flow), "old")
    tasks = [await started(write(engine, text), gate) for text, gate in gates.items()]
    photo = Attachment.from_bytes(b"x", media_type="image/png")
    assert (await asyncio.gather(*tasks, write(engine, "c", attachments=[photo])))[0].text == "a+b+c"
    assert model.requests[-1].messages[-1].attachments == (photo,)


@pytest.mark.parametrize(
    ("texts", "runs"), [(["yes"], True), (["yes", "no wait"], False), (["hm", "yes"], False)]
)
async def test_only_a_message_that_stands_alone_can_consent(engines, store, texts, runs):
    flow, step, _ = merging(clerk(pausing_at(gates := gates_for(*texts[:-1]))))
    cancelling(step, cancelled := [], **ASK_IN_CHAT)
    await write(engine := engines(flow, store=store), "cancel 1")
    tasks = [await started(write(engine, text), gate) for text, gate in gates.items()]
    *_, reply = await asyncio.gather(*tasks, write(engine, texts[-1]))
    assert (cancelled == ["1"], reply.text.endswith("Cancel order 1?")) == (runs, not runs)
    session = await engine.get("s")
    assert session.approvals[0].answered_by_message == (session.transcript[-2].number if runs else None)
    await assert_replays(flow, engine)


async def test_a_yes_does_not_stand_alone_beside_a_message_from_before_the_question(engines):
    flow, step, _ = merging(clerk(pausing_at(gates := gates_for("hm"))))
    cancelling(step, cancelled := [], **ASK_IN_CHAT)

    @flow.on_event("late")
    def offer_to_cancel(ctx, order_id: str):
        ctx.propose("cancel_order", order_id=order_id)

    await abandon(engine := engines(flow), "hm", gates["hm"])
    assert (await engine.send("s", "late", "1")).text == "Cancel order 1?"
    assert ((await write(engine, "yes")).text.endswith("Cancel order 1?"), cancelled) == (True, [])
    await write(engine, "yes")
    assert cancelled == ["1"]
    await assert_replays(flow, engine)


@pytest.mark.parametrize("ending", ["cancel", "rewind"])
@pytest.mark.parametrize("later", [[], ["c"]])
async def test_a_message_that_was_rewound_may_be_saved_among_the_unanswered(engines, store, later, ending):
    gates = gates_for("b", "c")
    flow, _, _ = merging(listener(gates))
    await write(engine := engines(flow, store=store), "first")
    slow = engines(flow, store=holding(store, "message", gate := Gate()))
    rewound = await started(write(slow, "a"), gate)
    await engine.rewind("s", (await engine.get("s")).revision)
    await abandon(engine, "b", gates["b"])
    gate.open()
    with pytest.raises(TurnCancelled):
        await rewound
    for text in later:
        await abandon(engine, text, gates[text])
    await (engine.cancel("s") if ending == "cancel" else engine.rewind("s", (await engine.get("s")).revision))
    assert (await write(engine, "last")).text == "first+last"
    assert await transcript(engine) == ["first", "first", "b", *later, "last", "first+last"]
    edges = [each for stretch in (await engine.get("s")).undone for each in (stretch.first, stretch.last)]
    assert edges == sorted(edges)


@pytest.mark.parametrize(("answer", "status"), [("yes", "succeeded"), ("no", "rejected")])
async def test_the_reply_to_an_answer_in_chat_tells_of_the_outcome(engines, answer, status):
    flow, step, _ = merging(clerk())
    cancelling(step, [], **ASK_IN_CHAT).on_outcome(lambda ctx, outcome: say(outcome.status))
    await write(engine := engines(flow), "cancel 1")
    assert (await write(engine, answer)).text == status
    await assert_replays(flow, engine)


async def test_a_yes_that_arrived_before_the_question_was_saved_is_no_consent(engines, store):
    flow, step, _ = merging(clerk())
    cancelling(step, cancelled := [], **ASK_IN_CHAT)
    await write(engine := engines(flow, store=store), "hi")
    early = await started(write(engines(flow, store=holding(store, "message", gate := Gate())), "yes"), gate)
    await write(engine, "cancel 1")
    gate.open()
    assert ((await early).text.endswith("Cancel order 1?"), cancelled) == (True, [])
    assert named(await engine.get("s"), "cancel_order")[0].status == "proposed"


async def test_a_slow_hook_keeps_the_order_and_a_reply_can_be_expected(engines):
    flow, _, _ = merging(listener())
    gate = Gate()
    flow.on_message(lambda ctx, text: gate.passing() if text == "a" else None)
    first = await started(write(engine := engines(flow), "a"), gate)
    second = asyncio.ensure_future(write(engine, "b"))
    await asyncio.sleep(0)
    gate.open()
    reply = (await asyncio.gather(first, second))[1]
    assert (await write(engine, "c", expected_revision=reply.revision)).text == "a+b+c"
