"""What the tests of timers, handovers, merging, rewinds and sub-flows share."""

import asyncio

from picoflow import Actor
from picoflow.testing import FunctionModel
from tests.kit import Gate

ALEX, BO = (Actor(name, roles=["agent"]) for name in ("alex", "bo"))


def heard(request):
    """What the user wrote, as a model was shown it."""
    return [message.content for message in request.messages if message.role == "user"]


def recording(model):
    """Make a `FunctionModel` keep its requests, as a `ScriptedModel` does."""
    model.requests, reply = [], model.reply
    model.reply = lambda request: model.requests.append(request) or reply(request)
    return model


def listener(gates=None):
    """A model that lists all that it has heard. It waits at the gate, if any, for the newest message."""

    async def reply(request):
        texts = heard(request)
        if gate := (gates or {}).get(texts[-1] if texts else None):
            await gate.passing()
        return RuntimeError("down") if texts[-1:] == ["fail"] else "+".join(texts) or "nothing"

    return recording(FunctionModel(reply))


def gates_for(*texts):
    return {text: Gate() for text in texts}


async def started(call, gate):
    """Start a call, and return its task once it has reached the gate."""
    task = asyncio.ensure_future(call)
    await gate.reached()
    return task


async def transcript(engine):
    return [message.content for message in (await engine.get("s")).transcript]
