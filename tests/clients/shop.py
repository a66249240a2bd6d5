"""A shop that notes what its model heard and what its effect did, and can be held still in either."""

import asyncio

from picoflow import Approval, Flow, Retry, hand_over, say
from picoflow.models import ModelReply
from picoflow.testing import call

LONG_NUMBER = 9007199254740993


class Shop:
    """A message is a word and an item, such as "buy lamp". The model makes the call that the word names."""

    name = "clerk"

    def __init__(self, declare=None, **options):
        self.heard, self.bought = [], []
        self.in_model = self.in_effect = None
        """A gate that holds the next reply after its first word, and one that holds the next purchase."""
        self.failures = self.outcome_failures = 0
        self.flow = flow = Flow("shop", model=self, **options)
        desk = flow.step("desk")
        flow.on_message(lambda ctx, text: text.replace("hunter2", "[masked]"))
        desk.tool(name="audit")(lambda ctx, item: "INTERNAL")
        desk.tool(name="quote")(lambda ctx, item: say("It is 5.", data={"price": 5}))
        desk.tool(name="person")(lambda ctx, item: hand_over("One moment."))

        @desk.tool(visible=True)
        def find(ctx, item: str):
            if item == "nothing":
                raise Retry("INTERNAL refusal")
            ctx.emit({"item": item})
            if item == "trouble":
                raise ValueError("INTERNAL error")
            return "INTERNAL result"

        async def buy(ctx, item: str, count: int = 1, account: int = LONG_NUMBER):
            self.bought.append((item, count, account))
            if gate := self._take("in_effect"):
                await asyncio.wait_for(gate.passing(), 20)

        def told(ctx, outcome):
            if self.outcome_failures:
                self.outcome_failures -= 1
                raise ValueError("INTERNAL")
            return say(f"The purchase {outcome.status}.")

        for name, approval in {
            "buy": Approval(editable=["count", "account"], summary=lambda item, **_: f"Buy the {item}?"),
            "order": Approval(editable=["count"], in_chat=True),
            "import": Approval(role="supervisor"),
            "grab": None,
        }.items():
            desk.effect(name=name, approval=approval, depends_on=None)(buy).on_outcome(told)
        if declare:
            declare(flow)

    def _take(self, name):
        gate = getattr(self, name)
        setattr(self, name, None)
        return gate

    def _fail_if_asked(self):
        if self.failures:
            self.failures -= 1
            raise ValueError("INTERNAL")

    async def reply(self, request):
        if not request.messages:
            self._fail_if_asked()
            return ModelReply(text="Welcome.")
        last, tools = request.messages[-1], {tool.name: tool for tool in request.tools}
        if last.role != "user":
            last = next(each for each in reversed(request.messages) if each.role != "notice")
        if last.role != "user":
            return ModelReply(text="Noted.")
        self.heard.append([each.content for each in request.messages if each.role == "user"])
        word, _, item = last.content.partition(" ")
        if word == "yes" and (record := tools.get("record_confirmation")):
            approval_id = record.parameters["properties"]["approval_id"]["enum"][0]
            return ModelReply(calls=[call("record_confirmation", approval_id=approval_id, agreed=True)])
        if word in tools:
            return ModelReply(calls=[call(word, item=item)])
        text, on_text = f"Reply {len(self.heard)}.", request.on_text or (lambda piece: None)
        on_text("Reply")
        if gate := self._take("in_model"):
            await asyncio.wait_for(gate.passing(), 20)
        self._fail_if_asked()
        on_text(text.removeprefix("Reply"))
        return ModelReply(text=text)
