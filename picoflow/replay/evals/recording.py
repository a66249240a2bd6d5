"""A recorded session, cut into the turns that an eval runs again. This needs no flow."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any

from picoflow.document.change import Change
from picoflow.document.head import Head
from picoflow.document.journal import CommitRecords
from picoflow.document.records import Message
from picoflow.document.session import Session, head_after_each
from picoflow.document.snapshot import Snapshot
from picoflow.replay.evals.case import Case

TO_A_PERSON = "written while a person had the session"
NEVER_ANSWERED = "stored for merging, and not answered by the flow"
ANSWERED_WITH_NEXT = "answered together with a later one"


@dataclass(frozen=True)
class RecordedTurn:
    """A message of the user's, and all that the record has of its answer."""

    asked: Sequence[Message]
    """The message. If several were merged, the newest is last."""
    commits: Sequence[CommitRecords] = ()
    """The commits of the call that answered it. A transcript's turn has none."""
    answer: Sequence[Message] = ()
    """In a transcript, the messages between this one and the user's next."""

    @property
    def is_transcript(self) -> bool:
        return not self.commits

    @property
    def revisions(self) -> list[int]:
        return [commit.journal[0].revision for commit in self.commits]

    @property
    def failed(self) -> bool:
        """Whether the record has no sound answer, because a turn or its model failed or it was cut short."""
        turns = [commit.journal[0] for commit in self.commits if commit.journal[0].result]
        gave_up = any(
            entry.error and any(call.error and not call.discarded for call in entry.model_calls)
            for entry in turns
        )
        return bool(turns) and (gave_up or any(e.failed for e in turns) or turns[-1].result == "continuing")


class Recording:
    """One session's turns, in order, and the session as it was before and after each."""

    def __init__(self, session: Session) -> None:
        self.session, self.commits = session, session.by_commit()
        self.turns = [*_transcript_turns(self.commits[0].messages), *self._engine_turns()]

    def new_case(self, turn: RecordedTurn) -> Case:
        """Return the case of a turn, with nothing found out yet."""
        last, text = turn.asked[-1], "\n".join(message.content for message in turn.asked)
        return Case(session_id=self.session.id, revision=last.revision, number=last.number, message=text)

    def left_out(self) -> Counter[str]:
        """Count the user's messages that are not cases of their own, by the reason."""
        own = {turn.asked[-1].number for turn in self.turns}
        merged = {message.number for turn in self.turns for message in turn.asked}
        counts = Counter[str]()
        for commit in self.commits:
            for message in _from_user(commit.messages):
                if message.number in own:
                    continue
                if message.number in merged or message.revision == 1:
                    counts[ANSWERED_WITH_NEXT] += 1
                else:
                    counts[TO_A_PERSON if self.head_at(message.revision).handover else NEVER_ANSWERED] += 1
        return counts

    def other_turns(self) -> int:
        """Count the turns that asked a model and are in no case, because no user's message began them."""
        in_cases = {revision for turn in self.turns for revision in turn.revisions}
        return sum(
            entry.result not in (None, "stored")
            and bool(entry.model_calls)
            and entry.revision not in in_cases
            for entry in self.session.journal
        )

    def before(self, turn: RecordedTurn) -> Snapshot:
        """Return the session as it was just before the turn."""
        if not turn.is_transcript:
            return self.snapshot_at(turn.revisions[0] - 1)
        first = self.commits[0]
        earlier = tuple(message for message in first.messages if message.number < turn.asked[-1].number)
        return Snapshot.of(Change(self.head_at(1), [first.model_copy(update={"messages": earlier})]))

    def snapshot_at(self, revision: int) -> Snapshot:
        return Snapshot.of(Change(self.head_at(revision), self.commits[:revision]))

    def head_at(self, revision: int) -> Head:
        return Head.model_validate(self._heads[revision - 1])

    @cached_property
    def _heads(self) -> list[dict[str, Any]]:
        return list(head_after_each(self.session.journal))

    @cached_property
    def prompts(self) -> dict[str, str]:
        """Every text that the session stores by its hash."""
        return {key: text for entry in self.session.journal for key, text in (entry.prompts or {}).items()}

    def _engine_turns(self) -> Iterator[RecordedTurn]:
        following = defaultdict[int | None, list[CommitRecords]](list)
        for commit in self.commits:
            following[commit.journal[0].follows].append(commit)
        for commit in self.commits:
            entry = commit.journal[0]
            if entry.kind not in ("message", "answer") or entry.result == "stored":
                continue
            stored = (
                [self.commits[revision - 1] for revision in entry.closed.revisions] if entry.closed else []
            )
            if asked := [m for each in (*stored, commit) for m in _from_user(each.messages)]:
                call = following[entry.follows or entry.revision]
                later = [each for each in call if each.journal[0].revision > entry.revision]
                yield RecordedTurn(asked, [commit, *later])


def _transcript_turns(messages: Sequence[Message]) -> Iterator[RecordedTurn]:
    """Yield a turn for each message of the user's. Of several in a row, only the last has the answer."""
    shown = [message for message in messages if not message.hidden]
    for position, message in enumerate(shown):
        if message.role == "user":
            rest = (shown[index] for index in range(position + 1, len(shown)))
            answer = list(takewhile(lambda each: each.role != "user", rest))
            if answer or message is shown[-1]:
                yield RecordedTurn([message], answer=answer)


def _from_user(messages: Sequence[Message]) -> list[Message]:
    return [message for message in messages if message.role == "user" and not message.branch]
