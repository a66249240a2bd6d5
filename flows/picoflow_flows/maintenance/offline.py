"""An offline demo in place of a model: a few rules that call the same tools a real one would."""

from picoflow.models import Call, ModelRequest
from picoflow.testing import call
from picoflow_flows.dates import WEEKDAY, WEEKDAYS, take_days, today_in
from picoflow_flows.phrases import NO, STATUS, STOP, YES, Phrase, Unclear, offline_model, only

_HINT = (
    "I can arrange a repair visit to the North, South, East or West office. Try "
    '"The heating is broken at North, can someone come on Friday?", "make it Monday", "status" or "stop".'
)
_TRADES = {
    "heating": r"heating|boiler|radiator|air conditioning",
    "plumbing": r"plumb(?:er|ing)|leak|tap|toilet|sink|pipe|drain",
    "electrical": r"electric(?:al|ian)|light|socket|power|wiring",
}
_FAULT = r"(?:broken|leaking|blocked|not working)"
_FILLER = r"make it|(?:change|move) it to|i need|there is|send someone|repair|office|again|at|in|on|for"


def _rules(phrase: Phrase, request: ModelRequest) -> str | Call:
    if phrase.says(STOP):
        return call("stop_request")
    if phrase.says(STATUS):
        return call("show_status")
    if phrase.says("try again|retry"):
        return call("request_visit")
    if phrase.says(f"{YES}|{NO}"):
        return (
            "Only a supervisor can approve or reject a visit, so I have changed nothing. You can name an "
            'office or a day, or say "status" or "stop".'
        )
    if phrase.take(r"(?:can|could) (?:someone|you) come"):  # This question is a request.
        phrase.rest = phrase.rest.removesuffix("?")
    given_up = phrase.take(rf"({WEEKDAY}) (?:doesn't|does not) work|instead of ({WEEKDAY})")
    day = only(take_days(phrase, today_in(request.prompt)), "day")
    if any(day is None or WEEKDAYS[day.weekday()] in each.groups() for each in given_up):
        raise Unclear("Which day would you like? I have changed nothing yet.")
    office = only((each[0].title() for each in phrase.take("north|south|east|west")), "office")
    trades = [
        trade
        for trade, things in _TRADES.items()
        if phrase.take(rf"(?:{_FAULT} )?(?:{things})s?(?: (?:is|are) {_FAULT})?")
    ]
    wishes = {"office": office, "day": day, "trade": only(trades, "problem")}
    phrase.finish(_FILLER)
    wishes = {name: value for name, value in wishes.items() if value}
    return call("request_visit", **wishes) if wishes else ""


offline = offline_model(_rules, lambda request: _HINT)
