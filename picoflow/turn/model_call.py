"""One call of a step's model, within the turn's limits and the session's budget."""

import asyncio
import copy
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from picoflow.concurrency import call_on_loop
from picoflow.document.draft import Draft
from picoflow.document.failure import Failure
from picoflow.document.frozen import frozen
from picoflow.document.journal import ModelCall
from picoflow.document.json_values import names_a_secret, replace_surrogates, to_json_value
from picoflow.document.records import Call, Message, Usage
from picoflow.errors import BudgetExceeded, InvalidInput
from picoflow.flow.context import Context
from picoflow.flow.options import validate_model
from picoflow.flow.step import chooses_model
from picoflow.models.protocol import ModelReply, ModelRequest, ToolSpec, why_incomplete
from picoflow.turn.branch import Branch, Turn


class Answer(NamedTuple):
    """A model's reply as it is stored, and the tools that it may call if a hook chose them."""

    message: Message
    allowed_tools: Collection[str] | None = None


async def call_model(
    branch: Branch, ctx: Context, prompt: str, messages: Sequence[Message], tools: Sequence[ToolSpec] = ()
) -> Answer:
    """Ask the step's model, inside the `around_model` hooks. The answer is the branch's last message."""
    turn, step = branch.turn, branch.step
    branch.lease.check()
    stream = turn.stream
    if stream and (branch.path or branch.guards_replies or _withdrew_an_effect(turn.draft)):
        stream = None
    request = ModelRequest(
        **vars(turn.identity),
        step=step.name,
        prompt=prompt,
        messages=messages,
        tools=tools,
        output=frozen(step.output_schema),
        params={name: frozen(value) for name, value in step.params.items()},
        on_text=stream.text_callback(branch.reply_text()) if stream else None,
    )
    if branch.hooks.around_model:
        return await _ask_inside_hooks(branch, ctx, request)
    reply = await _ask(branch, ctx, request)
    return Answer(_add_answer(branch, reply, messages, "model", internal=branch.guards_replies))


async def _ask_inside_hooks(branch: Branch, ctx: Context, request: ModelRequest) -> Answer:
    """Each answer of the model's is stored for replay, and is hidden unless the hooks return it as it is."""
    hooks, outside = branch.hooks_to_run(branch.hooks.around_model), branch.inside_hooks
    history, one_at_a_time = request.messages, asyncio.Lock()  # Replay needs the calls in a fixed order.
    latest: tuple[ModelReply, Message] | None = None
    sent: list[tuple[ModelReply, Sequence[ToolSpec]]] = []

    async def through(position: int, request: ModelRequest) -> ModelReply:
        nonlocal latest
        if not isinstance(request, ModelRequest):
            raise branch.flow_error("the call_next of around_model takes a ModelRequest.")
        if position < len(hooks):
            inside, branch.inside_hooks = branch.inside_hooks, outside
            try:
                reply = await branch.call_hook(hooks[position], ctx, request, partial(through, position + 1))
            finally:
                branch.inside_hooks = inside
            if not isinstance(reply, ModelReply):
                raise branch.flow_error("around_model must return a ModelReply, such as call_next gives.")
            return reply
        async with one_at_a_time:
            _retract(branch, request)  # A hook may ask twice.
            reply = await _ask(branch, ctx, request)
            stored = _add_answer(branch, reply, history, "model", internal=True, hidden=True)
            # The hooks get the answer as it is stored, which is how a replay will give it to them.
            as_stored = {"text": stored.content, "calls": stored.calls, "provider_data": stored.provider_data}
            latest = replace(reply, **as_stored), stored
            sent.append((latest[0], request.tools))
            return latest[0]

    reply = await through(0, request)
    if error := why_incomplete(reply, "around_model"):
        raise error
    if latest is None:  # A hook that always answers with a call would otherwise never end the turn.
        branch.turn.allowance.take_model_call(branch.turn.limits)
    if latest and latest[0] == reply and latest[1] is branch.messages[-1]:
        branch.update_message(-1, internal=branch.guards_replies, hidden=False)
    else:
        _add_answer(branch, reply, history, "flow", internal=branch.guards_replies)
    # A reply that a hook changed may have come from any of the requests, so it gets what they all had.
    lists = [tools for given, tools in sent if given == reply][:1] or [tools for _, tools in sent]
    chosen = [{tool.name for tool in tools} for tools in lists if tools is not request.tools]
    return Answer(branch.messages[-1], set.intersection(*chosen) if chosen else None)


async def _ask(branch: Branch, ctx: Context, request: ModelRequest) -> ModelReply:
    """Make one call, with its retries and its fallback, and record it."""
    turn, step = branch.turn, branch.step
    turn.draft.raise_if_incomplete()
    _check_budget(turn)
    if chooses_model(step.model) or chooses_model(step.fallback):
        step = copy.copy(step)
        step.model, step.fallback = [await _chosen(branch, ctx, each) for each in (step.model, step.fallback)]
    started = turn.elapsed_ms()
    try:
        result = await turn.io.call_model(branch.path, step, request, partial(_retract, branch, request))
    except asyncio.CancelledError as cancellation:
        # Flow code may have set a timeout and will carry on, and then replay must make the same call.
        if branch.lease.is_open and (branch.path or branch.hooks.around_model):
            name = step.model if isinstance(step.model, str) else getattr(step.model, "name", "")
            _record(branch, request, started, name, Usage(), (), cancellation)
        raise
    branch.lease.check()
    reply = result.reply_or_error
    failure = reply if isinstance(reply, Exception) else None
    _record(branch, request, started, result.model, result.usage, result.retries, failure)
    for error in result.unexpected_errors:
        turn.draft.record_exception("A model raised, and the fallback was asked", error)
    if isinstance(reply, Exception):
        raise reply
    return reply if reply.usage is result.usage else replace(reply, usage=result.usage)


def _record(
    branch: Branch,
    request: ModelRequest,
    started: float,
    model: str,
    usage: Usage,
    retries: tuple[str, ...],
    error: BaseException | None,
) -> None:
    turn = branch.turn
    turn.draft.model_calls.append(
        ModelCall(
            step=branch.step.name,
            branch=branch.path,
            model=model,
            prompt=turn.draft.remember_prompt(replace_surrogates(request.prompt)),
            params=_without_secrets(dict(request.params)) if request.params else None,
            usage=usage,
            started_ms=started,
            latency_ms=turn.elapsed_ms(started),
            retries=retries,
            error=None if error is None else Failure.of(error),
        )
    )


async def _chosen(branch: Branch, ctx: Context, choice: Any) -> Any:
    if not chooses_model(choice):
        return choice
    if not (model := await call_on_loop(choice, ctx)):
        raise branch.flow_error(
            "the function that chooses its model returned none. Return a name or a Model."
        )
    validate_model(model, f'What the model function of step "{branch.step.name}" returned')
    return model


def _retract(branch: Branch, request: ModelRequest) -> None:
    if request.on_text and branch.turn.stream and not branch.path:
        branch.turn.stream.retract(branch.reply_text())


def _add_answer(
    branch: Branch, reply: ModelReply, history: Sequence[Message], author: str, **fields: bool
) -> Message:
    branch.add_message(
        "assistant",
        replace_surrogates(reply.text),
        author,
        calls=_normalize_calls(branch, reply.calls, history),
        provider_data=to_json_value(reply.provider_data, "provider_data"),
        **fields,
    )
    return branch.messages[-1]


def _check_budget(turn: Turn) -> None:
    turn.allowance.take_model_call(turn.limits)
    if budget := turn.flow.budget:
        spent = Usage.total([turn.draft.head.usage, *[call.usage for call in turn.draft.model_calls]])
        if budget.tokens is not None and spent.total_tokens >= budget.tokens:
            raise BudgetExceeded(f"The session has used {spent.total_tokens} of its {budget.tokens} tokens.")
        if budget.cost is not None and spent.cost is None:
            raise BudgetExceeded("The session has a cost budget, and its model's price is unknown.")
        if budget.cost is not None and spent.cost is not None and spent.cost >= budget.cost:
            raise BudgetExceeded(f"The session has spent ${spent.cost:g} of its ${budget.cost:g}.")


def _withdrew_an_effect(draft: Draft) -> bool:
    """Whether the model may be about to say "nothing was submitted", which only the commit makes certain."""
    return any(a.kind == "effect" and not a.open for a in draft.actions.changed_since(draft.revision))


def _without_secrets(params: Any) -> Any:
    if isinstance(params, dict):
        return {str(key): _without_secrets(v) for key, v in params.items() if not names_a_secret(str(key))}
    try:
        return to_json_value(params, "params")
    except InvalidInput:
        return f"<{type(params).__name__}>"


def _normalize_calls(branch: Branch, calls: Sequence[Call], history: Sequence[Message]) -> tuple[Call, ...]:
    """The calls as they are stored: with arguments that JSON can hold, and each with an id of its own."""
    if not calls:
        return ()
    used = (
        {message.call_id for message in (*history, *branch.messages)} if any(c.id for c in calls) else set()
    )
    stored = []
    for index, call in enumerate(calls):
        try:
            args = to_json_value(
                {} if call.args is None else call.args, "arguments", branch.turn.limits.json_depth
            )
        except InvalidInput as error:
            args = f"({error})"
        place = f"{branch.turn.draft.revision}_{branch.path.replace('.', '-')}_{len(branch.messages)}_{index}"
        call_id = replace_surrogates(call.id) if call.id and call.id not in used else f"call_{place}"
        used.add(call_id)
        stored.append(
            Call(
                name=replace_surrogates(call.name),
                args=args,
                id=call_id,
                provider_data=to_json_value(call.provider_data, "provider_data"),
            )
        )
    return tuple(stored)
