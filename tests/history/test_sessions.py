"""A session that starts from a history is an ordinary session."""

import asyncio
import base64
import random

import pytest
from pydantic import BaseModel

from picoflow import Approval, Engine, Flow, Limits, Session, finish, goto
from picoflow.errors import InvalidInput, LimitExceeded, NotAuthorized
from picoflow.replay import redact
from picoflow.testing import FunctionModel, ScriptedModel, call
from tests.history.kit import ORDER, assistant, calling, desk, image, result, user
from tests.kit import Gate, PlainStore, Tampered, replay_here

COLD = Limits(cache_bytes=0)
SHOWN = 'Cancel A1, please.||{"refund": 5}|It is cancelled.'


@pytest.mark.parametrize("on_busy", ["queue", "merge"])
async def test_the_model_sees_the_history_and_nothing_in_it_runs(engines, store, on_busy):
    flow, ran = desk(on_busy=on_busy)
    engine = engines(flow, store=store, limits=COLD)
    reply = await engine.run("desk", "Thanks", session_id="s", owner="ann", history=ORDER)
    assert reply.text == f"{SHOWN}|Thanks"
    assert (await engine.run("desk", "Bye", session_id="s")).text.startswith(f"{SHOWN}|Thanks|")
    await engine.work()
    session = await engine.get("s")
    assert (ran, session.actions, session.usage.calls) == ([], [], 2)
    assert [each.author for each in session.at(1).messages] == ["system", "ann", "model", "cancel", "model"]
    assert [each.content for each in session.transcript[:2]] == ["Cancel A1, please.", "It is cancelled."]
    assert Session.from_json(session.to_json()) == session
    assert (await replay_here(flow, session)).status == "same"


async def test_no_hook_tool_job_or_approval_hears_of_the_history(engines):
    flow, ran = Flow("f", model=ScriptedModel("New.")), []
    step = flow.step("only", prompt="Help.")
    step.tool(name="find")(lambda ctx: ran.append("find"))
    step.job(name="report")(lambda ctx: ran.append("report"))
    step.effect(name="pay", depends_on=None, approval=Approval(in_chat=True, summary=lambda: "Pay?"))(
        lambda ctx: ran.append("pay")
    )
    flow.on_message(lambda ctx, text: ran.append(text))
    flow.on_reply(lambda ctx, text: ran.append(text))
    names = ("find", "report", "pay", "record_confirmation")
    history = [user("Old"), assistant("Pay?", *[calling(name, name) for name in names])]
    engine = engines(flow)
    await engine.run("f", "yes", session_id="s", owner="ann", history=history)
    await engine.work()
    session = await engine.get("s")
    assert (ran, session.actions, session.approvals) == (["yes", "New."], [], [])


async def test_merged_messages_that_both_bring_the_history_store_it_once(engines, store):
    async def reply(request):
        if request.messages[-1].content == "a":
            await gate.passing()
        return "|".join(each.content for each in request.messages)

    gate, (flow, _) = Gate(), desk(FunctionModel(reply), on_busy="merge")
    one, two = (engines(flow, store=store, limits=COLD) for _ in range(2))
    first = asyncio.ensure_future(one.run("desk", "a", session_id="s", history=ORDER))
    await gate.reached()
    second = await two.run("desk", "b", session_id="s", history=ORDER)
    gate.open()
    assert (await first).text == second.text == f"{SHOWN}|a|b"
    assert (await replay_here(flow, await one.get("s"))).status == "same"


@pytest.mark.parametrize("window", range(2, 9))
async def test_a_window_never_begins_between_an_old_call_and_its_result(engines, window):
    flow, _ = desk(model := ScriptedModel("New."))
    flow.memory(window=window)
    exchange = [assistant(None, calling("a", "f"), calling("b", "f")), result("a", "A"), result("b", "B")]
    engine = engines(flow)
    await engine.run("desk", session_id="s", history=[user("u"), *exchange * 4])
    shown = model.requests[0].messages
    assert [each.id for message in shown for each in message.calls] == [m.call_id for m in shown if m.call_id]
    assert 0 < len(shown) < 13
    assert (await replay_here(flow, await engine.get("s"))).status == "same"


async def test_odd_text_in_any_field_is_stored_and_recognised_again(engines, store):
    odd = "$a.b\x00\ud83d\x1b[32m👩‍💻"
    history = [user(odd), assistant(odd, calling(odd, odd, {odd: [odd, 2**70, 1.0]})), result(odd, odd)]
    engine = engines(flow := desk()[0], store=store, limits=COLD)
    for _ in range(2):
        reply = await engine.run("desk", "a", session_id="s", history=history)
    assert reply.text.split("|")[:3] == [odd.replace("\ud83d", "\ufffd")] * 3
    assert (await replay_here(flow, await engine.get("s"))).status == "same"


async def test_a_store_with_five_methods_takes_a_history(engines):
    engine = engines(desk()[0], store=PlainStore(), limits=COLD)
    for _ in range(2):
        reply = await engine.run("desk", "a", session_id="s", history=ORDER, request_id="r")
        assert (reply.text, reply.revision) == (f"{SHOWN}|a", 2)


async def test_a_long_history_with_photos_is_stored_whole_and_shown_by_its_window(engines, store):
    flow, _ = desk(FunctionModel(lambda request: f"{len(request.messages)} shown"))
    flow.memory(window=10)
    photo = image("data:image/png;base64," + base64.b64encode(random.Random(0).randbytes(3_000_000)).decode())
    history = [user([photo]), user([photo]), *[user("u" * 500), assistant("a" * 500)] * 1000]
    engine = engines(flow, store=store, limits=COLD)
    replies = [await engine.run("desk", "hi", session_id="s", history=history) for _ in range(2)]
    assert [each.text for each in replies] == ["5 shown", "7 shown"]
    session = await engine.get("s")
    assert (
        len(session.messages) == 2006 and session.messages[0].attachments == session.messages[1].attachments
    )
    assert len(session.to_json()) < 6_000_000


async def test_stream_takes_a_history_and_streams_none_of_it(engines):
    engine = engines(desk(ScriptedModel("New."))[0])
    events = [each async for each in engine.stream("desk", "a", session_id="s", history=ORDER)]
    assert [each.text for each in events if each.type == "text"] == [events[-1].reply.text] == ["New."]
    [failed] = [each async for each in engine.stream("desk", "a", session_id="s", history=[user("b")])]
    assert isinstance(failed.error, InvalidInput)


def test_the_sync_engine_takes_a_history():
    engine = Engine([desk()[0]]).sync
    try:
        assert engine.run("desk", "a", history=ORDER).text == f"{SHOWN}|a"
    finally:
        engine.close()


async def test_with_no_new_message_the_model_answers_the_last_one_of_the_history(engines):
    assert (await engines(desk()[0]).run("desk", history=[user("Anyone?")])).text == "Anyone?"


async def test_the_history_goes_to_the_memory_of_the_first_step_even_in_a_sub_flow(engines):
    inner = Flow("inner", model=FunctionModel(lambda request: request.messages[0].content))
    inner.step("ask", prompt="Ask.", memory="private").tool(name="done")(lambda ctx: finish("ok"))
    outer = Flow("outer")
    outer.subflow("verify", inner)
    engine = engines(outer)
    assert (await engine.run("outer", "b", session_id="s", history=[user("a")])).text == "a"
    assert list((await engine.get("s")).at(1).memories) == ["private"]


@pytest.mark.parametrize(
    "other",
    [
        [],
        ORDER[:-1],
        [*ORDER, user("more")],
        [*ORDER[:-1], assistant("It is not cancelled.")],
        [*ORDER[:2], assistant(None, calling("c1", "cancel", {"order": "A2"})), *ORDER[3:]],
        [ORDER[0], user([ORDER[1]["content"], image()]), *ORDER[2:]],
    ],
)
async def test_an_existing_session_takes_only_the_history_that_it_began_with(engines, other):
    engine = engines(desk()[0], limits=COLD)
    await engine.run("desk", "a", session_id="s", owner="ann", history=ORDER)
    with pytest.raises(InvalidInput, match="did not begin with this history"):
        await engine.run("desk", "b", session_id="s", history=other)
    assert (await engine.run("desk", "b", session_id="s", history=ORDER)).revision == 3


async def test_a_session_that_began_with_no_history_refuses_one_and_tells_a_stranger_nothing(engines):
    engine = engines(desk()[0])
    await engine.run("desk", "a", session_id="s", owner="ann")
    with pytest.raises(InvalidInput, match="already exists"):
        await engine.run("desk", "b", session_id="s", history=ORDER)
    with pytest.raises(NotAuthorized):
        await engine.run("desk", "b", session_id="s", owner="bob", history=ORDER)
    assert (await engine.run("desk", "b", session_id="s", history=[])).revision == 3


async def test_the_loser_of_a_race_to_start_a_session_is_told_that_its_history_was_not_used(engines, store):
    async def together(kind, save):
        if kind == "create":
            await barrier.wait()
        return await save()

    barrier, flow = asyncio.Barrier(2), desk()[0]
    runs = [
        engines(flow, store=Tampered(store, together)).run("desk", "go", session_id="s", history=[user(text)])
        for text in "ab"
    ]
    outcomes = await asyncio.gather(*runs, return_exceptions=True)
    assert [getattr(each, "text", type(each)) for each in outcomes] in (
        ["a|go", InvalidInput],
        [InvalidInput, "b|go"],
    )


async def test_a_history_that_would_fill_the_session_leaves_nothing_behind(engines):
    engine = engines(desk()[0], limits=Limits(document_bytes=50_000))
    with pytest.raises(LimitExceeded, match="history is too large"):
        await engine.run("desk", "a", history=[user("é" * 30_000)])
    assert await engine.sessions() == []


async def test_the_log_tells_where_the_session_differs_from_what_was_given(engines):
    engine = engines(desk()[0])
    await engine.run("desk", "a", session_id="s", history=[*ORDER[:3], ORDER[0]])
    logs = (await engine.get("s")).logs
    assert [(each.level, each.data["positions"]) for each in logs] == [("warning", [0, 3]), ("warning", [2])]
    assert "System" in logs[0].message and "no result" in logs[1].message


async def test_on_message_does_not_see_the_history_and_the_log_says_so(engines):
    flow, _ = desk()
    flow.on_message(lambda ctx, text: text.replace("1", "#"))
    engine = engines(flow)
    assert (await engine.run("desk", "b1", session_id="s", history=[user("a1")])).text == "a1|b#"
    [line] = (await engine.get("s")).logs
    assert (line.level, line.revision) == ("warning", 1) and "on_message" in line.message


async def test_an_effect_in_the_history_does_not_stand_in_for_a_new_one(engines):
    again = call("cancel", order="A1").model_copy(update={"id": "c1"})
    flow, ran = desk(ScriptedModel(again, "Done."))
    engine = engines(flow)
    await engine.run("desk", "Again", session_id="s", history=ORDER)
    ids = [each.id for message in (await engine.get("s")).messages for each in message.calls]
    assert (ran, len(set(ids))) == (["A1"], 2)


async def test_a_rewind_to_the_start_and_a_fork_keep_the_history(engines):
    engine = engines(desk()[0], limits=COLD)
    await engine.run("desk", "a", session_id="s", history=ORDER)
    copy = await engine.fork("s", 1)
    await engine.rewind("s", 1)
    for session_id in ("s", copy.id):
        assert (await engine.run("desk", "b", session_id=session_id)).text == f"{SHOWN}|b"


@pytest.mark.parametrize("on_busy", ["queue", "merge"])
async def test_redaction_covers_the_history_and_the_copy_replays(engines, on_busy):
    class Case(BaseModel):
        surname: str = ""

    flow = Flow(
        "f",
        state=Case,
        sensitive=["surname", "city"],
        on_busy=on_busy,
        model=FunctionModel(lambda request: "Hello."),
    )
    flow.step("only", prompt="Help.").tool(name="stay")(lambda ctx: goto("only"))
    history = [
        {"role": "system", "content": "The user is kim@example.com."},
        user(["I am Okonkwo, of Tromsø.", image()]),
        assistant(None, calling("c", "find", {"surname": "Okonkwo"})),
        result("c", {"city": "Tromsø"}),
    ]
    engine = engines(flow)
    await engine.run("f", "a", session_id="s", history=history)
    clean = redact(await engine.get("s"))
    assert [
        each for each in ("kim@example.com", "Okonkwo", "Tromsø", "iVBOR") if each in clean.to_json()
    ] == []
    assert (len(clean.messages), (await replay_here(flow, clean)).status) == (6, "same")
