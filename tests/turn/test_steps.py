import threading
from datetime import date

import pytest
from pydantic import BaseModel

from picoflow import Flow, Retry, SessionEnded, TurnFailed, finish, goto, say
from picoflow.models import Call, ModelReply
from picoflow.testing import ScriptedModel, call
from tests.kit import Tally


def two_steps(*replies, memory="main"):
    flow = Flow("f", state=Tally, model=(model := ScriptedModel(*replies)))
    first = flow.step("first", prompt="One")
    second = flow.step("second", prompt=lambda ctx: f"Two {ctx.state.seen}", memory=memory)
    for step in (first, second):
        step.on_enter(lambda ctx, name=step.name: ctx.state.seen.append(f"+{name}"))
        step.on_exit(lambda ctx, name=step.name: ctx.state.seen.append(f"-{name}"))
    first.tool(name="move")(lambda ctx: goto(second, result={"found": 2}))
    first.tool(name="answer")(lambda ctx: say("Exactly this.", data=[1], goto=second))
    first.tool(name="end")(lambda ctx: finish("Bye"))
    return flow, model


async def test_goto_carries_on_in_the_same_turn_through_the_hooks(engines):
    flow, model = two_steps(call("move"), "Arrived")
    engine = engines(flow)
    reply = await engine.run("f", "go", session_id="s")
    asked = model.requests[1]
    assert (reply.text, reply.step, reply.revision) == ("Arrived", "second", 2)
    assert (asked.prompt, asked.tools, asked.messages[-1].content) == (
        "Two ['+first', '-first', '+second']",
        (),
        '{"found":2}',
    )
    assert [visit.step for visit in (await engine.get("s")).sequence] == ["first", "second"]


async def test_a_step_with_its_own_memory_sees_only_what_it_was_handed(engines):
    flow, model = two_steps(call("move"), "Arrived", memory="private")
    await engines(flow).run("f", "go")
    assert [(message.role, message.content) for message in model.requests[1].messages] == [
        ("notice", '{"found":2}')
    ]


async def test_say_answers_exactly_and_finish_completes(engines):
    engine = engines(two_steps(call("answer"), call("end"))[0])
    reply = await engine.run("f", "go")
    assert (reply.text, reply.data, reply.step, reply.usage.calls) == ("Exactly this.", [1], "second", 1)
    assert (await engine.run("f", "go", session_id="s")).status == "completed"
    with pytest.raises(SessionEnded):
        await engine.run("f", "more", session_id="s")


async def test_each_call_gets_one_result_and_the_first_route_wins(engines):
    engine = engines(two_steps([call("answer"), call("end"), call("nope")])[0])
    reply = await engine.run("f", "go", session_id="s")
    session = await engine.get("s")
    assert (reply.text, reply.status) == ("Exactly this.", "running")
    assert [m.call_id for m in session.messages[2:5]] == [each.id for each in session.messages[1].calls]
    assert 'route of "end" lost' in session.logs[0].message


async def test_a_tool_has_a_schema_typed_arguments_and_a_thread(engines):
    calls = [
        call("look", day="soon"),
        call("look", day="2020-01-01"),
        call("look", day="2030-01-01", schema=2),
    ]
    flow = Flow("f", model=(model := ScriptedModel(*calls, "done")))

    @flow.step("only").tool
    def look(ctx, day: date, schema: int = 1):
        """Look a day up.

        Args:
            day: The day of arrival.
        """
        if day.year < 2025:
            raise Retry("That has passed.")
        return [day.year, schema, threading.current_thread() is threading.main_thread()]

    await engines(flow).run("f", "go")
    (spec,) = model.requests[0].tools
    assert (spec.description, spec.parameters["required"]) == ("Look a day up.", ["day"])
    assert spec.parameters["properties"]["day"]["description"] == "The day of arrival."
    wrong, retried, worked = (request.messages[-1].content for request in model.requests[1:])
    assert "nothing was run" in wrong
    assert (retried, worked) == ("Error: That has passed.", "[2030,2,false]")
    assert look(None, date(2031, 1, 1)) == [2031, 1, True]


async def test_a_flow_tool_is_offered_only_where_it_is_listed(engines):
    flow = Flow("f", model=(model := ScriptedModel(call("secret"), "ok")))
    secret = flow.tool(name="secret")(lambda ctx: 1 / 0)
    flow.step("first")
    flow.step("second", tools=[secret])
    await engines(flow).run("f", "go")
    assert "no such tool" in model.requests[1].messages[-1].content


async def test_a_turn_is_bounded_in_model_calls_and_in_moves(engines):
    flow, model = two_steps(*[Call(name="move", args="{broken")] * 60)
    with pytest.raises(TurnFailed, match="model_calls"):
        await engines(flow).run("f", "go")
    assert len(model.requests) == 50
    circle = Flow("f")
    circle.logic(name="again")(lambda ctx: goto("again"))
    with pytest.raises(TurnFailed, match="step_moves"):
        await engines(circle).run("f", "go")


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        (lambda ctx, tools: ctx.deps, "ctx.call"),
        (lambda ctx, tools: tools["effect"](ctx), r"Use ctx.propose\(effect"),
        (lambda ctx, tools: setattr(ctx, "state", None), "Assign to its fields"),
        (lambda ctx, tools: goto("onyl"), 'Did you mean "only"'),
        (lambda ctx, tools: "some text", "Return goto, say"),
        (lambda ctx, tools: ctx.call(tools["calls"]), "only flow code may use ctx.call"),
        (lambda ctx, tools: ctx.call(tools["clears"]), "only flow code outside"),
        (lambda ctx, tools: ctx.call(tools["effect"]), "use ctx.propose"),
        (lambda ctx, tools: ctx.call(tools["clears"], extra=1), "extra"),
    ],
)
async def test_a_misuse_says_what_to_do(engines, code, advice):
    flow = Flow("f")
    tools = {
        "calls": flow.tool(name="calls")(lambda ctx: ctx.call(tools["clears"])),
        "clears": flow.tool(name="clears")(lambda ctx: ctx.memory.clear()),
        "effect": flow.effect(name="effect")(lambda ctx: None),
    }
    flow.logic(name="only")(lambda ctx: code(ctx, tools))
    with pytest.raises(TurnFailed, match=advice):
        await engines(flow, deps="a database").run("f", "go")


async def test_the_journal_keeps_logs_readings_and_each_prompt_once(engines, clock):
    flow = Flow(
        "f", model=ScriptedModel("a", "b"), params={"temperature": 0, "api_key": "sk-1", "max_tokens": 9}
    )
    step = flow.step("only", prompt="A long prompt")

    @step.on_enter
    def enter(ctx):
        for level in ("verbose", "debug", "info", "warning", "error"):
            getattr(ctx.log, level)("entered", at=ctx.now(), id=ctx.new_id())

    engine = engines(flow, clock=clock)
    await engine.run("f", session_id="s")
    await engine.run("f", "said once", session_id="s")
    session = await engine.get("s")
    assert [(log.level, log.step, log.revision) for log in session.logs][::4] == [
        ("verbose", "only", 2),
        ("error", "only", 2),
    ]
    assert [reading.value for reading in session.journal[1].readings[:2]] == [
        clock().isoformat(),
        session.logs[0].data["id"],
    ]
    assert session.journal[2].model_calls[0].params == {"temperature": 0, "max_tokens": 9}
    assert [session.to_json().count(text) for text in ("A long prompt", "said once", "sk-1")] == [1, 1, 0]


class Verdict(BaseModel):
    urgent: bool


async def test_structured_output_is_asked_for_again_until_it_fits(engines):
    flow = Flow(
        "f",
        model=(
            model := ScriptedModel("sure!", '{"urgent": "very"}', '```json\n{"urgent": true}\n```', *"xyz")
        ),
    )
    flow.step("only", output=Verdict)
    engine = engines(flow)
    assert (await engine.run("f", "go")).data == {"urgent": True}
    assert model.requests[0].output["required"] == ["urgent"]
    assert "urgent: Input should be a valid boolean" in model.requests[2].messages[-1].content
    with pytest.raises(TurnFailed, match="turned down 3 replies"):
        await engine.run("f", "go")


async def test_a_gate_lets_nothing_through_to_a_stream_before_it_agrees(engines):
    flow = Flow("f", model=ScriptedModel("rude words", "kind words"))

    @flow.step("only").on_reply
    def gate(ctx, text):
        if "rude" in text:
            raise Retry("Be kind.")

    events = [event async for event in engines(flow).stream("f", "go")]
    assert (
        [event.text for event in events if event.type == "text"] == ["kind words"] == [events[-1].reply.text]
    )


async def test_a_router_sets_the_reply_aside(engines):
    flow = Flow("f", model=(model := ScriptedModel('{"urgent": true}', "On it")))
    flow.step("triage", output=Verdict).on_reply(
        lambda ctx, verdict: goto("fast" if verdict.urgent else "slow")
    )
    flow.step("fast")
    reply = await engines(flow).run("f", "help")
    assert (reply.text, reply.data, reply.step) == ("On it", None, "fast")
    assert [message.content for message in model.requests[1].messages] == ["help"]


async def test_streamed_text_adds_up_to_the_reply(engines):
    flow, _ = two_steps(ModelReply(text="Let me look.", calls=[call("move")]), "Here it is.")
    events = [event async for event in engines(flow).stream("f", "go")]
    assert (
        "".join(event.text for event in events if event.type == "text")
        == "Let me look.\n\nHere it is."
        == events[-1].reply.text
    )
    assert [event.type for event in events if event.type != "text"] == [
        "step",
        "tool",
        "tool_finished",
        "step",
        "done",
    ]


@pytest.mark.parametrize("routes", [True, False])
async def test_on_error_runs_after_the_rollback(engines, routes):
    flow, _ = two_steps("hi", call("move"), KeyError("down"))
    flow.on_error(
        lambda ctx, error: say(f"Sorry: {type(error).__name__} {ctx.state.seen}") if routes else None
    )
    engine = engines(flow)
    await engine.run("f", "hello", session_id="s")
    *_, last = [event async for event in engine.stream("f", "go", session_id="s")]
    session = await engine.get("s")
    assert last.reply.text == "Sorry: KeyError ['+first']" if routes else isinstance(last.error, TurnFailed)
    assert (session.step, session.errors, session.journal[-1].error.type) == ("first", 1, "KeyError")
