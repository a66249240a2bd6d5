"""A help desk with timers, handover, merged messages, rewind, a sub-flow and a profile.

A message is a word and an argument, such as "remind Zelda". Its model makes the call that the word names.
Whatever is secret is in a field named `pin` or `nickname`.
"""

from datetime import timedelta

from pydantic import BaseModel

from picoflow import Approval, Flow, finish, goto, hand_over, say
from picoflow.testing import FunctionModel, call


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
