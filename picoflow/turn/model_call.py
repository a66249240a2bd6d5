"""One call of a step's model, within the turn's limits and the session's budget."""

from collections.abc import Sequence
from typing import Any

from picoflow.document.draft import Draft
from picoflow.document.failure import Failure
from picoflow.document.frozen import frozen
from picoflow.document.journal import ModelCall
from picoflow.document.json_values import names_a_secret, replace_surrogates, to_json_value
from picoflow.document.records import Call, Message, Usage
from picoflow.errors import BudgetExceeded, InvalidInput
from picoflow.models.protocol import ModelRequest
from picoflow.turn.branch import Branch, Turn


async def call_model(branch: Branch, prompt: str, messages: Sequence[Message]) -> Message:
    """Call the model, record the call, and return its answer, which is added to the branch's memory."""
    turn, step = branch.turn, branch.step
    branch.lease.check()
    turn.draft.raise_if_incomplete()
    _check_budget(turn)
    needs_validation = step.output is not None or bool(step.reply_hooks)
    stream = None if branch.path or needs_validation or _withdrew_an_effect(turn.draft) else turn.stream
    request = ModelRequest(
        **vars(turn.identity),
        step=step.name,
        prompt=prompt,
        messages=messages,
        tools=step.specs if turn.draft.head.status == "running" else (),
        output=frozen(step.output_schema),
        params={name: frozen(value) for name, value in step.params.items()},
        on_text=stream.text_callback(branch.reply_text()) if stream else None,
    )
    started = turn.elapsed_ms()
    result = await turn.io.call_model(
        branch.path, step, request, lambda: stream.retract(branch.reply_text()) if stream else None
    )
    branch.lease.check()
    reply = result.reply_or_error
    turn.draft.model_calls.append(
        ModelCall(
            step=step.name,
            branch=branch.path,
            model=result.model,
            prompt=turn.draft.remember_prompt(prompt),
            params=_without_secrets(step.params) if step.params else None,
            usage=result.usage,
            started_ms=started,
            latency_ms=turn.elapsed_ms(started),
            retries=result.retries,
            error=Failure.of(reply) if isinstance(reply, Exception) else None,
        )
    )
    for error in result.unexpected_errors:
        turn.draft.record_exception("A model raised, and the fallback was asked", error)
    if isinstance(reply, Exception):
        raise reply
    branch.add_message(
        "assistant",
        replace_surrogates(reply.text),
        "model",
        calls=_normalize_calls(branch, reply.calls, messages),
        provider_data=to_json_value(reply.provider_data, "provider_data"),
        internal=needs_validation,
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
