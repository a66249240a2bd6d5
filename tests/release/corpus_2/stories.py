"""Each session of the corpus: how it was left open, and what must still be possible with it.

All the sessions are in one store. A test calls every `carry_on`, lets some hours pass and a worker do what is
due, and calls every `after_work`.
"""

from contextlib import suppress

import pytest

from picoflow import Actor, Attachment, Engine, PicoflowError, RewindRefused, TurnFailed
from picoflow.sessions.copies import save_copy
from tests.release import corpus
from tests.release.corpus_2.app import FLOWS, PHOTO

ANN = Actor("ann", tenant="acme")
KIM, LEE = (Actor(name, roles=["supervisor"], tenant="acme") for name in ("kim", "lee"))
ALEX = Actor("alex", roles=["florist"], tenant="acme")
OPERATOR = Actor("op", roles=["operator"], tenant="acme")
SCAN = Attachment.from_bytes(bytes(310_000), media_type="application/pdf")
"""It is large enough to have MongoDB seal its commit, and cut it into two parts."""


class Story:
    """One session, whose id is its class's name. Its `record` is given a `Recording`."""

    flow = "garden"

    def __init__(self, engine):
        self.engine, self.id = engine, type(self).__name__.lower()

    async def carry_on(self):
        """Do and check what needs no worker."""

    async def after_work(self):
        """Check what the worker has done."""

    async def say(self, text, **options):
        options = {"session_id": self.id, "owner": "ann", "tenant": "acme", **options}
        return await self.engine.run(self.flow, text, **options)

    async def session(self):
        return await self.engine.get(self.id)

    async def last_said(self):
        return (await self.session()).transcript[-1].content

    async def is_found(self, **filters):
        return self.id in [each.id for each in await self.engine.sessions(**filters)]

    async def waiting_for(self, actor):
        (approval,) = [each for each in await self.engine.approvals(by=actor) if each.session_id == self.id]
        return approval


class Confirming(Story):
    async def record(self, recording):
        await self.say("add 4111")
        await self.say("show private")
        (approval,) = (await self.say("order fern")).approvals
        await self.say(f"yes {approval.id}")
        await self.say("order moss")

    async def carry_on(self):
        approval = await self.waiting_for(ANN)
        assert (approval.summary, (await self.session()).state["items"]) == ("Order moss?", ["[card]"])
        assert (await self.say(f"yes {approval.id}")).text == "sold moss"


class Countersigned(Story):
    async def record(self, recording):
        (approval,) = (await self.say("refund rake")).approvals
        await self.engine.decide(self.id, approval.id, "approve", by=KIM)

    async def carry_on(self):
        approval = await self.waiting_for(LEE)
        with pytest.raises(PicoflowError, match="already"):
            await self.engine.decide(self.id, approval.id, "approve", by=KIM)
        assert (await self.engine.decide(self.id, approval.id, "approve", by=LEE)).text == "sold rake"


class Unknown(Story):
    async def record(self, recording):
        await self.say("buy lost")
        with suppress(TurnFailed):
            await self.say("fail")

    async def carry_on(self):
        assert await self.is_found(needs_operator=True) and await self.is_found(last_turn_failed=True)
        (action,) = (await self.session()).actions
        reply = await self.engine.resolve(self.id, action.id, "succeeded", by=KIM, result="sold after all")
        assert reply.text == "sold after all" and not await self.is_found(needs_operator=True)


class Handed(Story):
    async def record(self, recording):
        await self.engine.take_over((await self.say("hello")).session_id, by=OPERATOR)
        await self.engine.hand_back(self.id, by=OPERATOR, note="Nothing was wrong.")
        await self.say("person florist")
        await self.engine.take_over(self.id, by=ALEX)
        await self.say("is anyone there")
        await self.engine.post(self.id, "Alex here.", by=ALEX)
        await self.engine.send(self.id, "remind", "while away")

    async def carry_on(self):
        assert await self.is_found(handed_over=True) and (await self.say("thanks")).text == ""
        await self.engine.hand_back(self.id, by=ALEX)
        assert (await self.say("bye")).text == "heard thanks, bye"

    async def after_work(self):
        assert (await self.session()).transcript[-1].data == "while away"


class Rewound(Story):
    async def record(self, recording):
        kept = await self.say("add pot")
        await self.say("buy hose")
        await self.say("add mistake")
        await self.engine.rewind(self.id, kept.revision, by=KIM, force=True)

    async def carry_on(self):
        assert (await self.say("next")).text == "heard add pot, next"
        assert (await self.session()).state["items"] == ["pot"]
        with pytest.raises(RewindRefused, match="buy"):
            await self.engine.rewind(self.id, 1)


class Restarted(Story):
    async def record(self, recording):
        await self.say("add pot")
        await self.engine.rewind(self.id, 1)

    async def carry_on(self):
        assert (await self.say("hello")).text == "heard hello"
        assert [visit.step for visit in (await self.session()).sequence] == ["desk", "desk"]


class Imported(Story):
    history = (
        {"role": "user", "content": "buy bulbs"},
        {
            "role": "assistant",
            "tool_calls": [
                {
                    "id": "c1",
                    "type": "function",
                    "function": {"name": "buy", "arguments": '{"item": "bulbs"}'},
                }
            ],
        },
        {"role": "tool", "tool_call_id": "c1", "content": "sold bulbs"},
        {"role": "assistant", "content": "They are yours."},
    )

    async def record(self, recording):
        await self.say("when", history=list(self.history))

    async def carry_on(self):
        assert (await self.say("where", history=list(self.history))).text == "heard when, where"
        with pytest.raises(PicoflowError, match="history"):
            await self.say("who", history=[{"role": "user", "content": "another"}])


class Nested(Story):
    async def record(self, recording):
        for text in (
            "enter now",
            "name ann",
            "text_code 1",
            "code 1",
            "enter again",
            "name bo",
            "text_code 2",
        ):
            await self.say(text)

    async def carry_on(self):
        session = await self.session()
        stack = [(entry.name, entry.left) for entry in session.subflows]
        assert ("login.pin", True) in stack and stack[-2:] == [("login", False), ("login.pin", False)]
        for approval in session.approvals:
            await self.engine.decide(self.id, approval.id, "approve", by=ANN)
        reply = await self.say("code 2")
        assert (reply.step, reply.text.splitlines()[-1]) == ("desk", "Signed in as bo 2")
        assert ((await self.session()).subflows, (await self.session()).timers) == ([], [])


class Served(Story):
    flow = "depot"

    async def record(self, recording):
        await self.say("stock soil")
        await self.say("reserve soil")

    async def carry_on(self):
        reply = await self.engine.decide(self.id, (await self.waiting_for(ANN)).id, "approve", by=ANN)
        assert [action.result for action in reply.actions] == ["reserve soil: done"]
        assert sum('"reserve"' in text for text in _stored_texts(await self.session())) == 1


def _stored_texts(session):
    return [text for entry in session.journal for text in (entry.prompts or {}).values()]


class Sealed(Story):
    async def record(self, recording):
        await self.say("buy seeds", request_id="first", attachments=[PHOTO])
        for _ in range(2):
            await self.engine.cancel(self.id, reason="wait")
        for number in range(6):
            await self.say(f"add {number}")
        await self.engine.cancel(self.id, reason="wait again")
        await self.say("the scan", attachments=[SCAN])
        await self.say("show pot")
        await self.say("receipts please")
        await self.say("order trowel", request_id="last")

    async def carry_on(self):
        before = await self.session()
        first = await self.say("buy seeds", request_id="first", attachments=[PHOTO])
        assert (first.text, first.actions) == ("sold seeds", before.actions[:1])
        assert (await self.say("order trowel", request_id="last")).approvals == before.approvals
        assert await self.session() == before
        await self.say("buy twine", attachments=[PHOTO])
        await self.say("add 6")
        assert (await self.say("receipts please")).text == "sold seeds, sold twine\n\nOrder trowel?"
        after = await self.session()
        assert len({action.idempotency_key for action in after.actions}) == 3
        assert [file for each in after.messages for file in each.attachments] == [PHOTO, SCAN, PHOTO, PHOTO]
        stored = "".join((await self.engine.store.load(self.id)).rows)
        assert (stored.count(PHOTO.data), stored.count("Rule 3 ")) == (1, 1)


class Paused(Story):
    """It is the session of this id in format 1's corpus, after one more turn."""

    flow = "corpus"

    async def record(self, recording):
        await self.say("consider more")

    async def carry_on(self):
        before, photo = await self.session(), Attachment.from_bytes(b"x", media_type="image/png")
        assert (before.at(1).schema_version, before.schema_version) == (1, 2)
        assert (await self.say("pick tea 😀", request_id="first", attachments=[photo])).revision == 2
        approval = await self.waiting_for(corpus.REVIEWER)
        assert (await self.engine.decide(self.id, approval.id, "approve", by=KIM)).text == "bought tea"


class Parked(Story):
    async def record(self, recording):
        await self.say("timer ring")
        with suppress(TurnFailed):
            await self.say("wrap vase")
        for _ in range(3):
            recording.clock.advance(hours=1)
            await self.engine.work()

    async def carry_on(self):
        session = await self.session()
        assert await self.is_found(needs_operator=True) and session.timers[0].parked
        await self.say("mend bell")
        assert (
            await self.engine.resolve(self.id, session.actions[0].id, "redeliver", by=KIM)
        ).text == "Ding."
        await self.engine.resolve(self.id, session.timers[0].id, "redeliver", by=KIM)

    async def after_work(self):
        assert [each.content for each in (await self.session()).transcript].count("Ding.") == 2


class Timed(Story):
    async def record(self, recording):
        await self.say("timer again")
        await self.say("nudge rose")
        recording.clock.advance(hours=1)
        recording.crash_before("timer", after=2)
        await self.engine.work()
        await recording.restart()
        await self.say("nudge lily")

    async def after_work(self):
        session = await self.session()
        assert (session.transcript[-1].data, session.timers) == ({"$a.b": "lily"}, [])


class Claimed(Story):
    async def record(self, recording):
        recording.crash_before("outcome")
        await self.say("ship shed")

    async def after_work(self):
        assert await self.last_said() == "found shed"


class Undelivered(Story):
    async def record(self, recording):
        recording.crash_before("delivery")
        await self.say("buy gravel")

    async def after_work(self):
        assert await self.last_said() == "sold gravel"


class Forked(Story):
    async def record(self, recording):
        async with Engine(FLOWS, clock=recording.clock) as elsewhere:
            for text in ("nudge ivy", "refund spade", "timer remind"):
                await elsewhere.run(self.flow, text, session_id="original", owner="ann", tenant="acme")
            original = await elsewhere.get("original")
        await save_copy(recording, original, "fork", self.id, recording.clock())

    async def carry_on(self):
        assert (await self.say("hello")).text == "heard timer remind, hello"

    async def after_work(self):
        session = await self.session()
        assert (session.origin.session_id, session.transcript[-1].author) == ("original", "model")
        assert not session.actions[0].open


class Merging(Story):
    flow = "chat"

    async def record(self, recording):
        await self.say("hello")
        with suppress(TurnFailed):
            await self.say("fail")
        await self.say("enter now")
        for text in ("pass", "sorry"):
            recording.crash_before("answer")
            await self.say(text, request_id=text)
            await recording.restart()
        recording.clock.advance(minutes=30)
        recording.crash_before("answer")
        await self.engine.work()

    async def after_work(self):
        session = await self.session()
        assert session.unanswered is None and "Never mind." in [each.content for each in session.transcript]
        replies = [await self.say(text, request_id=text) for text in ("pass", "sorry")]
        assert [reply.text for reply in replies] == ["Never mind."] * 2


class Remembering(Story):
    async def record(self, recording):
        await self.say("prefer oak")
        recording.crash_before("profile")
        await self.say("prefer ash")

    async def carry_on(self):
        assert await self.engine.profile("ann", "acme") == {"plant": "oak", "visits": 1}

    async def after_work(self):
        assert await self.engine.profile("ann", "acme") == {"plant": "ash", "visits": 2}
        await self.say("prefer elm")
        assert await self.engine.profile("ann", "acme") == {"plant": "elm", "visits": 3}


STORIES = Story.__subclasses__()
SOLD_IN_CARRYING_ON = ["moss", "rake", "1", "2", "twine", "tea"]
"""Every effect that runs when all the sessions carry on. None that had been claimed is among them."""
