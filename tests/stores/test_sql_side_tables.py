"""What the SQL stores read and write beside a session's commits, and what happens when that is damaged."""

import json
from dataclasses import replace
from functools import partial

import pytest

from picoflow import Limits
from picoflow.document import keys
from picoflow.document.change import Selection
from picoflow.document.head import Window
from picoflow.errors import InvalidDocument
from picoflow.store import ApprovalQuery, Change, Version
from picoflow.testing.fixtures import first_draft, next_draft, save
from picoflow.testing.search_contract import failed, pending
from picoflow_stores.sqlite import SQLiteStore
from tests.kit import counting_flow
from tests.stores.sqlite_spy import logged

pytestmark = pytest.mark.damages_the_store  # Its sessions are made by hand, and have no flow to replay.

SIDE_TABLES = ("picoflow_runs", "picoflow_keys", "picoflow_windows", "picoflow_listings")


def turn(base, text="hello", window=4):
    """The draft of a commit that has a row in each side table, if its session has a pending approval."""
    draft = next_draft(base, text)
    draft.request_id = f"r{base.revision}"
    start = max(base.revision - window, 0)
    draft.head.memories = {"main": Window(start=start)}
    return draft


async def grown(store, session_id, turns, *, format_1=False, **fields):
    saved = await save(store, first_draft(session_id, **fields), format_1=format_1)
    for number in range(turns):
        saved = await save(store, turn(saved, f"é😀 {number}"), format_1=format_1)
    return saved


async def side_rows(meter):
    return [sorted(await meter.fetch(f"SELECT * FROM {table}"), key=str) for table in SIDE_TABLES]


async def shown(store, session_id="s"):
    excerpt = await store.load_excerpt(session_id, Selection(messages=True))
    return [message["content"] for array in excerpt.messages for message in json.loads(array)]


async def test_a_save_and_an_excerpt_are_one_statement_each(meter):
    saved = await grown(meter.store, "s", 2, approvals=[pending("p")])
    everything = Selection(known=saved.version, revisions=range(1, 3), keys=["a"], messages=True)
    assert await meter.statements(save(meter.store, turn(saved))) == 1
    assert await meter.statements(meter.store.load_excerpt("s", everything)) == 1


@pytest.mark.parametrize("cache_bytes", [0, 1_000_000], ids=["cold", "warm"])
async def test_a_turn_is_one_read_and_one_save(engines, meter, cache_bytes):
    engine = engines(counting_flow(), store=meter.store, limits=Limits(cache_bytes=cache_bytes))
    for number in range(3):
        await engine.run("count", "hi", session_id="s", request_id=str(number))
    assert await meter.statements(engine.run("count", "hi", session_id="s")) == 2
    assert await meter.statements(engine.run("count", "hi", session_id="s", request_id="new")) == 2


async def test_a_repeated_request_visits_no_messages(meter):
    await grown(meter.store, "s", 8)
    repeat = Selection(keys=[keys.for_request("r2")], messages=True, unless_found=True)
    skipping, reading = [
        await meter.work(partial(meter.store.load_excerpt, "s", selection), small_tables=True)
        for selection in (repeat, replace(repeat, unless_found=False))
    ]
    assert skipping < 0.75 * reading


async def test_a_window_and_an_old_request_cost_the_same_at_any_length(meter):
    work = []
    for session_id, turns in ("long", 300), ("short", 8):
        saved = await grown(meter.store, session_id, turns)
        behind = Version(turns, saved.history.commit(turns).journal[0].commit_id)
        wanted = {"keys": [keys.for_request("r2")], "revisions": range(turns + 1, turns + 65)}
        read = partial(meter.store.load_excerpt, session_id, Selection(known=behind, messages=True, **wanted))
        assert sorted((await read()).rows) == [3, turns + 1]
        assert await shown(meter.store, session_id) == [f"é😀 {n}" for n in range(turns - 4, turns)]
        work.append(await meter.work(read, small_tables=True))
    assert work[0] <= 1.05 * work[1] < 300


async def test_a_turn_writes_a_few_pages_to_sqlite_at_any_length(sqlite_url):
    store = SQLiteStore.from_url(sqlite_url)
    saved = await grown(store, "s", 300)
    await store.close()
    for _ in range(20):
        saved = await save(store, turn(saved))
    syncs, size = logged(store)
    await store.close()
    assert syncs == 20
    assert size / 20 < 20_000


async def test_a_message_is_stored_once_unless_it_is_a_small_part_of_a_large_commit(meter):
    saved = await save(meter.store, turn(await grown(meter.store, "s", 0), "x" * 100_000))
    draft = turn(saved, "beside a large change")
    draft.head.state = {"notes": "y" * 100_000}
    await save(meter.store, draft)
    copies = await meter.fetch("SELECT revision FROM picoflow_runs WHERE copy IS NOT NULL")
    await meter.execute("UPDATE picoflow_commits SET records = '' WHERE revision = 3")  # It is not read.
    assert (copies, await shown(meter.store)) == ([(3,)], ["x" * 100_000, "beside a large change"])


async def test_many_messages_come_in_arrays_of_a_size_that_is_quick_to_parse(meter):
    saved, texts = await grown(meter.store, "s", 0), [f"{n},\n" + "😀" * 10_000 for n in range(9)]
    for text in texts:
        saved = await save(meter.store, turn(saved, text, window=99))
    assert len((await meter.store.load_excerpt("s", Selection(messages=True))).messages) == 3
    assert await shown(meter.store) == texts


async def test_rows_whose_json_is_spelled_in_another_way_are_kept_as_they_are_and_indexed(meter):
    await grown(meter.store, "s", 3)
    whole = await meter.store.load("s")
    await meter.store.delete("s")
    rows = [json.dumps(json.loads(row), indent=1) for row in whole.rows]
    assert await meter.store.save(Change.from_json(whole.head_json, rows), expected=None)
    assert (await meter.store.load("s")).rows == rows
    assert await shown(meter.store) == ["é😀 0", "é😀 1", "é😀 2"]


async def test_format_1_has_no_side_rows_and_any_delete_removes_those_of_format_2(meter):
    await grown(meter.store, "old", 2, format_1=True, approvals=[pending("p")])
    assert await side_rows(meter) == [[]] * 4
    await grown(meter.store, "s", 2, approvals=[pending("p")])
    assert all(await side_rows(meter))
    await meter.execute("DELETE FROM picoflow_sessions WHERE id = 's'")
    assert await side_rows(meter) == [[]] * 4


@pytest.mark.parametrize("format_1", [False, True])
async def test_a_save_that_loses_changes_no_side_row(meter, format_1):
    base = await grown(meter.store, "s", 6, format_1=format_1, approvals=[pending("p")])
    await save(meter.store, turn(base), format_1=format_1)
    before, loser = await side_rows(meter), failed(turn(base, "lost", window=1))
    loser.actions.replace_approval(pending("p", status="approved"))
    assert not await meter.store.save(loser.build_commit(), expected=base.version)
    assert await side_rows(meter) == before


@pytest.mark.parametrize("with_head", [True, False], ids=["given the earlier head", "not given it"])
async def test_a_save_moves_the_window_and_removes_the_last_listing(meter, with_head):
    base = await grown(meter.store, "s", 3, approvals=[pending("p")])
    draft = turn(base, "last", window=1)
    draft.actions.replace_approval(pending("p", status="approved"))
    expected = base.version if with_head else Version(base.revision, base.head.commit_id)
    assert await meter.store.save(draft.build_commit(), expected=expected)
    assert (await shown(meter.store), await meter.store.search_approvals(ApprovalQuery())) == (["last"], [])


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM picoflow_commits WHERE revision = 3",
        "DELETE FROM picoflow_commits",
        "UPDATE picoflow_commits SET records = '{}' WHERE revision = 4",
    ],
)
async def test_a_damaged_commit_in_the_window_is_reported_and_never_skipped(meter, damage):
    await grown(meter.store, "s", 3)
    await meter.execute(damage)
    with pytest.raises(InvalidDocument, match='"s" is damaged'):
        await shown(meter.store)


async def test_a_request_whose_commit_is_gone_is_reported_and_never_taken_for_a_new_one(meter):
    await grown(meter.store, "s", 3)
    await meter.execute("DELETE FROM picoflow_commits WHERE revision = 3")
    with pytest.raises(InvalidDocument, match='"s" is damaged'):
        await meter.store.load_excerpt("s", Selection(keys=[keys.for_request("r2")]))
