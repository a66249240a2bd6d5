"""What a running turn holds: `Turn` for the whole of it, and a `Branch` for each line of work within it."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from picoflow.actions.lifecycle import transition
from picoflow.actions.proposals import requested_functions, supersede_all_changed
from picoflow.concurrency import call_on_loop
from picoflow.document import patch
from picoflow.document.draft import Draft
from picoflow.document.frozen import freeze_payloads
from picoflow.document.head import WHOLE_MEMORY, Window
from picoflow.document.records import Attachment, Message, Role, Visit, assistant_replies
from picoflow.document.tracked_state import UnusedStates
from picoflow.document.undone import is_shown_to_models
from picoflow.errors import FlowError
from picoflow.events import Progress
from picoflow.flow.flow import Flow
from picoflow.flow.hooks import FlowHooks
from picoflow.flow.routes import Route
from picoflow.flow.servers import ToolServer
from picoflow.flow.step import Step
from picoflow.limits import Limits
from picoflow.models.protocol import Identity
from picoflow.turn.allowance import Allowance
from picoflow.turn.in_place import update_in_place
from picoflow.turn.io import TurnIO
from picoflow.turn.lease import Lease
from picoflow.turn.reply_stream import ReplyStream, join_texts
from picoflow.turn.scopes import Scope
from picoflow.turn.triggers import Trigger, UserMessage, is_users_text
from picoflow.turn.typed_state import TypedState

H = TypeVar("H")


@dataclass
class Turn:
    """What the branches of one turn share."""

    flow: Flow
    """The session's own flow. A branch's may be a sub-flow of it."""
    draft: Draft
    io: TurnIO
    limits: Limits
    identity: Identity
    stream: ReplyStream | None = None
    allowance: Allowance = field(default_factory=Allowance)
    unused_states: UnusedStates = field(default_factory=dict)
    trigger: Trigger | None = None
    """As much of what began the turn as may be stored. For a message, `on_message` decides that."""
    still_shown: set[str] = field(default_factory=set)
    """The ids of the approvals whose summary was the last thing said before the turn."""
    merged: Sequence[Message] = ()
    """The messages that were stored for merging, and that this turn answers."""
    newest_merged: UserMessage | None = None
    """The last of those as it arrived, unless the turn has a message of its own."""
    merged_memory: str = ""
    """The memory in which they are shown, which is that of the step at which the turn began."""
    scopes: dict[str | None, Scope] = field(default_factory=dict)
    """The session's own flow under None, and each entry into a sub-flow under its id."""
    moves: int = 0
    """How often the turn has moved to another step."""
    unsummarised: set[str] = field(default_factory=set)
    """The memories whose summary failed in this turn."""
    tool_call_numbers: Iterator[int] = field(default_factory=itertools.count)
    """They make an id for each call of a tool by flow code, which has none from a model."""
    began: float = field(default_factory=time.perf_counter)

    @property
    def message(self) -> UserMessage | None:
        """The user's newest message, if the turn has one."""
        return self.trigger if is_users_text(self.trigger) else self.newest_merged

    @property
    def first_message_number(self) -> int:
        """The number of the first message that belongs to this turn."""
        return self.merged[0].number if self.merged else self.draft.base.next_message_number

    def elapsed_ms(self, since: float = 0) -> float:
        """Milliseconds since the turn began, or since an earlier value of this."""
        return round(((time.perf_counter() - self.began) * 1000 - since) * 10) / 10


@dataclass
class Branch:
    """One line of work in a turn, with its step, its state and the messages that it has added.

    The *root* branch is the conversation itself. Each nested step, and each child of `ctx.gather`, gets a
    child branch with a copy of the state. A child keeps its messages to itself until its parent adopts them,
    in the order in which the children were asked for, so the record does not depend on which finished first.
    """

    turn: Turn
    scope: Scope
    step: Step
    states: TypedState
    messages: list[Message]
    visits: list[Visit]
    lease: Lease
    message: str | None = None
    attachments: Sequence[Attachment] = ()
    path: str = ""
    """It is empty for the root, "2" for the root's second child, "2.1" for that one's first, and so on."""
    level: int = 0
    """How many nested steps deep this branch is."""
    child_numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))
    nested_steps_run: set[str] = field(default_factory=set)
    """The nested steps that ran here, whose own state this branch may therefore change."""
    listings: dict[ToolServer, str] = field(default_factory=dict)
    """What each MCP server has said that it offers. A branch asks each once."""
    inside_hooks: tuple[object, ...] = ()
    """The flow's hooks that are running here, or that started this branch with `ctx.run`."""

    @property
    def flow(self) -> Flow:
        return self.scope.flow

    @property
    def hooks(self) -> FlowHooks:
        return self.scope.hooks()

    def move_to(self, scope: Scope, step: str) -> None:
        """Put the conversation at a step of another scope."""
        self.scope, self.states, self.step = scope, scope.states, scope.step(step, "the session")
        self.nested_steps_run = set()

    def seen_from(self, scope: Scope) -> "Branch":
        """Return this branch as another flow's code sees it: the same messages, and that flow's state."""
        states = scope.states.copy(scope.states.dump_storable()) if self.path else scope.states
        return replace(self, scope=scope, states=states, nested_steps_run=set())

    @property
    def memory(self) -> str:
        """The name of this branch's memory. A nested step sees only its input, unless it names a memory."""
        return f"nested:{self.step.name}" if self.level and self.step.memory == "main" else self.step.memory

    @property
    def window(self) -> Window:
        return self.turn.draft.head.memories.get(self.memory, WHOLE_MEMORY)

    @property
    def guards_replies(self) -> bool:
        """Whether the model's text is kept from the user until it has been parsed or has passed a hook."""
        return bool(self.step.output is not None or self.step.reply_hooks or self.hooks.on_reply)

    def set_window(self, window: Window) -> None:
        head = self.turn.draft.head
        head.memories = head.memories | {self.memory: window}

    def model_messages(self) -> list[Message]:
        """The messages of this step's memory that a model may see."""
        draft, memory, start = self.turn.draft, self.memory, self.window.start
        earlier = [] if memory.startswith("nested:") else draft.base.model_messages(memory, start)
        if undone := draft.head.undone:
            earlier = [m for m in earlier if is_shown_to_models(m, undone)]
        if waiting := draft.base.head.unanswered:
            # Only the turn that answers them sees them, and last, since other turns may have come between.
            earlier = [m for m in earlier if not (m.role == "user" and m.revision in waiting.revisions)]
            earlier += [m for m in self.turn.merged if memory == self.turn.merged_memory and not m.hidden]
        earlier += [m for m in self.messages if m.memory == memory and not m.hidden and m.number >= start]
        return earlier

    def add_message(self, role: Role, content: str, author: str, **fields: Any) -> None:
        self.lease.check()
        base = self.turn.draft.base
        message = Message(
            role=role,
            content=content,
            author=author,
            number=base.next_message_number + len(self.messages),
            revision=base.revision + 1,
            memory=self.memory,
            branch=self.path,
            **fields,
        )
        self.messages.append(freeze_payloads(message))

    def add_card(self, card: Any) -> None:
        """Show the user a card. It belongs to the conversation even if a nested step shows it."""
        self.add_message("assistant", "", "flow", card=card, hidden=True)
        self.update_message(-1, branch="")
        if self.turn.stream:
            self.turn.stream.show_card(card)

    def update_message(self, index: int, **fields: Any) -> None:
        self.messages[index] = freeze_payloads(self.messages[index].model_copy(update=fields))

    def reply_text(self) -> str:
        """What this branch has said to the user so far."""
        return join_texts(*[message.content for message in assistant_replies(self.messages)])

    def announce(self, event: Progress) -> None:
        """Send an event to whoever is streaming. Only the root branch does."""
        if self.turn.stream and not self.path:
            self.turn.stream.send(event)

    def supersede_stale_actions(self) -> None:
        """Withdraw the actions whose `depends_on` no longer gives what it did."""
        draft = self.turn.draft
        if self.path or not draft.head.requests:
            return
        for scope in self.turn.scopes.values():
            if not any(function.depends_on for function in requested_functions(draft, scope.flow, scope.id)):
                supersede_all_changed(draft, scope.flow, None, scope.id)
                continue
            dumped, (state, requests) = scope.states.dump(), scope.last_superseded
            if requests is not draft.head.requests or not patch.same(state, dumped["state"]):
                supersede_all_changed(draft, scope.flow, scope.states.copy_of_state(dumped), scope.id)
                scope.last_superseded = dumped["state"], draft.head.requests

    @contextmanager
    def withdrawing_on_error(self) -> Iterator[None]:
        """If the block raises, undo what it proposed, confirmed or scheduled. The turn may go on after it."""
        draft = self.turn.draft
        known, asked, timers = draft.actions.action_count, draft.actions.asked_in_chat(), draft.head.timers
        try:
            yield
        except BaseException:
            if not self.path and self.lease.is_open:
                draft.head.timers = timers
                answered = filter(None, [draft.actions.get(each.action_id) for each in asked])
                confirmed = [action for action in answered if action.status == "queued"]
                for action in (*draft.actions.added_since(known), *confirmed):
                    if action.unclaimed:
                        transition(
                            draft, action, "cancelled", "the code that proposed it then raised an exception"
                        )
            raise

    def hooks_to_run(self, hooks: Sequence[H]) -> list[H]:
        """Leave out a hook that started this branch, as a guard does that asks a nested step to judge."""
        return [hook for hook in hooks if hook not in self.inside_hooks]

    async def call_hook(self, hook: Callable[..., Any], *args: Any) -> Any:
        outside, self.inside_hooks = self.inside_hooks, (*self.inside_hooks, hook)
        try:
            return await call_on_loop(hook, *args)
        finally:
            self.inside_hooks = outside

    def child(self) -> "Branch":
        dumped = self.states.dump_storable()  # The child's copy is made through JSON.
        path = f"{self.path}.{next(self.child_numbers)}".lstrip(".")
        return replace(
            self,
            states=self.states.copy(dumped),
            messages=[],
            visits=[],
            path=path,
            child_numbers=itertools.count(1),
            nested_steps_run=set(),
            listings={},
        )

    def append_renumbered(self, messages: Sequence[Message]) -> None:
        self.lease.check()
        first = self.turn.draft.base.next_message_number + len(self.messages)
        self.messages += [m.model_copy(update={"number": first + i}) for i, m in enumerate(messages)]

    def adopt(self, child: "Branch") -> None:
        """Take a finished child's messages and visits as this branch's own."""
        self.append_renumbered(child.messages)
        self.visits += child.visits

    def merge_nested_step_states(self, child: "Branch") -> None:
        """Take over a child's changes to the states of the nested steps that it ran."""
        for name in child.nested_steps_run:
            update_in_place(self.states.of_step(name), child.states.of_step(name))
        self.nested_steps_run |= child.nested_steps_run

    def check_route(self, returned: Any, by: str) -> Route | None:
        """Return what the author's function `by` returned, if that is a route or None."""
        if returned is None or isinstance(returned, Route):
            return returned
        raise self.flow_error(f"{by} returned a {type(returned).__name__}. Return goto, say, finish or None.")

    def check_text_or_route(self, returned: Any, by: str) -> str | Route | None:
        if returned is None or isinstance(returned, str | Route):
            return returned
        raise self.flow_error(f"{by} returned a {type(returned).__name__}. Return text, a route or None.")

    def flow_error(self, text: str) -> FlowError:
        return FlowError(f'Flow "{self.flow.name}", step "{self.step.name}": {text}')
