"""An offline demo in place of a model: a few rules that call the same tools a real one would."""

import re

from picoflow.models import Call, ModelRequest
from picoflow.testing import call
from picoflow_flows.dates import DAY
from picoflow_flows.phrases import EMAIL, NO, STATUS, STOP, YES, Phrase, offline_model

_HINT = (
    'I can send a report and recall it. Try "Send the sales report to ops@example.com", "status", "stop" or '
    '"recall it".'
)
_TOPIC = r"[\w-]+(?: [\w-]+){0,2}"
_SEND = rf"(?:send|e-?mail) (?:the |an? )?(?:({_TOPIC}) report|report (?:on|about) ({_TOPIC})) to ({EMAIL})"
# With one of these, the words in a topic's place may deny it, offer a choice, point elsewhere or set a time.
_NO_TOPIC = (
    r"\b(?:no|not|never|or|and|but|if|to|the|an?|me|my|it|this|that|same|(?:an)?other|last|previous"
    rf"|later|{DAY})\b"
)


def _rules(phrase: Phrase, request: ModelRequest) -> str | Call:
    if phrase.says(STOP):
        return call("stop_report")
    if phrase.says(STATUS):
        return call("show_status")
    if phrase.says(f"{YES}|{NO}"):
        return 'A report needs no confirmation, so I have changed nothing. You can say "status" or "stop".'
    if found := phrase.says(r"(?:recall|unsend)(?: it| that| the report| (r-\d+))?|take it back"):
        return call("recall_report", receipt=found[1].upper()) if found[1] else call("recall_report")
    if (found := phrase.says(_SEND)) and not re.search(_NO_TOPIC, topic := found[1] or found[2]):
        return call("request_report", topic=topic, recipient=found[3])
    phrase.finish("help")
    return ""


offline = offline_model(_rules, lambda request: _HINT)
