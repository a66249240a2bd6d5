"""An offline demo in place of a model: a few rules that call the same tools a real one would."""

import re
from typing import Any, get_args

from picoflow.models import Call, ModelRequest
from picoflow.testing import FunctionModel, call
from picoflow_flows.dates import dates_in, today_in
from picoflow_flows.hotel.catalogue import HOTELS, Amenity

_HELP = (
    f"I am an offline demo, with rules in place of a model. I can search {', '.join(HOTELS)} by date, "
    'budget and amenities. Try "Lisbon, 3 to 6 June, under €150 with a pool".'
)
_NEXT = 'You can say "compare 1 and 2", "book the first one", or change the city, dates, budget or amenities.'
_NUMBERS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
_ORDINALS = ["first", "second", "third", "fourth", "fifth", "sixth"]
_SYNONYMS = {
    "pets": "pets?|dogs?|cats?",
    "pool": "pool|swim",
    "gym": "gym|fitness",
    "wifi": "wi-?fi|internet",
    "parking": "park|garage",
    "spa": r"spa\b|sauna",
}


def _reply(request: ModelRequest) -> str | Call:
    last = next((message for message in reversed(request.messages) if message.role != "notice"), None)
    choosing = request.step == "choose"
    if last and last.role == "tool":
        found = choosing and not last.content.startswith("Error")
        return f"{last.content}\n{_NEXT}" if found else _plainly(last.content)
    text = last.content.lower() if last and last.role == "user" else ""
    names = [name.lower() for name in re.findall(r"^\d+\. ([^,]+),", request.prompt, re.MULTILINE)]
    picks = [number for number, name in enumerate(names, 1) if name in text]
    for name in names:
        text = text.replace(name, "")
    if not picks and (changes := _wishes(text, request.prompt)):
        return call("update_search", **changes)
    if not choosing:
        return _HELP
    picks = picks or _picks(text, len(names))
    if re.search(r"compar|table|side by side|differen|\bvs\b|versus|show|list|tell me|what about", text):
        return call("compare", numbers=picks)
    if re.search(r"\b(back|change|start over|again)\b", text):
        return "What would you like to change: the city, the dates, the budget or the amenities?"
    if len(picks) == 1 or (len(names) == 1 and re.search("book|reserve|take", text)):
        return call("reserve", number=picks[0] if picks else 1)
    return f"I am an offline demo, and I did not follow that. {_NEXT}"


def _plainly(result: str) -> str:
    return "A stay can be 1 to 30 nights." if "arguments" in result else result.removeprefix("Error: ")


def _picks(text: str, count: int) -> list[int]:
    if top := re.search(rf"(?:first|top) ({'|'.join(_NUMBERS[1:])}|[2-9])\b", text):
        return list(range(1, min(_number(top[1]), count) + 1))
    words = dict(zip(_ORDINALS, range(1, 7), strict=True)) | {
        "cheapest": 1,
        "last": count,
        "expensive": count,
    }
    found = [words[word] for word in re.findall("|".join(words), text)]
    found += [int(digit) for digit in re.findall(r"\b(\d)(?:st|nd|rd|th)?\b", text)]
    return found or [
        _number(word)
        for word in re.findall(rf"\b(?:{'|'.join(_NUMBERS[:6])})\b(?<!which one)(?<!that one)", text)
    ]


def _number(word: str) -> int:
    return int(word) if word.isdigit() else _NUMBERS.index(word) + 1 if word in _NUMBERS else 1


def _wishes(text: str, prompt: str) -> dict[str, Any]:
    wishes: dict[str, Any] = {}
    known = prompt.partition("The search so far:")[2].splitlines()[0]
    cities = re.findall("|".join(HOTELS).lower(), text)
    if cities:
        wishes["city"] = next((city for city in cities if city.title() not in known), cities[0])
    if days := dates_in(text, today_in(prompt)):
        wishes["check_in"] = days[0]
    if len(days) > 1:
        wishes["nights"] = (days[1] - days[0]).days
    if stay := re.search(rf"\b(\d+|{'|'.join(_NUMBERS)}|for a|^a)[ -](night|day|week)", text):
        wishes["nights"] = _number(stay[1]) * (7 if stay[2] == "week" else 1)
    elif "\n1. " not in prompt and re.fullmatch(rf"\d\d?|{'|'.join(_NUMBERS)}", text.strip(" .")):
        wishes["nights"] = _number(text.strip(" ."))
    limit = r"(?:under|below|up to|at most|less than|more than|around|about|max\w*|budget\D{0,12}|[€$£])"
    if money := re.search(
        rf"{limit}\s*(\d{{2,5}})\b(?! night)|\b(\d{{2,5}})\s*(?:€|eur|dollar|(?:a|per) night)", text
    ):
        wishes["budget"] = int(money[1] or money[2])
    elif re.search(r"(no|any) (budget|limit|price)", text):
        wishes["budget"] = 0
    wanted = before = {name for name in get_args(Amenity) if name in known}
    for name in get_args(Amenity):
        unwanted = (
            r"(?:no|without|drop|skip|forget|remove|(?:don't|do not) need) (?:an? |the )?(?:swimming )?"
        )
        if mention := re.search(rf"\b({unwanted})?(?:{_SYNONYMS.get(name, name)})", text):
            wanted = wanted - {name} if mention[1] else wanted | {name}
    return wishes | ({"amenities": sorted(wanted)} if wanted != before else {})


offline = FunctionModel(_reply, name="offline-demo")
