"""The flows that the corpus was made with. Every effect appends its item to the list that is `ctx.deps`."""

import sys
from datetime import timedelta

from pydantic import BaseModel

from picoflow import Approval, Attachment, Engine, Flow, finish, goto, hand_over, say
from picoflow.mcp import MCP
from picoflow.testing import FunctionModel, call
from tests.release import corpus
from tests.release.corpus_2 import server

PHOTO = Attachment.from_bytes(b"\x89PNG" * 80, media_type="image/png", name="pot.png")
RULES = " ".join(f"Rule {number} of the garden centre is to be brief and kind." for number in range(8))
HOUR = timedelta(hours=1)


class Visit(BaseModel):
    items: list[str] = []
    mended: bool = False


class Gardener(BaseModel):
    plant: str = ""
    visits: int = 0


def reply(request):
    """Call the function that the user's first word names, or else repeat what the user has just said."""
    last = request.messages[-1]
    if last.role != "user" or request.step == "summary":
        return f"{request.step} ok"
    verb, _, item = last.content.partition(" ")
    if verb == "fail":
        return OSError("down")
    if verb == "yes":
        return call("record_confirmation", approval_id=item, agreed=True)
    if verb in [tool.name for tool in request.tools]:
        return call(verb, item=item)
    return "heard " + ", ".join([each.content for each in request.messages if each.role == "user"][-2:])


def sell(ctx, item: str) -> str:
    ctx.deps.append(item)
    if item == "lost":
        raise ConnectionError("no answer")
    return f"sold {item}"


def tell(ctx, outcome):
    return say(outcome.action.result or outcome.status)


model = FunctionModel(reply)

# Two sub-flows, one inside the other

pin = Flow("pin", state=Visit, version=3)
enter = pin.step("enter", state=Visit)
pin.on_event("hurry")(lambda ctx, data: say("Hurry."))
pin.on_message(lambda ctx, text: say("Never mind.") if text == "pass" else None)
text_code = enter.effect(name="text_code", approval=Approval(), depends_on=None)(sell)


@enter.tool(pure=True)
def code(ctx, item: str):
    return finish("Right.", item)


@enter.on_enter
def ask_for_code(ctx):
    ctx.state_of(enter).items.append("asked")
    ctx.schedule("hurry", after=HOUR)


login = Flow("login", state=Visit)
who = login.step("who")
check_pin = login.subflow("pin", pin)
check_pin.on_finish(lambda ctx, data: finish("Welcome.", [*ctx.state.items, data]))


@who.tool(pure=True)
def name(ctx, item: str):
    ctx.state.items.append(item)
    return goto(check_pin)


# The garden centre

garden = Flow("garden", state=Visit, model=model, profile=Gardener, idle_ttl=timedelta(days=30))
desk = garden.step("desk", prompt=lambda ctx: f"{RULES} There are {len(ctx.state.items)} items.")
garden.memory(window=8)
sign_in = garden.subflow("login", login)
sign_in.on_finish(lambda ctx, data: say("Signed in as " + " ".join(data)))
garden.on_message(lambda ctx, text: text.replace("4111", "[card]"))
garden.on_event("remind")(lambda ctx, data: say("Water it.", data=data))

asking = Approval(in_chat=True, summary=lambda item: f"Order {item}?")
desk.effect(name="order", approval=asking, depends_on=None)(sell).on_outcome(tell)
two_people = Approval(role="supervisor", count=2)
desk.effect(name="refund", approval=two_people, depends_on=None)(sell).on_outcome(tell)
desk.effect(name="buy")(sell).on_outcome(tell)
ship = desk.effect(name="ship")(sell)
ship.reconcile(lambda ctx, item: f"found {item}")
ship.on_outcome(tell)
wrap = desk.effect(name="wrap")(sell)


@wrap.on_outcome
@garden.on_event("ring")
def once_mended(ctx, outcome_or_data):
    if not ctx.state.mended:
        raise RuntimeError("The bell is broken.")
    return say("Ding.")


@garden.on_event("again")
def again(ctx, data):
    if data:
        ctx.schedule("again", at=ctx.now() - HOUR, data=data - 1)


@desk.tool
def add(ctx, item: str):
    ctx.state.items.append(item)
    ctx.emit({"added": item})


@desk.tool
def show(ctx, item: str):
    return PHOTO


@desk.tool
def timer(ctx, item: str):
    ctx.schedule(item, after=HOUR, data=2, key=f"my {item}")


@desk.tool
def nudge(ctx, item: str):
    ctx.schedule("remind", after=HOUR, data={"$a.b": item}, unless_user_writes=True)


@desk.tool
def prefer(ctx, item: str):
    ctx.profile.plant, ctx.profile.visits = item, ctx.profile.visits + 1


@desk.tool(pure=True)
def receipts(ctx, item: str):
    return say(", ".join(action.result for action in ctx.actions if action.result))


@desk.tool
def mend(ctx, item: str):
    ctx.state.mended = True


desk.tool(name="person")(lambda ctx, item: hand_over("One moment.", role=item))
desk.tool(name="enter", pure=True)(lambda ctx, item: goto(sign_in))


@garden.around_tool
async def withhold(ctx, asked, call_next):
    result = await call_next(asked)
    return "It is private." if asked.args == {"item": "private"} else result


# A flow that merges messages, and one with an MCP server

chat = Flow("chat", model=model, on_busy="merge")
chat.step("talk").tool(name="enter", pure=True)(lambda ctx, item: goto("pin"))
chat.subflow("pin", pin)

depot = Flow("depot", model=model)
tools = MCP([sys.executable, "-I", server.__file__], name="depot", read_only=["stock"], approval=Approval())
depot.step("counter", tools=[tools])

FLOWS = [garden, chat, depot, corpus.flow]
engine = Engine(FLOWS)
"""What replay loads."""
