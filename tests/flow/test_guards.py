"""Guards add up, and no other declaration is replaced or ignored in silence."""

import pytest

from picoflow import EffectFailed, Flow, Retry, finish, say
from picoflow.errors import FlowError
from picoflow.testing import ScriptedModel, call


def shop(*replies):
    flow, sent = Flow("f", model=ScriptedModel(*replies), version=2), []
    step = flow.step("first")

    @step.effect
    def send(ctx):
        sent.append("sent")

    return flow, step, send, sent


def decline():
    raise EffectFailed("no")


@pytest.mark.parametrize("refuse", [decline, lambda: False])
@pytest.mark.parametrize("refusing", [0, 1, 2, None])
async def test_checks_run_in_order_until_one_refuses(engines, refusing, refuse):
    flow, _, send, ran = shop(call("send"), "Done.")
    for number, passed in enumerate([None, True, {"stock": 0}]):
        send.check(
            lambda ctx, n=number, passed=passed: ran.append(n) or (refuse() if n == refusing else passed)
        )
    (action,) = (await engines(flow).run("f", "go")).actions
    expected = (
        ("succeeded", [0, 1, 2, "sent"]) if refusing is None else ("blocked", [0, 1, 2][: refusing + 1])
    )
    assert (action.status, ran) == expected


def no_secrets(ctx, text):
    if "secret" in text:
        raise Retry("Keep it to yourself.")


@pytest.mark.parametrize(
    ("hooks", "text", "status"),
    [
        ([no_secrets, lambda ctx, text: None], "fine", "running"),
        ([lambda ctx, text: None, no_secrets], "fine", "running"),
        ([lambda ctx, text: say("first"), lambda ctx, text: say("second")], "first", "running"),
        ([lambda ctx, text: finish(), no_secrets], "fine", "completed"),
        ([lambda ctx, text: finish(), lambda ctx, text: say("held back")], "held back", "running"),
    ],
)
async def test_a_reply_is_sent_only_if_every_hook_lets_it_through(engines, hooks, text, status):
    flow, step, *_ = shop("a secret", "fine")
    for hook in hooks:
        step.on_reply(hook)
    reply = await engines(flow).run("f", "go")
    assert (reply.text, reply.status) == (text, status)


@pytest.mark.parametrize(
    ("declare", "named"),
    [
        (lambda flow, step, send: step.on_enter, '`on_enter` of step "first"'),
        (lambda flow, step, send: step.on_exit, '`on_exit` of step "first"'),
        (lambda flow, step, send: send.on_outcome, '`on_outcome` of effect "send"'),
        (lambda flow, step, send: send.reconcile, '`reconcile` of effect "send"'),
        (lambda flow, step, send: flow.on_error, "`on_error`"),
        (lambda flow, step, send: flow.on_event("paid"), 'Event "paid"'),
        (lambda flow, step, send: flow.migrate(1), "Migration 1"),
        (lambda flow, step, send: lambda fn: flow.memory(window=9, summarize=fn.__name__), 'Memory "main"'),
    ],
)
def test_a_replaced_declaration_warns_at_the_authors_line(declare, named):
    decorator = declare(*shop()[:3])
    decorator(decline)
    decorator(decline)
    with pytest.warns(UserWarning, match=named) as caught:
        decorator(no_secrets)
    assert [warning.filename for warning in caught] == [__file__]


async def test_a_tool_declared_after_the_first_turn_is_offered(engines):
    flow, step, *_ = shop("Hello.", call("late"), "Done.")
    engine = engines(flow)
    await engine.run("f", "hi", session_id="s")
    step.tool(name="late")(lambda ctx: "here")
    await engine.run("f", "again", session_id="s")
    assert [tool.name for tool in flow.model.requests[1].tools] == ["send", "late"]
    assert flow.model.requests[2].messages[-1].content == "here"


@pytest.mark.parametrize(
    "mistake",
    [
        lambda flow, step, send: flow.step("first"),
        lambda flow, step, send: step.tool(name="send")(lambda ctx: None),
        lambda flow, step, send: step.on_reply(decline),
        lambda flow, step, send: send.check(decline),
        lambda flow, step, send: flow.memory("mian", window=9),
    ],
)
async def test_a_mistake_declared_after_the_build_is_refused_before_the_next_turn(engines, mistake):
    flow, step, send, _ = shop("Hello.")
    flow.on_event("paid")(lambda ctx, data: None)
    engine = engines(flow)
    await engine.run("f", "hi", session_id="s")
    mistake(flow, step, send)
    with pytest.raises(FlowError, match=r'^Flow "f"'):
        await engine.run("f", "again", session_id="s")
    with pytest.raises(FlowError, match=r'^Flow "f"'):
        await engine.send("s", "paid", 1)
