import asyncio
import re
from contextlib import asynccontextmanager

import pytest

from picoflow import Flow, Limits, NotAuthorized, SessionConflict, SessionNotFound, TurnFailed, say
from picoflow.errors import InvalidInput, LimitExceeded, RequestMismatch, SessionFull, StoreUnavailable
from picoflow.store import Change
from picoflow.testing import ScriptedModel, call
from tests.child import race, turns
from tests.kit import Gate, Tampered, counting_flow, said


def assert_whole_turns(session):
    kept = [message.role for message in session.messages if not message.hidden]
    assert kept == ["user", "assistant", "tool", "assistant"] * len(said(session))
    assert session.state["seen"] == said(session)


async def test_sixteen_turns_at_once_are_taken_in_order(engines, store):
    engine, texts = engines(counting_flow(lambda _: asyncio.sleep(0)), store=store), list("abcdefghijklmnop")
    replies = await asyncio.gather(*[engine.run("count", text, session_id="s") for text in texts])
    session = await engine.get("s")
    assert [reply.text for reply in replies] == [f"got {text}" for text in texts]
    assert said(session) == texts
    assert session.usage.calls == 32  # none was run twice
    assert_whole_turns(session)


async def test_sixteen_turns_across_four_processes_are_each_stored_once(engines, url):
    replies = await race(*[[turns, url, *(f"{process}{n}" for n in range(4))] for process in "abcd"])
    acknowledged = [line.removeprefix("got ") for lines in replies for line in lines]
    session = await engines(store=url).get("s")
    assert len(acknowledged) >= 12
    assert sorted(said(session)) == sorted(acknowledged)
    assert_whole_turns(session)


async def test_one_request_id_from_two_processes_is_one_message(engines, url):
    assert await race([turns, url, "same"], [turns, url, "same"]) == [["got same"]] * 2
    assert said(await engines(store=url).get("s")) == ["same"]


async def test_a_repeated_request_gets_the_stored_reply(engines, store):
    engine = engines(counting_flow(), store=store)
    first, second = await asyncio.gather(
        *[engine.run("count", "a", session_id="s", request_id="r") for _ in "12"]
    )
    await engine.run("count", "b", session_id="s")
    later = await engines(counting_flow(), store=store).run(
        "count", "a", session_id="s", request_id="r", expected_revision=1
    )
    assert first == second == later
    with pytest.raises(RequestMismatch):
        await engine.run("count", "other text", session_id="s", request_id="r")
    assert said(await engine.get("s")) == ["a", "b"]


@pytest.mark.parametrize("lands", ["at once", "late", "never"])
async def test_a_lost_acknowledgement_does_not_run_the_turn_again(engines, store, lands):
    lost, runs = [], []

    async def around(kind, save):
        if kind == "message" and not lost:
            lost.append(save)
            if lands == "at once":
                await save()
            raise StoreUnavailable("no answer")
        if kind == "message" and lands == "late":
            await lost[0]()
        return await save()

    async def count_runs(text):
        runs.append(text)

    engine = engines(counting_flow(count_runs), store=Tampered(store, around))
    assert (await engine.run("count", "a", session_id="s")).text == "got a"
    assert runs == said(await engine.get("s")) == ["a"]


async def test_a_failed_turn_keeps_its_error_and_tokens_and_nothing_else(engines, store):
    async def fail_once(text, failed=[]):  # noqa: B006
        if text == "secret" and not failed:
            failed.append(text)
            raise OSError("cannot reach secret")

    engine = engines(counting_flow(fail_once), store=store)
    await engine.run("count", "a", session_id="s")
    with pytest.raises(TurnFailed) as caught:
        await engine.run("count", "secret", session_id="s", request_id="r")
    session = await engine.get("s")
    assert "secret" not in str(caught.value)
    assert isinstance(caught.value.__cause__, OSError)
    assert (session.state, session.usage.calls, session.errors) == ({"seen": ["a"]}, 3, 1)
    assert str(session.journal[-1].error) == "OSError: cannot reach secret"
    assert re.fullmatch(r"test_turns.py:\d+ in fail_once", session.journal[-1].error.where)
    assert [message.content for message in session.messages if message.hidden] == ["secret", ""]
    assert (await engine.run("count", "secret", session_id="s", request_id="r")).text == "got secret"
    assert_whole_turns(await engine.get("s"))


async def test_the_model_never_sees_a_failed_turn(engines):
    model = ScriptedModel(RuntimeError("down"), "fine")
    engine = engines(counting_flow(), model=model)
    with pytest.raises(TurnFailed):
        await engine.run("count", "first", session_id="s")
    await engine.run("count", "second", session_id="s")
    assert [message.content for message in model.requests[-1].messages] == ["second"]


@pytest.mark.parametrize("namesake", [False, True])
async def test_a_session_deleted_during_a_turn_stays_deleted(engines, store, namesake):
    gate = Gate()
    other = engines(counting_flow(), store=store)
    await other.run("count", "old", session_id="s")
    turn = asyncio.ensure_future(
        engines(counting_flow(lambda _: gate.passing()), store=store).run("count", "late", session_id="s")
    )
    await gate.reached()
    await other.delete("s")
    if namesake:
        await other.run("count", "new", session_id="s")
    gate.open()
    with pytest.raises(SessionNotFound):
        await turn
    assert [said(await other.get(found.id)) for found in await other.sessions()] == [["new"]] * namesake


async def test_the_cache_notices_a_restored_backup(engines, store):
    engine = engines(counting_flow(), store=store)
    await engine.run("count", "a", session_id="s")
    backup = await store.load("s")
    await engine.run("count", "lost", session_id="s")
    await store.delete("s")
    await store.save(Change(backup.head, backup.commits), expected=None)
    await engines(counting_flow(), store=store).run("count", "b", session_id="s")
    await engine.run("count", "c", session_id="s")
    assert (await engine.get("s")).state["seen"] == said(await engine.get("s")) == ["a", "b", "c"]


async def test_the_cache_is_bounded(engines):
    engine = engines(counting_flow(), limits=Limits(cache_bytes=200_000))
    for number in range(50):
        await engine.run("count", "a", session_id=str(number))
    assert 0 < len(engine._repository._cache._snapshots) < 10
    assert (await engine.run("count", "b", session_id="0")).revision == 3


async def test_a_loser_runs_again_announces_it_and_keeps_its_tokens(engines, store):
    other, raced = engines(counting_flow(), store=store), []

    async def interfere(text):
        if not raced:
            raced.append(await other.run("count", "winner", session_id="s"))

    engine = engines(counting_flow(interfere), store=store)
    events = [event async for event in engine.stream("count", "loser", session_id="s")]
    after_restart = events[[event.type for event in events].index("restart") :]
    assert (
        "".join(event.text for event in after_restart if event.type == "text")
        == events[-1].reply.text
        == "got loser"
    )
    session = await engine.get("s")
    assert (said(session), session.usage.calls, events[-1].reply.usage.calls) == (["winner", "loser"], 6, 4)


async def test_reruns_are_bounded_and_their_tokens_counted(engines, store):
    other = engines(counting_flow(), store=store)
    engine = engines(
        counting_flow(lambda _: other.run("count", "winner", session_id="s")),
        store=store,
        limits=Limits(reruns=2),
    )
    with pytest.raises(SessionConflict):
        await engine.run("count", "loser", session_id="s")
    session = await engine.get("s")
    assert (said(session), session.usage.calls) == (["winner"] * 3, 12)


async def test_a_stale_caller_is_refused_and_not_run_again(engines, store):
    other = engines(counting_flow(), store=store)
    first = await other.run("count", "a", session_id="s", expected_revision=0)
    engine = engines(counting_flow(lambda _: other.run("count", "b", session_id="s")), store=store)
    for _ in ("loses at its commit", "is refused at once"):
        with pytest.raises(SessionConflict):
            await engine.run("count", "stale", session_id="s", expected_revision=first.revision)
        assert said(await engine.get("s")) == ["a", "b"]


async def test_a_session_keeps_its_flow_owner_and_tenant(engines, store):
    elsewhere = Flow("elsewhere")
    elsewhere.logic(name="only")(lambda ctx: None)
    engine = engines(counting_flow(), elsewhere, store=store)
    await engine.run("count", "a", session_id="s", owner="ann", tenant="acme")
    for identity in ({"owner": "bob"}, {"tenant": "other"}):
        with pytest.raises(NotAuthorized):
            await engine.run("count", "b", session_id="s", **identity)
    with pytest.raises(InvalidInput, match='of flow "count"'):
        await engine.run("elsewhere", "b", session_id="s")
    with pytest.raises(SessionNotFound):
        await engine.run("count", "b", session_id="absent", create=False)
    assert (await engine.get("s")).revision == 2


async def test_changing_what_was_handed_out_changes_nothing(engines):
    engine = engines(counting_flow())
    await engine.run("count", "a", session_id="s")
    before, session = (await engine.get("s")).to_json(), await engine.get("s")
    session.state["seen"].clear()
    session.messages[1].calls[0].args.clear()
    session.journal[-1].patch.clear()
    assert (await engine.get("s")).to_json() == before


async def test_a_huge_result_is_cut_for_the_model_and_an_error_for_code(engines, store):
    flow = Flow("f", model=(model := ScriptedModel(call("dump"), "ok", call("relay"))))
    step = flow.step("only")
    dump = step.tool(name="dump")(lambda ctx: "é" * 10_000_000)
    step.tool(name="relay", pure=True)(lambda ctx: ctx.call(dump))
    engine = engines(flow, store=store)
    await engine.run("f", "go", session_id="s")
    shown = model.requests[1].messages[-1].content
    assert len(shown.encode()) <= 256_000
    assert shown.endswith("[cut: the whole was 20,000,000 bytes]")
    with pytest.raises(TurnFailed, match="result_bytes"):
        await engine.run("f", "again", session_id="s")
    with pytest.raises(LimitExceeded, match="1,000,000 bytes"):
        await engine.run("f", "é" * 500_001, session_id="s")


async def test_a_full_session_refuses_messages_and_can_still_be_cancelled(engines, store):
    engine, taken = engines(counting_flow(), store=store, limits=Limits(document_bytes=3_000_000)), 0
    for size in (1_000_000, 30_000):
        with pytest.raises(SessionFull):
            while True:
                await engine.run("count", "x" * size, session_id="s")
                taken += 1
    assert (await engine.cancel("s", reason="full", end=True)).status == "confirmed"
    session = await engines(store=store).get("s")
    assert (len(said(session)), session.status) == (taken, "cancelled")
    assert 2_750_000 < len(session.to_json()) < 3_000_000


async def test_a_turn_has_a_deadline(engines):
    engine = engines(counting_flow(lambda _: asyncio.Event().wait()), limits=Limits(turn_seconds=0.05))
    with pytest.raises(TurnFailed, match="turn_seconds"):
        await engine.run("count", "a", session_id="s")
    session = await engine.get("s")
    assert (session.state, session.usage.calls, session.journal[-1].result) == (
        {"seen": []},
        1,
        "interrupted",
    )


async def test_deps_are_opened_for_each_turn_and_each_action(engines):
    flow, log = Flow("f"), []
    read = flow.tool(name="read")(lambda ctx: ctx.deps)
    write = flow.effect(name="write")(lambda ctx: ctx.deps)

    @flow.logic
    async def only(ctx):
        ctx.propose(write)
        return say(await ctx.call(read))

    @asynccontextmanager
    async def factory(identity):
        log.append("open")
        yield f"{identity.tenant}/{identity.context['region']}"
        log.append("close")

    reply = await engines(flow, deps_factory=factory).run("f", "go", tenant="acme", context={"region": "eu"})
    assert reply.text == reply.actions[0].result == "acme/eu"
    assert log == ["open", "close"] * 3  # the turn, the effect, the outcome's turn
