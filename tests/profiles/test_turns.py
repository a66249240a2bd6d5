"""What a turn sees of its owner's profile, and what it may change."""

import json
from contextlib import closing
from datetime import date

import pytest
from pydantic import BaseModel, ConfigDict, Field, computed_field, field_validator

from picoflow import Engine, Flow, Retry, finish, goto, say
from picoflow.errors import FlowError, TurnCancelled, TurnFailed
from picoflow.sessions.profiles import load_profile
from picoflow.testing import ScriptedModel, call
from picoflow_stores.memory import MemoryStore
from tests.kit import Gate, replay_here
from tests.over_time.kit import started
from tests.profiles.kit import Preferences, Watched, assert_all_replay, kinds, remembering, tell
from tests.stores.dict_store import DictStore
from tests.turn.kit import assert_replays, help_desk, write

DEFAULTS = Preferences().model_dump()


async def test_an_owners_sessions_share_it_and_nobody_else_does(engines, store):
    engine = engines(flow := remembering(), store=store)
    assert await tell(engine, "a") == DEFAULTS
    assert await engine.profile("ann") is None
    await tell(engine, "a", language="fr")
    await tell(engine, "t", tenant="acme", size="\0 é😀")
    assert await tell(engines(flow, store=store), "b") == DEFAULTS | {"language": "fr"}
    assert await tell(engine, "c", owner="Ann") == await tell(engine, "d", tenant="None") == DEFAULTS
    assert await engine.profile("ann") == {"language": "fr"}
    assert await engine.profile("ann", "acme") == {"size": "\0 é😀"}
    assert await engine.profile("acme", "ann") is None
    assert await kinds(engine, "a") == ["create", "message", "message", "profile"]
    assert await engine.work() == 0
    await assert_all_replay(flow, engine)


async def test_what_a_turn_read_is_recorded_once_and_replay_writes_nothing(engines, store):
    engine = engines(flow := remembering(), store=store)
    await tell(engine, "a", language="fr")
    await tell(engine, "b")
    await tell(engine, "b", size="S")
    await tell(engine, "a", language="de", size="L")
    before, session = await load_profile(store, "ann", None), await engine.get("b")
    [first], [second] = (entry.readings for entry in session.journal[1:3])
    assert (first.of, second) == ("profile", first)
    assert [list(map(json.loads, e.prompts.values())) for e in session.journal if e.prompts] == [
        [{"language": "fr"}]
    ]
    await assert_all_replay(flow, engine)
    assert await load_profile(store, "ann", None) == before


async def test_replay_sees_code_that_now_changes_the_profile_otherwise(engines):
    def setting(size):
        flow = Flow("prefs", profile=Preferences)
        flow.logic(name="only")(lambda ctx: setattr(ctx.profile, "size", size) or say("{}"))
        return flow

    await tell(engine := engines(setting("S")), "a")
    report = await replay_here(setting("L"), await engine.get("a"))
    assert report.status != "same"
    assert "profile" in str(report)


async def test_a_failed_turn_changes_nothing(engines, store):
    engine = engines(flow := remembering(), store=store)
    await tell(engine, "a", language="fr")
    for fields in ({"language": "de", "fail": True}, {"language": "de", "notes": 3}):
        with pytest.raises(TurnFailed):
            await tell(engine, "a", **fields)
    assert await engine.work() == 0
    assert await tell(engine, "a") == DEFAULTS | {"language": "fr"}
    assert await engine.profile("ann") == {"language": "fr"}
    await assert_all_replay(flow, engine)


async def test_a_stopped_turn_changes_nothing(engines):
    store = MemoryStore()
    engine = engines(remembering(during=(gate := Gate()).passing), store=store)
    turn = await started(tell(engine, "a", language="fr"), gate)
    await engines(remembering(), store=store).cancel("a")
    gate.open()
    with pytest.raises(TurnCancelled):
        await turn
    assert (await engine.work(), await engine.profile("ann")) == (0, None)


@pytest.mark.parametrize("pure", [True, False])
async def test_a_tool_changes_it_as_it_does_the_state_even_if_it_then_refuses(engines, pure):
    flow, desk, _ = help_desk(*[call("note", text=each) for each in ("no", "a", "no", "b")], "ok")
    flow.profile = Preferences

    @desk.tool(pure=pure)
    def note(ctx, text: str):
        ctx.profile.notes.append(text)
        ctx.state.notes.append(text)
        if text == "no":
            raise Retry("Not that.")

    await write(engine := engines(flow), "hi")
    assert await engine.profile("guest") == {"notes": ["no", "a", "no", "b"]}
    assert (await engine.get("s")).state["notes"] == ["no", "a", "no", "b"]
    await assert_replays(flow, engine)


async def test_on_error_does_not_save_what_the_failed_code_changed(engines):
    flow = remembering()
    flow.on_error(lambda ctx, error: say(ctx.profile.model_dump_json()))
    engine = engines(flow)
    assert await tell(engine, "a", language="fr", fail=True) == DEFAULTS
    assert await engine.profile("ann") is None
    await assert_all_replay(flow, engine)


@pytest.mark.parametrize("on_busy", ["queue", "merge"])
async def test_every_kind_of_turn_changes_it_before_its_effects_run(engines, clock, on_busy):
    flow, desk, _ = help_desk(call("ship"), "sent", profile=Preferences, on_busy=on_busy)
    flow.on_message(lambda ctx, text: ctx.profile.notes.append("message"))
    flow.on_event("ping")(lambda ctx, data: ctx.profile.notes.append(data))
    desk.on_reply(lambda ctx, text: ctx.schedule("ping", at=clock(), data="timer"))
    seen = []

    @desk.effect
    async def ship(ctx):
        seen.append(await engine.profile("guest"))

    ship.on_outcome(lambda ctx, outcome: ctx.profile.notes.append("outcome"))
    engine = engines(flow, clock=clock)
    assert (await write(engine, "hi")).text == "sent"
    await engine.send("s", "ping", "event")
    await engine.work()
    assert seen == [{"notes": ["message"]}]
    assert await engine.profile("guest") == {"notes": ["message", "outcome", "event", "timer"]}
    await assert_replays(flow, engine)


async def test_the_turn_that_ends_a_session_changes_it(engines):
    flow = Flow("desk", profile=Preferences)
    flow.logic(name="only")(lambda ctx: setattr(ctx.profile, "size", "S") or finish("Bye."))
    engine = engines(flow)
    reply = await write(engine, "hi", request_id="r")
    assert (reply.text, reply.status, await engine.profile("guest")) == ("Bye.", "completed", {"size": "S"})
    assert reply.revision == (await engine.get("s")).revision
    assert await write(engine, "hi", request_id="r") == reply


@pytest.mark.parametrize(
    ("profile", "owner", "complaint"),
    [(Preferences, None, "needs an owner"), (None, "ann", r"Flow\(profile=Model\)")],
)
async def test_it_needs_an_owner_and_a_class(engines, profile, owner, complaint):
    with pytest.raises(TurnFailed) as failure:
        await tell(engines(remembering(profile)), "a", owner=owner)
    with pytest.raises(FlowError, match=complaint):
        raise failure.value.__cause__


def test_a_class_that_cannot_be_a_profile_is_refused():
    class Demanding(BaseModel):
        name: str

    class Other(BaseModel):
        pass

    outer = remembering()
    outer.subflow("inner", remembering(Other, name="inner"))
    for flow, complaint in [
        (remembering(dict), "pydantic model"),
        (remembering(Demanding), '"name" a default'),
        (outer, "different classes"),
    ]:
        with pytest.raises(FlowError, match=complaint):
            Engine([flow])


async def test_a_flow_without_one_never_asks_the_store_for_it(engines):
    asked = []

    async def hook(moment, name):
        asked.append(name)

    await write(engines(help_desk("ok")[0], store=Watched(DictStore(), hook)), "hi")
    assert set(asked) == {"load session", "create", "message"}


async def test_reading_it_costs_one_load_and_changing_it_two_more_and_two_saves(engines):
    asked = []

    async def hook(moment, name):
        asked.extend([name] * (moment == "before"))

    await tell(engine := engines(remembering(), store=Watched(DictStore(), hook)), "a", size="S")
    reading = ["load session", "load profile", "message"]
    for size, more in [("S", []), ("L", ["load profile", "load session", "fields", "profile"])]:
        asked.clear()
        await tell(engine, "a", size=size)
        assert asked == reading + more


@pytest.mark.parametrize("declared_by", ["outer", "inner"])
async def test_a_sub_flow_shares_it_with_its_caller(engines, store, declared_by):
    outer, inner = (Flow(n, profile=Preferences if n == declared_by else None) for n in ("outer", "inner"))

    @outer.logic
    def start(ctx):
        if ctx.profile.notes:
            return say("+".join(ctx.profile.notes))
        ctx.profile.notes.append("outer")
        return goto(sub)

    @inner.logic
    def ask(ctx):
        ctx.profile.notes.append(ctx.message)
        return finish() if ctx.message == "done" else say("More?")

    sub = outer.subflow("sub", inner)
    sub.on_finish(lambda ctx, data: ctx.profile.notes.append("back"))
    for text in ("one", "done"):
        engine = engines(outer, store=store)
        reply = await engine.run("outer", text, session_id="s", owner="ann")
    assert reply.text == "outer+one+done+back"
    assert await engine.profile("ann") == {"notes": reply.text.split("+")}
    await assert_replays(outer, engine)


@pytest.mark.parametrize("read_first", [True, False])
async def test_a_nested_step_reads_it_and_may_not_change_it(engines, read_first):
    flow = Flow("desk", profile=Preferences, model=ScriptedModel("fine", call("resize"), "done"))
    nested = flow.step("nested", prompt=lambda ctx: f"Speak {ctx.profile.language}.")
    nested.tool(name="resize")(lambda ctx: setattr(ctx.profile, "size", "S"))

    @flow.logic
    async def start(ctx):
        if read_first:
            ctx.profile.language = "fr"
        return say(await ctx.run(nested, "go"))

    flow.steps.reverse()
    await write(engine := engines(flow), "read")
    assert f"Speak {'fr' if read_first else 'en'}." in flow.model.requests[0].prompt
    with pytest.raises(TurnFailed) as failure:
        await write(engine, "change")
    assert "cannot change its parent's state or the profile" in str(failure.value.__cause__)
    assert await engine.profile("guest") == ({"language": "fr"} if read_first else None)
    await assert_replays(flow, engine)


async def test_a_rewind_neither_takes_a_change_back_nor_makes_it_again(engines, store):
    engine = engines(flow := remembering(), store=store)
    await tell(engine, "a", language="fr")
    await tell(engine, "a", language="de", size="S")
    assert (await engine.get("a")).at(2).profile_change.fields == {"language": "fr"}
    for revision in (2, 1):
        await engine.rewind("a", revision)
        assert await engine.work() == 0
        assert await tell(engine, "a") == DEFAULTS | {"language": "de", "size": "S"}
    await tell(engine, "a", size="L")
    assert await engine.profile("ann") == {"language": "de", "size": "L"}
    await assert_all_replay(flow, engine)


@pytest.mark.parametrize("revision", [2, None], ids=["with a change waiting", "at the end"])
async def test_a_copy_reads_it_and_keeps_its_changes_to_itself(engines, store, revision):
    engine = engines(flow := remembering(), store=store)
    await tell(engine, "a", language="fr")
    await tell(engine, "b", language="de", notes=["real"])
    before, copy = await load_profile(store, "ann", None), await engine.fork("a", revision)
    assert await engine.work() == 0
    await tell(engine, copy.id, size="S")
    assert await tell(engine, copy.id, notes=["copy"]) == {
        "language": "fr" if revision else "de",
        "size": "S",
        "notes": ["real"],
    }
    assert (await tell(engine, copy.id))["size"] == "S"
    assert await engine.work() == 0
    assert await load_profile(store, "ann", None) == before
    await assert_all_replay(flow, engine)


def test_it_works_through_the_blocking_calls(sqlite_url):
    with closing(Engine([remembering()], store=sqlite_url).sync) as engine:
        engine.run("prefs", '{"size": "S"}', owner="ann", tenant="acme")
        assert (engine.profile("ann", "acme"), engine.profile("ann")) == ({"size": "S"}, None)
        assert (engine.forget("ann"), engine.forget("ann", tenant="acme")) == (0, 1)
        assert engine.profile("ann", tenant="acme") is None


async def test_flows_with_different_classes_leave_each_others_fields_alone(engines):
    class Strict(BaseModel):
        model_config = ConfigDict(extra="forbid")
        language: str = "und"
        colour: str = ""

    engine = engines(remembering(), remembering(Strict, name="other"))
    await tell(engine, "a", language="fr", size="S")
    assert await tell(engine, "b", flow="other", colour="red") == {"language": "fr", "colour": ""}
    await tell(engine, "a", size=None)
    assert await engine.profile("ann") == {"language": "fr", "size": None, "colour": "red"}


async def test_an_awkward_class_comes_back_as_it_was_set(engines):
    class Address(BaseModel):
        city: str = ""

    class Awkward(BaseModel):
        born: date | None = Field(None, alias="dateOfBirth")
        tags: set[str] = set()
        home: Address = Address()
        counts: dict[str, int] = {}

        @computed_field
        def tag_count(self) -> int:
            return len(self.tags)

    flow = Flow("desk", profile=Awkward)

    @flow.logic
    def only(ctx):
        found = ctx.profile.model_copy(deep=True)
        ctx.profile.born, ctx.profile.home.city = date(2000, 2, 29), "Köln"
        ctx.profile.tags |= set("abcdefgh")
        ctx.profile.counts["$a.b"] = 2**70
        return say(str(found == ctx.profile))

    engine = engines(flow)
    assert [(await engine.run("desk", "hi", session_id=n, owner="ann")).text for n in "ab"] == [
        "False",
        "True",
    ]
    assert await kinds(engine, "b") == ["create", "message"]
    await assert_all_replay(flow, engine)


async def test_a_value_that_no_longer_fits_fails_by_name_until_a_validator_converts_it(engines):
    class Numbered(BaseModel):
        size: int = 0

    class Converting(Numbered):
        @field_validator("size", mode="before")
        @classmethod
        def from_letter(cls, size):
            return {"S": 36}.get(size, size)

    await tell(engine := engines(remembering()), "a", size="S")
    with pytest.raises(TurnFailed) as failure:
        await tell(engines(remembering(Numbered), store=engine.store), "b")
    assert "profile does not fit Numbered" in str(failure.value.__cause__)
    assert await tell(engines(remembering(Converting), store=engine.store), "b") == {"size": 36}


async def test_a_turn_cannot_grow_it_past_the_bound_but_can_always_shrink_it(engines):
    slow = engines(remembering(during=(gate := Gate()).passing))
    engine = engines(remembering(), store=slow.store)
    turn = await started(tell(slow, "a", language="x" * 30_000), gate)
    await tell(engine, "b", size="y" * 30_000)
    await tell(engine, "b", notes=["z" * 30_000])
    gate.open()
    await turn
    await tell(engine, "b", notes=["z" * 20_000])
    with pytest.raises(TurnFailed, match="the most is 64,000"):
        await tell(engine, "b", notes=["z" * 20_001])
    assert (await engine.profile("ann"))["notes"] == ["z" * 20_000]
