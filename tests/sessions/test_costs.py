"""A turn costs what it touches. These count reads, commits and bytes, and never time."""

from datetime import UTC, datetime
from functools import partial

import pytest

from picoflow import StaleDecision, TurnFailed
from picoflow.document.head import Window
from picoflow.http.views import messages_since
from picoflow.sessions.repository import SessionRepository
from tests.kit import KIM
from tests.sessions.kit import COLD, Metered, shop

utc_now = partial(datetime.now, UTC)


async def talk(engine, count, text="hello", session_id="s", **options):
    for number in range(count):
        await engine.run("shop", f"{text} {number}", session_id=session_id, owner="ann", **options)


async def test_a_warm_turn_reads_and_writes_only_what_is_new(engines, store):
    engine, other = engines(shop(), store=(meter := Metered(store))), engines(shop(), store=store)
    await talk(engine, 3)
    moved = await meter.during(talk(engine, 1))
    assert (moved["reads"], moved["heads_read"], moved["commits_read"], moved["saves"]) == (1, 0, 0, 1)
    await talk(other, 2)
    moved = await meter.during(talk(engine, 1))
    assert (moved["reads"], moved["commits_read"], moved["messages_read"]) == (1, 2, 0)


@pytest.mark.parametrize("request_id", [None, "new"])
async def test_a_cold_turn_reads_its_window_and_no_journal(engines, store, request_id):
    await talk(engines(warm := shop(), store=store), 20)
    engine = engines(cold := shop(), store=(meter := Metered(store)), limits=COLD)
    moved = await meter.during(talk(engine, 1, request_id=request_id))
    assert (moved["reads"], moved["commits_read"]) == (1, 0)
    assert 0 < moved["messages_read"] <= 10
    assert cold.requests[0].messages[-3] == warm.requests[-1].messages[-1]


async def test_a_cold_event_with_a_request_id_is_one_read(engines):
    (flow := shop()).on_event("paid")(lambda ctx, data: None)
    await talk(warm := engines(flow), 3)
    engine = engines(flow, store=(meter := Metered(warm.store)), limits=COLD)
    assert (await meter.during(engine.send("s", "paid", request_id="new")))["reads"] == 1


async def test_a_cold_retry_of_a_request_that_failed_is_shown_the_earlier_messages(engines, store):
    await talk(warm := engines(shop(), store=store), 2)
    with pytest.raises(TurnFailed):
        await warm.run("shop", "fail", session_id="s", request_id="r")
    with pytest.raises(TurnFailed):
        await engines(flow := shop(), store=store, limits=COLD).run(
            "shop", "fail", session_id="s", request_id="r"
        )
    assert [m.content for m in flow.requests[0].messages if m.role == "user"] == [
        "hello 0",
        "hello 1",
        "fail",
    ]


async def test_a_cache_that_is_far_behind_is_dropped_and_not_caught_up(engines):
    other = engines(shop())
    engine = engines(flow := shop(), store=(meter := Metered(other.store)))
    await talk(engine, 1)
    await talk(other, 200)
    moved = await meter.during(talk(engine, 1))
    assert moved["commits_read"] <= 64
    assert flow.requests[-1].messages[-3].content == "hello 199"


@pytest.mark.parametrize("options", [{}, {"limits": COLD}], ids=["warm", "cold"])
async def test_closed_actions_and_stops_make_no_turn_or_decision_dearer(engines, options):
    seeder = engines(shop())
    engine, costs = engines(shop(), store=(meter := Metered(seeder.store)), **options), []
    for session_id, count in (("few", 3), ("lot", 40)):
        for _ in range(count):
            await talk(seeder, 1, "buy", session_id)
            await seeder.cancel(session_id)
        await talk(engine, 1, "refund", session_id)
        turn = await meter.during(talk(engine, 1, "hello", session_id))
        (approval,) = await engine.approvals()
        decision = await meter.during(engine.decide(session_id, approval.id, "approve", by=KIM))
        costs.append((turn, decision))
    for few, lot in zip(*costs, strict=True):
        assert lot["written"] < 1.1 * few["written"]
        assert (lot["reads"], lot["commits_read"]) == (few["reads"], few["commits_read"])
    session = await engine.get("lot")
    assert (len(session.actions), len(session.stops), session.stop_count) == (41, 40, 40)
    assert len({action.idempotency_key for action in session.actions}) == 41


async def test_an_old_request_gets_the_reply_that_it_had_from_a_few_commits(engines, store):
    warm, replies = engines(shop(), store=store), {}
    for text in ("hello", "refund tea", "buy jam", "hello again"):
        replies[text] = await warm.run("shop", text, session_id="s", owner="ann", request_id=text)
    await warm.decide("s", replies["refund tea"].approvals[0].id, "approve", by=KIM)
    await talk(warm, 12)
    cold = engines(flow := shop(), store=(meter := Metered(store)), limits=COLD)
    for text, reply in replies.items():
        moved = await meter.during(cold.run("shop", text, session_id="s", request_id=text))
        assert meter.result == reply
        assert (moved["commits_read"] <= 8, moved["messages_read"], moved["saves"]) == (True, 0, 0)
    assert [len(reply.actions) for reply in replies.values()] == [0, 1, 2, 1]
    assert flow.requests == []


async def test_a_closed_approval_is_found_at_any_age(engines, store):
    warm = engines(shop(), store=store)
    (approval,) = (await warm.run("shop", "refund tea", session_id="s", owner="ann")).approvals
    await warm.decide("s", approval.id, "approve", by=KIM)
    await talk(warm, 10)
    cold = engines(shop(), store=(meter := Metered(store)), limits=COLD)
    for approval_id, words in (
        (approval.id, "already consumed"),
        ("other", "no such"),
        ("\0\ud800", "no such"),
    ):
        with pytest.raises(StaleDecision, match=words):
            await cold.decide("s", approval_id, "approve", by=KIM)
    assert meter.moved["commits_read"] <= 2


async def test_a_page_of_messages_is_found_at_any_age(engines):
    await talk(warm := engines(shop()), 250)
    cold = engines(shop(), store=(meter := Metered(warm.store)), limits=COLD)
    for start in (0, 31, 32, 257, 498, 500, 10**12):
        page = cold.queries.ask("s", lambda snapshot, n=start: messages_since(snapshot, 0, start=n, limit=5))
        assert (await meter.during(page))["commits_read"] <= 51
        assert [message.number for message in meter.result] == [*range(500)[start : start + 5]]


async def test_the_closed_actions_are_read_without_the_other_commits(engines, store):
    await talk(warm := engines(shop(), store=store), 2, "buy")
    await talk(warm, 20)
    cold = engines(shop(), store=(meter := Metered(store)), limits=COLD)
    assert (await meter.during(talk(cold, 1, "count")))["commits_read"] <= 3
    assert (await meter.during(cold.cancel("s")))["commits_read"] <= 3
    assert len(meter.result.completed) == 2


async def test_a_request_that_is_sent_again_shows_an_action_as_it_was_after_each_change(engines):
    engine = engines(shop(), dispatch="worker", limits=COLD)
    options = {"session_id": "s", "owner": "ann"}
    replies = {"refund tea": await engine.run("shop", "refund tea", request_id="refund tea", **options)}
    await engine.decide("s", replies["refund tea"].approvals[0].id, "approve", by=KIM)
    replies["hello"] = await engine.run("shop", "hello", request_id="hello", **options)
    await engine.work()
    for text, reply in replies.items():
        assert await engine.run("shop", text, request_id=text, **options) == reply
    assert [reply.actions[0].status for reply in replies.values()] == ["proposed", "queued"]


async def test_a_commit_on_an_old_snapshot_that_changes_nothing_is_tried_on_the_latest(engines):
    await talk(engine := engines(shop()), 1)
    repository = SessionRepository(engine.store, utc_now, 0)
    old = await repository.load("s")
    await talk(engine, 1)

    def edit(draft):
        if draft.base.revision > old.revision:
            draft.log("info", "It has moved.")

    await repository.commit_with_retry(old, "spend", edit, fresh=False)
    assert [line.message for line in (await engine.get("s")).logs] == ["It has moved."]


async def test_a_window_that_moves_back_is_loaded_again(engines):
    await talk(engine := engines(shop()), 20)
    snapshot = await SessionRepository(engine.store, utc_now, 0).load("s", messages=True)
    assert (
        snapshot.windows.moved(
            snapshot.head, snapshot.head.model_copy(update={"memories": {"main": Window()}})
        )
        is None
    )
