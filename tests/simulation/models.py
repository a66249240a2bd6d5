"""Models that do what a message says, after a while, unless they fail as real ones do."""

import asyncio

from picoflow.errors import ModelError
from picoflow.models import ModelReply
from picoflow.testing import FunctionModel, call
from tests.simulation.call import CALL
from tests.simulation.loop import PROCESS
from tests.turn.kit import asked_ids

UNFINISHED = "an unfinished reply"
"""No user or model may ever be shown this."""
FAILURES = {
    "model that is overloaded": lambda: ModelError("Try later.", retryable=True),
    "model that raises": lambda: ConnectionError("down"),
    "model that refuses": lambda: ModelReply(text=UNFINISHED, refused=True),
    "model that is cut short": lambda: ModelReply(text=UNFINISHED, cut_short=True),
    "model that is malformed": lambda: ModelReply(text=UNFINISHED, malformed=True),
    "model that hangs": lambda: asyncio.sleep(3600),
}


def unreliable(answer, name, failure_rate=0.04):
    async def reply(request):
        world = PROCESS.get().world
        world.ledger.note_model_call(request.session_id, CALL.get())
        await asyncio.sleep(world.random.random() * world.model_seconds)
        if world.strikes(None, failure_rate):
            world.note_fault(failure := world.random.choice(list(FAILURES)))
            return FAILURES[failure]()
        return answer(request)

    return FunctionModel(reply, name=name)


def obey(request):
    """Each answer lists the messages that it was shown. It takes any "yes" for consent to everything."""
    said = [each.content for each in request.messages if each.role == "user" and each.content]
    heard = " ".join(each.split()[-1] for each in said)
    last = request.messages[-1] if request.messages else None
    if not (last and last.role == "user" and last.content):
        return f"heard {heard}"
    verb, day, tag = last.content.split()
    if verb == "chat":
        return f"heard {heard}"
    if verb == "fail":
        return ConnectionError("down")
    calls = [call("want", verb=verb, day=day, tag=tag, heard=heard)]
    if verb == "direct":
        calls.append(call("free", day=day, number=int(tag[1:]), seats=1))
    if verb in ("yes", "no"):
        calls += [
            call("record_confirmation", approval_id=each, agreed=verb == "yes") for each in asked_ids(request)
        ]
    return calls


FIRST, FALLBACK = unreliable(obey, "first"), unreliable(obey, "fallback", 0.4)
JUDGE = unreliable(lambda request: '{"is_urgent": true}', "judge")
SUMMARISER = unreliable(lambda request: "They talked.", "summariser")
