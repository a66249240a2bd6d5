"""Explaining and redacting what guards, cards, tool servers and the kinds of approval leave in a session."""

import json
from contextlib import suppress
from dataclasses import replace

import pytest
from pydantic import BaseModel

from picoflow import Actor, Approval, Flow, Retry, Session, TurnFailed
from picoflow.actions.proposals import digest_of
from picoflow.document.actions import Source
from picoflow.errors import ModelError
from picoflow.flow.servers import ToolServer
from picoflow.operations.explain import explain
from picoflow.operations.placeholders import Placeholders
from picoflow.replay import redact
from picoflow.testing import FunctionModel, ScriptedModel, call
from tests.counter import PHOTO, counter
from tests.kit import GUEST, KIM, replay_here

LEE = Actor("lee@staff.test", roles=["supervisor"])


async def talk(engine, *texts, flow="counter"):
    for number, text in enumerate(texts):
        with suppress(TurnFailed):
            await engine.run(flow, text, session_id="s", owner="guest", request_id=f"r{number}")
    return await engine.get("s")


def facts(session, *types):
    story = explain(session, text=True)
    return [(f.what, f.text) for moment in story.timeline for f in moment.facts if f.type in types]


def causes(session):
    (chain,) = explain(session, text=True).chains
    return [(cause.what.removeprefix(f"{chain.subject} "), cause.text) for cause in chain.causes]


@pytest.mark.parametrize(("answer", "decision"), [("yes", "approved"), ("no", "rejected")])
async def test_a_decision_in_chat_names_the_message_that_gave_it(engines, answer, decision):
    session = await talk(engines(counter()), "cancel lamp", "how much?", f"{answer} indeed")
    (message,) = [each for each in session.messages if each.content == f"{answer} indeed"]
    found = causes(session)
    place = found.index((f"{decision} in chat, by message {message.number}", "by guest"))
    assert found[place - 1] == ("the user wrote", f"{answer} indeed")
    assert ("paused for approval", '{"item":"lamp"} asking "Cancel the lamp?"') in found
    assert facts(session, "message").count(("the engine asked for confirmation", "Cancel the lamp?")) == 2


async def test_a_button_is_not_told_as_consent_in_chat(engines):
    (approval,) = (await talk(engine := engines(counter()), "cancel lamp")).approvals
    await engine.decide("s", approval.id, "approve", by=GUEST)
    assert ("approved", "by guest") in causes(await engine.get("s"))


async def test_each_of_several_approvers_is_told(engines):
    (approval,) = (await talk(engine := engines(counter()), "refund lamp")).approvals
    await engine.decide("s", approval.id, "approve", by=KIM, note="fine")
    assert (
        explain(await engine.get("s")).standing[0].endswith("paused for approval, with 1 of 2; never started")
    )
    await engine.decide("s", approval.id, "approve", by=LEE)
    assert [each for each in causes(await engine.get("s")) if each[0].startswith("approved")] == [
        ("approved by 1 of 2, and still waits", "by kim approved by 1 of 2: fine"),
        ("approved by 2 of 2", f"by {LEE.id}"),
    ]


async def test_the_timeline_says_what_the_hooks_did_to_messages_and_replies(engines):
    session = await talk(
        engines(counter()), "darn hunter2", "forbidden", "crash", "find lamp", "find trouble"
    )
    assert facts(session, "message") == [
        ("the user wrote, as on_message rewrote it", "darn [masked]"),
        ("a hook set aside what the model wrote", "You said darn [masked]"),
        ("the flow said", "You said dear [masked]"),
        ("the user wrote (on_message answered it, and it is kept from models)", "forbidden"),
        ("the flow said", "I cannot help with that."),
        ("the user wrote, and the text is not stored because on_message did not return", ""),
        ("the user wrote", "find lamp"),
        ("a card was shown", '{"item":"lamp","price":5}'),
        ("the model said", "Noted."),
        ("the user wrote", "find trouble"),
    ]
    assert not any(word in explain(session).model_dump_json() for word in ("darn", "lamp", "forbidden"))


class Order(BaseModel):
    item: str


async def test_a_reply_that_was_only_stored_again_is_still_the_models(engines):
    flow = Flow("f", model=ScriptedModel('"Which?"', "Tea?", "Rude", "Polite"))
    flow.step("only", output=Order | str)

    @flow.around_model
    async def judge(ctx, request, call_next):
        reply = await call_next(request)
        ctx.emit("checked")
        return replace(await call_next(request), text="Kind") if reply.text == "Rude" else reply

    session = await talk(engines(flow), "a", "b", "c", flow="f")
    assert [
        each for each in facts(session, "message") if "user" not in each[0] and "card" not in each[0]
    ] == [
        ("the model said", "Which?"),
        ("the model said", "Tea?"),
        ("a hook set aside what the model wrote", "Rude"),
        ("a hook set aside what the model wrote", "Polite"),
        ("the flow said", "Kind"),
    ]


async def test_a_tools_own_result_is_told_apart_from_what_the_model_got(engines):
    flow = counter()

    @flow.around_tool
    async def guard(ctx, call, call_next):
        if call.args["item"] == "safe":
            raise Retry("Not the safe.")
        result = await call_next(call)
        return "Withheld." if call.args["item"] == "private" else result

    session = await talk(engines(flow), "photo public", "photo private", "photo safe")
    own = "→ The result is attached. [image/png]"
    assert facts(session, "tool") == [
        ("photo returned, with 1 attachment", f'{{"item":"public"}} {own}'),
        (
            "photo returned, with 1 attachment, and around_tool gave the model something else",
            f'{{"item":"private"}} {own}; the model got Withheld.',
        ),
        ("a call was refused", "photo → Error: Not the safe."),
    ]
    assert PHOTO.data in session.to_json()
    assert not any(each in redact(session).to_json() for each in (PHOTO.data, PHOTO.name))


async def test_the_model_that_answered_is_named(engines):
    def model(ctx):
        return FunctionModel(lambda _: ModelError("down") if ctx.message == "b" else "ok", name=ctx.message)

    flow = Flow("f", model=model, fallback=FunctionModel(lambda _: "ok", name="spare"))
    flow.step("only")
    session = await talk(engines(flow), "a", "b", flow="f")
    assert [what for what, _ in facts(session, "model")] == ["only asked a", "only asked spare"]


@pytest.mark.parametrize("item", ["Zelda's urn", "42"])
async def test_a_redacted_copy_holds_none_of_the_new_fields_secrets_and_replays(engines, item):
    engine = engines(flow := counter(sensitive=["item"]))
    texts = [f"{word} {item}" for word in ("find", "photo", "cancel")]
    session = await talk(engine, *texts, "yes", "hunter2 darn", "crash", f"refund {item}")
    for reviewer in (LEE, KIM):
        await engine.decide("s", session.approvals[-1].id, "approve", by=reviewer)
    session = await engine.get("s")
    clean = Session.from_json(redact(session).to_json())
    for secret in (f"the {item}?", f'"item":"{item}"', f'\\"{item}\\"', LEE.id, PHOTO.data, "fingerprint"):
        assert (secret in session.to_json(), secret in clean.to_json()) == (True, False), secret
    stand_in = clean.approvals[0].args["item"]
    assert [each.summary for each in clean.approvals] == [
        f"Cancel the {stand_in}?",
        f"Refund the {stand_in}?",
    ]
    assert (
        len({each.id for each in clean.approvals[1].approvers}),
        clean.approvals[0].answered_by_message,
    ) == (
        2,
        session.approvals[0].answered_by_message,
    )
    report, original = await replay_here(flow, clean), await replay_here(flow, session)
    assert (report.divergence, original.divergence, report.compared) == (None, None, original.compared)


class Mailer(ToolServer):
    """A server whose schema lists the user's own addresses, one of them with an escape in it."""

    name = "mail"

    async def _listing(self, identity):
        to = {"enum": ["ann@home.test", "Zoë Brandt"], "description": "Such as\nann@home.test"}
        return json.dumps({"type": "object", "properties": {"to": to, "type": {"type": "string"}}})

    def _functions(self, listing):
        return [self._effect("send", Source(server=self.name, tool="send_mail", parameters=listing))]

    def _effect(self, name, source):
        effect = Flow("other").effect(
            name=name, schema=json.loads(source.parameters), approval=Approval(), depends_on=None
        )(lambda ctx, **args: "sent")
        effect.source = source
        return effect

    async def _disconnect(self): ...


async def test_a_servers_action_names_it_and_its_schema_is_redacted_as_its_listing_is(engines):
    flow = Flow("f", model=ScriptedModel(call("send", to="Zoë Brandt"), "Asked"), sensitive=["to"])
    flow.step("only", tools=[Mailer("mail")])
    session = await talk(engines(flow), "go", flow="f")
    assert explain(session).chains[0].subject.endswith("on the server mail")
    clean = Session.from_json(redact(session).to_json())
    assert not any(secret in clean.to_json() for secret in ("ann@", "Brandt"))
    ((action,), (approval,)) = clean.actions, clean.approvals
    assert action.digest == approval.digest == digest_of("send", action.args, action.source)
    assert action.source.parameters in clean.journal[1].prompts.values()
    report = await replay_here(flow, clean)
    assert (report.divergence, report.compared) == (None, [2])


def test_redacting_json_keeps_its_layout_and_its_names():
    stand_ins = Placeholders(["name", 123456])
    text = '{ "name" : ["a \\"name\\"", 123456, -1.5e3, 1-2], "max":2147483647}'
    assert (
        stand_ins.json_text(text)
        == '{ "name" : ["a \\"redacted-1\\"", 555552, -1.5e3, 1-2], "max":2147483647}'
    )
