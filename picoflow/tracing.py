"""OpenTelemetry spans, made only once the application has imported OpenTelemetry itself."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

Attributes = dict[str, Any]


def span(name: str, attributes: Attributes, *, client: bool = False) -> AbstractContextManager[Attributes]:
    """A span around a block. What the block adds to the attributes is set when it ends."""
    if "opentelemetry.trace" not in sys.modules:
        return nullcontext(attributes)
    return _span(name, attributes, client)


@contextmanager
def _span(name: str, attributes: Attributes, client: bool) -> Iterator[Attributes]:
    from opentelemetry import trace

    kind = trace.SpanKind.CLIENT if client else trace.SpanKind.INTERNAL
    # An exception's message may quote the user, so only its type is recorded.
    with trace.get_tracer("picoflow").start_as_current_span(
        name, kind=kind, record_exception=False, set_status_on_exception=False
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


def trace_id() -> str | None:
    if "opentelemetry.trace" not in sys.modules:
        return None
    from opentelemetry import trace

    context = trace.get_current_span().get_span_context()
    return trace.format_trace_id(context.trace_id) if context.is_valid else None
