"""Handovers, rewinds, merged messages and parked timers over HTTP."""

import asyncio
import json
from contextlib import AsyncExitStack, suppress

import httpx
import pytest

from picoflow import Actor, TurnFailed
from picoflow.http import create_app
from tests.helpdesk import helpdesk
from tests.http.conftest import authenticate, events_of
from tests.kit import OPERATOR, Gate, said
from tests.over_time.kit import ALEX, started

OP, AGENT, OTHER_AGENT = "op/operator", "alex/agent", "bo/agent"
FOREIGNERS = ["ann//other", "alex/agent/other", "op/operator/other"]


class Desk:
    """An engine, and its routes for the session "s" of the owner "ann"."""

    def __init__(self, engine, client):
        self.engine, self.client = engine, client

    async def say(self, *texts, session_id="s", **options):
        for text in texts:
            reply = await self.engine.run("helpdesk", text, session_id=session_id, owner="ann", **options)
        return reply

    async def ask(self, who, line, **body):
        method, _, path = line.partition(" ")
        body = body if method == "POST" or body else None
        return await self.client.request(method, f"/sessions/s{path}", json=body, headers={"who": who})

    async def status(self, who, line, **body):
        return (await self.ask(who, line, **body)).status_code

    async def messages(self, who="ann"):
        return (await self.ask(who, "GET /messages")).json()["items"]

    async def texts(self, who="ann"):
        return [each["text"] for each in await self.messages(who)]


@pytest.fixture
async def desks(engines, clock):
    async with AsyncExitStack() as stack:

        async def build(flow=None, store="memory://", **options):
            engine = engines(flow or helpdesk(), store=store, clock=clock)
            app = create_app(engine, authenticate=authenticate, work=False, **options)
            client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test")
            return Desk(engine, await stack.enter_async_context(client))

        yield build


@pytest.fixture
async def desk(desks):
    return await desks()


# Handovers


async def test_an_agent_takes_a_session_writes_in_it_and_hands_it_back(desks, store):
    desk = await desks(store=store)
    await desk.say("human")
    waiting = (await desk.ask("ann", "GET")).json()["handover"]
    assert (waiting["role"], waiting["taken_by"]) == ("agent", None)
    taken = await desk.ask(AGENT, "POST /takeover")
    assert taken.headers["etag"] == f'"{taken.json()["revision"]}"'
    assert (await desk.ask("ann", "GET")).json()["handover"]["taken_by"] == "alex"
    assert (await desk.ask("ann", "POST /messages", message="Hello?")).json()["text"] == ""
    assert await desk.status(AGENT, "POST /posts", message="Alex here.") == 200
    assert await desk.texts(AGENT) == ["human", "One moment.", "Hello?", "Alex here."]
    handed_back = await desk.ask(AGENT, "DELETE /takeover", note="PRIVATE")
    assert "PRIVATE" in (await desk.engine.get("s")).messages[-1].content
    assert (await desk.ask("ann", "POST /messages", message="hi")).json()["text"] == "You said hi"
    seen = [(await desk.ask("ann", line)).text for line in ("GET", "GET /messages", "GET /events?wait=0")]
    assert not any("PRIVATE" in text or "took over" in text for text in [handed_back.text, *seen])
    assert (await desk.messages())[3]["author"] == "alex"
    assert await desk.status(AGENT, "GET /messages") == 404


CALLERS = ["ann", "ann/agent", "eve", "kim/supervisor", AGENT, OTHER_AGENT, OP]
RULES = {
    ("with the flow", "GET /messages"): [200, 200, 404, 404, 404, 404, 200],
    ("with the flow", "POST /takeover"): [403, 403, 404, 404, 404, 404, 200],
    ("with the flow", "POST /posts"): [403, 403, 404, 404, 404, 404, 403],
    ("waiting", "GET /messages"): [200, 200, 404, 404, 200, 200, 200],
    ("waiting", "POST /takeover"): [403, 403, 404, 404, 200, 200, 200],
    ("waiting", "POST /posts"): [403, 403, 404, 404, 403, 403, 403],
    ("waiting", "DELETE /takeover"): [403, 403, 404, 404, 200, 200, 200],
    ("with alex", "POST /takeover"): [403, 403, 404, 404, 200, 409, 409],
    ("with alex", "POST /posts"): [403, 403, 404, 404, 200, 403, 403],
    ("with alex", "DELETE /takeover"): [403, 403, 404, 404, 200, 403, 200],
    ("with alex", "GET /document"): [403, 403, 404, 404, 403, 403, 200],
    ("with alex", "GET /explanation"): [403, 403, 404, 404, 403, 403, 200],
    ("with alex", "GET ?select=state"): [422, 422, 404, 404, 422, 422, 200],
    ("with alex", "POST /messages"): [200, 200, 404, 404, 403, 403, 403],
    ("with alex", "POST /cancel"): [200, 200, 404, 404, 403, 403, 200],
    ("with alex", "POST /rewind"): [409, 409, 404, 404, 403, 403, 409],
    ("with alex", "DELETE"): [403, 403, 404, 404, 403, 403, 204],
    ("with op, unasked", "GET /messages"): [200, 200, 404, 404, 404, 404, 200],
    ("with op, unasked", "POST /posts"): [403, 403, 404, 404, 404, 404, 200],
}
BODIES = {
    "POST /posts": {"message": "hi"},
    "POST /messages": {"message": "hi"},
    "POST /rewind": {"revision": 1},
}


@pytest.mark.parametrize(("situation", "line"), RULES)
async def test_who_may_do_what_around_a_handover(desk, situation, line):
    found = []
    for who in CALLERS + FOREIGNERS:
        await desk.engine.forget("ann")
        await desk.say("human" if situation in ("waiting", "with alex") else "hi")
        if person := {"with alex": ALEX, "with op, unasked": OPERATOR}.get(situation):
            await desk.engine.take_over("s", by=person)
        before = await desk.engine.get("s")
        found.append(await desk.status(who, line, **BODIES.get(line, {})))
        assert found[-1] < 400 or await desk.engine.get("s") == before
    assert found == [*RULES[situation, line], 404, 404, 404]


async def test_someone_who_loses_the_role_loses_the_session_that_they_had(desk):
    await desk.say("human")
    await desk.ask(AGENT, "POST /takeover")
    assert await desk.status("alex", "POST /posts", message="hi") == 404


async def test_of_two_who_take_it_at_once_one_is_refused(desk):
    await desk.say("human")
    both = await asyncio.gather(*(desk.ask(who, "POST /takeover") for who in (AGENT, OTHER_AGENT)))
    assert sorted(each.json().get("code", "") for each in both) == ["", "session_conflict"]


async def test_the_list_of_handovers_has_those_for_the_callers_role_and_tenant(desk, clock):
    for name, text, tenant in [
        *[(f"a{n}", "human", None) for n in range(3)],
        *[(f"b{n}", "human billing", None) for n in range(3)],
        ("calm", "hi", None),
        ("far", "human", "other"),
    ]:
        clock.advance(seconds=1)
        await desk.say(text, session_id=name, tenant=tenant)

    async def listed(who, **query):
        page = (await desk.client.get("/sessions", params={"limit": 2, **query}, headers={"who": who})).json()
        rest = await listed(who, **query | {"cursor": page["next"]}) if page["next"] else []
        return [each["id"] for each in page["items"]] + rest

    everything = ["b2", "b1", "b0", "a2", "a1", "a0"]
    assert {who: await listed(who, handed_over=True) for who in (*CALLERS, "alex/agent/other")} == {
        **dict.fromkeys(("ann", "ann/agent", OP), everything),
        **dict.fromkeys((AGENT, OTHER_AGENT), everything[3:]),
        "eve": [],
        "kim/supervisor": [],
        "alex/agent/other": ["far"],
    }
    assert await listed(AGENT) == []


async def test_an_agents_stream_ends_with_the_handover(engines, serve):
    engine = engines(helpdesk())
    client = await serve(engine, work=False)
    await engine.run("helpdesk", "human", session_id="s", owner="ann")
    async with client.stream("GET", "/sessions/s/events?after=0&wait=25", headers={"who": AGENT}) as response:
        events = events_of(response)
        assert (await anext(events))[1]["session"]["handover"]["role"] == "agent"
        await engine.hand_back("s", by=ALEX)
        await engine.run("helpdesk", "PRIVATE", session_id="s")
        rest = [(name, data.get("code")) async for name, data, _ in events]
    assert rest == [("error", "session_not_found")]


async def test_the_hook_is_asked_by_the_name_of_each_operation(desks):
    asked = []
    desk = await desks(authorize=lambda access: asked.append(access.operation) or access.operation != "read")
    await desk.say("hi")
    replies = [
        await desk.ask(OP, "POST /takeover"),
        await desk.ask(OP, "POST /posts", message="hi"),
        await desk.ask(OP, "DELETE /takeover"),
        await desk.ask(OP, "POST /rewind", revision=1, force=True),
    ]
    assert [each for each in asked if each != "read"] == ["take_over", "post", "hand_back", "rewind"]
    assert {(each.status_code, each.json()["text"], each.json()["step"]) for each in replies} == {
        (200, "", None)
    }


@pytest.mark.parametrize(
    ("line", "body", "status"),
    [
        ("POST /takeover", {"by": "someone"}, 422),
        ("POST /posts", {}, 422),
        ("POST /posts", {"message": 1}, 422),
        ("POST /posts", {"message": "x" * 2_000_000}, 413),
        ("DELETE /takeover", {"notes": "x"}, 422),
        ("DELETE /takeover?notes=x", {}, 422),
        ("DELETE /takeover?note=x", {"note": "y"}, 422),
        *[("POST /rewind", {"revision": each}, 422) for each in (0, -1, 99, 2**70, "1", 1.5, True, None)],
        ("POST /rewind", {"revision": 1, "force": "no"}, 422),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_bad_input_is_refused_and_changes_nothing(desk, line, body, status):
    await desk.say("hi")
    taken = await desk.engine.take_over("s", by=OPERATOR)
    assert await desk.status(OP, line, **body) == status
    assert (await desk.engine.get("s")).revision == taken.revision


# Rewinds


async def test_an_owner_edits_a_message_by_a_rewind_and_a_new_one(desks, store):
    desk = await desks(store=store)
    first = await desk.say("one")
    await desk.say("note MISTAKE")
    rewound = await desk.ask("ann", "POST /rewind", revision=first.revision)
    await desk.ask("ann", "POST /messages", message="two")
    assert await desk.texts() == await desk.texts(OP) == ["one", "You said one", "two", "You said two"]
    lines = ("GET", "GET /events?after=0&wait=0", "GET /messages?limit=3")
    assert not any("MISTAKE" in each.text for each in [rewound, *[await desk.ask("ann", n) for n in lines]])
    assert "MISTAKE" in (await desk.ask(OP, "GET /document")).text


@pytest.mark.parametrize(
    ("rewindable", "who", "force", "status"),
    [
        (False, "ann", False, 403),
        (True, "ann", True, 403),
        (True, "ann", False, 200),
        (False, OP, False, 200),
        (False, OP, True, 200),
        *[(True, who, False, 404) for who in ["eve", *FOREIGNERS]],
    ],
)
async def test_who_may_rewind(desks, rewindable, who, force, status):
    desk = await desks(helpdesk(rewindable=rewindable))
    await desk.say("hi")
    assert await desk.status(who, "POST /rewind", revision=1, force=force) == status
    assert (await desk.texts() == []) == (status == 200)


async def test_an_owner_cannot_rewind_through_a_server_that_lacks_the_flow(desk, desks):
    await desk.say("hi")
    other = await desks(helpdesk("another"), store=desk.engine.store)
    assert await other.status("ann", "POST /rewind", revision=1) == 403


async def test_only_an_operator_is_told_what_stands_in_the_way_and_may_pass_it(desk):
    await desk.say("ship it")
    owners, operators = [await desk.ask(who, "POST /rewind", revision=1) for who in ("ann", OP)]
    assert {(each.status_code, each.json()["code"]) for each in (owners, operators)} == {
        (409, "rewind_refused")
    }
    assert ("ship" in owners.text, "ship" in operators.text) == (False, True)
    assert await desk.status(OP, "POST /rewind", revision=1, force=True) == 200
    assert await desk.texts() == []


async def test_an_owner_cannot_take_back_what_they_wrote_to_a_person(desk):
    await desk.say("human")
    taken = await desk.engine.take_over("s", by=ALEX)
    await desk.say("I admit it")
    assert await desk.status("ann", "POST /rewind", revision=taken.revision) == 409
    assert (await desk.texts(AGENT))[-1] == "I admit it"


# What a listener is shown


class Listener:
    """Follows `events` as the docs say to."""

    def __init__(self, desk):
        self.desk, self.seen, self.messages = desk, 0, []

    async def catch_up(self):
        async for _, update, revision in events_of(
            await self.desk.ask("ann", f"GET /events?after={self.seen}&wait=0")
        ):
            if (kept := update["replaces_after"]) is not None:
                self.messages = [each for each in self.messages if each["revision"] <= kept]
            self.messages, self.seen = self.messages + update["messages"], int(revision)
        assert self.messages == await self.desk.messages()
        return [(each["text"], each["failed"]) for each in self.messages]


async def test_a_listener_ends_with_the_history_whatever_is_taken_back_or_brought_back(desks):
    gate = Gate()
    desk = await desks(helpdesk(during=lambda ctx: gate.passing()))
    listener, late = Listener(desk), Listener(desk)
    one = await desk.say("one")
    await late.catch_up()
    slow = await started(desk.say("slow"), gate)
    assert (await listener.catch_up())[-1] == ("slow", False)
    await desk.engine.cancel("s")
    with suppress(TurnFailed):
        await slow
    assert (await listener.catch_up())[-1] == ("slow", True)
    two = await desk.say("two")
    everything = await listener.catch_up()
    for revision, count in ((one.revision, 2), (two.revision, 5), (1, 0), (one.revision, 2)):
        await desk.engine.rewind("s", revision)
        assert await listener.catch_up() == everything[:count]
    await desk.say("three")
    assert await late.catch_up() == await listener.catch_up()
    assert said(await desk.engine.get("s"))[-1] == late.messages[-2]["text"] == "three"


async def test_both_callers_of_merged_messages_get_the_one_reply_and_the_history_has_it_once(desks):
    gate = Gate()
    desk = await desks(helpdesk(during=lambda ctx: gate.passing()))
    await desk.say("one")
    first = await started(desk.ask("ann", "POST /messages", message="slow"), gate)
    second = await desk.ask("ann", "POST /messages", message="sorry")
    assert (await first).json()["text"] == second.json()["text"] == "You said sorry"
    assert (await desk.texts())[2:] == ["slow", "sorry", "You said sorry"]


async def test_an_owner_is_shown_no_timer_profile_or_state_of_a_subflow(desk):
    await desk.say("call_me TERCES", "remind TERCES", "verify", "pin TERCES")
    seen = [(await desk.ask("ann", line)).text for line in ("GET", "GET /messages", "GET /events?wait=0")]
    assert not any("SECRET" in text for text in seen)
    for name in ("timers", "subflows", "profile_change"):
        assert await desk.status("ann", f"GET ?select={name}") == 422
    selected = (await desk.ask(OP, "GET ?select=timers,subflows,profile_change")).json()
    assert (json.dumps(selected).count("SECRET"), selected["profile_change"]) == (2, None)


async def test_an_operator_finds_and_drops_a_parked_timer(desk, clock):
    await desk.say("later broken")
    for _ in range(3):
        clock.advance(hours=1)
        await desk.engine.work()
    found = await desk.client.get("/sessions?needs_operator=true", headers={"who": OP})
    assert [each["id"] for each in found.json()["items"]] == ["s"]
    [timer] = (await desk.ask(OP, "GET ?select=timers")).json()["timers"]
    line = f"POST /actions/{timer['id']}/resolve"
    assert [await desk.status(who, line, resolution="failed") for who in ("ann", OP)] == [403, 200]
    assert (await desk.engine.get("s")).timers == []


async def test_an_actor_of_the_sessions_own_tenant_does_all_of_it(desk):
    await desk.say("human", tenant="other")
    agent = "alex/agent/other"
    assert await desk.status(AGENT, "POST /takeover") == 404
    assert await desk.status(agent, "POST /takeover") == 200
    assert (await desk.engine.get("s")).handover.taken_by == Actor("alex", roles=["agent"], tenant="other")
    assert await desk.status(AGENT, "POST /posts", message="hi") == 404
    assert await desk.status(agent, "POST /posts", message="hi") == 200


async def test_a_repeated_key_gives_its_old_reply_after_a_rewind_and_adds_nothing(desk):
    first = await desk.say("one")
    request = {"json": {"message": "two"}, "headers": {"who": "ann", "idempotency-key": "k"}}
    await desk.client.post("/sessions/s/messages", **request)
    await desk.ask("ann", "POST /rewind", revision=first.revision)
    assert (await desk.ask("ann", "GET")).json()["cancellation"]["status"]
    assert (await desk.client.post("/sessions/s/messages", **request)).json()["text"] == "You said two"
    assert await desk.texts() == ["one", "You said one"]
