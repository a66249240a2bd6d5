"""An offline demo in place of a model: a few rules that call the same tools a real one would."""

import re
from typing import Any, get_args

from picoflow.models import Call, ModelRequest
from picoflow.testing import call
from picoflow_flows.dates import take_days, take_stays, today_in
from picoflow_flows.hotel.catalogue import HOTELS, Amenity
from picoflow_flows.phrases import NO, STATUS, STOP, YES, Phrase, Unclear, offline_model, only, open_questions

_SEARCH = (
    f"I can search {', '.join(HOTELS)} by date, budget and amenities. "
    'Try "Lisbon, 3 to 6 June, under €150 with a pool".'
)
_NEXT = 'You can say "compare 1 and 2", "book the first one", or change the city, dates, budget or amenities.'
_NUMBERS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
_COUNT = rf"\d+|{'|'.join(_NUMBERS)}"
_ORDINALS = ["first", "second", "third", "fourth", "fifth", "sixth"]
_SYNONYMS = {"pets": "pets?|dogs?|cats?", "pool": "(?:swimming )?pool", "wifi": "wi-?fi"}
_AMENITIES = {name: _SYNONYMS.get(name, name) for name in get_args(Amenity)}
_LIMIT = r"under|below|up to|at most|less than|max|(?:my )?budget(?: is| of)?"
_FILLER = r"i (?:need|want)|i'd like|make it|change it to|hotel|room|with|my|but|from|for|in|on"


def _rules(phrase: Phrase, request: ModelRequest) -> str | Call:
    if phrase.says(STOP):
        return call("stop_booking")
    if phrase.says(STATUS):
        return call("show_status")
    waiting = open_questions(request)
    if phrase.says(f"{YES}|{NO}|(?:{YES}[ ,]+)?book it") and waiting:
        return call("record_confirmation", approval_id=waiting[0], agreed=not phrase.says(NO))
    if phrase.says(f"{YES}|{NO}"):
        raise Unclear("I have asked nothing that a yes or a no can answer, so I have changed nothing.")
    names = [name.lower() for name in re.findall(r"^\d+\. ([^,]+),", request.prompt, re.MULTILINE)]
    if names and (choice := _choice(phrase, names)):
        return choice
    if not names and (count := phrase.says(f"({_COUNT})")):
        return call("update_search", nights=_number(count[1]))
    wishes = _stay(phrase, request.prompt) | _budget(phrase) | _amenities(phrase, request.prompt)
    wishes["city"] = only((each[0] for each in phrase.take("|".join(HOTELS).lower())), "city")
    phrase.finish(_FILLER)
    wishes = {name: value for name, value in wishes.items() if value is not None}
    return call("update_search", **wishes) if wishes else ""


def _choice(phrase: Phrase, names: list[str]) -> Call | None:
    """Read a whole message as a wish to book one of the listed hotels, or to compare some."""
    places = {word: number for words in (names, _ORDINALS) for number, word in enumerate(words, 1)}
    places |= {"cheapest": 1, "last": len(names)}
    pick = rf"(?:the |number )?({'|'.join(places)}|\d\d?)(?: one| hotel)?"
    numbers = [places.get(word) or int(word) for word in re.findall(rf"\b{pick}\b", phrase.rest)]
    if phrase.says(rf"(?:book |reserve |(?:i'll |i will )?take )?{pick}"):
        return call("reserve", number=numbers[0])
    if phrase.says(rf"compare(?: them| all| them all| {pick}(?:(?:,|,? and| with) {pick})*)?"):
        return call("compare", numbers=numbers)
    return None


def _number(word: str) -> int:
    return int(word) if word.isdigit() else 1 if word == "a" else _NUMBERS.index(word) + 1


def _stay(phrase: Phrase, prompt: str) -> dict[str, Any]:
    today = today_in(prompt)
    stays = take_stays(phrase, today)
    arrivals = [first for first, _ in stays] + take_days(phrase, today)
    lengths = [(last - first).days for first, last in stays]
    for each in phrase.take(rf"({_COUNT}|(?<=for )a) (night|week)s?"):
        lengths.append(_number(each[1]) * (7 if each[2] == "week" else 1))
    return {"check_in": only(arrivals, "arrival date"), "nights": only(lengths, "number of nights")}


def _budget(phrase: Phrase) -> dict[str, Any]:
    limits = phrase.take(rf"(?:{_LIMIT}) €?([1-9]\d+)(?: ?€| euros?)?(?: (?:a|per) night)?")
    budgets = [int(each[1]) for each in limits] + [0 for _ in phrase.take("no limit|any price")]
    return {"budget": only(budgets, "budget")}


def _amenities(phrase: Phrase, prompt: str) -> dict[str, Any]:
    known = prompt.partition("The search so far:")[2].splitlines()[0]
    # In "no pool and spa" the "no" may cover both, so it is left over, and the guest is asked.
    alone = rf"(?! and (?:an? )?(?:{'|'.join(_AMENITIES.values())}))"
    without = "(?:no|without|drop) (?:an? |the )?"
    dropped = {name for name, words in _AMENITIES.items() if phrase.take(f"{without}(?:{words}){alone}")}
    added = {name for name, words in _AMENITIES.items() if name not in dropped and phrase.take(words)}
    kept = {name for name in _AMENITIES if name in known} - dropped
    return {"amenities": sorted(kept | added)} if added or dropped else {}


def _retell(result: str, request: ModelRequest) -> str:
    if result.startswith("book "):  # This is what became of a yes or a no.
        return "Very well."
    if result.startswith("Error: nothing was run"):
        return "A stay can be 1 to 30 nights." if "nights" in result else "Please answer once more."
    return f"{result}\n{_NEXT}" if request.step == "choose" and not result.startswith("Error") else result


offline = offline_model(_rules, lambda request: _NEXT if request.step == "choose" else _SEARCH, _retell)
