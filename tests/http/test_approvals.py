"""The reviewer's routes: the total, the pages, what became of a request, and a decision that stands."""

import re
from contextlib import AsyncExitStack
from datetime import timedelta

import httpx
import pytest

from picoflow import Limits
from picoflow.errors import TurnFailed
from picoflow.http import create_app
from picoflow.testing.fixtures import at
from picoflow_stores.memory import MemoryStore
from tests.http.conftest import authenticate
from tests.http.desk import LEE, ask, desk
from tests.kit import KIM, PlainStore
from tests.searches.conftest import Counted, waiting


@pytest.fixture
async def connect():
    """Gives kim's client of an app that has no worker."""
    async with AsyncExitStack() as stack:

        async def start(engine, **options):
            app = create_app(engine, authenticate=authenticate, work=False, **options)
            client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test")
            client.headers["who"] = "kim/supervisor"
            return await stack.enter_async_context(client)

        yield start


@pytest.fixture
def cold(engines, clock):
    """Builds an engine with no cache, so that what has left a head must be fetched."""
    return lambda flow: engines(flow, clock=clock, limits=Limits(cache_bytes=0))


def path(approval):
    return f"/sessions/{approval.session_id}/approvals/{approval.id}"


async def report(client, approval, who="kim/supervisor"):
    response = await client.get(path(approval), headers={"who": who})
    assert "PRIVATE" not in response.raise_for_status().text
    return response.json()


def statuses(found):
    return found["approval"]["status"], found["action"]["status"]


async def total(client, who="kim/supervisor"):
    return (await client.get("/approvals?limit=1", headers={"who": who})).json()["total"]


async def test_every_page_has_the_callers_total_and_the_last_has_no_next(engines, store, clock, connect):
    clock.now = at(1000)
    for number, name in enumerate(["a", "x1", "bb", "x2", "ccc"]):
        asked = [(each, number, "supervisor") for each in "pq"]
        await waiting(store, name, number, *asked, format_1=number % 2 == 0 and number > 0)
    await waiting(store, "other tenant", 0, ("p", 3, "supervisor"), tenant="acme")
    await waiting(store, "her own", 0, ("p", 3, "supervisor"), owner="kim")
    await waiting(store, "other role", 0, ("p", 3, "clerk"))
    engine = engines(store=store, clock=clock)
    client = await connect(engine, authorize=lambda access: not access.session_id.startswith("x"))
    pages, query = [], ""
    for _ in range(3):
        pages.append((await client.get(f"/approvals?order=oldest&limit=2{query}")).json())
        query = f"&cursor={pages[-1]['next']}"
    assert [(len(page["items"]), page["total"]) for page in pages] == [(2, 6)] * 3
    assert all(re.fullmatch(r"[\w-]+", page["next"]) for page in pages[:2]) and pages[2]["next"] is None
    assert (await client.get("/approvals")).json()["total"] == await total(client) == 6
    assert (await total(client, "lee/supervisor"), await total(client, "op/operator")) == (7, 0)
    assert await total(await connect(engine)) == 10


@pytest.mark.parametrize("pause", [0, 10, 1000])
@pytest.mark.parametrize("make_store", [MemoryStore, PlainStore])
async def test_the_total_follows_what_another_process_does(engines, clock, connect, make_store, pause):
    options = {"store": make_store(), "clock": clock}
    flow, _ = desk(count=2, expires=timedelta(days=1))
    other, client = engines(flow, **options), await connect(engines(flow, **options))
    first, second, _ = await ask(other, "a, b, c")
    clock.advance(hours=12)
    await ask(other, "d, e, f")

    async def totals():
        clock.advance(seconds=pause)
        return await total(client), await total(client, "lee/supervisor")

    assert await totals() == (6, 6)
    await ask(other, "g", first)
    assert await totals() == (7, 7)
    await other.decide(first.session_id, first.id, "approve", by=KIM)
    assert await totals() == (6, 7)
    await other.decide(second.session_id, second.id, "reject", by=KIM)
    assert await totals() == (5, 6)
    clock.advance(hours=12)
    assert await totals() == (4, 4)


async def test_a_poll_of_a_long_inbox_loads_only_its_page_and_what_has_changed(engines, clock, connect):
    store, clock.now = Counted(MemoryStore()), at(1000)
    for number in range(450):
        await waiting(store, f"s{number}", number, ("p", number, "supervisor"))
    client = await connect(engines(store=store, clock=clock))

    async def poll(query=""):
        return (await client.get(f"/approvals?order=oldest&limit=5{query}")).json()["total"], store.cost()

    assert await poll() == (450, (6, 6 + 450))
    for _ in range(3):
        clock.advance(minutes=6)
        assert await poll() == (450, (6, 6))
    await waiting(store, "new", 999, ("p", 999, "supervisor"))
    assert await poll() == (451, (6, 6 + 1))
    assert await poll("&total=false") == (None, (2, 6))


async def test_a_reviewer_learns_who_decided_and_whether_the_effect_ran(cold, connect, clock):
    client = await connect(engine := cold(desk()[0]))
    booked, failed, rejected, withdrawn = await ask(engine, "lamp, sold out, vase, rug")
    (late,) = await ask(engine, "clock")
    assert statuses(await report(client, booked)) == ("pending", "proposed")
    for approval, decision in (booked, "approve"), (failed, "approve"), (rejected, "reject"):
        await engine.decide(approval.session_id, approval.id, decision, by=LEE, note="as agreed")
    await engine.cancel(withdrawn.session_id, reason="PRIVATE reason")
    await ask(engine, "", booked)
    clock.advance(days=1)
    found = [await report(client, each) for each in (booked, failed, rejected, withdrawn, late)]
    assert [(*statuses(each), each["decided_by"], each["note"]) for each in found] == [
        ("consumed", "succeeded", "lee", "as agreed"),
        ("consumed", "failed", "lee", "as agreed"),
        ("rejected", "rejected", "lee", "as agreed"),
        ("revoked", "cancelled", None, ""),
        ("expired", "expired", None, ""),
    ]
    for who in "ann", "op/operator":
        seen = await report(client, booked, who)
        assert (seen["decided_by"], seen["note"], seen["approval"]["args"]) == (None, "", None)


async def test_a_revoked_approval_names_who_revoked_it(engines, connect):
    client = await connect(engine := engines(desk()[0], dispatch="worker"))
    (approval,) = await ask(engine, "lamp")
    await engine.decide(approval.session_id, approval.id, "approve", by=KIM, note="fine")
    await engine.decide(approval.session_id, approval.id, "revoke", by=LEE, note="not fine")
    found = await report(client, approval)
    assert (*statuses(found), found["decided_by"], found["note"]) == ("revoked", "revoked", "lee", "not fine")


async def test_only_an_approval_that_asks_a_reviewer_is_theirs_to_read(cold, connect):
    client = await connect(engine := cold(desk()[0]))
    (approval,) = await ask(engine, "lamp")

    async def code(address, who):
        return (await client.get(address, headers={"who": who})).json()["code"]

    assert await code(path(approval), "sam/clerk") == "session_not_found"
    assert await code(f"{path(approval)}x", "kim/supervisor") == "session_not_found"
    assert await code(f"{path(approval)}%00", "ann") == "not_found"


async def test_a_replacement_is_named_whether_it_comes_at_once_later_or_by_correction(cold, connect):
    client = await connect(engine := cold(desk()[0]))
    old = await ask(engine, "a, b, c")
    new = await ask(engine, "instead A, B", old[0])
    assert [(await report(client, each))["replaced_by"] for each in old] == [new[0].id, new[1].id, None]
    *_, last = await ask(engine, "C", old[0])
    changed = await report(client, old[2])
    assert (changed["replaced_by"], changed["corrected"]) == (last.id, False)

    await engine.decide(last.session_id, last.id, "approve", by=LEE, args={"cost": 5})
    corrected = await report(client, last)
    assert (statuses(corrected), corrected["corrected"]) == (("superseded", "superseded"), True)
    final = await report(client, last.model_copy(update={"id": corrected["replaced_by"]}))
    assert (final["approval"]["args"]["cost"], final["decided_by"]) == (5, "lee")


async def test_a_replacement_has_the_same_exclusive_key_if_any_has(cold, connect):
    client = await connect(engine := cold(desk(exclusive=lambda item: item)[0]))
    a, b, c = await ask(engine, "a, b, c")
    new_c, d = await ask(engine, "instead c for 5, d", a)
    assert [(await report(client, each))["replaced_by"] for each in (a, b, c)] == [d.id, None, new_c.id]


async def test_every_view_of_an_approval_says_whether_it_is_held(cold, connect):
    client = await connect(engine := cold(desk(count=2)[0]))
    (approval,) = await ask(engine, "lamp")

    async def held():
        session = await client.get(f"/sessions/{approval.session_id}", headers={"who": "ann"})
        (listed,) = (await client.get("/approvals")).json()["items"]
        views = [listed, (await report(client, approval))["approval"], *session.json()["approvals"]]
        return [each["held"] for each in views]

    assert await held() == [False] * 3
    with pytest.raises(TurnFailed):
        await ask(engine, "crash", approval)
    assert await held() == [True] * 3
    reply = await client.post(path(approval), json={"decision": "approve"}, headers={"who": "lee/supervisor"})
    assert reply.json()["approvals"][0]["held"]
    await ask(engine, "", approval)
    assert await held() == [False] * 3


@pytest.mark.parametrize(
    ("decision", "status", "words"),
    [("approve", "succeeded", "ran and succeeded"), ("reject", "rejected", "was rejected, and did not run")],
)
@pytest.mark.parametrize(
    ("who", "role"), [("kim/supervisor", "supervisor"), ("ann", None), ("op/operator", "operator")]
)
async def test_a_decision_stands_when_on_outcome_raises(cold, connect, who, role, decision, status, words):
    flow, booked = desk(role=role)
    client = await connect(engine := cold(flow))
    (approval,) = await ask(engine, "cursed")
    response = await client.post(path(approval), json={"decision": decision}, headers={"who": who})
    assert [action["status"] for action in response.json()["actions"]] == [status]
    assert len(booked) == (decision == "approve") and "PRIVATE" not in response.text
    if role == "supervisor":
        assert response.status_code == 200
    else:
        assert (response.status_code, response.json()["code"]) == (502, "turn_failed")
        assert (
            response.json()["detail"]
            == f'The decision stands: "book" {words}. The turn that was to reply failed.'
        )


@pytest.mark.parametrize(
    ("message", "detail"),
    [
        ("cursed", '"book" ran and succeeded. The turn that was'),
        ("crash", "The turn failed, and changed no state."),
    ],
)
async def test_a_failed_message_changed_no_state_only_if_no_effect_ran(cold, connect, message, detail):
    client = await connect(cold(desk(when=lambda ctx, **args: False)[0]))
    response = await client.post("/sessions", json={"flow": "desk", "message": message})
    assert response.json()["detail"].startswith(detail)
