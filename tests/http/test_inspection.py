"""The routes that give an operator a session's record in parts."""

import json
import random

import pytest

from picoflow.document import patch
from picoflow.document.journal import JournalEntry
from picoflow.operations.state_changes import state_changes
from tests.kit import OPERATOR, Clock
from tests.stuck import USAGE, Workshop

PARTS = ["overview", "revisions", "revisions/1", "actions", "logs"]


@pytest.fixture
async def shop(engines, serve):
    shop = Workshop(engines)
    shop.client = await serve(shop.engine, work=False, authorize=lambda access: access.session_id != "secret")

    async def get(path, **params):
        response = await shop.client.get(f"/sessions/{path}", params=params, headers={"who": "op/operator"})
        return response.json()

    shop.get = get
    return shop


async def test_only_an_operator_of_the_tenant_whom_the_hook_allows_reads_a_part(shop):
    await shop.say("s", "hello")
    await shop.say("secret", "hello")
    expected = {"": 401, "guest": 403, "ann": 404, "op/operator/other": 404, "op/operator": 200}
    for part in PARTS:
        asked = {who: await shop.client.get(f"/sessions/s/{part}", headers={"who": who}) for who in expected}
        assert {who: response.status_code for who, response in asked.items()} == expected
        assert (await shop.get(f"secret/{part}"))["status"] == 403


async def test_each_call_leads_to_the_prompt_that_its_model_got_and_no_page_holds_one(shop):
    await shop.say("s", "choose lamp", "crash now", "choose " + "vase " * 200, "choose cup", "enter it")
    page = await shop.get("s/revisions")
    found = []
    for moment in reversed(page["items"]):
        revision = await shop.get(f"s/revisions/{moment['revision']}")
        calls = [fact["call"] for fact in moment["facts"] if fact["type"] == "model"]
        found += [revision["prompts"][revision["model_calls"][call]["prompt"]] for call in calls]
    assert found == shop.prompts
    assert len(set(found)) == 5
    assert "Be brief" not in json.dumps([page, await shop.get("s/overview")])
    assert [fact["usage"] for fact in page["items"][0]["facts"] if fact["usage"]] == [USAGE.model_dump()] * 2


async def test_the_state_at_each_revision_is_the_documents(shop):
    await shop.say("s", "choose lamp", "enter it", "try ann", "enter it", "try 1234")
    await shop.engine.rewind("s", 4, by=OPERATOR)
    session = await shop.engine.get("s")
    for number in range(1, session.revision + 1):
        shown, then = await shop.get(f"s/revisions/{number}"), session.at(number)
        assert (shown["step"], shown["state"]) == (then.step, then.state)
        assert shown["subflows"] == [each.model_dump() for each in then.subflows]
        assert shown["taken_back"] == (number in (5, 6))
    overview = await shop.get("s/overview")
    assert overview["subflow_stack"] == ["verify"]
    assert overview["path"][-1]["step"] == "verify.ask"
    assert [(each["by"], each["input"]["revision"]) for each in overview["repairs"]] == [("op", 4)]
    (moment,) = (await shop.get("s/revisions", cursor=6, limit=1))["items"]
    assert moment["changes"] == [{"path": "verify.code.state.tried.0", "before": None, "after": '"1234"'}]


@pytest.mark.parametrize("part", ["revisions", "actions", "logs"])
async def test_pages_join_up_while_the_session_grows(shop, part):
    await shop.say("s", *[f"{word} {number}" for number in range(5) for word in ("choose", "ship")])
    whole, found, query = (await shop.get(f"s/{part}"))["items"], [], {}
    while query.get("cursor", True):
        page = await shop.get(f"s/{part}", limit=2, **query)
        found, query = [*found, *page["items"]], {"cursor": page["next"]}
        await shop.say("s", "choose more", "ship more")
    assert found == whole
    assert len(whole) >= 5


async def test_a_revision_that_does_not_exist_is_refused_with_those_that_do(shop):
    await shop.say("s", "hello")
    for problem in [await shop.get(f"s/revisions/{each}") for each in (0, 3)]:
        assert "has revisions 1 to 2" in problem["detail"]
    assert "has revisions 1 to 2" in (await shop.get("s/revisions", cursor=3))["detail"]
    assert (await shop.get("s/revisions/-1"))["detail"] == "The revision must be a whole number."
    assert await shop.get("s/actions") == {"items": [], "next": None}


async def test_the_overview_agrees_with_the_searches(shop):
    await shop.say("failed", "hello", "crash now")
    await shop.engine.cancel("failed")
    await shop.say("recovered", "crash now", "hello")
    await shop.say("unknown", "ship lost lamp")
    await shop.park("outcome", "ship vase")
    await shop.park("timer", "remind cup")
    await shop.say("person", "human please")
    overviews = {each.id: await shop.get(f"{each.id}/overview") for each in await shop.engine.sessions()}
    failed = {each.id for each in await shop.engine.sessions(last_turn_failed=True)}
    assert {name for name, each in overviews.items() if each["failed_turn"]} == failed
    assert failed == {"failed", "outcome", "timer"}
    assert {name for name, each in overviews.items() if each["stuck_actions"]} == {"unknown", "outcome"}
    assert {name for name, each in overviews.items() if each["handover"]} == {"person"}


def changes_between(old, new):
    journal = [
        JournalEntry(revision=number, commit_id="c", at=Clock().now, kind="message", patch=patch.diff(*pair))
        for number, pair in enumerate([({}, {"state": old}), ({"state": old}, {"state": new})], 1)
    ]
    return [(each.path, each.before, each.after) for each in state_changes(journal, 2, 2)[2]]


def test_a_change_to_the_state_is_told_beside_what_it_replaced():
    old = {"a/b": 1, "gone": None, "deep": {"x": 1, "y": 2}, "list": [1, 2], "kind": []}
    new = {"a/b": True, "deep": {"y": 2, "x": "é"}, "list": [1, 2, None], "kind": {}, "big": 2**53 + 1}
    assert sorted(changes_between(old, new)) == [
        ("state.a/b", "1", "true"),
        ("state.big", None, "9007199254740993"),
        ("state.deep.x", "1", '"é"'),
        ("state.gone", "null", None),
        ("state.kind", "[]", "{}"),
        ("state.list.2", None, "null"),
    ]


def test_an_item_that_joins_or_leaves_a_list_is_one_change():
    dice = random.Random(1)
    for _ in range(30):
        longer = [f"item {number}" for number in range(dice.randrange(1, 40))]
        place = dice.randrange(len(longer))
        shorter, path, item = [*longer[:place], *longer[place + 1 :]], f"state.l.{place}", f'"item {place}"'
        assert changes_between({"l": longer}, {"l": shorter}) == [(path, item, None)]
        assert changes_between({"l": shorter}, {"l": longer}) == [(path, None, item)]


async def test_the_description_marks_these_routes_alone_as_the_consoles_own(shop):
    paths = (await shop.client.get("/openapi.json")).json()["paths"]
    marked = [
        path for path, methods in paths.items() if any("x-internal" in each for each in methods.values())
    ]
    assert marked == [f"/sessions/{{session_id}}/{part.replace('1', '{revision}')}" for part in PARTS]
