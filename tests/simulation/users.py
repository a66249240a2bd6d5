"""What users and their other systems do, and what they may conclude from an engine's answer."""

import asyncio
import itertools
from collections import Counter
from dataclasses import dataclass

from picoflow import Actor, Attachment
from picoflow.errors import (
    IncompatibleSession,
    RequestInProgress,
    SessionConflict,
    SessionEnded,
    StoreUnavailable,
    TurnFailed,
)
from picoflow.events import Failed
from picoflow.search import profile_id
from tests.simulation.call import NoAnswer
from tests.simulation.process import START
from tests.simulation.record import HISTORY

DEEDS = [
    *["free", "keyed", "keyed", "blind", "book", "book", "book", "pair", "ask", "ask", "look"],
    *["prefer", "prefer", "change", "enter", "done", "human", "speak", "withdraw", "fail"],
]
"""What a message, an event or a timer can ask for."""
VERBS = [
    *DEEDS,
    *["chat", "chat", "direct", "card", "weigh", "unschedule", "later", "later", "later", "later"],
    *["note", "choke", "refuse", "steer", "secret", "dawdle"],
]
PHOTO = Attachment(media_type="image/png", data="cGhvdG8=")
WORTH_REPEATING = (NoAnswer, StoreUnavailable, RequestInProgress, SessionConflict, IncompatibleSession)


@dataclass(frozen=True)
class Chat:
    id: str
    flow: str
    owner: str
    tenant: str | None
    has_history: bool = False

    def actor(self, name, *roles):
        return Actor(name, roles=roles, tenant=self.tenant)


class Users:
    """They have a few chats open. They choose what to do by looking at the ledger, which is no operation."""

    def __init__(self, world):
        self._world, self._random, self._numbers = world, world.random, itertools.count(1)
        self._tries = Counter()
        # Each episode dwells on a few verbs, so that long chains of the same capabilities form.
        self._verbs = VERBS + self._random.sample(VERBS, 3) * 10
        self.chats = [self._new_chat() for _ in range(self._random.choice([2, 4, 6]))]

    def _new_chat(self):
        pick = self._random.choice
        owner, tenant = pick([("ann", None), ("ann", None), ("ann", "acme"), ("bob", None)])
        flow, has_history = pick(["queue", "merge"]), self._random.random() < 0.1
        return Chat(f"s{next(self._numbers)}", flow, owner, tenant, has_history)

    def pick_chat(self):
        """Return a chat and its record, if it has one. One that is over or long is soon replaced."""
        place = self._random.randrange(len(self.chats))
        record = self._world.ledger.sessions.get(self.chats[place].id)
        is_over = record and (record.head.status != "running" or record.head.revision > 50)
        if is_over and self._random.random() < 0.4:
            self.chats[place], record = self._new_chat(), None
        return self.chats[place], record

    async def write_to(self, session_id, verb):
        for chat in [each for each in self.chats if each.id == session_id]:
            await self.write(chat, self._world.ledger.sessions.get(session_id), verb)

    async def write(self, chat, record, verb=None):
        pick, chance = self._random.choice, self._random.random
        if verb is None:
            is_asked = record and record.asked_on_screen() and chance() < 0.7
            verb = pick(["yes", "yes", "yes", "no"] if is_asked else self._verbs)
        if verb == "later":
            verb = f"later:{pick([*DEEDS, 'fail', 'fail', 'fail'])}"
        tag = f"#{next(self._numbers)}"
        text = f"{verb} {pick(['fri', 'fri', 'fri', 'mon'])} {tag}"
        options = {"session_id": chat.id, "owner": chat.owner, "tenant": chat.tenant}
        if chat.has_history and not record:
            options["history"] = HISTORY
        if chance() < 0.03:
            options["attachments"] = [PHOTO]
        if record and chance() < 0.05 and not self._world.is_calm:
            options["expected_revision"] = record.head.revision
        if verb != "choke" and chance() < 0.1:  # With no request id, it is not safe to send again.
            await self._send_message(chat, text, options)
        else:
            await self._insist(lambda: self._send_message(chat, text, options | {"request_id": tag}))
        if verb == "ask" and chance() < 0.5:
            await asyncio.sleep(chance() * 0.2)
            await self.write_to(chat.id, "yes")

    async def _insist(self, send):
        """Send a request again, as a rule, if it had no answer. Some are sent twice at once."""
        if self._world.strikes("request sent twice", 0.05):
            self._world.spawn(send())
        for _ in range(3):
            try:
                return await send()
            except (*WORTH_REPEATING, TurnFailed) as error:
                if self._random.random() < (0.8 if isinstance(error, TurnFailed) else 0.25):
                    raise
            await asyncio.sleep(self._random.random() * 2)
        return await send()

    async def _send_message(self, chat, text, options):
        world, (verb, _, tag) = self._world, text.split()
        how = {"through": _last_event} if self._random.random() < 0.15 else {}
        self._tries[tag] += 1

        def fates():
            records = world.ledger.records_of(chat.id)
            found = [(each.messages.fates.get(tag), each.is_deleted) for each in records]
            return {fate for fate, is_deleted in found if not (fate == "waiting" and is_deleted)}

        try:
            intent = tag if verb == "yes" else None
            await world.call("stream" if how else "run", chat.flow, text, intent=intent, **how, **options)
        except (TurnFailed, SessionEnded):
            assert self._tries[tag] > 1 or "waiting" not in fates(), f"{tag} failed, and will be answered"
            raise
        assert fates() & {"answered", "with a person"}, f"{tag} was acknowledged, and is not answered"

    async def correct_at_once(self, chat, record):
        first = self._world.spawn(self.write(chat, record))
        await asyncio.sleep(self._random.random() * self._world.model_seconds)
        await self.write(chat, record)
        await first

    async def let_the_flow_speak(self, chat, record):
        await self._world.call("run", chat.flow, session_id=chat.id, owner=chat.owner, tenant=chat.tenant)

    async def send_event(self, chat, record):
        tag, world = f"#{next(self._numbers)}", self._world
        data = [self._random.choice(DEEDS), "fri", tag, START.replace(hour=0).isoformat()]

        async def send():
            await world.call("send", chat.id, "due", data, request_id=tag)
            is_saved = any(tag in each.request_ids for each in world.ledger.records_of(chat.id))
            assert is_saved, f"event {tag} was acknowledged, and is not saved"

        await self._insist(send)

    async def stop(self, chat, record):
        world, earlier = self._world, set(record.actions)
        report = await world.call("cancel", chat.id, end=self._random.random() < 0.1)
        world.reach(f"stop: {report.open_status}")
        if not record.is_deleted:
            record.permissions.stopped |= earlier
        for action_id, status in report.effects.items():
            is_booked = action_id in world.vendor.booked
            assert is_booked or status != "already_submitted", f"a stop says that {action_id} happened"
            if status == "confirmed" and action_id in record.actions:  # A fork cannot speak for its original.
                assert not is_booked, f"a stop says that {action_id} did not happen"
                world.vendor.impossible.add(action_id)

    async def rewind(self, chat, record):
        earlier, revision = set(record.actions), self._earlier_revision(record)
        await self._world.call("rewind", chat.id, revision, force=self._random.random() < 0.5)
        if not record.is_deleted:
            record.permissions.stopped |= earlier

    async def fork(self, chat, record):
        copy = await self._world.call("fork", chat.id, self._earlier_revision(record))
        if chat in self.chats and self._random.random() < 0.5:
            self.chats[self.chats.index(chat)] = Chat(copy.id, chat.flow, chat.owner, chat.tenant)

    def _earlier_revision(self, record):
        if self._random.random() < 0.5:
            return self._random.choice(record.before_landmarks[-3:])
        return max(record.head.revision - self._random.choice([0, 1, 2, 3, 5, 8, 99]), 1)

    async def read(self, chat, record):
        revision = record.head.revision
        session = await self._world.call("get", chat.id)
        if not record.is_deleted:
            assert session.revision >= revision, "a read was stale"
            assert session.commit_id in record.commit_ids, "a read showed what was never committed"

    async def read_profile(self, chat, record):
        fields = await self._world.call("profile", chat.owner, chat.tenant) or {}
        made = self._world.ledger.profiles[profile_id(chat.owner, chat.tenant)].made
        assert fields.items() <= made.keys(), "a profile has what none of its owner's turns set"

    async def delete(self, chat, record):
        await self._world.call("delete", chat.id)
        assert record.is_deleted, "a deletion was acknowledged, and the session is still there"

    async def ask_to_be_forgotten(self, chat, record):
        sessions = self._world.ledger.sessions.values()
        theirs = [
            each for each in sessions if (each.head.owner, each.head.tenant) == (chat.owner, chat.tenant)
        ]
        await self._world.call("forget", chat.owner, chat.tenant)
        assert all(each.is_deleted for each in theirs), "an owner was forgotten, and a session is still there"


async def _last_event(stream):
    *progress, last = [event async for event in stream]
    if isinstance(last, Failed):
        raise last.error
    shown = ""
    for event in progress:
        if event.type in ("text", "restart"):
            shown = shown + event.text if event.type == "text" else event.text
    assert last.reply.text == shown, f"a stream showed {shown!r}, and ended in {last.reply.text!r}"
    return last.reply
