"""A workshop whose sessions get into every kind of trouble that an operator must look into.

A message is a word and an item, such as "ship lamp". Its model makes the call that the word names.
"""

from dataclasses import replace
from datetime import timedelta
from typing import Any

from pydantic import BaseModel

from picoflow import Flow, TurnFailed, goto, hand_over, say
from picoflow.document.records import Usage
from picoflow.models.protocol import ModelReply
from picoflow.testing import FunctionModel, call
from tests.kit import Clock

USAGE = Usage(input_tokens=1200, output_tokens=34, cached_tokens=1000, calls=1, cost=0.000042)


class Job(BaseModel):
    item: Any = None
    notes: list[str] = []


class Check(BaseModel):
    tried: list[str] = []


class Receipt(BaseModel):
    number: int


class Workshop:
    """The flow and its engine. While `broken` is true, outcomes and timers fail to reach the flow."""

    def __init__(self, engines, **options):
        self.broken, self.clock = False, Clock()
        self.prompts, self.shipped, self.heard = [], [], []
        self.flow = self._flow()
        self.engine = engines(self.flow, clock=self.clock, **options)

    async def say(self, session_id, *texts):
        """Send each message, whether or not its turn fails."""
        for text in texts:
            self.clock.advance(seconds=1)
            try:
                await self.engine.run("workshop", text, session_id=session_id, owner="guest")
            except TurnFailed:
                if "crash" not in text and not self.broken:
                    raise

    async def park(self, session_id, text):
        """Send a message, and fail what follows from it until that is parked."""
        self.broken = True
        await self.say(session_id, text)
        for _ in range(3):
            self.clock.advance(hours=1)
            await self.engine.work()
        self.broken = False

    def _reply(self, request):
        self.prompts.append(request.prompt)
        last = request.messages[-1]
        word, _, item = last.content.partition(" ")
        if last.role == "user" and word == "crash":
            return ValueError(f"no model for {item}")
        if last.role == "user" and word in [tool.name for tool in request.tools]:
            return ModelReply(calls=[call(word, item=item)], usage=USAGE)
        return ModelReply(text="Noted.", usage=USAGE)

    def _hear(self, ctx, news):
        if self.broken:
            raise RuntimeError("the workshop is broken")
        self.heard.append(news)
        return say("Heard.")

    def _flow(self):
        model = FunctionModel(self._reply, name="clerk")
        flow = Flow("workshop", state=Job, model=model)
        desk = flow.step("desk", prompt=lambda ctx: f"You run a workshop.\n  The item is {ctx.state.item}.")
        verify, code = Flow("verify", state=Check, model=model), Flow("code", state=Check, model=model)
        ask, digits = (
            verify.step("ask", prompt="Ask who it is."),
            code.step("digits", prompt="Ask for a code."),
        )
        for step, inner in ((ask, verify.subflow("code", code)), (desk, flow.subflow("verify", verify))):
            step.tool(name="enter")(_entering(inner))
        for step in (ask, digits):
            step.tool(name="try")(lambda ctx, item: ctx.state.tried.append(item))

        @flow.around_model
        async def house_style(ctx, request, call_next):
            return await call_next(replace(request, prompt=f"{request.prompt}\nBe brief."))

        @desk.tool
        def choose(ctx, item: str):
            ctx.state.item = int(item) if item.isdigit() else item
            ctx.state.notes.append(item)
            ctx.log.info(f"chose {item}", item=item)

        @desk.tool
        def remind(ctx, item: str):
            ctx.schedule("reminder", after=timedelta(minutes=10), key=item, data=item)

        @desk.effect(depends_on=None)
        def ship(ctx, item: str) -> Receipt:
            self.shipped.append(item)
            if item.startswith("lost"):
                raise ConnectionError(f"no answer about {item}")
            return Receipt(number=7)

        desk.tool(name="human")(lambda ctx, item: hand_over("One moment.", role="agent"))
        ship.on_outcome(lambda ctx, outcome: self._hear(ctx, outcome.status))
        flow.on_event("reminder")(lambda ctx, data: self._hear(ctx, data))
        return flow


def _entering(inner):
    return lambda ctx, item: goto(inner)
