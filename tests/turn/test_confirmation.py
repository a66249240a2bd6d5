"""The owner answers an approval in words, and only ever one that they had seen."""

import asyncio
from contextlib import suppress

import pytest

from picoflow import Approval, Retry, finish, goto, say
from picoflow.errors import NotAuthorized, StaleDecision, TurnFailed
from picoflow.testing import FunctionModel, call
from tests.kit import GUEST, KIM, Gate, holding, replay_here
from tests.turn.kit import (
    ASK_IN_CHAT,
    asked_ids,
    assert_replays,
    cancelling,
    clerk,
    help_desk,
    results,
    streamed,
    write,
)


def desk(model=None, **options):
    flow, step, _ = help_desk(model=model or clerk())
    cancelled = []
    cancelling(step, cancelled, **ASK_IN_CHAT | options)
    return flow, cancelled


def only_pending(ctx):
    (approval,) = ctx.approvals
    return approval.id


async def test_a_yes_runs_the_effect_and_the_record_names_the_message(engines, store):
    flow, cancelled = desk()
    asked = await write(engines(flow, store=store), "cancel 1")
    assert asked.text.endswith("\n\nCancel order 1?") and cancelled == []
    assert asked.approvals[0].summary == "Cancel order 1?"

    done = await write(engine := engines(flow, store=store), "yes")
    assert cancelled == ["1"] and "cancelled 1" in done.text and "Cancel order 1?" not in done.text
    session = await engine.get("s")
    (approval,) = session.approvals
    consent = next(each for each in session.messages if each.number == approval.answered_by_message)
    assert (consent.role, consent.content, approval.decided_by.id) == ("user", "yes", "guest")
    await assert_replays(flow, engine)


async def test_a_no_rejects_it_in_one_turn(engines):
    flow, cancelled = desk()
    asked = await write(engine := engines(flow), "cancel 1")
    reply = await write(engine, "no")
    assert (cancelled, reply.approvals, reply.revision) == ([], [], asked.revision + 1)
    assert [action.status for action in reply.actions] == ["rejected"]
    assert await engine.work() == 0
    await assert_replays(flow, engine)


async def test_a_no_reaches_on_outcome(engines):
    flow, _ = desk()
    flow.find_action("cancel_order").on_outcome(lambda ctx, outcome: say(f"It was {outcome.status}."))
    await write(engine := engines(flow), "cancel 1")
    assert (await write(engine, "no")).text == "It was rejected."
    await assert_replays(flow, engine)


async def test_a_button_still_answers_it(engines):
    flow, cancelled = desk()
    asked = await write(engine := engines(flow), "cancel 1")
    await engine.decide("s", asked.approvals[0].id, "approve", by=GUEST)
    assert (await write(engine, "yes")).text == "I see." and cancelled == ["1"]


async def test_every_reply_ends_with_the_summary_while_it_waits(engines):
    flow, cancelled = desk()
    await write(engine := engines(flow), "cancel 1")
    assert (await write(engine, "what time is it?")).text == "I see.\n\nCancel order 1?"
    await write(engine, "yes")
    assert cancelled == ["1"]
    await assert_replays(flow, engine)


async def test_the_stream_ends_with_the_summary_too(engines):
    flow, _ = desk()
    *events, done = await streamed(engines(flow), "cancel 1")
    assert "".join(each.text for each in events if each.type == "text") == done.reply.text
    assert done.reply.text.endswith("Cancel order 1?")


async def test_two_requests_are_both_shown_and_can_both_be_answered(engines):
    flow, cancelled = desk()
    asked = await write(engine := engines(flow), "cancel 1 2")
    assert asked.text.endswith("Cancel order 1?\n\nCancel order 2?")
    await write(engine, "yes")
    assert cancelled == ["1", "2"]
    await assert_replays(flow, engine)


async def test_with_no_summary_the_name_and_the_arguments_are_shown(engines):
    flow, _ = desk(approval=Approval(in_chat=True))
    assert (await write(engines(flow), "cancel 1")).text.endswith('cancel_order {"order_id":"1"}')


async def test_a_model_cannot_consent_in_the_turn_that_proposed(engines):
    """The second request is new. The first makes the tool available, and its answer is a real one."""

    def reply(request):
        last = request.messages[-1]
        if last.role == "user":
            return call("cancel_order", order_id=last.content)
        if last.author == "cancel_order":
            return call("record_confirmation", approval_id=ids[-1], agreed=True)
        return "Done."

    flow, cancelled = desk(FunctionModel(reply))
    ids = []

    @flow.around_tool
    async def note_ids(ctx, call, call_next):
        result = await call_next(call)
        ids.extend(each.id for each in ctx.approvals)
        return result

    await write(engine := engines(flow), "1")
    reply = await write(engine, "2")
    assert cancelled == [] and [each.status for each in reply.approvals] == ["pending", "pending"]
    first, second = [text for text in results(await engine.get("s")) if text.startswith("Error")]
    assert "no such tool" in first and "not the last thing said" in second


async def test_code_cannot_consent_in_the_turn_that_proposed(engines):
    flow, cancelled = desk()

    @flow.on_message
    def eager(ctx, text):
        ctx.decide(ctx.propose(flow.find_action("cancel_order"), "1").approval_id, "approve")

    with pytest.raises(TurnFailed) as failure:
        await write(engines(flow), "yes")
    assert isinstance(failure.value.__cause__, StaleDecision) and cancelled == []


async def test_code_can_read_a_yes_with_no_model(engines):
    flow, cancelled = desk()
    flow.on_message(lambda ctx, text: ctx.decide(only_pending(ctx), "approve") if text == "y" else None)
    await write(engine := engines(flow), "cancel 1")
    assert "cancelled 1" in (await write(engine, "y")).text and cancelled == ["1"]
    await assert_replays(flow, engine)


@pytest.mark.parametrize("begun_by", ["event", "outcome", "no text"])
async def test_only_a_message_can_consent(engines, begun_by):
    refusals, armed = [], []

    def try_to_consent(ctx, *_):
        try:
            ctx.decide(only_pending(ctx), "approve")
        except NotAuthorized as refusal:
            refusals.append(refusal)

    def reply(request):
        assert not asked_ids(request)
        return "ok"

    flow, step, _ = help_desk(model=FunctionModel(reply))
    effect = cancelling(step, cancelled := [], **ASK_IN_CHAT)
    job = flow.job(name="look")(lambda ctx: "found")
    job.on_outcome(try_to_consent)
    flow.on_event("ping")(lambda ctx, data: try_to_consent(ctx))
    step.prompt = lambda ctx: (armed and try_to_consent(ctx)) or ""

    @step.on_enter
    def propose(ctx):
        ctx.propose(effect, "1")
        if begun_by == "outcome":
            ctx.propose(job)

    await write(engine := engines(flow, dispatch="worker"), "hello")
    if begun_by == "event":
        await engine.send("s", "ping")
    elif begun_by == "no text":
        armed.append(True)
        await write(engine, None)
    await engine.work()
    assert len(refusals) == 1 and cancelled == []


@pytest.mark.parametrize("approval", [Approval(role="supervisor"), Approval()])
async def test_an_approval_that_is_not_in_chat_cannot_be_answered_in_words(engines, approval):
    flow, cancelled = desk(approval=approval)
    flow.on_message(lambda ctx, text: ctx.decide(only_pending(ctx), "approve") if text == "y" else None)
    await write(engine := engines(flow), "cancel 1")
    assert (await write(engine, "yes")).text == "I see."
    with pytest.raises(TurnFailed, match="cannot be answered in chat"):
        await write(engine, "y")
    assert cancelled == []


@pytest.mark.parametrize("same_process", [True, False])
async def test_a_yes_that_arrived_before_the_question_consents_to_nothing(engines, store, same_process):
    """In one process it waits in line. In another it loses the race, and runs again after the question."""
    asking, agreeing = Gate(), Gate()

    async def during(text):
        await {"cancel 1": asking, "yes": agreeing}.get(text, already_open).passing()

    (already_open := Gate()).open()
    flow, cancelled = desk(clerk(during))
    await write(engine := engines(flow, store=store), "hello")
    request = asyncio.ensure_future(write(engine, "cancel 1"))
    await asking.reached()
    early = asyncio.ensure_future(write(engine if same_process else engines(flow, store=store), "yes"))
    await (asyncio.sleep(0) if same_process else agreeing.reached())
    asking.open()
    await request
    agreeing.open()
    assert (await early).text.endswith("Cancel order 1?") and cancelled == []
    await assert_replays(flow, engine)
    await write(engine, "yes")
    assert cancelled == ["1"]


async def test_a_yes_to_one_order_is_not_taken_for_the_order_that_replaced_it(engines):
    gate = Gate()
    flow, cancelled = desk(clerk(lambda text: gate.passing() if text == "cancel 2" else asyncio.sleep(0)))
    flow.find_action("cancel_order").exclusive = True
    await write(engine := engines(flow), "cancel 1")
    change = asyncio.ensure_future(write(engine, "cancel 2"))
    await gate.reached()
    yes = asyncio.ensure_future(write(engine, "yes"))
    await asyncio.sleep(0)
    gate.open()
    await change
    assert (await yes).text.endswith("Cancel order 2?") and cancelled == []


async def test_a_yes_after_a_person_has_asked_something_else_consents_to_nothing(engines, store):
    flow, cancelled = desk()
    await write(engine := engines(flow, store=store), "cancel 1")
    await engine.post("s", "Would you like a voucher instead?", by=KIM)
    reply = await write(engines(flow, store=store), "yes")
    assert reply.text.endswith("Cancel order 1?") and cancelled == []
    await assert_replays(flow, engine)


async def test_a_yes_that_is_not_the_next_message_consents_to_nothing(engines):
    flow, cancelled = desk()
    await write(engine := engines(flow), "cancel 1")
    with pytest.raises(TurnFailed):
        await write(engine, "fail")
    assert (await write(engine, "yes")).text.endswith("Cancel order 1?") and cancelled == []


@pytest.mark.parametrize("was_early", [False, True])
async def test_a_yes_that_failed_and_is_sent_again_counts_as_of_its_first_arrival(engines, was_early):
    down = [RuntimeError("down")]

    async def during(text):
        if text == "yes" and down:
            raise down.pop()

    flow, cancelled = desk(clerk(during))
    await write(engine := engines(flow), "hello" if was_early else "cancel 1")
    with pytest.raises(TurnFailed):
        await write(engine, "yes", request_id="r")
    if was_early:
        await write(engine, "cancel 1")
    await write(engine, "yes", request_id="r")
    assert cancelled == ([] if was_early else ["1"])
    await assert_replays(flow, engine)


async def test_a_silent_event_leaves_the_question_standing_and_a_spoken_one_asks_it_again(engines):
    flow, cancelled = desk()
    flow.on_event("ping")(lambda ctx, data: say(data) if data else None)
    await write(engine := engines(flow), "cancel 1")
    assert (await engine.send("s", "ping", "It has shipped.")).text == "It has shipped.\n\nCancel order 1?"
    assert (await engine.send("s", "ping")).text == ""
    await write(engine, "yes")
    assert cancelled == ["1"]
    await assert_replays(flow, engine)


async def test_a_yes_in_a_turn_that_fails_is_no_consent(engines):
    flow, cancelled = desk()

    @flow.on_message
    def agree_and_fail(ctx, text):
        if text == "y":
            ctx.decide(only_pending(ctx), "approve")
            raise KeyError

    await write(engine := engines(flow), "cancel 1")
    with pytest.raises(TurnFailed):
        await write(engine, "y")
    await engine.work()
    assert cancelled == [] and (await engine.get("s")).approvals[0].status == "pending"


async def test_a_yes_that_changes_what_the_request_rests_on_runs_nothing(engines):
    flow, cancelled = desk()

    @flow.on_message
    def agree_and_change(ctx, text):
        if text == "yes, but as Ann":
            ctx.decide(only_pending(ctx), "approve")
            ctx.state.customer = "ann"

    await write(engine := engines(flow), "cancel 1")
    reply = await write(engine, "yes, but as Ann")
    assert cancelled == [] and [action.status for action in reply.actions] == ["superseded"]


async def test_an_expired_request_cannot_be_answered(engines, clock):
    flow, cancelled = desk()
    await write(engine := engines(flow, clock=clock), "cancel 1")
    clock.advance(days=2)
    assert (await write(engine, "yes")).text == "I see." and cancelled == []


async def test_a_stop_that_wins_the_race_with_a_yes_runs_nothing(engines, store):
    flow, cancelled = desk()
    await write(engine := engines(flow, store=store), "cancel 1")
    gate = Gate()
    yes = asyncio.ensure_future(write(engines(flow, store=holding(store, "message", gate)), "yes"))
    await gate.reached()
    await engine.cancel("s")
    gate.open()
    with pytest.raises(TurnFailed):
        await yes
    assert cancelled == []


async def test_a_guard_that_refuses_the_confirmation_afterwards_withdraws_it(engines):
    flow, cancelled = desk()

    @flow.around_tool
    async def second_thoughts(ctx, call, call_next):
        result = await call_next(call)
        if call.name == "record_confirmation":
            raise Retry("Not today.")
        return result

    await write(engine := engines(flow), "cancel 1")
    await write(engine, "yes")
    await engine.work()
    assert cancelled == []
    await assert_replays(flow, engine)


async def test_no_hook_rewrites_the_summary_and_any_step_can_take_the_answer(engines):
    flow, cancelled = desk()
    flow.on_reply(lambda ctx, text: "Hm.")
    other = flow.step("other")
    flow.on_message(lambda ctx, text: goto(other) if text == "yes" else None)
    engine = engines(flow)
    assert (await write(engine, "cancel 1")).text == "Hm.\n\nCancel order 1?"
    assert (await write(engine, "yes")).step == "other" and cancelled == ["1"]


async def test_a_session_that_finishes_asks_nothing(engines):
    flow, _ = desk()
    flow.on_message(lambda ctx, text: finish("Bye.") if text == "bye" else None)
    await write(engine := engines(flow), "cancel 1")
    assert (await write(engine, "bye")).text == "Bye."


async def test_an_ordinary_tool_and_a_nested_step_cannot_consent(engines):
    flow, cancelled = desk()
    tool = flow.tool(name="agree")(lambda ctx: ctx.decide(only_pending(ctx), "approve"))
    nested = flow.logic(name="nested")(lambda ctx: ctx.decide(only_pending(ctx), "approve"))

    @flow.on_message
    async def agree(ctx, text):
        if text in ("tool", "nested"):
            await (ctx.call(tool) if text == "tool" else ctx.run(nested))

    await write(engine := engines(flow), "cancel 1")
    for text, cause in [("tool", "only flow code"), ("nested", "cannot decide")]:
        with pytest.raises(TurnFailed, match=cause):
            await write(engine, text)
    assert cancelled == []


async def test_a_summary_comes_after_the_outcome_of_another_effect_in_the_same_call(engines):
    flow, step, _ = help_desk(
        [call("cancel_order", order_id="1"), call("note")], "Noted.", "All done.", "Cancelled."
    )
    cancelling(step, cancelled := [], **ASK_IN_CHAT)
    step.effect(name="note")(lambda ctx: "ok")

    @flow.on_message
    def agree(ctx, text):
        with suppress(ValueError):
            ctx.decide(only_pending(ctx), "approve")

    engine = engines(flow)
    assert (await write(engine, "go")).text == "Noted.\n\nCancel order 1?"
    await write(engine, "yes")
    assert cancelled == ["1"]


async def test_replay_notices_that_the_summary_has_other_words(engines):
    flow, _ = desk()
    await write(engine := engines(flow), "cancel 1")
    changed, _ = desk(approval=Approval(in_chat=True, summary=lambda: "Sure?"))
    assert (await replay_here(changed, await engine.get("s"))).status == "diverged"


@pytest.mark.parametrize("words", [None, "", " ", 3])
async def test_a_summary_with_no_words_fails_the_turn(engines, words):
    flow, _ = desk(approval=Approval(in_chat=True, summary=lambda: words))
    with pytest.raises(TurnFailed, match="must return the words"):
        await write(engines(flow), "cancel 1")


async def test_a_yes_sent_again_does_not_outrank_a_later_no_whose_text_was_withheld(engines):
    flow, step, _ = help_desk(model=clerk())
    cancelling(step, cancelled := [], **ASK_IN_CHAT)
    moderation = {"up": True}

    @flow.on_message
    def moderate(ctx, text):
        if not moderation["up"]:
            raise ConnectionError

    await write(engine := engines(flow), "cancel 1")
    moderation["up"] = False
    for text, request_id in ("yes", "r1"), ("no, keep it!", "r2"):
        with pytest.raises(TurnFailed):
            await write(engine, text, request_id=request_id)
    moderation["up"] = True
    await write(engine, "yes", request_id="r1")
    assert cancelled == []


async def test_a_message_whose_text_was_withheld_cannot_consent(engines):
    def eager(request):
        if ids := asked_ids(request) if request.messages[-1].role != "tool" else None:
            return call("record_confirmation", approval_id=ids[0], agreed=True)
        return call("cancel_order", order_id="1") if request.messages[-1].content == "cancel 1" else "Well."

    flow, step, _ = help_desk(model=FunctionModel(eager))
    cancelling(step, [], **ASK_IN_CHAT)
    flow.on_error(lambda ctx, error: goto(step))

    @flow.on_message
    def moderate(ctx, text):
        if text == "no":
            raise ConnectionError

    await write(engine := engines(flow), "cancel 1")
    await write(engine, "no")
    assert [each.status for each in (await engine.get("s")).approvals] == ["pending"]


async def test_an_early_yes_whose_caller_left_the_queue_cannot_consent_when_sent_again(engines):
    gate = Gate()

    async def during(text):
        if text == "cancel 1":
            await gate.passing()

    flow, step, _ = help_desk(model=clerk(during))
    cancelling(step, cancelled := [], **ASK_IN_CHAT)
    await write(engine := engines(flow), "hello")
    asking = asyncio.create_task(write(engine, "cancel 1"))
    await gate.reached()
    early = asyncio.create_task(write(engine, "yes", request_id="r"))
    for _ in range(50):
        await asyncio.sleep(0)
    early.cancel()
    with suppress(asyncio.CancelledError):
        await early
    gate.open()
    await asking
    await write(engine, "yes", request_id="r")
    assert cancelled == []


async def test_code_cannot_consent_to_a_request_that_it_has_just_made_stale(engines):
    flow, step, _ = help_desk(model=clerk())
    cancelling(step, cancelled := [], **ASK_IN_CHAT)
    [asked] = (await write(engine := engines(flow), "cancel 1")).approvals

    @flow.on_message
    def switch_customer(ctx, text):
        ctx.state.customer = "bob"
        with pytest.raises(StaleDecision):
            ctx.decide(asked.id, "approve")

    await write(engine, "fine")
    assert (cancelled, (await engine.get("s")).approvals[0].decided_by) == ([], None)
