"""What a model is sent as the result of a call: a text, and any attachments."""

from collections.abc import Callable
from typing import Any

from picoflow.document.attachments import size_of_attachments
from picoflow.document.json_form import to_display_json
from picoflow.document.json_values import as_text, truncate
from picoflow.document.records import Attachment
from picoflow.errors import InvalidInput, LimitExceeded
from picoflow.flow.routes import Route
from picoflow.limits import Limits, attachment_allowance

DONE = "Done."
"""The result of a call whose tool only routed."""

ForModel = str | Route | list[Any]
"""A result that is ready to send: a text, a route, or a list of a text and then attachments."""


def for_model(
    result: Any, name: str, limits: Limits, display: Callable[[Any, str, int], Any] = to_display_json
) -> str | list[Any]:
    """Make ready what the function `name` returned. It may be an `Attachment`, or a list that holds some."""
    items = result if isinstance(result, list | tuple) else [result]
    if attachments := [each for each in items if isinstance(each, Attachment)]:
        _check_attachments(attachments, name, limits)
        others = [each for each in items if not isinstance(each, Attachment)] or ["The result is attached."]
        return [for_model(others[0] if len(others) == 1 else others, name, limits), *attachments]
    return truncate(as_text(display(result, f"the result of {name}", limits.json_depth)), limits.result_bytes)


def as_message(result: ForModel) -> tuple[str, tuple[Attachment, ...]]:
    """Return the content and the attachments of the message that answers a call."""
    if isinstance(result, Route):
        return as_message(result.data) if result.kind == "goto" and result.data is not None else (DONE, ())
    return (result, ()) if isinstance(result, str) else (result[0], tuple(result[1:]))


def _check_attachments(attachments: list[Attachment], name: str, limits: Limits) -> None:
    if any(each.same_as is not None for each in attachments):
        raise InvalidInput(f'"{name}" returned an attachment with same_as, which belongs to stored sessions.')
    if size_of_attachments(attachments) > (limit := attachment_allowance(limits) or limits.message_bytes):
        raise LimitExceeded(
            f'The attachments of "{name}" are over {limit:,} bytes (Limits.attachment_bytes).'
        )
