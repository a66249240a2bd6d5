"""OpenTelemetry spans, made only once the application has imported OpenTelemetry itself."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Literal, NamedTuple

Attributes = dict[str, Any]


class SpanId(NamedTuple):
    """The ids of a span and of its trace, as hexadecimal text."""

    trace_id: str
    span_id: str


def span(
    name: str, attributes: Attributes, *, client: bool = False, links: Iterable[SpanId] = ()
) -> AbstractContextManager[Attributes]:
    """Return a context manager that records a span, and gives the block its `attributes` to add to.

    `links` is read only when a span is made, so a generator costs nothing while tracing is off.
    """
    if "opentelemetry.trace" not in sys.modules:
        return nullcontext(attributes)
    return _span(name, attributes, client, links)


def attributes_for(
    kind: Literal["AGENT", "CHAIN", "TOOL", "GUARDRAIL"], name: str, session_id: str
) -> Attributes:
    """Describe a span in both the GenAI conventions and OpenInference's. `kind` is OpenInference's."""
    attributes = {
        "openinference.span.kind": kind,
        "session.id": session_id,
        "gen_ai.conversation.id": session_id,
    }
    if kind == "AGENT":
        attributes |= {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name, "agent.name": name}
    elif kind != "CHAIN":
        attributes |= {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, "tool.name": name}
    return attributes


@contextmanager
def _span(name: str, attributes: Attributes, client: bool, links: Iterable[SpanId]) -> Iterator[Attributes]:
    from opentelemetry import trace

    kind = trace.SpanKind.CLIENT if client else trace.SpanKind.INTERNAL
    linked = [
        trace.Link(trace.SpanContext(int(each[0], 16), int(each[1], 16), is_remote=True)) for each in links
    ]
    # An exception's message may quote the user, so only its type is recorded.
    with trace.get_tracer("picoflow").start_as_current_span(
        name,
        kind=kind,
        attributes=attributes,
        links=linked,
        record_exception=False,
        set_status_on_exception=False,
    ) as current:
        try:
            yield attributes
        except Exception as error:
            attributes["error.type"] = type(error).__name__
            raise
        finally:
            current.set_attributes(attributes)
            if "error.type" in attributes:
                current.set_status(trace.StatusCode.ERROR)


def is_tracing() -> bool:
    """Return whether the application has set up OpenTelemetry, and has not only imported it."""
    if "opentelemetry.trace" not in sys.modules:
        return False
    from opentelemetry import trace

    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider)


def current_span() -> SpanId | None:
    """Return the id of the span that is open now, or None if there is none or tracing is off."""
    if "opentelemetry.trace" not in sys.modules:
        return None
    from opentelemetry import trace

    context = trace.get_current_span().get_span_context()
    if not context.is_valid:
        return None
    return SpanId(trace.format_trace_id(context.trace_id), trace.format_span_id(context.span_id))
