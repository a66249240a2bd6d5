"""How much of a memory a model is shown: windows, summaries and clearing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from picoflow.document.head import Window
from picoflow.document.json_values import as_text, replace_surrogates
from picoflow.document.records import Message
from picoflow.errors import ModelError, PicoflowError
from picoflow.exception_log import frames_of
from picoflow.flow.context import Context
from picoflow.flow.step import Step
from picoflow.turn.branch import Branch
from picoflow.turn.model_call import call_model


async def messages_for_model(branch: Branch, ctx: Context) -> list[Message]:
    """The messages for the next request, after sliding the window if it has filled."""
    messages = branch.model_messages()
    policy = next(
        filter(None, (each.flow.memories.get(branch.memory) for each in branch.scope.chain())), None
    )
    if policy and len(messages) > policy.window:
        cut = _window_start(branch, messages, policy.window)
        # The messages that are answered together stay together.
        cut = min([cut, *[at for at, each in enumerate(messages) if each in branch.turn.merged]])
        if not policy.summariser or branch.path:
            del messages[:cut]
            if not branch.path:
                branch.set_window(Window(start=messages[0].number, summary=branch.window.summary))
        elif cut and (summary := await _summarise(branch, ctx, policy.summariser, messages[:cut])):
            del messages[:cut]
            branch.set_window(Window(start=messages[0].number, summary=summary))
    if summary := branch.window.summary:
        messages.insert(
            0, Message(role="notice", author="engine", content=f"The conversation so far: {summary}")
        )
    return messages


def _window_start(branch: Branch, messages: Sequence[Message], window: int) -> int:
    """Where the window now begins: at a user's message if it can, and never inside an exchange.

    Half of it goes at once. So the next requests extend this one, and a summary is seldom rewritten.
    """
    half, draft = window // 2, branch.turn.draft
    first = len(messages) - half
    if branch.path:  # A nested step stores no window, so it must come to the same place each time.
        first = math.ceil((len(messages) - window) / half) * half
    starts = [index for index, message in enumerate(messages) if message.role == "user"]
    if starts and starts[-1] >= first:
        return next(index for index in starts if index >= first)
    if starts and messages[starts[-1]].revision >= (draft.follows or draft.revision):
        return starts[-1]  # A long turn keeps the message that it is answering.
    return next((index for index in range(first, 0, -1) if messages[index].role in ("user", "assistant")), 0)


async def _summarise(
    branch: Branch, ctx: Context, summariser: Step, messages: Sequence[Message]
) -> str | None:
    """A summary of these messages and of the last summary. If the model fails, the answer is None."""
    turn = branch.turn
    if branch.memory in turn.unsummarised:
        return None
    lines = [f"Summary of what came before: {branch.window.summary}"] if branch.window.summary else []
    for message in messages:
        calls = "".join(f" [calls {call.name} {as_text(call.args)}]" for call in message.calls)
        lines.append(f"{message.role}: {message.content}{calls}")
    child = branch.child()
    child.step, child.level = branch.scope.as_own(summariser), branch.level + 1
    try:
        answer, _ = await call_model(
            child, ctx, str(summariser.prompt), [Message(role="user", content="\n".join(lines))]
        )
        if not answer.content.strip():
            raise ModelError("The summary was empty.")
    except Exception as error:
        turn.unsummarised.add(branch.memory)
        turn.draft.head.errors += not isinstance(error, PicoflowError)
        warning = f'Memory "{branch.memory}" was not summarised: {type(error).__name__}.'
        turn.draft.log_engine_event("warning", warning, frames_of(error))
        return None
    finally:
        branch.adopt(child)
    return answer.content


@dataclass(frozen=True)
class StepMemory:
    """What an author's code gets as `ctx.memory`. `flow/context.py` describes its members."""

    _branch: Branch
    _writable: bool

    @property
    def messages(self) -> Sequence[Message]:
        return [message.model_copy(deep=True) for message in self._branch.model_messages()]

    @property
    def summary(self) -> str | None:
        return self._branch.window.summary

    def note(self, text: str) -> None:
        self._check_writable()
        self._branch.add_message("notice", replace_surrogates(text), "flow")

    def clear(self) -> None:
        self._check_writable()
        self._branch.set_window(Window(start=self._branch.turn.first_message_number))

    def _check_writable(self) -> None:
        self._branch.lease.check()
        if not self._writable:
            raise self._branch.flow_error("only flow code outside a nested step may change a memory.")
