"""One session that uses every guard, every kind of approval and an MCP server replays with no server."""

import asyncio
import re
from dataclasses import replace

import pytest
from pydantic import BaseModel

from picoflow import Actor, Approval, Attachment, Engine, Flow, Retry, goto
from picoflow.mcp import MCP
from picoflow.replay import redact, replay
from picoflow.testing import FunctionModel, call
from tests.kit import KIM, ROOT, replay_here
from tests.mcp.kit import Shop

pytestmark = pytest.mark.slow

EMAIL, CARD, TOKEN = "ann@shop.example", "4111 1111 1111 1111", "token-of-one-request"
PHOTO = Attachment.from_bytes(b"\x89PNG\r\n\x1a\n", media_type="image/png", name="parcel.png")
ORDER_ID = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}


class Order(BaseModel):
    id: str


class Case(BaseModel):
    order: str | None = None
    customer: str | None = None


def build(server, model, without=None):
    """Return the flow. `without` names one feature to leave out."""
    small, large = (FunctionModel(model, name=name) for name in ("small", "large"))
    flow = Flow("shop", state=Case, model=lambda ctx: large if ctx.state.customer else small)
    supervisors = Approval(
        role="supervisor", count=1 if without == "count" else 2, summary=lambda amount: f"Refund {amount}?"
    )
    crm = MCP(server, name="crm", read_only=["find"], approval={"refund": supervisors})
    ask = flow.step("ask", prompt="Find out which order this is about.", output=Order | str)
    desk = flow.step("desk", prompt="Help the customer.", tools=[crm])

    def unless(feature, declare):
        return (lambda function: function) if without == feature else declare

    @ask.on_reply
    def take_the_order(ctx, reply):
        if not isinstance(reply, Order):
            return None
        ctx.state.order = reply.id
        return goto(desk)

    @desk.tool
    def identify(ctx, email: str) -> str:
        """Sign the customer in."""
        ctx.state.customer = email
        ctx.emit({"kind": "customer", "email": email})
        return "Signed in." if ctx.deps == TOKEN else "These are the engine's deps."

    @desk.tool(schema=ORDER_ID, description="Show the parcel.")
    def photo(ctx, **args):
        return PHOTO

    @desk.effect(
        when=lambda ctx: without == "when" or ctx.state.customer is not None,
        approval=Approval(
            in_chat=without != "in_chat",
            summary=lambda order_id: "Sure?" if without == "summary" else f"Cancel order {order_id}?",
        ),
        depends_on=lambda case: case.customer,
    )
    async def cancel(ctx, order_id: str) -> str:
        """Cancel an order."""
        return f"Cancelled with {ctx.deps}."

    @unless("validate", cancel.validate)
    def is_theirs(ctx, order_id: str):
        if order_id != ctx.state.order:
            raise Retry("This customer has no such order.")

    @flow.on_message
    def mask_cards(ctx, text):
        return re.sub(r"\b(?:\d ?){15}\d\b", "[card]", text)

    @unless("on_reply", flow.on_reply)
    def no_promises(ctx, text):
        if "guarantee" in text:
            raise Retry("Do not promise anything.")

    @flow.around_model
    async def house_style(ctx, request, call_next):
        return await call_next(replace(request, prompt=f"{request.prompt} Be brief."))

    @unless("around_tool", flow.around_tool)
    async def limit_refunds(ctx, call, call_next):
        if call.name == "refund" and call.args["amount"] > 500:
            raise Retry("That is over the limit.")
        return await call_next(call)

    return flow


def no_model(request):
    raise AssertionError("Replay called a model.")


ABSENT = ["./no-such-server"]
flow = build(ABSENT, no_model)
"""What replay loads. It has neither a server nor a model."""


async def converse(server):
    script = []
    flow = build(server, lambda request: script.pop(0))
    async with Engine([flow], store="memory://", deps="the engine's") as engine:

        async def say(message, *replies, **options):
            script.extend(replies)
            return await engine.run("shop", message, session_id="s", owner="ann", **options)

        await say(f"I paid with {CARD}.", "Which order was that?")
        await say("Cancel A1.", '{"id": "A1"}', call("cancel", order_id="A1"), "Who are you?")
        look_up = [call("identify", email=EMAIL), call("find", who=EMAIL), call("photo", order_id="A1")]
        await say(f"I am {EMAIL}.", look_up, "I guarantee a refund.", "I have found you.", deps=TOKEN)
        reply = await say("Go on.", call("cancel", order_id="B7"), call("cancel", order_id="A1"), "I can.")
        agree = call("record_confirmation", approval_id=reply.approvals[0].id, agreed=True)
        await say("Yes.", agree, "It is cancelled.")
        too_much, enough = (call("refund", amount=amount, to=EMAIL) for amount in (900, 90))
        [asked] = (await say("And my money?", too_much, enough, "I have asked.")).approvals
        script.append("It is refunded.")
        for supervisor in (KIM, Actor("lee", roles=["supervisor"])):
            await engine.decide("s", asked.id, "approve", by=supervisor)
        assert script == []
        return await engine.get("s")


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return Shop(tmp_path_factory.mktemp("shop"))


@pytest.fixture(scope="module")
def session(shop):
    session = asyncio.run(converse(shop.command))
    assert shop.living_children() == []
    return session


def results(session, name):
    """Return what the model was told of each of its calls to one function."""
    return [each.content for each in session.messages if (each.role, each.author) == ("tool", name)]


def shown(session):
    return [each.content for each in session.messages if each.role == "assistant" and not each.internal]


def test_when_validate_and_around_tool_each_refused_a_call(session):
    too_early, not_theirs, _ = results(session, "cancel")
    assert "There is no such tool here" in too_early
    assert not_theirs == "Error: This customer has no such order."
    assert results(session, "refund")[0] == "Error: That is over the limit."
    assert [each.args for each in session.actions] == [{"order_id": "A1"}, {"amount": 90, "to": EMAIL}]


def test_the_hooks_changed_a_message_a_reply_and_every_request(session):
    assert session.messages[0].content == "I paid with [card]."
    assert CARD not in session.to_json()
    [promise] = [each for each in session.messages if "guarantee" in each.content]
    assert promise.internal
    prompts = {key: text for entry in session.journal for key, text in (entry.prompts or {}).items()}
    sent = {prompts[each.prompt] for entry in session.journal for each in entry.model_calls}
    assert sent == {"Find out which order this is about. Be brief.", "Help the customer. Be brief."}


def test_a_step_asked_in_words_until_it_could_fill_its_output(session):
    assert shown(session)[0] == "Which order was that?"
    assert [each.data for each in session.messages if each.data] == [{"id": "A1"}]


def test_the_model_changed_within_the_turn_that_identified_the_customer(session):
    [turn] = [entry for entry in session.journal if "identify" in [each.name for each in entry.tool_calls]]
    assert [each.model for each in turn.model_calls] == ["small", "large", "large"]


def test_a_tool_got_the_deps_of_its_call_and_an_effect_got_the_engines(session):
    assert results(session, "identify") == ["Signed in."]
    assert session.actions[0].result == "Cancelled with the engine's."
    assert TOKEN not in session.to_json()


def test_a_card_and_a_tools_attachment_are_in_the_history(session):
    assert [each.card for each in session.messages if each.card] == [{"kind": "customer", "email": EMAIL}]
    files = [(each.author, each.attachments) for each in session.messages if each.attachments]
    assert files == [("photo", (PHOTO,))]


def test_the_customer_consented_in_words_just_after_the_summary(session):
    approval = session.approvals[0]
    summary, answer = (session.messages[approval.answered_by_message - back] for back in (1, 0))
    assert (approval.summary, summary.content, answer.content) == ("Cancel order A1?",) * 2 + ("Yes.",)


def test_the_server_was_read_and_then_written_to_after_two_supervisors_agreed(session, shop):
    assert results(session, "find") == ["find done"]
    assert session.approvals[1].summary == "Refund 90?"
    assert [entry.kind for entry in session.journal[-5:-2]] == ["decision", "decision", "claim"]
    assert [entry.actor.id for entry in session.journal[-5:-3]] == ["kim", "lee"]
    refund = session.actions[1]
    assert (refund.source.server, refund.status, refund.result) == ("crm", "succeeded", "refund done")
    assert [each["tool"] for each in shop.seen()] == ["find", "refund"]


@pytest.mark.parametrize("redacted", [False, True])
def test_it_replays_the_same_in_the_sandbox_with_no_server(session, shop, monkeypatch, redacted):
    copy = redact(session) if redacted else session
    assert (EMAIL in copy.to_json()) != redacted
    monkeypatch.chdir(ROOT)
    report = replay(copy, app=f"{__name__}:flow")
    assert report.status == "same", str(report)
    turns = [entry.revision for entry in session.journal if entry.kind in ("message", "delivery")]
    assert (report.compared, len(turns), len(shop.seen("start"))) == (turns, 8, 1)


@pytest.mark.parametrize(
    "feature", [None, "when", "validate", "summary", "count", "in_chat", "on_reply", "around_tool"]
)
async def test_replay_notices_that_a_feature_was_taken_out(session, feature):
    report = await replay_here(build(ABSENT, no_model, without=feature), session)
    assert report.status == ("diverged" if feature else "same"), str(report)
