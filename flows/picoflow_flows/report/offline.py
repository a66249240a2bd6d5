"""An offline demo in place of a model: a few rules that call the same tools a real one would."""

import re

from picoflow.models import Call, ModelRequest
from picoflow.testing import FunctionModel, call

_HELP = (
    "I am an offline demo, with rules in place of a model. I can send a report and recall it. Name the topic "
    'and the address together, as in "Send the sales report to ops@example.com".'
)


def _reply(request: ModelRequest) -> str | Call:
    last = next((message for message in reversed(request.messages) if message.role != "notice"), None)
    if last and last.role == "tool":
        return last.content.removeprefix("Error: ")
    text = last.content[:1000].lower() if last and last.role == "user" else ""
    if re.search(r"recall|take (it )?back|unsend|undo", text):
        return call("recall_report")
    address = re.search(r"[\w.+-]+@[\w-]+(\.[\w-]+)+", text)
    topic = re.search(
        r"report (?:on|about) (.+?)(?: to | and |[,.]|$)|(?:the|an?|send) ((?:(?!the )[\w-]+ ){1,3})report",
        text,
    )
    if address and topic:
        return call("request_report", topic=(topic[1] or topic[2]).strip(), recipient=address[0])
    return _HELP


offline = FunctionModel(_reply, name="offline-demo")
