"""Running the `on_message` hooks, so that only the text which they return is ever stored."""

from dataclasses import replace
from typing import Any

from picoflow.concurrency import call_on_loop
from picoflow.document.draft import Draft
from picoflow.document.journal import prompt_key
from picoflow.document.json_values import replace_surrogates, size_of
from picoflow.errors import LimitExceeded
from picoflow.flow.context import Context
from picoflow.flow.flow import Flow
from picoflow.flow.routes import Route
from picoflow.turn.branch import Branch
from picoflow.turn.triggers import Trigger, UserMessage

_SHORTEST_SOUGHT = 8
"""A shorter text is replaced only where it stands alone, because it may be a part of other words."""


def before_screening(flow: Flow, trigger: Trigger, request_id: str | None) -> Trigger:
    """Return what may be stored of a trigger that the hooks have not seen yet."""
    if flow.hooks.on_message and isinstance(trigger, UserMessage) and trigger.text is not None:
        return replace(trigger.stored_as("", request_id), attachments=(), stored_text="withheld")
    return trigger


async def screen_message(root: Branch, ctx: Context, sent: UserMessage, index: int) -> Route | None:
    """Run the hooks, fill in the empty message at `index`, and return the first route that one gave."""
    turn, draft = root.turn, root.turn.draft
    texts, route = [sent.text or ""], None
    try:
        root.attachments = sent.attachments
        for hook in turn.flow.hooks.on_message:  # A route does not stop the later ones, which may mask.
            root.message = texts[-1]
            returned = root.check_text_or_route(await call_on_loop(hook, ctx, texts[-1]), "on_message")
            if isinstance(returned, Route):
                route = route or returned
            # A replay starts from the stored text, which is not rewritten a second time.
            elif returned is not None and sent.stored_text != "rewritten":
                texts.append(replace_surrogates(returned))
        if size_of(text := texts[-1]) > turn.limits.message_bytes:
            raise LimitExceeded("The text that on_message returned is over Limits.message_bytes.")
    except BaseException:
        _drop_traces(draft, index, texts)
        raise
    _replace_traces(draft, index, [each for each in texts if each != text], text)
    turn.trigger = sent if text == sent.text else sent.stored_as(text, draft.request_id)
    root.message, draft.input = text, turn.trigger.input
    # A message that a hook answered in the model's place is kept from the model in later turns too.
    answered = route is not None and route.kind != "goto"
    root.update_message(index, content=text, attachments=sent.attachments, hidden=answered)
    return route


def _drop_traces(draft: Draft, index: int, texts: list[str]) -> None:
    """The hooks did not return, so keep nothing of their work but what their model calls cost."""
    del draft.messages[index + 1 :]
    draft.tool_calls.clear()
    draft.logs.clear()
    draft.model_calls[:] = [
        call.model_copy(update={"error": call.error and call.error.model_copy(update={"message": ""})})
        for call in draft.model_calls
    ]
    _replace_traces(draft, index, [each for each in texts if each], "")


def _replace_traces(draft: Draft, index: int, earlier: list[str], text: str) -> None:
    """Put `text` in place of its earlier forms, wherever a hook gave one to a step, a tool or the log."""
    if not earlier:
        return
    sought = [each for each in earlier if len(each) >= _SHORTEST_SOUGHT and each not in text]

    def clean(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: clean(item) for key, item in value.items()}
        if isinstance(value, list):
            return [clean(item) for item in value]
        if isinstance(value, str):
            if value in earlier:
                return text
            for each in sought:
                value = value.replace(each, text)
        return value

    def cleaned(records: list[Any], *names: str) -> list[Any]:
        return [each.model_copy(update={n: clean(getattr(each, n)) for n in names}) for each in records]

    draft.messages[index + 1 :] = cleaned(draft.messages[index + 1 :], "content", "data", "card")
    draft.tool_calls[:] = cleaned(draft.tool_calls, "args", "result")
    draft.logs[:] = cleaned(draft.logs, "message", "data")
    for key, prompt in list(draft.prompts.items()):
        if (new := prompt_key(clean(prompt))) != key:
            draft.prompts[new] = clean(draft.prompts.pop(key))
            draft.model_calls[:] = [
                call.model_copy(update={"prompt": new}) if call.prompt == key else call
                for call in draft.model_calls
            ]
