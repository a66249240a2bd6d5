"""Running the `on_message` hooks, so that only the text which they return is ever stored."""

from dataclasses import replace

from picoflow.concurrency import call_on_loop
from picoflow.document.draft import Draft
from picoflow.document.json_form import to_display_json
from picoflow.document.json_values import replace_surrogates, size_of
from picoflow.errors import LimitExceeded
from picoflow.flow.context import Context
from picoflow.flow.flow import Flow
from picoflow.flow.routes import Route
from picoflow.flow.subflow import first_step
from picoflow.turn.branch import Branch
from picoflow.turn.scopes import entered_flows
from picoflow.turn.traces import TextReplacer, drop_traces
from picoflow.turn.triggers import Trigger, UserMessage, is_users_text


def before_screening(flow: Flow, draft: Draft, trigger: Trigger) -> Trigger:
    """Return what may be stored of a trigger that the hooks have not seen yet."""
    if is_users_text(trigger) and any(each.hooks.on_message for each in entered_flows(flow, draft.head)):
        return replace(trigger.stored_as("", draft.request_id), attachments=(), stored_text="withheld")
    return trigger


async def screen_message(root: Branch, ctx: Context, sent: UserMessage, index: int) -> Route | None:
    """Run the hooks, fill in the empty message at `index`, and return the first route that one gave."""
    turn, draft = root.turn, root.turn.draft
    texts, route = [sent.text or ""], None
    try:
        root.attachments = sent.attachments
        for hook in root.hooks.on_message:  # A route does not stop the later ones, which may mask.
            root.message = texts[-1]
            returned = root.check_text_or_route(await call_on_loop(hook, ctx, texts[-1]), "on_message")
            if isinstance(returned, Route):
                route = route or root.scope.claiming(returned)
            # A replay starts from the stored text, which is not rewritten a second time.
            elif returned is not None and sent.stored_text != "rewritten":
                texts.append(replace_surrogates(returned))
        if size_of(text := texts[-1]) > turn.limits.message_bytes:
            raise LimitExceeded("The text that on_message returned is over Limits.message_bytes.")
    except BaseException:
        drop_traces(draft, index + 1, texts)
        raise
    if earlier := [each for each in texts if each != text]:
        replacer = TextReplacer(earlier, text)
        replacer.replace_in(draft, index + 1)
        if route:
            data = to_display_json(route.data, f"the data of {route.kind}", turn.limits.json_depth)
            route = replace(route, text=replacer.within(route.text), data=replacer.within(data))
    turn.trigger = sent if text == sent.text else sent.stored_as(text, draft.request_id)
    root.message, draft.input = text, turn.trigger.input
    # A message that a hook answered in the model's place is kept from the model in later turns too.
    answered = route is not None and route.kind != "goto"
    root.update_message(index, content=text, attachments=sent.attachments, hidden=answered)
    if route and not answered:
        step = route._scope.step(route.target or route.step or "", "on_message")
        root.update_message(index, memory=first_step(step).memory)
    return route
