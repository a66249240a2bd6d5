"""Arrange a repair visit: research in the background, a supervisor's approval, and one booking."""

from datetime import date, timedelta
from typing import Any, Literal

from pydantic import BaseModel

from picoflow import Action, ActionContext, Approval, Context, EffectFailed, Flow, Outcome, Retry, Route, say
from picoflow_flows.dates import spell
from picoflow_flows.maintenance.offline import offline
from picoflow_flows.progress import stop_work, tell_status
from picoflow_flows.vendor import Vendor

__all__ = ["maintenance"]

Office = Literal["North", "South", "East", "West"]
Trade = Literal["general", "heating", "plumbing", "electrical"]

HIGHEST_COST = 10_000


class Visit(BaseModel):
    office: Office | None = None
    day: date | None = None
    trade: Trade = "general"


class Provider(BaseModel):
    name: str
    offices: list[Office]
    cost: int


PROVIDERS = [
    Provider(name="Brightside Repairs", offices=["North", "East"], cost=240),
    Provider(name="Harbour Fixers", offices=["South", "West"], cost=280),
    Provider(name="Allround Works", offices=["North", "South", "East", "West"], cost=360),
]

maintenance = Flow("maintenance", state=Visit, model=offline, deps=Vendor("maintenance", delay=0.4))
desk = maintenance.step(
    "desk",
    prompt=lambda ctx: (
        f"You arrange repair visits to offices. Today is {ctx.now():%Y-%m-%d, a %A}. Call request_visit "
        "as soon as the user gives or changes the office, the day or the kind of problem. Research and a "
        "supervisor's approval follow by themselves. If it is not clear what they want, ask. A question is "
        "never a request: answer it briefly, or call show_status. Say of a booking only "
        f"what the notices say.\nThe request so far: {ctx.state.model_dump_json()}"
    ),
)


@desk.tool(pure=True)
def request_visit(
    ctx: Context[Visit], office: Office | None = None, day: date | None = None, trade: Trade | None = None
) -> Route:
    """Note or change the request. Leave out whatever has not changed."""
    if day:
        _check_day(ctx, day)
    visit, waiting = ctx.state, {action.id for action in ctx.actions if action.unclaimed}
    visit.office, visit.day, visit.trade = office or visit.office, day or visit.day, trade or visit.trade
    news = []
    for action in ctx.actions:
        if action.name == book.name and action.id in waiting and action.status == "superseded":
            news.append(f"I withdrew the request for {_label(action.args)}. Nothing was submitted for it.")
        elif action.name == book.name and action.status == "succeeded":
            news.append(f"{_label(action.args)} is already booked ({action.result}), and stays so.")
        elif action.unsettled:
            news.append(f"{_label(action.args)} was already submitted, and its outcome is not known yet.")
    return say(" ".join([*news, _proceed(ctx) or f"I am looking for a provider for {_label(vars(visit))}."]))


@desk.tool(pure=True)
def stop_request(ctx: Context[Visit]) -> Route:
    """Withdraw the request, if the user says to stop or no longer wants the visit."""
    route = stop_work(ctx, _subject)
    ctx.state.office, ctx.state.day, ctx.state.trade = None, None, "general"
    return route


@desk.tool(pure=True)
def show_status(ctx: Context[Visit]) -> Route:
    """Tell the user where their request stands. It changes nothing."""
    return tell_status(ctx, _subject)


def _check_day(ctx: Context[Visit], day: date) -> None:
    ahead = (day - ctx.now().date()).days
    if ahead < 0:
        raise Retry(f"{spell(day)} has passed.")
    if ahead > 366:
        raise Retry(f"{spell(day)} is more than a year away.")


def _subject(booking: Action) -> str:
    return f"The visit to {_label(booking.args)}"


def _label(args: dict[str, Any]) -> str:
    return f"{args['office']} on {spell(date.fromisoformat(str(args['day'])))}"


def _proceed(ctx: Context[Visit]) -> str:
    """Start the research that is missing, or propose the booking, and say what there is to say."""
    office, day, trade = ctx.state.office, ctx.state.day, ctx.state.trade
    if office is None or day is None:
        return "Which office is it: North, South, East or West?" if office is None else "On which day?"
    request = {"office": office, "day": day.isoformat(), "trade": trade}
    done = [a for a in ctx.actions if a.name == book.name and (a.unsettled or a.status == "succeeded")]
    if any(action.unsettled or request.items() <= action.args.items() for action in done):
        return "I will ask for nothing more for now."
    covering, free = ctx.result_of(coverage), ctx.result_of(availability)
    if covering is None:
        ctx.propose(coverage, trade)
    if free is None:
        ctx.propose(availability, day)
    if covering is None or free is None:
        return ""
    options = [provider for provider in covering if office in provider.offices and provider.name in free]
    if not options:
        return f"No provider is free for {_label(request)}. Would another day do?"
    best = min(options, key=lambda provider: provider.cost)
    try:
        action = ctx.propose(book, office, day, trade, best.name, best.cost)
    except Retry as refusal:  # The day may have passed since it was asked for.
        return f"{refusal} Would another day do?"
    standing = "is waiting for a supervisor's approval" if action.status == "proposed" else "is approved"
    return f"{best.name} can come to {_label(request)} for €{best.cost}. The request {standing}."


@maintenance.job(depends_on=lambda visit: visit.trade)
async def coverage(ctx: ActionContext[Vendor], trade: Trade) -> list[Provider]:
    """Who does this kind of work, where, and for how much."""
    await ctx.deps.wait()
    return [
        each.model_copy(update={"cost": each.cost + (0 if trade == "general" else 40)}) for each in PROVIDERS
    ]


@maintenance.job(depends_on=lambda visit: visit.day)
async def availability(ctx: ActionContext[Vendor], day: date) -> list[str]:
    """Who is free on this day."""
    await ctx.deps.wait()
    return [
        slot.partition("/")[0] for slot in await ctx.deps.free([f"{each.name}/{day}" for each in PROVIDERS])
    ]


@coverage.on_outcome
@availability.on_outcome
def after_research(ctx: Context[Visit], outcome: Outcome[Any]) -> Route:
    if ctx.state.day is None:  # The user has said to stop.
        return say("")
    if outcome.status != "succeeded":
        return say('I could not reach the providers. Say "try again" to retry.')
    more_to_come = any(action.kind == "job" and action.deliver_at for action in ctx.actions)
    return say("" if more_to_come else _proceed(ctx))


def _question(office: Office, day: date, trade: Trade, provider: str, cost: int) -> str:
    return f"Book {provider} for {trade} work at the {office} office on {spell(day)}, for €{cost}?"


@maintenance.effect(
    approval=Approval(
        role="supervisor",
        summary=_question,
        expires=timedelta(hours=4),
        editable=["office", "day", "provider", "cost"],
    ),
    depends_on=lambda visit: (visit.office, visit.day, visit.trade),
    exclusive=True,
)
async def book(
    ctx: ActionContext[Vendor], office: Office, day: date, trade: Trade, provider: str, cost: int
) -> str:
    """Book the visit."""
    details = {"office": office, "day": day, "trade": trade, "provider": provider, "cost": cost}
    return await ctx.deps.order(ctx.idempotency_key, f"{provider}/{day}", **details)


@book.validate
def can_be_booked(
    ctx: Context[Visit], office: Office, day: date, trade: Trade, provider: str, cost: int
) -> None:
    """A reviewer's correction must pass this too."""
    _check_day(ctx, day)
    if not 1 <= cost <= HIGHEST_COST:
        raise Retry(f"The cost must be between €1 and €{HIGHEST_COST:,}.")
    serving = [each.name for each in PROVIDERS if office in each.offices]
    if provider not in serving:
        raise Retry(f"The provider for the {office} office must be {' or '.join(serving)}.")


@book.check
async def still_free(ctx: ActionContext[Vendor], day: date, provider: str, **rest: object) -> None:
    if not await ctx.deps.free([f"{provider}/{day}"]):
        raise EffectFailed(f"{provider} is no longer free that day")


@book.reconcile
async def find_booking(ctx: ActionContext[Vendor], **booking: object) -> str:
    return await ctx.deps.find(ctx.idempotency_key)


@book.on_outcome
def tell_user(ctx: Context[Visit], outcome: Outcome[str]) -> Route:
    args = outcome.action.args
    if outcome.status == "succeeded":
        return say(
            f"Booked: {args['provider']} for {_label(args)}, €{args['cost']}. Reference {outcome.result}."
        )
    if outcome.status == "unknown":
        return say(f"I submitted {_label(args)} and got no answer. I am checking whether it was booked.")
    cause = f"{outcome.status}: {outcome.reason.rstrip('.')}" if outcome.reason else outcome.status
    return say(f"{_label(args)} is not booked ({cause}). Would another day do?")
