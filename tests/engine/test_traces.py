import logging
from collections import Counter

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from picoflow import Approval, Flow, TurnFailed
from picoflow.testing import ScriptedModel, call
from tests.kit import KIM, replay_here


@pytest.fixture
def exporter(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    return exporter


async def test_spans_and_logs_follow_the_turn_and_hold_no_content(engines, caplog, exporter):
    flow = Flow(
        "f", model=ScriptedModel([call("read", q="private"), call("write")], "private", ValueError("private"))
    )
    step = flow.step("only", prompt="private")
    step.tool(name="read")(lambda ctx, q: ctx.log.error("private"))
    step.effect(name="write")(lambda ctx: "private")
    engine = engines(flow)
    with caplog.at_level(logging.DEBUG, "picoflow"):
        await engine.run("f", "private", session_id="s")
        with pytest.raises(TurnFailed):
            await engine.run("f", "private", session_id="s")
    spans = exporter.get_finished_spans()
    chat, tool, step_span, turn = spans[:4]
    assert [span.name for span in spans[:5]] == [
        "chat scripted",
        "execute_tool read",
        "step only",
        "invoke_agent f",
        "effect write",
    ]
    assert chat.parent == tool.parent == step_span.context
    assert step_span.parent == turn.context
    assert chat.attributes["gen_ai.usage.input_tokens"] == 2
    assert spans[-1].attributes["error.type"] == "ValueError"
    assert (await engine.get("s")).journal[1].trace_id == trace.format_trace_id(turn.context.trace_id)
    assert "The turn failed: ValueError" in caplog.text
    assert "private" not in caplog.text + "".join(span.to_json() for span in spans)


@pytest.mark.parametrize("correction", [None, {"cost": 5}])
async def test_an_approved_effect_and_its_delivery_link_to_the_turn_that_proposed_it(
    engines, exporter, sqlite_url, correction
):
    flow = Flow("f", model=ScriptedModel([call("read"), call("book", cost=9)], "Asked", "Hello", "Booked"))
    step, rule = flow.step("only"), Approval(role="supervisor", editable=["cost"])
    step.tool(name="read")(lambda ctx: None)
    step.effect(name="book", approval=rule, depends_on=None)(lambda ctx, cost: None).check(
        lambda ctx, cost: None
    )

    def cold():
        return engines(flow, store=sqlite_url, dispatch="worker")

    (approval,) = (await cold().run("f", "go", session_id="s")).approvals
    await cold().run("f", "and another thing", session_id="s")
    await cold().decide("s", approval.id, "approve", by=KIM, args=correction)
    await cold().work()
    spans = exporter.get_finished_spans()
    proposal, _, delivery = [span for span in spans if span.name == "invoke_agent f"]
    (effect,) = [span for span in spans if span.name == "effect book"]

    def where(*contexts):
        return [(context.trace_id, context.span_id) for context in contexts]

    assert effect.context.trace_id != proposal.context.trace_id
    assert where(*[link.context for link in effect.links]) == where(proposal.context)
    assert where(*[link.context for link in delivery.links]) == where(proposal.context, effect.context)
    kinds = Counter(span.attributes["openinference.span.kind"] for span in spans)
    assert kinds == {"AGENT": 3, "CHAIN": 3, "LLM": 4, "TOOL": 2, "GUARDRAIL": 1}
    assert {span.attributes["session.id"] for span in spans} == {"s"}
    assert effect.attributes["tool.name"] == "book"
    assert (await replay_here(flow, await cold().get("s"))).status == "same"
