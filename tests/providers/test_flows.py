"""Each bundled flow from its first message to its effect, on every wire format.

The flow's offline model decides each answer, and the mock gives it, with thinking, in its own format.
"""

import json
from dataclasses import replace
from itertools import pairwise

import pytest

from picoflow_flows.hotel import hotel
from picoflow_flows.maintenance import maintenance
from picoflow_flows.report import report
from picoflow_flows.vendor import Vendor
from tests.kit import GUEST, KIM, eventually
from tests.providers import Says
from tests.providers.kit import THROUGH_LITELLM, extends, model_at

pytestmark = THROUGH_LITELLM


class Relay:
    """Asks LiteLLM, after scripting the mock with what the flow's offline model would say."""

    def __init__(self, provider, kind, flow):
        self._provider, self._real, self._offline = provider, model_at(provider, kind), flow.model
        self.name = self._real.name

    async def reply(self, request):
        wanted, number = (
            await self._offline.reply(replace(request, on_text=None)),
            len(self._provider.received),
        )
        calls = [(f"call_{number}", each.name, json.dumps(each.args, default=str)) for each in wanted.calls]
        self._provider.script.append(Says(wanted.text, calls, thinking=f"Thought {number}"))
        return await self._real.reply(request)


def setting_of(request):
    """The prompt, and whether a confirmation is awaited, which adds a tool."""
    return request.conversation.prompt, "record_confirmation" in str(request.conversation.tools)


@pytest.fixture
def play(engines, provider, kind, ask, clock):
    """Says each text to a flow, and gives the engine and the last reply."""

    async def play(flow, *texts):
        engine = engines(flow, model=Relay(provider, kind, flow), clock=clock, deps=Vendor(flow.name))
        for text in texts:
            reply = await ask(engine, text, flow.name, owner="guest")
        return engine, reply

    yield play
    pairs = pairwise(provider.received)
    unchanged = [(one, two) for one, two in pairs if setting_of(one) == setting_of(two)]
    assert unchanged and all(extends(*pair) for pair in unchanged)


async def test_a_guest_searches_goes_back_and_books(play):
    engine, reply = await play(
        hotel,
        "sing me a song",
        "Lisbon, 8 to 10 January, under 100 euros",
        "compare them",
        "I'll take Tile Garden",
        "actually, Porto",
        "the cheapest",
    )
    assert (await engine.decide("s", reply.approvals[0].id, "approve", by=GUEST)).status == "completed"
    assert [order["hotel"] for order in await Vendor("hotel").orders()] == ["Little Quay"]


async def test_a_repair_is_approved_and_ordered(play, ask):
    engine, _ = await play(
        maintenance, "Hello", "The heating is broken at North, can someone come on Friday?"
    )
    (approval,) = await eventually(engine.approvals)
    await engine.decide("s", approval.id, "approve", by=KIM)
    assert "offline demo" in (await ask(engine, "Thanks", "maintenance")).text
    assert [order["office"] for order in await Vendor("maintenance").orders()] == ["North"]


async def test_a_report_is_sent(play, ask):
    engine, reply = await play(report, "Hello", "Send the sales report to ops@example.com")

    async def all_delivered():  # A message that raced with the outcome would run twice.
        return (await engine.get(reply.session_id)).due_at is None

    await eventually(all_delivered)
    (order,) = await Vendor("report").orders()
    assert order["recipient"] == "ops@example.com"
    assert "offline demo" in (await ask(engine, "Thanks", "report")).text
