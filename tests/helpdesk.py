"""A help desk with timers, handover, merged messages, rewind, a sub-flow and a profile.

A message is a word and an argument, such as "remind Zelda". Its model makes the call that the word names.
Whatever is secret is in a field named `pin` or `nickname`.
"""

from contextlib import suppress
from datetime import timedelta

from pydantic import BaseModel

from picoflow import Approval, Engine, Flow, TurnFailed, finish, goto, hand_over, say
from picoflow.testing import FunctionModel, call
from tests.kit import OPERATOR, Clock, Gate
from tests.over_time.kit import ALEX, started


class Case(BaseModel):
    notes: list[str] = []


class Person(BaseModel):
    nickname: str = ""
    language: str = "en"


class Check(BaseModel):
    pin: str = ""


class Reminder(BaseModel):
    nickname: str


def _clerk(request):
    if not request.messages:
        return "Welcome."
    last, tools = request.messages[-1], {tool.name for tool in request.tools}
    if last.role != "user":
        return "Noted."
    word, _, what = last.content.partition(" ")
    return call(word, what=what) if word in tools else f"You said {last.content}"


def _identify():
    flow = Flow("identify", state=Check, model=FunctionModel(_clerk), sensitive=["pin"])
    ask = flow.step("ask")
    flow.on_event("hurry")(lambda ctx, data: say("Hurry."))

    @ask.tool
    def pin(ctx, what: str):
        ctx.state.pin = what[::-1]  # Only the state has this value under its name.
        ctx.schedule("hurry", after=timedelta(hours=9), data={"pin": what.upper()})

    @ask.tool(pure=True)
    def done(ctx, what: str):
        return finish("Thanks.", Check(pin=ctx.state.pin))

    return flow


def helpdesk(name="helpdesk", during=None, **options):
    options = {"on_busy": "merge", "rewindable": True, "sensitive": ["nickname"]} | options
    flow = Flow(name, state=Case, profile=Person, model=FunctionModel(_clerk), **options)
    desk = flow.step("desk")
    verify = flow.subflow("verify", _identify())
    desk.tool(name="verify", pure=True)(lambda ctx, what: goto(verify))
    desk.tool(name="human", pure=True)(lambda ctx, what: hand_over("One moment.", role=what or "agent"))
    desk.tool(name="note", pure=True)(lambda ctx, what: ctx.state.notes.append(what))
    desk.tool(name="language", pure=True)(lambda ctx, what: say(f"You speak {ctx.profile.language}."))
    ship = desk.effect(name="ship", depends_on=None)(lambda ctx, what: "OK")
    desk.effect(name="wrap", depends_on=None, approval=Approval())(lambda ctx, what: "OK")

    @flow.on_message
    def screen(ctx, text):
        return say(f"Not for {text[7:]}.", {"nickname": text[7:]}) if text.startswith("refuse ") else None

    @desk.tool
    async def slow(ctx, what: str):
        if what == "trouble":
            raise ValueError("trouble")
        await during(ctx)

    @desk.tool
    def call_me(ctx, what: str):
        ctx.profile.nickname = what[::-1]

    @desk.tool
    def remind(ctx, what: str):
        ctx.schedule("remind", after=timedelta(hours=1), data=Reminder(nickname=what[::-1]))

    @desk.tool(pure=True)
    def greet_later(ctx, what: str):
        ctx.schedule("nudge", after=timedelta(hours=1), key=f"greet_{ctx.profile.nickname}")

    @desk.tool(pure=True)
    def later(ctx, what: str):
        event, _, seconds = what.partition(" ")
        ctx.schedule(event, after=timedelta(seconds=int(seconds or 0)), unless_user_writes=event == "nudge")

    @flow.on_event("remind")
    def reminded(ctx, data: Reminder):
        return say(f"Hello {data.nickname}.")

    flow.on_event("nudge")(lambda ctx, data: say("Still there?"))
    flow.on_event("reorder")(lambda ctx, data: ctx.propose(ship, what="more") and None)
    flow.on_event("broken")(lambda ctx, data: 1 / 0)
    return flow


flow = helpdesk()


async def use_everything():
    """Return one session that has used every feature, and still has timers, a sub-flow and a handover."""
    clock, gate = Clock(), Gate()
    async with Engine([helpdesk(during=lambda ctx: gate.passing())], clock=clock) as engine:

        async def write(*texts):
            for text in texts:
                reply = await engine.run("helpdesk", text, session_id="s", owner="ann")
            return reply

        async def wait(hours):
            for _ in range(hours):
                clock.advance(hours=1)
                await engine.work()

        await write("call_me adleZ", "language", "greet_later", "remind nitneuQ", "later reorder 60")
        await wait(1)
        await write("later nudge 60", "refuse Xavier", "later broken")
        await wait(3)
        [parked] = (await engine.get("s")).timers
        await engine.resolve("s", parked.id, "failed", by=OPERATOR, note="For Zelda")
        slow = await started(write("slow"), gate)
        before = await write("sorry")
        await slow
        with suppress(TurnFailed):
            await write("slow trouble")
        await write("note a mistake")
        await engine.rewind("s", before.revision, by=OPERATOR)
        await write("ship it")
        await engine.rewind("s", before.revision, by=OPERATOR, force=True)
        await write("verify", "pin acirsu", "done", "wrap it", "human")
        await engine.take_over("s", by=ALEX)
        await write("Anyone?")
        await engine.post("s", "Hello Zelda.", by=ALEX)
        await engine.hand_back("s", by=ALEX, note='Call\nZelda on "+44 20 7946 0958".')
        await write("remind adnaloY", "verify", "pin nimsaj")
        await engine.take_over("s", by=OPERATOR)
        return await engine.get("s")
