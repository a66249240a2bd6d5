"""Three dozen invented hotels, and their prices."""

from datetime import date, timedelta
from decimal import Decimal
from typing import Literal, NamedTuple

Amenity = Literal["breakfast", "gym", "parking", "pets", "pool", "spa", "wifi"]


class Hotel(NamedTuple):
    name: str
    stars: int
    rate: int
    amenities: str


# fmt: off
HOTELS = {
    "Lisbon": [
        Hotel("Tile Garden",      3,  92, "breakfast wifi"),
        Hotel("Seven Gulls",      4, 138, "breakfast gym pool wifi"),
        Hotel("Tramline Rooms",   2,  58, "wifi"),
        Hotel("Cork and Lantern", 4, 121, "breakfast pets pool wifi"),
        Hotel("Estuary Palace",   5, 264, "breakfast gym parking pool spa wifi"),
        Hotel("Saffron Stairs",   3,  84, "parking pets wifi"),
    ],
    "Porto": [
        Hotel("Barrel House",     3,  76, "breakfast wifi"),
        Hotel("Granite Swallow",  4, 118, "breakfast gym parking wifi"),
        Hotel("Sixth Bridge",     5, 212, "breakfast gym pool spa wifi"),
        Hotel("Little Quay",      2,  49, "pets wifi"),
        Hotel("Camellia Yard",    4, 109, "breakfast pets pool wifi"),
        Hotel("Fogbell Inn",      3,  69, "parking wifi"),
    ],
    "Barcelona": [
        Hotel("Mosaic Lizard",    4, 164, "breakfast pool wifi"),
        Hotel("Chamfer Corner",   3, 112, "gym wifi"),
        Hotel("Salt Terrace",     5, 298, "breakfast gym parking pool spa wifi"),
        Hotel("Parakeet Hostal",  2,  66, "pets wifi"),
        Hotel("Iron Balcony",     3,  99, "breakfast parking wifi"),
        Hotel("Late Supper",      4, 149, "gym pets pool wifi"),
    ],
    "Paris": [
        Hotel("Zinc Roof",        3, 142, "breakfast wifi"),
        Hotel("Ninth Chimney",    2,  88, "wifi"),
        Hotel("Velvet Heron",     5, 385, "breakfast gym parking pool spa wifi"),
        Hotel("Bookstall Court",  4, 196, "breakfast gym pets wifi"),
        Hotel("Canal Lamplight",  3, 124, "parking pets wifi"),
        Hotel("Pear Espalier",    4, 219, "breakfast pool spa wifi"),
    ],
    "Rome": [
        Hotel("Umbrella Pine",    4, 156, "breakfast parking pool wifi"),
        Hotel("Sleeping Cat",     2,  62, "pets wifi"),
        Hotel("Travertine Loft",  3, 104, "breakfast wifi"),
        Hotel("Eighth Hill",      5, 312, "breakfast gym parking pool spa wifi"),
        Hotel("Artichoke Lane",   3,  91, "breakfast pets wifi"),
        Hotel("Starling Dome",    4, 171, "gym spa wifi"),
    ],
    "Berlin": [
        Hotel("Linden Depot",     3,  89, "gym parking wifi"),
        Hotel("Third Courtyard",  2,  54, "pets wifi"),
        Hotel("Copper Bear",      4, 132, "breakfast gym pets wifi"),
        Hotel("Lakeside Signal",  4, 147, "breakfast parking pool spa wifi"),
        Hotel("Glass Turbine",    5, 241, "breakfast gym parking pool spa wifi"),
        Hotel("Plum Allotment",   3,  78, "breakfast wifi"),
    ],
}
# fmt: on


def price(hotel: Hotel, check_in: date, nights: int) -> Decimal:
    """The stay's total in euros. Fridays and Saturdays cost a fifth more, and June to August a quarter."""
    total = Decimal(0)
    for day in (check_in + timedelta(night) for night in range(nights)):
        weekend = Decimal("1.2") if day.weekday() in (4, 5) else 1
        summer = Decimal("1.25") if day.month in (6, 7, 8) else 1
        total += hotel.rate * weekend * summer
    return total.quantize(Decimal("0.01"))
