"""A shop's counter with guards, cards, visible tools and every kind of approval, to test front ends with.

A message is a word and an item, such as "cancel lamp". Its model makes the call that the word names.
"""

from picoflow import Approval, Attachment, Flow, Retry, say
from picoflow.testing import FunctionModel, call

PHOTO = Attachment.from_bytes(b"a photo of a passport", media_type="image/png", name="passport.png")


def _clerk(request):
    if not request.messages:
        return "Welcome."
    last, tools = request.messages[-1], {tool.name: tool for tool in request.tools}
    if last.role != "user":
        return "Done." if "succeeded" in last.content else "Noted."
    word, _, item = last.content.partition(" ")
    if word in ("yes", "no") and (record := tools.get("record_confirmation")):
        approval_id = record.parameters["properties"]["approval_id"]["enum"][0]
        return call("record_confirmation", approval_id=approval_id, agreed=word == "yes")
    return call(word, item=item) if word in tools else f"You said {last.content}"


def counter(name="counter", **options):
    flow = Flow(name, model=FunctionModel(_clerk), **options)
    desk = flow.step("desk")

    @flow.on_message
    def screen(ctx, text):
        if "crash" in text:
            raise ValueError(text)
        return say("I cannot help with that.") if "forbidden" in text else text.replace("hunter2", "[masked]")

    @flow.on_reply
    def polish(ctx, text):
        return text.replace("darn", "dear")

    @desk.tool(visible=True)
    def find(ctx, item: str):
        ctx.emit({"item": item, "price": 5})
        if item == "nothing":
            raise Retry("INTERNAL refusal")
        if item == "trouble":
            raise ValueError("INTERNAL error")
        return "INTERNAL result"

    desk.tool(name="audit")(lambda ctx, item: "INTERNAL")
    desk.tool(name="photo")(lambda ctx, item: PHOTO)

    def effect(name, **rule):
        approval = Approval(summary=lambda item: f"{name.title()} the {item}?", **rule)
        return desk.effect(name=name, approval=approval, depends_on=None)(lambda ctx, item: "OK")

    effect("cancel", in_chat=True).on_outcome(lambda ctx, outcome: ctx.emit([outcome.status]))
    effect("wrap")
    effect("refund", role="supervisor", count=2, editable=["item"])
    return flow


flow = counter()
