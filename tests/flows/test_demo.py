"""`picoflow demo`: what it serves, and whom its visitors can play."""

from pathlib import Path

import httpx
import pytest

from picoflow import Approval, Engine, Flow, say
from picoflow.cli.demo import _is_offline
from picoflow.http.demo import create_demo
from picoflow.mcp import MCP
from picoflow.testing import ScriptedModel, call
from picoflow_flows.hotel import hotel
from picoflow_flows.maintenance import maintenance
from picoflow_flows.report import report
from picoflow_flows.shop import shop
from picoflow_flows.shop.back_office import BackOffice
from tests.http.conftest import process, serve  # noqa: F401
from tests.kit import cli
from tests.mcp.kit import Shop

OWN_APP = """
from picoflow import Approval, Engine, Flow, say
from picoflow.testing import FunctionModel, call

flow = Flow("hotel", model="openai/never-asked")


@flow.step("desk").effect(approval=Approval(role="finance"), depends_on=None)
def pay(ctx) -> str:
    return ctx.deps


pay.on_outcome(lambda ctx, outcome: say(outcome.result))
asked = lambda request: request.messages and request.messages[-1].role == "user"
model = FunctionModel(lambda request: call("pay") if asked(request) else "At your service.")
engine = Engine([flow], model=model, deps="Paid from my own deps.", store="sqlite:///mine.db")
empty, number, modelless = Engine([]), 7, Flow("modelless")
modelless.step("desk")
broken = Flow("broken", model=FunctionModel(lambda request: request.messages[-1].content))
broken.step("desk")
"""


class Visitor:
    """Makes the requests that the console makes, as each of its views."""

    def __init__(self, client):
        self.client, self.path = client, None

    async def ask(self, actor, path, **body):
        method, headers = "POST" if body else "GET", {"x-demo-actor": actor}
        response = await self.client.request(method, path, json=body or None, headers=headers)
        assert response.is_success, response.text
        return response.json()

    async def start(self, flow, text):
        session_id = (await self.ask("guest", "/sessions", flow=flow, message=text))["session_id"]
        self.path = f"/sessions/{session_id}"
        return session_id

    async def say(self, text):
        return await self.ask("guest", f"{self.path}/messages", message=text)

    async def inbox(self):
        return (await self.ask("supervisor", "/approvals"))["items"]

    async def approve(self, **details):
        (approval,) = await self.inbox()
        path = f"{self.path}/approvals/{approval['id']}"
        await self.ask("supervisor", path, decision="approve", **details)

    async def load_page(self):
        """Ask for the settings, as the page does when it loads, and return their suggestions."""
        return (await self.ask("guest", "/console/settings.json"))["flows"]


@pytest.fixture
def visiting(serve):  # noqa: F811
    async def start(engine):
        return Visitor(await serve(engine, create_demo(engine, offline=True)))

    return start


async def test_every_bundled_flow_understands_its_opening_suggestions(engines, visiting):
    visitor = await visiting(engine := engines(hotel, maintenance, report, shop, dispatch="worker"))
    suggestions = await visitor.load_page()
    assert list(suggestions) == ["maintenance", "hotel", "report", "shop"]
    for flow, texts in suggestions.items():
        for text in texts[:1] if flow == "shop" else texts:
            assert "offline demo" not in (await engine.run(flow, text)).text


async def test_the_suggestions_lead_through_the_shop_and_a_visitor_plays_every_role(engines, visiting):
    visitor = await visiting(engine := engines(shop))
    *requests, person = (await visitor.load_page())["shop"]
    await visitor.start("shop", "Hello")
    for text in requests:
        reply = await visitor.say(text)
        assert "not sure" not in reply["text"]
        if reply["approvals"]:
            await visitor.say("yes")
    changes = [("cancel", "A-1001", 0), ("return", "A-1005", 0)]
    await visitor.approve()
    assert (await BackOffice().writes(), await visitor.inbox()) == (changes, [])
    await visitor.load_page()
    await visitor.approve()
    assert (await BackOffice().writes(), await visitor.inbox()) == ([*changes, ("refund", "A-1005", 480)], [])

    await visitor.say(person)
    assert len(await engine.sessions(handed_over=True)) == 1
    headers = {"x-demo-actor": "operator"}
    for method in ("POST", "DELETE"):
        response = await visitor.client.request(method, f"{visitor.path}/takeover", json={}, headers=headers)
        assert response.is_success, response.text
    assert "refunded" in (await visitor.say("Where is A-1005?"))["text"]


async def test_the_reviewer_decides_for_any_role_and_any_number_even_in_a_subflow(engines, visiting):
    inner, paid = Flow("inner", model=ScriptedModel(call("pay", euros=9), "Asked.")), []

    @inner.step("desk").effect(approval=Approval(role="board", count=3, editable=["euros"]), depends_on=None)
    def pay(ctx, euros: int):
        paid.append(euros)

    pay.on_outcome(lambda ctx, outcome: say("Paid."))
    (outer := Flow("outer")).subflow("inner", inner)
    visitor = await visiting(engine := engines(outer))
    assert await visitor.load_page() == {"outer": []}
    await visitor.start("outer", "Pay")
    for details in ({}, {"args": {"euros": 5}}, {}):  # A correction starts the count again.
        await visitor.approve(**details)
        await visitor.load_page()
    (waiting,) = await engine.approvals()
    assert ([each.id for each in waiting.approvers], paid) == (["supervisor 2", "supervisor"], [])
    await visitor.approve()
    assert paid == [5]


@pytest.mark.slow
async def test_the_reviewer_decides_for_the_role_that_an_mcp_server_names(engines, visiting, tmp_path):
    with Shop(tmp_path).listening() as server:
        flow = Flow("desk", model=ScriptedModel(call("refund", order="A1", amount=5), "Asked.", "Done."))
        flow.step("desk", tools=[MCP(server.url, approval=Approval(role="finance"))])
        visitor = await visiting(engine := engines(flow))
        session_id = await visitor.start("desk", "Refund A1")
        await visitor.approve()
        assert [each.status for each in (await engine.get(session_id)).actions] == ["succeeded"]
        await visitor.client.stop()


@pytest.mark.slow
async def test_an_engine_is_served_with_its_own_model_deps_and_store():
    Path("own_app.py").write_text(OWN_APP)
    with process("picoflow.cli", "demo", "own_app:engine") as server:
        async with httpx.AsyncClient(base_url=server.url, timeout=30, trust_env=False) as client:
            visitor = Visitor(client)
            assert await visitor.load_page() == {"hotel": []}
            await visitor.start("hotel", "Pay")
            await visitor.approve()
            assert "Paid from my own deps." in str(await visitor.ask("guest", f"{visitor.path}/messages"))
            assert (await client.get("/approvals")).status_code == 401
            assert (await client.get("/healthz", headers={"host": "other.test"})).status_code == 400
    assert [path.name for path in Path().glob("*.db")] == ["mine.db"]


@pytest.mark.slow
def test_the_terminal_says_where_a_turn_failed(capfd):
    Path("own_app.py").write_text(OWN_APP)
    with process("picoflow.cli", "demo", "own_app:broken") as server:
        headers = {"x-demo-actor": "guest"}
        httpx.post(f"{server.url}/sessions", json={"flow": "broken"}, headers=headers, trust_env=False)
    assert "own_app.py:" in capfd.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("app", "reason"),
    [
        ("hotle", 'Did you mean "hotel"'),
        ("own_app:number", "not a Flow or an Engine"),
        ("own_app:empty", "has no flow to serve"),
        ("own_app:modelless", "no model"),
    ],
)
def test_an_app_that_cannot_be_served_is_refused_with_the_reason(app, reason):
    Path("own_app.py").write_text(OWN_APP)
    done = cli("demo", app, "--port", 0, expect=2)
    assert (reason in done.stderr, done.stdout) == (True, "")


def test_the_page_says_offline_only_if_no_real_model_would_be_asked():
    mixed = Flow("mixed", model=ScriptedModel())
    mixed.step("first"), mixed.step("second", model="openai/gpt-5-mini")
    assert _is_offline(Engine([hotel, shop])) and _is_offline(Engine([mixed], model=ScriptedModel()))
    assert not _is_offline(Engine([mixed])) and not _is_offline(Engine([hotel], model="openai/gpt-5-mini"))
