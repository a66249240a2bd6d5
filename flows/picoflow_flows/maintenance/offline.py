"""An offline demo in place of a model: a few rules that call the same tool a real one would."""

import re
from typing import Any

from picoflow.models import Call, ModelRequest
from picoflow.testing import FunctionModel, call
from picoflow_flows.dates import dates_in, today_in

_HELP = (
    "I am an offline demo, with rules in place of a model. I can arrange a repair visit to the North, South, "
    'East or West office, and change it. Try "The heating is broken at North, can someone come on Friday?"'
)
_TRADES = {
    "heating": r"heat|boiler|radiator|air.?con|hvac",
    "plumbing": r"plumb|leak|\btap\b|toilet|sink|pipe|drain",
    "electrical": r"electri|light|socket|power|wiring",
}


def _reply(request: ModelRequest) -> str | Call:
    last = next((message for message in reversed(request.messages) if message.role != "notice"), None)
    if last and last.role == "tool":
        return last.content.removeprefix("Error: ")
    text = last.content.lower() if last and last.role == "user" else ""
    text = re.sub(r"\b(instead of|rather than|not|from) \w+( on \w+)?", "", text)  # what is being given up
    wishes: dict[str, Any] = {}
    if trades := [trade for trade, words in _TRADES.items() if re.search(words, text)]:
        wishes["trade"] = trades[0]
    if offices := re.findall(r"\b(north|south|east|west)\b", text):
        wishes["office"] = offices[-1].title()
    if days := dates_in(text, today_in(request.prompt)):
        wishes["day"] = days[0]
    return call("request_visit", **wishes) if wishes or re.search("again|retry|status", text) else _HELP


offline = FunctionModel(_reply, name="offline-demo")
