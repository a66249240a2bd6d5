from itertools import pairwise

import pytest

from picoflow import Attachment, Flow, Limits
from picoflow.errors import LimitExceeded
from picoflow.testing import FunctionModel, ScriptedModel, call
from tests.kit import said


def chatty(**memory):
    """Each turn makes up to three calls, so a window's edge falls at every place in an exchange."""
    requests = []

    def reply(request):
        requests.append(request.messages)
        last = request.messages[-1]
        return [call("look")] * (int(last.content) % 4) or "ok" if last.role == "user" else "ok"

    flow = Flow("f", model=FunctionModel(reply))
    flow.step("only").tool(name="look", pure=True)(lambda ctx: "found")
    flow.memory(**memory)
    return flow, requests


def assert_paired(requests):
    for messages in requests:
        assert [each.id for m in messages for each in m.calls] == [
            m.call_id for m in messages if m.role == "tool"
        ]
        assert any(message.role == "user" for message in messages)


@pytest.mark.parametrize("summarize", [False, True])
@pytest.mark.parametrize("window", [2, 3, 4, 5, 7, 10])
async def test_a_window_never_parts_a_call_from_its_result(engines, window, summarize):
    flow, requests = chatty(window=window, summarize=summarize, model=FunctionModel(lambda request: "so far"))
    engine = engines(flow)
    for number in range(20):
        await engine.run("f", str(number), session_id="s")
    assert_paired(requests)
    assert max(map(len, requests)) <= max(window, 5) + summarize
    assert len(said(await engine.get("s"))) == 20


@pytest.mark.slow
async def test_a_thousand_turns_with_a_summary_send_a_bounded_request_and_keep_everything(engines):
    summaries = []

    def summarise(request):
        summaries.append(request.messages[0].content)
        return f"summary {len(summaries)}"

    flow, requests = chatty(window=30, summarize=True, model=FunctionModel(summarise))
    engine = engines(flow)
    for number in range(1000):
        await engine.run("f", str(number), session_id="s")
    session = await engine.get("s")
    assert max(map(len, requests)) <= 31
    assert requests[-1][0].content.endswith(f"summary {len(summaries)}")
    assert summaries[-1].startswith(f"Summary of what came before: summary {len(summaries) - 1}")
    assert said(session) == [str(number) for number in range(1000)]
    assert session.usage.calls == len(requests) + len(summaries)
    assert_paired(requests)


@pytest.mark.parametrize("failure", [RuntimeError("down"), " "])
async def test_a_failing_summariser_only_warns_and_loses_nothing(engines, failure):
    flow, requests = chatty(window=4, summarize=True, model=ScriptedModel(failure, "at last"))
    engine = engines(flow)
    for _ in range(4):
        assert (await engine.run("f", "0", session_id="s")).text == "ok"
    assert [len(messages) for messages in requests] == [1, 3, 5, 2]
    assert [log.level for log in (await engine.get("s")).logs] == ["warning"]


async def test_clearing_and_notes_change_only_what_is_shown(engines):
    flow = Flow("f", model=(model := ScriptedModel("first", [call("forget"), call("forget")], "second")))

    @flow.step("only").tool(pure=True)
    def forget(ctx):
        ctx.memory.clear()
        ctx.memory.note("A fresh start.")

    engine = engines(flow)
    await engine.run("f", "old", session_id="s")
    await engine.run("f", "new", session_id="s")
    assert [m.role for m in model.requests[-1].messages] == [
        "user",
        "assistant",
        "tool",
        "tool",
        "notice",
        "notice",
    ]
    assert said(await engine.get("s")) == ["old", "new"]


async def test_attachments_are_kept_and_count_towards_the_limit(engines, store):
    flow = Flow("f", model=(model := ScriptedModel("a cat", "yes")))
    flow.step("only")
    photo = Attachment.from_bytes(b"\x89PNG" * 10, media_type="image/png")
    await engines(flow, store=store).run("f", "what is it?", attachments=[photo], session_id="s")
    engine = engines(flow, store=store, limits=Limits(message_bytes=200))
    await engine.run("f", "sure?", session_id="s")
    assert model.requests[1].messages[0].attachments == (photo,)
    with pytest.raises(LimitExceeded, match="Use a URL"):
        await engine.run("f", attachments=[photo, photo], session_id="s")
    with pytest.raises(ValueError, match="url"):
        Attachment(url="file:///notes.txt", media_type="text/plain")


@pytest.mark.parametrize("nested", [False, True])
async def test_a_full_window_moves_by_half_so_that_most_requests_extend_the_one_before(engines, nested):
    flow = Flow("f", model=(model := ScriptedModel(*["ok"] * 40)))
    if nested:
        flow.logic(name="outer")(lambda ctx: _run_and_wait(ctx, step))
    step = flow.step("only", memory="long")
    flow.memory("long", window=20)
    engine = engines(flow)
    for number in range(40):
        await engine.run("f", str(number), session_id="s")
    shown = [[message.content for message in request.messages] for request in model.requests]
    assert sum(after[: len(before)] != before for before, after in pairwise(shown)) <= 6
    assert (min(map(len, shown[10:])) >= 9, max(map(len, shown))) == (True, 19)


async def _run_and_wait(ctx, step):
    await ctx.run(step)


async def test_a_call_with_many_effects_keeps_the_message_that_it_is_answering(engines):
    flow = Flow("f", model=(model := ScriptedModel(*[call("write", n=n) for n in range(5)], "ok")))
    flow.step("only").effect(name="write")(lambda ctx, n: n)
    flow.memory(window=6)
    await engines(flow).run("f", "go")
    assert [request.messages[0].content for request in model.requests] == ["go"] * 6
