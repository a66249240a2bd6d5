"""Each checker must object to each marked line, and to no other."""

from pydantic import BaseModel

from picoflow import ActionContext, Context, Engine, Flow, Outcome, Route, say


class Trip(BaseModel):
    nights: int = 0


class Notes(BaseModel):
    count: int = 0


class Vendor:
    def book(self, nights: int) -> str:
        return str(nights)


flow = Flow("f", state=Trip)
judge = flow.step("judge", output=Notes, state=Notes, prompt=lambda ctx: str(ctx.state.nights))
talk = flow.step("talk", prompt=lambda ctx: ctx.state.city)  # wrong


@flow.tool
async def search(ctx: Context[Trip, Vendor], nights: int) -> list[str]:
    ctx.deps.cancel()  # wrong
    ctx.state.nights = "two"  # wrong
    return [ctx.deps.book(nights)]


@talk.tool  # wrong
def of_another_flow(ctx: Context[Notes]) -> None: ...


@flow.effect(depends_on=lambda trip: trip.nihgts)  # wrong
async def book(ctx: ActionContext[Vendor], nights: int) -> str:
    print(ctx.state)  # wrong
    return ctx.deps.book(nights)


@book.on_outcome
def confirm(ctx: Context[Trip], outcome: Outcome[str]) -> Route:
    print(outcome.action.id, outcome.result)  # wrong
    return say(outcome.result if outcome.status == "succeeded" else outcome.reason)


@book.on_outcome  # wrong
def miscount(ctx: Context[Trip], outcome: Outcome[int]) -> None: ...


@judge.on_reply  # wrong
def takes_text(ctx: Context[Trip], text: str) -> None: ...


@flow.logic
async def plan(ctx: Context[Trip]) -> Route:
    found, notes = await ctx.gather(ctx.call(search, nights=2), ctx.run(judge))
    await ctx.call(search, nights="2")  # wrong
    ctx.propose(book, nights=notes.count + ctx.state_of(judge).count)
    ctx.propose(book, night=2)  # wrong
    ctx.propose(search, nights=2)  # wrong
    print(notes.total)  # wrong
    print(ctx.state_of(judge).total)  # wrong
    return say(found)  # wrong


Engine([flow]).sync.run("f", "hi", session_id="s")
Engine([flow]).sync.run("f", "hi", session="s")  # wrong
