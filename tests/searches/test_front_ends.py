"""The searches over HTTP, on the command line and through `engine.sync`."""

import asyncio
import base64
import json
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from picoflow import Engine
from picoflow.http import create_app
from picoflow.store import open_store
from picoflow.testing.fixtures import first_draft, save
from picoflow.testing.search_contract import failed, pending, unknown_effect
from tests.http.conftest import authenticate
from tests.kit import cli
from tests.searches.conftest import waiting


@pytest.fixture
async def connect(engines, store, clock):
    async with AsyncExitStack() as stack:

        async def start(who, **options):
            app = create_app(
                engines(store=store, clock=clock), authenticate=authenticate, work=False, **options
            )
            client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test")
            client.headers["who"] = who
            return await stack.enter_async_context(client)

        yield start


async def pages(client, path, key, **params):
    found = []
    while len(found) < 20:
        body = (await client.get(path, params=params)).raise_for_status().json()
        found.append("".join(item[key] for item in body["items"]))
        if body["next"] is None:
            break
        params["cursor"] = body["next"]
    return found


def hides_x(access):
    return not access.session_id.startswith("x")


async def test_the_inbox_has_full_pages_of_what_the_rules_and_the_hook_allow(connect, store):
    for number, name in enumerate(["a", "x1", "x2", "x3", "b", "c", "x4", "d", "e"]):
        await waiting(store, name, number, ("p", number, "supervisor"), format_1=number % 2)
    await waiting(store, "T", 0, ("p", 3, "supervisor"), tenant="acme")
    await waiting(store, "O", 0, ("p", 3, "supervisor"), owner="kim")
    await waiting(store, "R", 0, ("p", 3, "clerk"))
    kim = await connect("kim/supervisor", authorize=hides_x)
    assert await pages(kim, "/approvals", "session_id", order="oldest", limit=2) == ["ab", "cd", "e"]
    assert await pages(kim, "/approvals", "session_id", limit=4) == ["edcb"]

    cursor = (await kim.get("/approvals?order=oldest&limit=1")).json()["next"]
    for who, theirs in ("lee/supervisor/acme", "T"), ("op/operator", ""):
        assert await pages(await connect(who), "/approvals", "session_id", order="oldest", cursor=cursor) == [
            theirs
        ]
    assert "oldest" in (await kim.get("/approvals", params={"cursor": cursor})).json()["detail"]


async def test_the_operators_filters_keep_to_the_tenant_the_owner_and_the_hook(connect, store):
    for name, owner, tenant in [*[(n, "ann", None) for n in "abx"], ("c", "bob", None), ("t", "ann", "acme")]:
        await save(store, failed(first_draft(name, owner=owner, tenant=tenant)), format_1=name == "b")
        await save(store, first_draft(f"{name}!", owner=owner, tenant=tenant, actions=[unknown_effect()]))
    operator, ann = await connect("op/operator", authorize=hides_x), await connect("ann")
    assert await pages(operator, "/sessions", "id", last_turn_failed=True, limit=2) == ["cb", "a"]
    assert await pages(operator, "/sessions", "id", needs_operator=True, limit=2) == ["c!b!", "a!"]
    assert await pages(ann, "/sessions", "id", last_turn_failed=True) == ["xba"]


async def test_a_cursor_that_the_server_did_not_give_is_refused(connect, store):
    await waiting(store, "a", 0, ("p", 0))
    client = await connect("op/operator")
    (summary,) = (await client.get("/sessions")).json()["items"]
    places = [
        ("2030-01-01T00:00:00", "a"),
        ("0001-01-01T00:00:00+14:00", "a"),
        ("2030-01-01T00:00:00Z", "\0"),
    ]
    for path, made_up in (
        ("/approvals", [[*place, "p"] for place in places]),
        ("/sessions", [summary | {"updated_at": time, "id": name} for time, name in places]),
    ):
        encoded = [base64.urlsafe_b64encode(json.dumps(each).encode()).decode() for each in [*made_up, [1]]]
        for cursor in "é", "abc", *encoded:
            response = await client.get(
                path,
                params={"order": "oldest", "cursor": cursor} if path == "/approvals" else {"cursor": cursor},
            )
            assert response.json()["detail"] == "The cursor is not one that this server gave."


@pytest.fixture
def filled_url(sqlite_url):
    async def fill():
        store, expires_at = open_store(sqlite_url), datetime.now(UTC) + timedelta(days=1)
        for number, name in enumerate("abc"):
            approvals = [pending("p", number, session_id=name, expires_at=expires_at)]
            draft = first_draft(name, number, approvals=approvals, actions=[unknown_effect()] * (name == "a"))
            await save(store, failed(draft) if name == "b" else draft)
        await store.close()

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(fill())
    return sqlite_url


def test_the_blocking_calls_take_the_same_arguments(filled_url):
    engine = Engine([], store=filled_url).sync
    try:
        (first,) = engine.approvals(order="oldest", limit=1)
        assert [each.session_id for each in engine.approvals(order="oldest", after=first)] == ["b", "c"]
        assert [each.id for each in engine.sessions(needs_operator=True)] == ["a"]
    finally:
        engine.close()


@pytest.mark.slow
def test_the_command_line_pages_approvals_and_filters_sessions(filled_url):
    def listed(what, *options):
        found = json.loads(cli(what, "list", "--json", *options, PICOFLOW_STORE=filled_url).stdout)
        return "".join(each.get("session_id", each["id"]) for each in found)

    assert listed("approvals", "--order", "oldest", "--after", "a", "p") == "bc"
    assert (listed("sessions", "--needs-operator"), listed("sessions", "--last-turn-failed")) == ("a", "b")
    refused = cli(
        "approvals", "list", "--order", "oldest", "--after", "a", "q", expect=2, PICOFLOW_STORE=filled_url
    )
    assert 'no approval "q"' in refused.stderr
