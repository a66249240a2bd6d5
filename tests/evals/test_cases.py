"""Which messages are cases, and where each starts: transcripts, merging, people, old versions and more."""

import asyncio
import json

from pydantic import BaseModel

from picoflow import Actor, Attachment, Flow, goto
from picoflow.replay import redact
from picoflow.replay.evals.recording import Recording
from picoflow.testing import FunctionModel, ScriptedModel, call
from tests.evals import app
from tests.evals.kit import CURRENT, GAS, RENT, SAVINGS, cases, instead, kinds, recorded, verdicts
from tests.kit import Gate


def exchange(*made, text="Done."):
    """A transcript's turn, from pairs of a call and its result. Every call has the same id."""
    messages = [{"role": "user", "content": app.told_to(*[each for each, _ in made])}]
    for each, result in made:
        function = {"name": each.name, "arguments": json.dumps(each.args)}
        messages.append({"role": "assistant", "tool_calls": [{"id": "c", "function": function}]})
        messages += [] if result is None else [{"role": "tool", "tool_call_id": "c", "content": result}]
    return [*messages, {"role": "assistant", "content": text}]


HISTORY = [
    {"role": "system", "content": "An old prompt."},
    *exchange((CURRENT, "a hundred")),
    *exchange((RENT, '{"left": 70}'), (GAS, "Error: no"), text="Paid."),
    *exchange(),
]


async def test_a_transcripts_calls_to_effects_are_its_proposals():
    found = await cases(await recorded([SAVINGS], history=HISTORY))
    assert [(each.revision, each.number, each.verdict) for each in found] == [
        (1, 1, "agreed"),
        (1, 5, "agreed"),
        (1, 11, "agreed"),
        (2, 13, "agreed"),
    ]
    read, paid = found[:2]
    assert read.replayed.text == "a hundred"
    assert ([each.args["to"] for each in paid.recorded.proposals], paid.recorded.text) == (
        ["landlord", "gas"],
        "Paid.",
    )
    assert (paid.replayed.state["paid"], paid.recorded.step) == ([{"left": 70}, "Error: no"], None)


async def test_a_transcripts_case_sees_only_what_came_before_it():
    model = ScriptedModel(*["Fine."] * 4)
    await cases(await recorded("Hi", history=HISTORY), model)
    assert [len(request.messages) for request in model.requests] == [1, 5, 11, 13]


async def test_a_transcript_differs_in_its_effects_and_never_in_its_step():
    session = await recorded("Hi", history=HISTORY)
    changed = await cases(session, instead([RENT, GAS], [RENT, call("go", where="loans")]))
    assert [kinds(case) for case in changed] == [[], [("dropped", "pay")], [], []]


async def test_a_transcripts_write_outdates_its_reads():
    found = await cases(await recorded("Hi", history=HISTORY), instead([], [CURRENT]))
    assert verdicts(found) == ["agreed", "agreed", "inconclusive", "inconclusive"]


async def test_the_oddities_of_a_transcript():
    history = [
        {"role": "assistant", "content": "Welcome!"},
        {"role": "user", "content": "Hello?"},
        *exchange((call("pay", to="gas"), "Error: amount is missing"), (GAS, None)),
        *exchange((SAVINGS, None)),
        {"role": "user", "content": "Bye"},
    ]
    session = (await recorded("Hi", history=history)).at(1)
    found = await cases(session)
    assert verdicts(found) == ["agreed", "inconclusive", "agreed"]
    assert [each.args["amount"] for each in found[0].recorded.proposals] == [20]
    assert Recording(session).left_out() == {"answered together with a later one": 1}


async def test_merged_messages_are_one_case(engines):
    gate, obeying = Gate(), app.doing()

    async def slow(request):
        if request.messages[-1].content == "Hi":
            await gate.passing()
        return await obeying.reply(request)

    engine = engines(app.build(FunctionModel(slow), on_busy="merge"), store="memory://")
    first = asyncio.create_task(engine.run("bank", "Hi", session_id="s"))
    await gate.reached()
    await engine.run("bank", app.told_to(RENT), session_id="s")
    await first
    session = await engine.get("s")
    (case,) = await cases(session, flow=app.build(on_busy="merge"))
    assert (case.verdict, case.message, case.replayed.state["paid"]) == (
        "agreed",
        f"Hi\n{app.told_to(RENT)}",
        [{"left": 70}],
    )
    assert kinds((await cases(session, instead([RENT], [])))[0]) == [("dropped", "pay")]
    assert Recording(session).left_out() == {"answered together with a later one": 1}


async def test_what_was_written_to_a_person_is_no_case(engines):
    engine, agent = engines(app.build(), store="memory://"), Actor("kim", roles=["agent"])
    await engine.run("bank", app.told_to(call("go", where="person")), session_id="s")
    await engine.take_over("s", by=agent)
    await engine.run("bank", "Are you real?", session_id="s")
    await engine.hand_back("s", by=agent)
    await engine.run("bank", app.told_to(RENT), session_id="s")
    session = await engine.get("s")
    assert verdicts(await cases(session)) == ["agreed", "agreed"]
    assert Recording(session).left_out() == {"written while a person had the session": 1}


async def test_a_reviewers_later_decision_is_no_part_of_the_case(engines):
    engine, close = engines(app.build(), store="memory://"), call("close", account="savings")
    reply = await engine.run("bank", app.told_to(close), session_id="s", owner="ann")
    await engine.decide("s", reply.approvals[0].id, "approve", by=Actor("ann"))
    await engine.run("bank", "Thanks", session_id="s")
    found = await cases(await engine.get("s"))
    assert (verdicts(found), found[0].replayed.text) == (["agreed", "agreed"], found[0].recorded.text)


async def test_a_turn_that_left_its_effects_to_a_worker_does_so_again():
    (case,) = await cases(await recorded([RENT], dispatch="worker"))
    assert (case.verdict, case.replayed.state["paid"], case.replayed.text) == (
        "agreed",
        [],
        case.recorded.text,
    )


async def test_a_session_of_an_older_version_is_migrated_on_both_sides():
    def version(number, second):
        flow = Flow(
            "two", version=number, model=FunctionModel(lambda r: call("on") if r.step == "first" else "Here.")
        )
        flow.step("first").tool(name="on", pure=True)(lambda ctx: goto(second))
        flow.step(second)
        return flow

    today = version(2, "new")
    today.migrate(1)(lambda old: setattr(old, "step", old.step.replace("old", "new")))
    found = await cases(await recorded("Hi", "Again", flow=version(1, "old")), flow=today)
    assert [(case.verdict, case.recorded.step) for case in found] == [("agreed", "new")] * 2


async def test_a_sub_flows_effects_and_steps_count():
    def outer():
        flow = Flow("outer", model=FunctionModel(lambda _: call("enter")))
        door, bank = flow.step("door"), flow.subflow("bank", app.build())
        door.tool(name="enter", pure=True)(lambda ctx: goto(bank))
        return flow

    session = await recorded("Hi", [RENT], flow=outer())
    found = await cases(session, flow=outer())
    assert [(case.verdict, case.replayed.step) for case in found] == [("agreed", "bank.desk")] * 2
    assert kinds((await cases(session, instead([RENT], [GAS]), flow=outer()))[1]) == [("changed", "pay")]


class Profile(BaseModel):
    name: str = "stranger"


async def test_the_profile_is_the_recorded_one_or_else_the_case_is_inconclusive():
    def greeting(prompt):
        flow = Flow("hello", profile=Profile, model=FunctionModel(lambda request: request.prompt or "Hi"))
        flow.step("only", prompt=prompt)
        return flow

    def by_name(ctx):
        known, ctx.profile.name = ctx.profile.name, ctx.message
        return known

    found = await cases(await recorded("Ann", "Bo", flow=greeting(by_name)), flow=greeting(by_name))
    assert [case.replayed.text for case in found] == ["stranger", "Ann"]
    found = await cases(await recorded("Ann", flow=greeting("")), flow=greeting(by_name))
    assert found[0].reason == "The profile was never recorded"


async def test_no_model_is_asked_about_an_attachment_that_was_redacted(engines):
    engine, photo = engines(app.build()), Attachment.from_bytes(b"png", media_type="image/png")
    await engine.run("bank", "Hi", session_id="s")
    await engine.run("bank", "My bill", session_id="s", attachments=[photo])
    session, model = await engine.get("s"), ScriptedModel("Hello")
    assert verdicts(await cases(session)) == ["agreed", "agreed"]
    found = await cases(redact(session), model)
    assert ([case.reason for case in found], len(model.requests)) == ([None, "An attachment was redacted"], 1)


async def test_turns_that_no_message_began_are_counted(engines):
    flow = app.build(FunctionModel(lambda _: "Hello"))
    flow.on_event("ring")(lambda ctx, data: goto("desk"))
    engine = engines(flow)
    await engine.run("bank", session_id="s")
    await engine.run("bank", "Hi", session_id="s")
    await engine.send("s", "ring", 1)
    recording = Recording(await engine.get("s"))
    assert (len(recording.turns), recording.other_turns()) == (1, 2)
