"""An offline demo in place of a model: a few rules that call the same tools a real one would.

A rule that changes or confirms anything must match the whole message. Any other message gets a question.
"""

import json
import re
from contextlib import suppress
from itertools import takewhile

from picoflow.models import Call, ModelRequest
from picoflow.testing import FunctionModel, call
from picoflow_flows.phrases import EMAIL, NO, PLEASE, THANKS, UNSURE, YES, Phrase, Unclear, open_questions

_SIGN_IN = (
    "I am an offline demo, with rules in place of a model. What are the email address and the postcode of "
    'your account? Try "ann@example.com, 10115".'
)
_ASK = (
    'What would you like, for one order at a time? Try "where is A-1003?", "cancel A-1001", "return A-1005", '
    '"send A-1002 to 5 Elm Street, Westford 30159", "reminders off" or "talk to a person".'
)
_ORDER_ID = r"\b[a-z]-\d{4}\b"
_ORDER = rf"(?:my )?(?:order )?(?P<order_id>{_ORDER_ID})"
_DOUBT = r"\b(?:no|not|or|but|if|unless|maybe)\b"
_ADDRESS = rf"(?!.*{_DOUBT})(?P<street>\d[^,?]*), (?P<city>[^,?\d]+),? (?P<postcode>\d{{5}})"
_REQUESTS = {
    "cancel_order": rf"{PLEASE}cancel {_ORDER}{THANKS}",
    "return_order": rf"{PLEASE}return {_ORDER}{THANKS}",
    "change_address": rf"{PLEASE}(?:send|change the address of) {_ORDER} to {_ADDRESS}{THANKS}",
}
_CORRECTION = rf"(?:sorry|actually)[ ,]+(?:i meant )?{_ORDER}{THANKS}"
_PERSON = rf"{PLEASE}(?:(?:talk|speak) to |i want |get me )?an? (?:person|human){THANKS}"
_REMINDERS = rf"{PLEASE}(?:turn )?reminders (on|off){THANKS}"
# A bare "cancel" is no way to stop here, because the question may be "Shall I cancel it?"
_STOP = rf"{PLEASE}(?:(?:no|wait)[ ,.!]+)*(?:stop(?: it| that)?|never mind){THANKS}"
_OUTCOMES = {
    "is waiting for approval|was superseded": "I need a yes or a no from you first.",
    "is queued": "I am seeing to it.",
    "was started": "I cannot tell yet whether the {} went through. I am checking.",
    "was rejected": "The {} was declined, so I have not made it.",
    "expired": "The {} was not confirmed in time, so I have not made it.",
    "failed|was blocked": "The {} could not be made.",
}


def _reply(request: ModelRequest) -> str | Call | list[Call]:
    last = request.messages[-1] if request.messages else None
    heard = [" ".join(each.content.split()) for each in request.messages if each.role == "user"]
    unanswered = len([*takewhile(lambda each: each.role == "user", reversed(request.messages))])
    if unanswered == 1 and re.fullmatch(_PERSON, heard[-1], re.I):
        return call("get_a_person")
    if request.step != "desk":
        new = heard[len(heard) - unanswered :]
        return last.content if last and last.role == "tool" else _sign_in(" ".join(new))
    if last is None or last.role == "user":
        return _answer(heard, unanswered, request)
    if last.content.startswith("Signed in"):
        return call("look_up_orders")
    if last.content.startswith("Error: "):
        unfit = "I cannot use that address." if last.author == "change_address" else _ASK
        return unfit if "nothing was run" in last.content else last.content.removeprefix("Error: ")
    if last.author == "look_up_orders":
        lines = ["{id}: {item}, €{total}, {status}".format(**order) for order in json.loads(last.content)]
        return "\n".join(lines if len(lines) == 1 else [*lines, _ASK])
    subject = "refund" if last.content.startswith("refund") else "change"
    told = (words for sign, words in _OUTCOMES.items() if re.search(rf"\}} (?:{sign})", last.content))
    return next(told, _ASK).format(subject)


def _sign_in(text: str) -> str | Call:
    with suppress(Unclear):
        phrase = Phrase(text)
        emails, postcodes = phrase.take(EMAIL), phrase.take(r"\d{5}")
        phrase.finish(r"i am|i'm|it's|my|(?:e-?mail(?: address)?|post ?code|zip(?: code)?)(?: is)?")
        if len(emails) == len(postcodes) == 1:
            return call("sign_in", email=emails[0][0], postcode=postcodes[0][0])
    return _SIGN_IN


def _change_in(text: str) -> Call | None:
    for name, pattern in _REQUESTS.items():
        if len(re.findall(_ORDER_ID, text.lower())) == 1 and (found := re.fullmatch(pattern, text, re.I)):
            address = found.groupdict()
            order_id = address.pop("order_id").upper()
            return call(name, order_id=order_id, **({"address": address} if address else {}))
    return None


def _corrected(texts: list[str]) -> str:
    """Read "cancel A-1001" and then "sorry, A-1002" as "cancel A-1002". Give "" for any other sequence."""
    text, *later = texts
    for each in later:
        if not (_change_in(text) and (found := re.fullmatch(_CORRECTION, each, re.I))):
            return ""
        text = re.sub(_ORDER_ID, found["order_id"], text, flags=re.I)
    return text


def _answer(heard: list[str], unanswered: int, request: ModelRequest) -> str | Call | list[Call]:
    waiting = open_questions(request)
    text = _corrected(heard[-unanswered:]) if unanswered else ""
    if waiting and re.fullmatch(_CORRECTION, text, re.I):  # It came too late to be merged.
        text = _corrected(heard[-2:])
    if waiting and re.fullmatch(f"{NO}|{_STOP}", text, re.I):
        return [call("record_confirmation", approval_id=each, agreed=False) for each in waiting]
    if re.fullmatch(_STOP, text, re.I):
        return "No change is waiting for your answer, so I have stopped nothing."
    if waiting and re.fullmatch(YES, text, re.I):
        if len(waiting) > 1:
            return 'I cannot tell which you mean. Say "no", and then ask for one change at a time.'
        return call("record_confirmation", approval_id=waiting[0], agreed=True)
    if change := _change_in(text):
        return change
    if found := re.fullmatch(_REMINDERS, text, re.I):
        if not any(tool.name == "set_reminders" for tool in request.tools):
            return "I cannot remember that for a chat that has no owner."
        return call("set_reminders", wanted=found[1].lower() == "on")
    order_ids = set(re.findall(_ORDER_ID, text.lower()))
    if len(order_ids) < 2 and not re.search("cancel|return|send|change", text, re.I):
        if order_ids:
            return call("look_up_orders", order_id=order_ids.pop().upper())
        if re.search(r"\b(orders?|refund)\b", text, re.I):
            return call("look_up_orders")
    return f"{UNSURE} {'Please answer yes or no.' if waiting else _ASK}"


offline = FunctionModel(_reply, name="offline-demo")
