"""Find a hotel, compare a few, and book one once the guest confirms."""

from datetime import date
from decimal import Decimal
from typing import Annotated

from pydantic import BaseModel, Field

from picoflow import Action, ActionContext, Approval, Context, Flow, Outcome, Retry, Route, finish, goto, say
from picoflow_flows.dates import spell
from picoflow_flows.hotel.catalogue import HOTELS, Amenity, price
from picoflow_flows.hotel.offline import offline
from picoflow_flows.progress import stop_work, tell_status
from picoflow_flows.vendor import Vendor

__all__ = ["hotel"]

Nights = Annotated[int, Field(ge=1, le=30)]


class Offer(BaseModel):
    name: str
    stars: int
    amenities: list[str]
    per_night: Decimal
    total: Decimal


class Trip(BaseModel):
    city: str | None = None
    check_in: date | None = None
    nights: int | None = None
    budget: int | None = None
    amenities: list[Amenity] = []
    offers: list[Offer] = []

    def describe(self) -> str:
        parts = [
            self.city,
            self.check_in and f"from {spell(self.check_in)}",
            self.nights and _nights(self.nights),
            self.budget and f"up to €{self.budget} a night",
            self.amenities and f"with {' and '.join(self.amenities)}",
        ]
        return ", ".join(str(part) for part in parts if part) or "nothing yet"


def _nights(count: int) -> str:
    return f"{count} night{'s' * (count > 1)}"


def _check_arrival(ctx: Context[Trip], check_in: date) -> None:
    if not 0 <= (check_in - ctx.now().date()).days <= 730:
        raise Retry("The arrival must be between today and two years from now.")


hotel = Flow("hotel", state=Trip, model=offline, deps=Vendor("hotel"))


@hotel.tool
async def find_rooms(ctx: Context[Trip, Vendor], city: str, check_in: date, nights: int) -> list[Offer]:
    """The hotels that have a room, with their prices."""
    free = await ctx.deps.free([f"{each.name}/{check_in}" for each in HOTELS[city]])
    totals = {
        each: price(each, check_in, nights) for each in HOTELS[city] if f"{each.name}/{check_in}" in free
    }
    return [
        Offer(
            name=each.name,
            stars=each.stars,
            amenities=each.amenities.split(),
            total=total,
            per_night=round(total / nights, 2),
        )
        for each, total in sorted(totals.items(), key=lambda item: item[1])
    ]


@hotel.tool(pure=True)
async def update_search(
    ctx: Context[Trip],
    city: str | None = None,
    check_in: date | None = None,
    nights: Nights | None = None,
    budget: Annotated[int, Field(ge=0)] | None = None,
    amenities: list[Amenity] | None = None,
) -> Route:
    """Note or change what the guest wants, and search once the city, the date and the nights are known.

    Args:
        city: Leave out whatever has not changed.
        budget: The most for one night, in euros. 0 for no limit.
        amenities: All that the hotel must have. It replaces the earlier list.
    """
    trip = ctx.state
    if city and city.title() not in HOTELS:
        raise Retry(f"We have hotels only in {', '.join(HOTELS)}.")
    if check_in:
        _check_arrival(ctx, check_in)
    trip.city = city.title() if city else trip.city
    trip.check_in, trip.nights = check_in or trip.check_in, nights or trip.nights
    trip.budget = trip.budget if budget is None else budget
    trip.amenities = trip.amenities if amenities is None else sorted(set(amenities))
    trip.offers = []
    if not (trip.city and trip.check_in and trip.nights):
        needs = {"the city": trip.city, "the arrival date": trip.check_in, "how many nights": trip.nights}
        missing = " and ".join(name for name, known in needs.items() if not known)
        return goto(gather, f"So far: {trip.describe()}. I still need to know {missing}.")
    rooms = await ctx.call(find_rooms, trip.city, trip.check_in, trip.nights)
    trip.offers = [
        room
        for room in rooms
        if set(trip.amenities) <= set(room.amenities) and room.per_night <= (trip.budget or room.per_night)
    ]
    if not trip.offers:
        return goto(
            gather, f"Nothing matches {trip.describe()}. A higher budget or fewer amenities may help."
        )
    return goto(choose, f"{trip.describe()}:\n{_listing(trip)}")


def _listing(trip: Trip) -> str:
    return "\n".join(
        f"{number}. {offer.name}, {offer.stars} stars, €{offer.total} in all ({', '.join(offer.amenities)})"
        for number, offer in enumerate(trip.offers, 1)
    )


def _gather_prompt(ctx: Context[Trip]) -> str:
    return (
        f"You help a guest find a hotel in {', '.join(HOTELS)}. Today is {ctx.now():%Y-%m-%d, a %A}. "
        "Find out the city, the arrival date and the number of nights, and ask once about a nightly budget "
        "and amenities. Call update_search whenever you learn any of these. Ask one short question at a "
        f"time. Never name a hotel or a price yourself.\nThe search so far: {ctx.state.describe()}."
    )


def _choose_prompt(ctx: Context[Trip]) -> str:
    return (
        f"You help a guest choose a hotel. Today is {ctx.now():%Y-%m-%d, a %A}. Offer only the hotels "
        "below, by their numbers and at exactly these prices. Call compare to set some side by side, "
        "update_search if the guest changes anything, and reserve when they pick one. The guest is then "
        "asked to confirm, so do not ask yourself. If it is not clear what they want, ask. Never say that "
        "a room is booked until a notice says so.\n"
        f"The search so far: {ctx.state.describe()}.\n{_listing(ctx.state)}"
    )


def _label(booking: Action) -> str:
    return f"The booking of {booking.args['hotel']}"


@hotel.tool(pure=True)
def stop_booking(ctx: Context[Trip]) -> Route:
    """Withdraw a booking that has not been submitted, if the guest says to stop."""
    return stop_work(ctx, _label)


@hotel.tool(pure=True)
def show_status(ctx: Context[Trip]) -> Route:
    """Tell the guest where their booking stands. It changes nothing."""
    return tell_status(ctx, _label)


gather = hotel.step("gather", prompt=_gather_prompt, tools=[update_search, stop_booking, show_status])
choose = hotel.step("choose", prompt=_choose_prompt, tools=[update_search, stop_booking, show_status])


def _offer(trip: Trip, number: int) -> Offer:
    if not 1 <= number <= len(trip.offers):
        raise Retry(f"The hotels are numbered 1 to {len(trip.offers)}.")
    return trip.offers[number - 1]


@choose.tool(pure=True)
def compare(ctx: Context[Trip], numbers: list[int]) -> Route:
    """Show the guest an exact table of these hotels, or of them all if the list is empty."""
    offers = {n: _offer(ctx.state, n) for n in numbers or range(1, len(ctx.state.offers) + 1)}
    rows = [("#", "Hotel", "Stars", "Per night", "Total", "Amenities")]
    rows += [
        (str(n), o.name, str(o.stars), f"€{o.per_night}", f"€{o.total}", ", ".join(o.amenities))
        for n, o in offers.items()
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [" | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) for row in rows]
    lines.insert(1, " | ".join("-" * width for width in widths))
    return say("\n".join(f"| {line} |" for line in lines), data=list(offers.values()))


@choose.tool(pure=True)
def reserve(ctx: Context[Trip], number: int) -> Route:
    """Ask the guest to confirm a booking of the hotel with this number."""
    trip, offer = ctx.state, _offer(ctx.state, number)
    if trip.check_in is None or trip.nights is None:
        raise Retry("Search first.")
    # The price comes from the catalogue, never from the model.
    ctx.propose(book, hotel=offer.name, check_in=trip.check_in, nights=trip.nights, total=offer.total)
    return say(f"{offer.name} has a room. Not booked until you confirm.")  # The question follows.


def _question(hotel: str, check_in: date, nights: int, total: Decimal) -> str:
    return f"Shall I book {hotel} for {_nights(nights)} from {spell(check_in)}, at €{total} in all?"


@hotel.effect(
    approval=Approval(in_chat=True, summary=_question),
    depends_on=lambda trip: (trip.city, trip.check_in, trip.nights),
    exclusive=True,
)
async def book(ctx: ActionContext[Vendor], hotel: str, check_in: date, nights: Nights, total: Decimal) -> str:
    """Book a room."""
    details = {"hotel": hotel, "check_in": check_in, "nights": nights, "total": total}
    return await ctx.deps.order(ctx.idempotency_key, f"{hotel}/{check_in}", **details)


@book.validate
def is_still_ahead(ctx: Context[Trip], hotel: str, check_in: date, nights: int, total: Decimal) -> None:
    _check_arrival(ctx, check_in)  # The guest may come back to a search of some days ago.


@book.reconcile
async def find_booking(ctx: ActionContext[Vendor], **booking: object) -> str:
    return await ctx.deps.find_or_void(ctx.idempotency_key)


@book.on_outcome
def tell_guest(ctx: Context[Trip], outcome: Outcome[str]) -> Route:
    name = outcome.action.args["hotel"]
    if outcome.status == "succeeded":
        return finish(
            f"{name} is booked. Your reference is {outcome.result}.", data={"reference": outcome.result}
        )
    if outcome.status == "unknown":
        return say(
            f"{name} has not answered, so I cannot tell yet whether the room is booked. I am checking."
        )
    cause = outcome.reason if outcome.status == "failed" else f"the request was {outcome.status}"
    return say(f"{name} is not booked: {cause}. You can pick another hotel, or change the search.")
