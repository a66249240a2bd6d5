"""What stands between a model's reply and the user: the `on_reply` hooks, and the step's `output`."""

import json
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from picoflow.concurrency import call_on_loop
from picoflow.document.json_form import to_display_json
from picoflow.document.json_values import as_text, replace_surrogates, safe_error_summary, validator_messages
from picoflow.errors import InvalidInput
from picoflow.flow.context import Context
from picoflow.flow.routes import Retry, Route
from picoflow.flow.step import Step
from picoflow.turn.branch import Branch

MUST_FIT = "It must be JSON that fits"


async def guard_reply(branch: Branch, ctx: Context) -> tuple[Route | None, Any]:
    """Let the branch's last message through to the user, or set it aside. Raises `Retry` to refuse it.

    Return the route that a hook gave, if one did, and the step's output.
    """
    step, index, route = branch.step, len(branch.messages) - 1, None
    written = branch.messages[index].content
    words = _in_words(step, written) if step.may_ask_in_words else None
    text = written if words is None else words
    for guard in branch.hooks_to_run(branch.hooks.on_reply):
        given = branch.check_text_or_route(await branch.call_hook(guard, ctx, text), "on_reply")
        if branch.path and isinstance(given, Route) and given.kind == "say" and not given.step:
            given = given.text or None  # A nested step cannot route, so these words become its reply.
        if isinstance(given, str):
            text = replace_surrogates(given)
        elif _sets_aside(given):
            branch.update_message(index, hidden=True)
            return given, None
        else:
            route = route or given  # It lets the reply through, so the later guards must still see it.
    output, data = _parsed(step, text) if step.output and words is None else (text, None)
    if text != written:  # The model's own words stay in the record, for replay to give them to the hooks.
        branch.update_message(index, hidden=True)
        branch.add_message("assistant", text, "flow", internal=True)
        index = len(branch.messages) - 1
    branch.update_message(index, data=data)
    for hook in step.reply_hooks:
        if _sets_aside(routed := branch.check_route(await call_on_loop(hook, ctx, output), "on_reply")):
            branch.update_message(index, hidden=True)
            return routed, None
        route = route or routed
    branch.update_message(index, internal=False)
    return route, output


def _sets_aside(route: Route | None) -> bool:
    return route is not None and (route.kind == "goto" or bool(route.text))


def _json_in(text: str) -> str:
    return text.strip().removeprefix("```json").strip("`")


def _parsed(step: Step, text: str) -> tuple[Any, Any]:
    """Return the step's output, typed and as JSON. Raises `Retry` if the text does not fit."""
    try:
        output = step.output_adapter.validate_json(_json_in(text))
        return output, to_display_json(output, "output")
    except ValidationError as error:
        cause = f"{safe_error_summary(error)} {validator_messages(error)}"
    except InvalidInput as error:
        cause = str(error)
    raise Retry(f"{MUST_FIT} {as_text(step.output_schema)}. {cause}.")


def _in_words(step: Step, text: str) -> str | None:
    """Return the words of a reply to a step with `output=X | str`, or None if it is meant to be an X.

    A provider that enforces the schema gives the words as a JSON string. An object that does not fit is a
    mistake to correct, and never something to show the user.
    """
    body = _json_in(text).strip()
    with suppress(ValueError, RecursionError):
        if body.startswith('"') and isinstance(words := json.loads(body), str):
            return replace_surrogates(words)
    with suppress(ValidationError):
        step.output_adapter.validate_json(body)
        return None
    return None if body.startswith(("{", "[{")) else text
