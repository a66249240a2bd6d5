"""The histories that confirmations, hooks and a choice of models leave behind, on every wire format.

Every reply has thinking, and the mocks refuse a signature that is out of place.
"""

import json
from dataclasses import replace
from itertools import pairwise

import pytest
from pydantic import BaseModel

from picoflow import Approval, Flow, goto, say
from picoflow.models import ModelReply
from tests.providers import Says
from tests.providers.kit import NAMES, THROUGH_LITELLM, extends, flow_with, model_at
from tests.providers.test_thinking import signatures

pytestmark = [*THROUGH_LITELLM, pytest.mark.slow]


class Order(BaseModel):
    item: str


def says(text="", *calls):
    made = [(f"call_{name}", name, json.dumps(args)) for name, args in calls]
    return Says(text, made, thinking=f"About {len(text)} letters")


def answers(value):
    """Answers to the schema that is enforced, or else to the one in the prompt."""
    return lambda request: says(json.dumps({"value": value} if request.conversation.schema else value))


def all_extend(provider):
    return all(extends(*pair) for pair in pairwise(provider.received))


@pytest.mark.parametrize("with_tools", [False, True])
async def test_a_step_asks_in_words_until_it_can_fill_its_output(engines, provider, kind, ask, with_tools):
    flow = Flow("f", model=model_at(provider, kind))
    step = flow.step("only", prompt="Take an order.", output=Order | str)
    if with_tools:
        step.tool(name="menu")(lambda ctx: "tea")
        provider.script.append(says("", ("menu", {})))
    provider.script += [
        answers('Tea, or "café"?'),
        says("Milk?"),
        answers({"item": 1}),
        answers({"item": "tea"}),
    ]
    engine = engines(flow)
    replies = [await ask(engine) for _ in range(3)]
    assert [(each.text, each.data) for each in replies[:2]] == [('Tea, or "café"?', None), ("Milk?", None)]
    assert (replies[2].data, json.loads(replies[2].text)) == ({"item": "tea"},) * 2
    last = provider.received[-1].conversation
    assert "give a string" in last.prompt and ("assistant", 'Tea, or "café"?') in last.lines
    assert all_extend(provider)


@pytest.mark.parametrize("agreed", [True, False])
@pytest.mark.parametrize("keeps_tools", [True, False])
async def test_a_confirmation_reads_as_a_call_with_its_result(
    engines, provider, kind, ask, agreed, keeps_tools
):
    flow = Flow("f", model=model_at(provider, kind))
    flow.step("only", prompt="Help.").effect(
        name="cancel",
        approval=Approval(in_chat=True, summary=lambda: "Cancel it?"),
        depends_on=None,
        when=lambda ctx: keeps_tools or not ctx.actions,
    )(lambda ctx: "C-1")
    provider.script += [says("", ("cancel", {})), says("One moment.")]
    engine = engines(flow)
    args = {"approval_id": (await ask(engine, owner="ann")).approvals[0].id, "agreed": agreed}
    provider.script += [says("", ("record_confirmation", args)), says("So be it."), says("Bye.")]
    assert [(await ask(engine, text)).text for text in ("my answer", "thanks")] == ["So be it.", "Bye."]
    asked, told, _ = (request.conversation for request in provider.received[2:])
    assert asked.lines[-3:] == [
        ("assistant", "One moment."),
        ("assistant", "Cancel it?"),
        ("user", "my answer"),
    ]
    assert ("record_confirmation" in asked.tools, told.tools) == (True, ["cancel"] * keeps_tools)
    result = "C-1" if agreed else "cancel {} was rejected. It was never submitted."
    if keeps_tools:
        assert told.lines[-2:] == [("call", "record_confirmation", args), ("result", result)]
    else:
        assert told.lines[-1][1].endswith(json.dumps(result))
    assert "has not run yet" not in str(told.lines) and extends(*provider.received[-2:])


def rewrites_with_on_reply(flow):
    flow.on_reply(lambda ctx, text: text.replace("SECRET", "[hidden]"))


def rewrites_with_around_model(flow):
    @flow.around_model
    async def rewrite(ctx, request, call_next):
        reply = await call_next(replace(request, prompt="Be brief."))
        return replace(reply, text=reply.text.replace("SECRET", "[hidden]"))


def replaces_with_around_model(flow):
    @flow.around_model
    async def rewrite(ctx, request, call_next):
        reply = await call_next(request)
        ctx.emit("checked")
        return ModelReply(text=reply.text.replace("SECRET", "[hidden]"), calls=reply.calls)


@pytest.mark.parametrize(
    "guard", [rewrites_with_on_reply, rewrites_with_around_model, replaces_with_around_model]
)
async def test_the_model_is_shown_its_reply_as_the_user_got_it(engines, provider, kind, ask, guard):
    flow, ran = flow_with(model_at(provider, kind))
    flow.on_event("nudge")(lambda ctx, data: goto("first"))
    guard(flow)
    provider.script += [
        says("", ("book", {})),
        says("A SECRET"),
        says("B SECRET"),
        says("", ("ping", {})),
        says("C"),
    ]
    engine = engines(flow)
    replies = [await ask(engine), await engine.send("s", "nudge"), await ask(engine)]
    assert ([each.text for each in replies], ran) == (["A [hidden]", "B [hidden]", "C"], ["ping"])
    assert "SECRET" not in json.dumps(provider.requests)
    assert {("result", "B-1"), ("assistant", "A [hidden]")} <= {
        line[:2] for line in provider.received[-1].conversation.lines
    }
    assert all_extend(provider)


async def test_a_message_that_a_hook_answered_reaches_no_provider(engines, provider, kind, ask):
    flow, _ = flow_with(model_at(provider, kind))
    flow.steps[0].tool(name="hush")(lambda ctx: say(""))
    flow.on_message(lambda ctx, text: say("Not that.") if text == "FORBIDDEN" else None)
    provider.script += [says("One"), says("", ("hush", {})), says("Two")]
    engine = engines(flow)
    for text in ("a", "b", "c"):
        assert (await ask(engine, "FORBIDDEN")).text == "Not that."
        await ask(engine, text)
    assert "FORBIDDEN" not in json.dumps(provider.requests) and all_extend(provider)


@pytest.mark.parametrize("kind", [name for name in NAMES if name != "chat"])
async def test_thinking_stays_with_its_provider_when_a_function_chooses_each_model(
    engines, provider, kind, ask
):
    others = [name for name in NAMES if name != kind]
    chosen = iter([kind, *others, kind])
    flow, ran = flow_with(lambda ctx: model_at(provider, next(chosen)))
    provider.script.append(Says(calls=[("a", "ping", "{}")], thinking="MY OWN"))
    provider.script += [
        Says(calls=[("b", "ping", "{}")]),
        Says("One"),
        Says("Two"),
        Says("Three"),
        Says("Four"),
    ]
    engine = engines(flow)
    assert [(await ask(engine)).text for _ in range(4)] == ["One", "Two", "Three", "Four"]
    assert [signatures(request) > 0 for request in provider.received] == [False] * 5 + [True]
    assert ("MY OWN" in json.dumps(provider.requests[1:5]), ran) == (False, ["ping", "ping"])
    asked = [call.model for entry in (await engine.get("s")).journal for call in entry.model_calls]
    assert asked == [NAMES[name] for name in (kind, *others, kind)]
