from datetime import timedelta

import pytest
from pydantic import BaseModel

from picoflow import Actor, Budget, Flow, NotAuthorized, SessionEnded, TurnFailed, Usage, say
from picoflow.errors import BudgetExceeded, IncompatibleSession, InvalidInput
from picoflow.models import ModelReply
from picoflow.testing import ScriptedModel
from tests.kit import KIM, Tally, counting_flow, said


def later_flow(state=Tally, step="only", **options):
    flow = Flow("count", state=state, **options)
    flow.logic(name=step)(lambda ctx: say(ctx.state.model_dump_json()))
    return flow


class Renamed(BaseModel):
    heard: list[str] = []


class Demanding(Tally):
    region: str


@pytest.mark.parametrize(
    ("flow", "name"),
    [
        (later_flow(step="other"), 'step "only"'),
        (later_flow(Demanding), "region"),
        (later_flow(Renamed), "state.seen"),
        (later_flow(version=2), r"@flow.migrate\(1\)"),
    ],
)
async def test_a_session_that_does_not_fit_is_refused_by_name_and_can_be_cancelled(
    engines, store, flow, name
):
    await engines(counting_flow(), store=store).run("count", "a", session_id="s")
    engine = engines(flow, store=store)
    before = await engine.get("s")
    with pytest.raises(IncompatibleSession, match=name):
        await engine.run("count", "b", session_id="s")
    assert await engine.get("s") == before
    assert (await engine.cancel("s", end=True)).status == "confirmed"


async def test_migrations_run_in_order_in_a_commit_of_their_own(engines, store):
    old = engines(counting_flow(), store=store)
    await old.run("count", "a", session_id="s")
    flow = later_flow(Renamed, "renamed", version=3)
    flow.migrate(1)(lambda session: session.state.update(heard=session.state.pop("seen")))
    flow.migrate(2)(lambda session: setattr(session, "step", "renamed"))
    engine = engines(flow, store=store)
    assert (await engine.run("count", "b", session_id="s", expected_revision=2)).text == '{"heard":["a"]}'
    session = await engine.get("s")
    assert [entry.kind for entry in session.journal] == ["create", "message", "migration", "message"]
    assert (session.flow_version, session.at(2).state) == (3, {"seen": ["a"]})
    with pytest.raises(IncompatibleSession, match="newer code"):
        await old.run("count", "c", session_id="s")


@pytest.mark.parametrize("migration", [lambda session: 1 / 0, lambda session: None])
async def test_a_migration_that_fails_changes_nothing(engines, store, migration):
    await engines(counting_flow(), store=store).run("count", "a", session_id="s")
    flow = later_flow(Renamed, version=2)
    flow.migrate(1)(migration)
    engine = engines(flow, store=store)
    with pytest.raises(IncompatibleSession):
        await engine.run("count", "b", session_id="s")
    assert (await engine.get("s")).revision == 2


async def test_an_idle_session_expires_by_work_or_at_its_next_message(engines, store, clock):
    engine = engines(counting_flow(idle_ttl=timedelta(hours=1)), store=store, clock=clock)
    for name in ("swept", "late", "busy"):
        await engine.run("count", "a", session_id=name)
    clock.advance(minutes=59)
    await engine.run("count", "b", session_id="busy")
    clock.advance(minutes=2)
    with pytest.raises(SessionEnded, match="expired"):
        await engine.run("count", "b", session_id="late")
    assert [await engine.work(), await engine.work()] == [1, 0]
    assert {found.id for found in await engine.sessions(status="expired")} == {"swept", "late"}


async def test_abort_on_error_ends_the_session(engines):
    engine = engines(counting_flow(abort_on_error=True), model=ScriptedModel())
    with pytest.raises(TurnFailed, match="script has only 0"):
        await engine.run("count", "a", session_id="s")
    with pytest.raises(SessionEnded, match="aborted"):
        await engine.run("count", "b", session_id="s")


@pytest.mark.parametrize(
    ("budget", "cost", "allowed", "why"),
    [
        (Budget(tokens=25), 0.0, 3, "30 of its 25"),
        (Budget(cost=1), 0.5, 2, r"\$1 of"),
        (Budget(cost=1), None, 1, "unknown"),
    ],
)
async def test_a_spent_budget_stops_before_the_model_is_asked(engines, budget, cost, allowed, why):
    model = ScriptedModel(*[ModelReply(text="ok", usage=Usage(input_tokens=10, calls=1, cost=cost))] * 9)
    engine = engines(counting_flow(budget=budget), model=model)
    with pytest.raises(BudgetExceeded, match=why):
        for _ in range(9):
            await engine.run("count", "a", session_id="s")
    assert len(model.requests) == allowed


class Paid(BaseModel):
    amount: int


async def test_an_event_reaches_its_hook_once_and_typed(engines, store):
    flow = counting_flow()

    @flow.on_event("paid")
    def paid(ctx, data: Paid):
        ctx.state.seen.append(f"paid {data.amount}")
        return say("Thanks") if data.amount else None

    engine = engines(flow, store=store)
    await engine.run("count", "a", session_id="s")
    replies = [await engine.send("s", "paid", {"amount": 120}, request_id="evt") for _ in "12"]
    assert [reply.text for reply in replies] == ["Thanks"] * 2
    assert (await engine.send("s", "paid", {"amount": 0})).text == ""
    for name, data, hint in (("payed", {}, 'Did you mean "paid"'), ("paid", {"amount": "lots"}, "amount")):
        with pytest.raises(InvalidInput, match=hint):
            await engine.send("s", name, data)
    assert (await engine.get("s")).state["seen"] == ["a", "paid 120", "paid 0"]


async def test_a_person_posts_without_a_turn_and_the_model_hears_it(engines):
    engine = engines(counting_flow(), model=(model := ScriptedModel("hello", "noted")))
    await engine.run("count", "a", session_id="s")
    assert (await engine.post("s", "I have upgraded you.", by=KIM)).text == "I have upgraded you."
    with pytest.raises(NotAuthorized):
        await engine.post("s", "x", by=Actor("kim", tenant="other"))
    await engine.run("count", "b", session_id="s")
    assert [(m.author, m.content) for m in model.requests[1].messages][2] == ("kim", "I have upgraded you.")
    assert said(await engine.get("s"), "assistant") == ["hello", "I have upgraded you.", "noted"]
