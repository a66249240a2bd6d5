"""One line of work in a turn: the conversation itself, or a nested step."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from picoflow.actions.lifecycle import transition
from picoflow.actions.proposals import supersede_all_changed
from picoflow.document.draft import Draft
from picoflow.document.frozen import freeze_payloads
from picoflow.document.head import Window
from picoflow.document.records import Attachment, Message, Role, Visit, assistant_replies
from picoflow.errors import FlowError
from picoflow.events import Progress
from picoflow.flow.flow import Flow
from picoflow.flow.routes import Route
from picoflow.flow.step import Step
from picoflow.limits import Limits
from picoflow.models.protocol import Identity
from picoflow.turn.allowance import Allowance
from picoflow.turn.in_place import update_in_place
from picoflow.turn.io import TurnIO
from picoflow.turn.lease import Lease
from picoflow.turn.reply_stream import ReplyStream, join_texts
from picoflow.turn.typed_state import TypedState


@dataclass
class Turn:
    """What the branches of one turn share."""

    flow: Flow
    draft: Draft
    io: TurnIO
    limits: Limits
    identity: Identity
    stream: ReplyStream | None = None
    allowance: Allowance = field(default_factory=Allowance)
    moves: int = 0
    unsummarised: set[str] = field(default_factory=set)
    """The memories whose summary failed in this turn."""
    began: float = field(default_factory=time.perf_counter)

    def elapsed_ms(self, since: float = 0) -> float:
        return round((time.perf_counter() - self.began) * 1000 - since, 1)


@dataclass
class Branch:
    """A child keeps its messages and visits to itself, until its parent adopts them in request order."""

    turn: Turn
    step: Step
    states: TypedState
    messages: list[Message]
    visits: list[Visit]
    lease: Lease
    message: str | None = None
    attachments: Sequence[Attachment] = ()
    path: str = ""
    level: int = 0
    children: int = 0
    owns: set[str] = field(default_factory=set)
    """The nested steps that ran here, whose own state this branch may therefore change."""

    @property
    def memory(self) -> str:
        """A nested step sees only its input, unless it names a memory of its own."""
        return f"nested:{self.step.name}" if self.level and self.step.memory == "main" else self.step.memory

    @property
    def window(self) -> Window:
        return self.turn.draft.head.memories.get(self.memory) or Window()

    def set_window(self, window: Window) -> None:
        head = self.turn.draft.head
        head.memories = head.memories | {self.memory: window}

    def model_messages(self) -> list[Message]:
        """The messages of this step's memory that a model may see."""
        draft, memory, start = self.turn.draft, self.memory, self.window.start
        earlier = [] if memory.startswith("nested:") else draft.base.model_messages(memory, start)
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

    def update_message(self, index: int, **fields: Any) -> None:
        self.messages[index] = freeze_payloads(self.messages[index].model_copy(update=fields))

    def reply_text(self) -> str:
        return join_texts(*[message.content for message in assistant_replies(self.messages)])

    def announce(self, event: Progress) -> None:
        if self.turn.stream and not self.path:
            self.turn.stream.send(event)

    def supersede_stale_actions(self) -> None:
        """Withdraw the actions that the state has moved away from."""
        if self.turn.draft.head.requests and not self.path:
            supersede_all_changed(self.turn.draft, self.turn.flow, self.states.copy().state)

    @contextmanager
    def withdrawing_on_error(self) -> Iterator[None]:
        """If the block raises, cancel what it proposed. The turn may go on, as it does after a `Retry`."""
        draft = self.turn.draft
        known = draft.actions.action_count
        try:
            yield
        except BaseException:
            if not self.path and self.lease.is_open:
                for action in draft.actions.added_since(known):
                    if action.unclaimed:
                        transition(
                            draft, action, "cancelled", "the code that proposed it then raised an exception"
                        )
            raise

    def child(self) -> "Branch":
        self.states.check_storable()  # The child's copy is made through JSON.
        self.children += 1
        path = f"{self.path}.{self.children}".lstrip(".")
        return replace(
            self, states=self.states.copy(), messages=[], visits=[], path=path, children=0, owns=set()
        )

    def append_renumbered(self, messages: Sequence[Message]) -> None:
        self.lease.check()
        first = self.turn.draft.base.next_message_number + len(self.messages)
        self.messages += [m.model_copy(update={"number": first + i}) for i, m in enumerate(messages)]

    def adopt(self, child: "Branch") -> None:
        self.append_renumbered(child.messages)
        self.visits += child.visits

    def keep_own_states(self, child: "Branch") -> None:
        for name in child.owns:
            update_in_place(self.states.of_step(name), child.states.of_step(name))
        self.owns |= child.owns

    def check_route(self, returned: Any, by: str) -> Route | None:
        if returned is None or isinstance(returned, Route):
            return returned
        raise self.flow_error(f"{by} returned a {type(returned).__name__}. Return goto, say, finish or None.")

    def flow_error(self, text: str) -> FlowError:
        return FlowError(f'Flow "{self.turn.flow.name}", step "{self.step.name}": {text}')
