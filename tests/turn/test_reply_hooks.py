"""`on_reply` on the flow sees every model's reply before the user does, and `output=X | str`."""

from typing import Literal

import pytest
from pydantic import BaseModel

from picoflow import Retry, finish, goto, say
from picoflow.errors import TurnFailed
from picoflow.models import ModelReply
from picoflow.testing import ScriptedModel, call
from tests.kit import replay_here, said
from tests.turn.kit import (
    assert_replays,
    help_desk,
    streamed,
    write,
)


def hide_secret(ctx, text):
    return text.replace("hunter2", "***")


def text_of(events):
    return "".join(each.text for each in events if each.type in ("text", "restart"))


async def test_the_user_and_the_model_get_only_the_rewritten_reply(engines):
    flow, _, model = help_desk("It is hunter2.", "ok")
    flow.on_reply(hide_secret)
    flow.on_reply(lambda ctx, text: text.upper())
    *events, done = await streamed(engine := engines(flow), "password?")
    assert text_of(events) == done.reply.text == "IT IS ***."
    await write(engine, "thanks")
    assert [each.content for each in model.requests[1].messages] == ["password?", "IT IS ***.", "thanks"]
    await assert_replays(flow, engine)


async def test_text_that_comes_with_a_call_does_not_slip_past(engines):
    flow, step, _ = help_desk(ModelReply(text="It is hunter2.", calls=[call("look")]), "Done.")
    step.tool(name="look")(lambda ctx: "ok")
    flow.on_reply(hide_secret)
    *events, done = await streamed(engine := engines(flow), "password?")
    assert text_of(events) == done.reply.text == "Done."
    assert not any("hunter2" in each.content for each in (await engine.get("s")).messages if each.spoken)


async def test_a_refused_reply_is_asked_for_again_until_the_limit(engines):
    flow, _, model = help_desk("$5", "five", *["$5"] * 9)

    @flow.on_reply
    def no_prices(ctx, text):
        if "$" in text:
            raise Retry("Do not quote prices.")

    *events, done = await streamed(engine := engines(flow), "price?")
    assert text_of(events) == done.reply.text == "five"
    assert "Do not quote prices." in model.requests[1].messages[-1].content
    with pytest.raises(TurnFailed, match="reply_retries"):
        await write(engine, "again")
    await assert_replays(flow, engine)


@pytest.mark.parametrize(
    ("route", "text", "status"),
    [(say("No."), "No.", "running"), (goto("other"), "***", "running"), (finish(), "***", "completed")],
)
async def test_a_route_replaces_the_reply_or_lets_the_later_hooks_see_it(engines, route, text, status):
    flow, _, _ = help_desk("hunter2", "hunter2")
    flow.step("other")
    flow.on_reply(lambda ctx, text: route if ctx.step == "desk" else None)
    flow.on_reply(hide_secret)
    reply = await write(engine := engines(flow), "go")
    assert (reply.text, reply.status) == (text, status)
    await assert_replays(flow, engine)


async def test_it_covers_a_nested_step_and_comes_before_a_steps_own_hook(engines):
    flow, step, _ = help_desk("hunter2")
    inner, seen = flow.step("inner", model=ScriptedModel("inner hunter2")), []
    flow.on_reply(hide_secret)

    @step.on_reply
    async def own(ctx, text):
        seen.extend([text, await ctx.run(inner)])

    await write(engines(flow), "go")
    assert seen == ["***", "inner ***"]


async def test_a_hook_that_asks_a_judge_is_not_asked_about_the_judges_reply(engines):
    flow, _, _ = help_desk("rude", "polite")
    judge = flow.step("judge", model=ScriptedModel("false", "true"), output=bool)

    @flow.on_reply
    async def moderate(ctx, text):
        if not await ctx.run(judge, text):
            raise Retry("Be polite.")

    engine = engines(flow)
    assert (await write(engine, "go")).text == "polite"
    await assert_replays(flow, engine)


@pytest.mark.parametrize("rewrites", [False, True])
async def test_a_card_or_a_note_from_a_hook_does_not_disturb_the_reply(engines, rewrites):
    flow, _, _ = help_desk("hunter2" if rewrites else "fine")

    @flow.on_reply
    def decorate(ctx, text):
        ctx.emit({"rating": 5})
        ctx.memory.note("checked")
        return hide_secret(ctx, text)

    reply = await write(engine := engines(flow), "go")
    assert (reply.text, reply.cards) == ("***" if rewrites else "fine", [{"rating": 5}])
    await assert_replays(flow, engine)


async def test_replay_gives_the_hook_what_the_model_wrote(engines):
    flow, _, _ = help_desk("hunter2")
    flow.on_reply(hide_secret)
    await write(engine := engines(flow), "go")
    unguarded, _, _ = help_desk()
    (difference,) = (await replay_here(unguarded, await engine.get("s"))).divergence.differences[:1]
    assert (difference.recorded, difference.replayed) == ("***", "hunter2")


class Order(BaseModel):
    item: str
    count: int


def ordering(*replies, output=Order | str):
    flow, step, model = help_desk(*replies)
    step.output, outputs = output, []
    step.on_reply(lambda ctx, output: outputs.append(output))
    return flow, model, outputs


@pytest.mark.parametrize("question", ["How many?", '"How many?"'])
async def test_a_step_asks_in_words_until_it_can_fill_its_output(engines, question):
    flow, _, outputs = ordering(question, '```json\n{"item": "tea", "count": 2}\n```')
    asked = await write(engine := engines(flow), "tea")
    assert (asked.text, asked.data) == ("How many?", None)
    assert (await write(engine, "two")).data == {"item": "tea", "count": 2}
    assert outputs == ["How many?", Order(item="tea", count=2)]
    await assert_replays(flow, engine)


@pytest.mark.parametrize("broken", ['{"item": "tea"}', '{"item": "tea", "cou', '```json\n{"item": 1}\n```'])
async def test_an_object_that_does_not_fit_is_asked_for_again_and_never_shown(engines, broken):
    flow, _, _ = ordering(broken, "How many?")
    await write(engine := engines(flow), "tea")
    assert said(await engine.get("s"), "assistant") == ["How many?"]


@pytest.mark.parametrize("words", ["42", "null", '"Tea" or "coffee"?', "[1] is sold out.", "`tea`?"])
async def test_words_that_look_a_little_like_json_are_words(engines, words):
    flow, _, outputs = ordering(words)
    assert (await write(engines(flow), "tea")).text == words and outputs == [words]


async def test_an_optional_string_is_still_json(engines):
    flow, _, outputs = ordering("not JSON", "null", output=str | None)
    await write(engines(flow), "tea")
    assert outputs == [None]


async def test_a_union_with_a_list_or_a_literal_takes_either(engines):
    flow, _, outputs = ordering(
        '[{"item": "a", "count": 1}]', "Which?", output=list[Order] | Literal[0] | str
    )
    await write(engine := engines(flow), "a")
    await write(engine, "b")
    assert outputs == [[Order(item="a", count=1)], "Which?"]


async def test_a_route_from_the_flows_on_reply_in_a_nested_step_does_not_fail_the_turn(engines):
    flow, step, _ = help_desk(call("research"), "I guarantee it.", "Done.")
    helper = flow.step("helper")

    @step.tool(pure=True)
    async def research(ctx):
        return await ctx.run(helper, "When?")

    flow.on_reply(lambda ctx, text: say("I cannot say.") if "guarantee" in text else None)
    assert "guarantee" not in (await write(engines(flow), "hi")).text
