"""What the offline demo models share. They act on a message only if they understand every word of it."""

import re
from collections.abc import Callable, Iterable
from typing import TypeVar

from picoflow.models import Call, ModelRequest
from picoflow.testing import FunctionModel

T = TypeVar("T")

LONGEST = 300
UNSURE = "I am not sure what you mean, so I have changed nothing."
EMAIL = r"[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+"
PLEASE = r"(?:(?:please|sorry|actually|i want to|i would like to|i['’]d like to)[ ,]+)*"
THANKS = r"(?:[ ,]+(?:please|instead|thanks|thank you))*[.!]*"
YES = rf"(?:yes|y|yep|ok|okay|sure|confirm|go ahead)(?:[ ,]+(?:go ahead|do it))?{THANKS}"
NO = rf"(?:no|n|nope|(?:no[ ,]+)?(?:don['’]t|do not)(?: do it)?){THANKS}"
STOP = (
    r"(?:(?:no|wait)[ ,.!]+)*(?:never mind|(?:stop|cancel|(?:don't|do not) (?:send|book))"
    r"(?: it| that| (?:the|my) (?:request|visit|repair|report|booking))?)"
)
STATUS = r"(?:(?:what's|what is) the )?status\??|any news\??"
_COURTESY = r"please|thanks|thank you|hello|hi|ok|okay|sorry|actually|instead|and|the|an?"


class Unclear(Exception):
    """A message cannot be acted on. The exception's text is the answer to it."""


class Phrase:
    """A message in lower case, from which the rules take the parts that they understand."""

    def __init__(self, text: str) -> None:
        if len(text) > LONGEST:
            raise Unclear(UNSURE)
        self.rest = " ".join(text.lower().replace("’", "'").split())

    def says(self, form: str) -> re.Match[str] | None:
        """Match the whole message against a form, leaving aside any "please" or "thanks"."""
        return re.fullmatch(rf"{PLEASE}(?:{form}){THANKS}", self.rest)

    def take(self, form: str) -> list[re.Match[str]]:
        """Remove and return each run of whole words that has this form."""
        pattern = re.compile(rf"(?<![\w'-])(?:{form})(?![\w'-])")
        found = list(pattern.finditer(self.rest))
        self.rest = pattern.sub(",", self.rest)  # The comma keeps the words on either side apart.
        return found

    def finish(self, filler: str) -> None:
        """Raise `Unclear` if more than filler is left: it may be a "not", an "or" or a question mark."""
        self.take(f"{filler}|{_COURTESY}")
        if self.rest.strip(" ,.;:!"):
            raise Unclear(UNSURE)


def only(candidates: Iterable[T], what: str) -> T | None:
    """Return the one value that was named, or None if none was. Raise `Unclear` if several were."""
    first, *others = dict.fromkeys(candidates) or [None]
    if others:
        raise Unclear(f"I cannot tell which {what} you mean, so I have changed nothing.")
    return first


def open_questions(request: ModelRequest) -> list[str]:
    """Return the ids of the approvals that the user may answer in words."""
    tools = [tool for tool in request.tools if tool.name == "record_confirmation"]
    return [each for tool in tools for each in tool.parameters["properties"]["approval_id"]["enum"]]


def offline_model(
    rules: Callable[[Phrase, ModelRequest], str | Call],
    hint: Callable[[ModelRequest], str],
    retell: Callable[[str, ModelRequest], str] = lambda result, request: result,
) -> FunctionModel:
    """Return a model that answers by rules.

    Args:
        rules: Answers a message, or raises `Unclear`. It gives "" for a message that asks for nothing.
        hint: Says what the rules can do.
        retell: Puts a tool's result into words for the user.
    """

    def reply(request: ModelRequest) -> str | Call:
        last = next((message for message in reversed(request.messages) if message.role != "notice"), None)
        if last and last.role == "tool":
            return retell(last.content, request).removeprefix("Error: ")
        advice = f"I am an offline demo, with rules in place of a model. {hint(request)}"
        try:
            return rules(Phrase(last.content if last and last.role == "user" else ""), request) or advice
        except Unclear as unclear:
            return f"{unclear} {advice}"

    return FunctionModel(reply, name="offline-demo")
