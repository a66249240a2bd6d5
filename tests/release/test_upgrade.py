"""The first release and today's code on one database, as during a rolling upgrade."""

import asyncio
import json

import pytest

from picoflow import Attachment, SessionNotFound
from tests.kit import KIM, replay_here, said
from tests.release.released import Refused
from tests.release.test_promises import holds
from tests.release.upgrade_app import flow

# One group, so that the release is installed once.
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("upgrade")]

PHOTO = Attachment.from_bytes(bytes(range(256)) * 40, media_type="image/png")


async def ordered(vendor):
    return sorted(order["item"] for order in await vendor.orders())


async def propose_on_old(old, item):
    """In a session that is named after the item. Returns the approval's id."""
    return (await old.call("run", "shop", f"buy {item}", session_id=item, owner="ann"))["approvals"][0]["id"]


async def queue_on_old(old, item):
    await old.call("decide", item, await propose_on_old(old, item), "approve", by=KIM)


async def queue(engine, item, session_id):
    (approval,) = (await engine.run("shop", f"buy {item}", session_id=session_id)).approvals
    await engine.decide(session_id, approval.id, "approve", by=KIM)


async def lengthen(engine, session_id):
    """Add so much history that a store keeps some of it apart from the head."""
    for number in range(8):
        message = f"note {number}".ljust(150_000)
        await engine.run("shop", message, session_id=session_id, request_id=str(number), attachments=[PHOTO])


async def statuses(engine, session_id):
    return [action.status for action in (await engine.get(session_id)).actions]


@pytest.mark.parametrize("converted", [False, True], ids=["in format 1", "converted first"])
async def test_what_the_release_wrote_opens_whole_and_carries_on(old, today, vendor, converted):
    first = {"session_id": "tea", "owner": "ann", "request_id": "first", "attachments": [PHOTO]}
    first_reply = await old.call("run", "shop", "note 😀 $a.b\0", **first)
    await queue_on_old(old, "tea")
    await old.call("work")
    for number in range(3):  # These push the first message out of the window.
        await old.call("run", "shop", f"note {number}", session_id="tea")
    approval_id = await propose_on_old(old, "cake")
    await queue_on_old(old, "lost")
    await old.call("work")
    await queue_on_old(old, "jam")
    exports = {name: await old.call("get", name) for name in ("tea", "cake", "lost", "jam")}
    await old.kill()

    engine = today()
    for name, export in exports.items():
        assert holds(json.loads((await engine.get(name)).to_json()), export)
        if converted:
            await engine.run("shop", "note again", session_id=name)
        assert (await engine.get(name)).schema_version == (2 if converted else 1)
    assert await statuses(engine, "lost") == ["unknown"]

    engine, before = today(hours=1), await engine.get("tea")
    repeated = await engine.run("shop", "note 😀 $a.b\0", **first)
    assert holds(repeated.model_dump(mode="json"), first_reply)
    assert await engine.get("tea") == before
    assert [approval.id for approval in await engine.approvals(by=KIM)] == [approval_id]
    await engine.decide("cake", approval_id, "approve", by=KIM)
    await queue(engine, "more tea", "tea")
    await engine.work()

    orders = {order["key"]: order["item"] for order in await vendor.orders()}
    assert await ordered(vendor) == sorted(orders.values()) == ["cake", "jam", "lost", "more tea", "tea"]
    for name, export in exports.items():
        session = await today().get(name)
        now = json.loads(session.to_json())
        assert session.schema_version == 2
        assert {action.status for action in session.actions} == {"succeeded"}
        assert orders[export["actions"][0]["idempotency_key"]] == name
        assert holds(now["journal"][: export["revision"]], export["journal"])
        messages = export["memories"]["main"]["messages"]
        assert holds(now["memories"]["main"]["messages"][: len(messages)], messages)
        assert (await replay_here(flow, session)).status == "same"


@pytest.mark.parametrize("set_up_by", ["the release", "today's code"])
async def test_the_release_keeps_serving_its_sessions_and_todays_code_finds_them(
    old, today, vendor, set_up_by
):
    if set_up_by == "the release":
        await old.call("sessions")
    engine = today()
    (newer,) = (await engine.run("shop", "buy new", session_id="new")).approvals

    waiting, decided = await propose_on_old(old, "cake"), await propose_on_old(old, "tea")
    assert [each.id for each in await engine.approvals(by=KIM, order="oldest")] == [
        newer.id,
        waiting,
        decided,
    ]
    assert {each["id"] for each in await old.call("approvals", by=KIM)} == {waiting, decided}
    await old.call("decide", "tea", decided, "approve", by=KIM)
    await old.call("work")
    assert said(await engine.get("tea"), "assistant")[-1] == "The order is succeeded."
    assert (await old.call("run", "shop", "note read", session_id="tea"))["text"] == "Done: read"
    await queue_on_old(old, "jam")

    async def found(**filters):
        return [summary.id for summary in await engine.sessions(**filters)]

    assert (
        await found() == [each["id"] for each in await old.call("sessions")] == ["jam", "tea", "cake", "new"]
    )
    assert await found(owner="ann") == ["jam", "tea", "cake"]
    assert await found(pending_approval=True) == ["cake", "new"]
    assert [each.id for each in await engine.approvals(by=KIM)] == [waiting, newer.id]
    await engine.work()
    assert await ordered(vendor) == ["jam", "tea"]
    # Reading, searching and a worker's pass converted only the session that had work due.
    assert [(await engine.get(name)).schema_version for name in ("cake", "tea", "jam")] == [1, 1, 2]
    await old.call("delete", "cake")
    assert [each.id for each in await engine.approvals(by=KIM)] == [newer.id]


async def test_the_operators_searches_follow_what_the_release_does(old, today):
    engine = today()

    async def found(name):
        return [summary.id for summary in await engine.sessions(**{name: True})]

    await engine.run("shop", "note fine", session_id="new")
    await queue_on_old(old, "lost")
    await old.call("work")
    with pytest.raises(Refused, match=r"^TurnFailed"):
        await old.call("run", "shop", "fail", session_id="failed")
    assert (await found("needs_operator"), await found("last_turn_failed")) == (["lost"], ["failed"])

    (action,) = (await engine.get("lost")).actions
    await old.call("resolve", "lost", action.id, "succeeded", by=KIM, result="lost")
    await old.call("run", "shop", "note again", session_id="failed")
    assert (await found("needs_operator"), await found("last_turn_failed")) == ([], [])


async def test_the_release_refuses_format_2_by_name_and_changes_nothing(old, today, vendor):
    names, engine = ("new", "converted", "long"), today()
    for name in names[1:]:  # The release has these in its cache.
        await old.call("run", "shop", "note old", session_id=name)
    await lengthen(engine, "long")
    for name in names:
        await queue(engine, name, name)
        (approval,) = (await engine.run("shop", "buy more", session_id=name)).approvals
        before = await engine.get(name)
        for method, args, options in [
            ("run", ["shop", "note mine"], {"session_id": name}),
            ("run", ["shop", "note mine"], {"session_id": name, "expected_revision": 0}),
            ("get", [name], {}),
            ("post", [name, "Hello."], {"by": KIM}),
            ("decide", [name, approval.id, "approve"], {"by": KIM}),
            ("cancel", [name], {}),
            ("delete", [name], {}),
        ]:
            with pytest.raises(Refused, match=f'^IncompatibleSession: Session "{name}" has schema_version 2'):
                await old.call(method, *args, **options)
        assert await old.call("work") == 0
        assert await today().get(name) == before
    assert await ordered(vendor) == []


async def test_a_turn_of_the_release_is_refused_if_its_session_is_converted_meanwhile(old, today):
    await old.call("run", "shop", "note first", session_id="s")
    await old.hold("in a turn", "run", "shop", "note slow", session_id="s", request_id="slow")
    await today().run("shop", "note quick", session_id="s")
    with pytest.raises(Refused, match=r"^IncompatibleSession"):
        await old.resume()
    await today().run("shop", "note slow", session_id="s", request_id="slow")
    assert said(await today().get("s")) == ["note first", "note quick", "note slow"]


async def test_no_effect_runs_twice_when_both_workers_reach_for_it(old, today, vendor):
    engine = today()
    await queue_on_old(old, "a")
    await old.hold("before the claim", "work")
    await engine.work()
    await old.resume()

    async def let_the_release_win(moment):
        if moment == "before the claim":
            assert await old.call("work")

    await queue_on_old(old, "b")
    await today(reached=let_the_release_win).work()
    assert await ordered(vendor) == ["a", "b"]
    assert [(await engine.get(name)).schema_version for name in ("a", "b")] == [2, 1]

    items = [f"item {number:02}" for number in range(24)]
    for item in items[:20]:
        await queue_on_old(old, item)
    for item in items[20:]:
        await queue(engine, item, item)
    await asyncio.gather(old.call("work"), engine.work())
    await today(hours=1).work()
    assert await ordered(vendor) == ["a", "b", *items]
    assert [await statuses(engine, item) for item in items] == [["succeeded"]] * len(items)


async def test_an_effect_whose_outcome_the_release_could_not_record_is_reconciled(old, today, vendor):
    engine = today()
    await queue_on_old(old, "converted")
    await old.hold("after the order", "work")
    await engine.run("shop", "note meanwhile", session_id="converted")
    await old.resume()
    await queue_on_old(old, "killed")
    await old.hold("after the order", "work")
    await old.kill()

    await engine.work()
    assert [await statuses(engine, name) for name in ("converted", "killed")] == [["running"]] * 2
    await today(hours=1).work()
    for name in ("converted", "killed"):
        (action,) = (await engine.get(name)).actions
        assert [change.status for change in action.trail][-3:] == ["running", "unknown", "succeeded"]
    assert await ordered(vendor) == ["converted", "killed"]


async def test_a_forced_delete_by_the_release_leaves_nothing_that_todays_code_trips_on(old, today, vendor):
    names, warm = ("reused by the release", "reused today"), today()
    for name in names:
        await queue(warm, "lost", name)
        await warm.work()
        await lengthen(warm, name)
    for name in names:
        await queue(warm, "never", name)
        await warm.run("shop", "buy waiting", session_id=name)
        await old.call("delete", name, force=True)

    for engine in (today(hours=1), warm):
        assert (await engine.sessions(), await engine.approvals(by=KIM), await engine.work()) == ([], [], 0)
        assert await engine.sessions(needs_operator=True) == []
        with pytest.raises(SessionNotFound):
            await engine.get(names[0])

    # The same ids, request ids and photo again: what the deleted sessions left must not be taken for theirs.
    await old.call("run", "shop", "note afresh", session_id=names[0])
    await warm.run("shop", "note afresh", session_id=names[1])
    for name in names:
        await lengthen(today(), name)
        session = await today().get(name)
        assert (session.state["seen"][0], len(said(session)), session.actions) == ("afresh", 9, [])
        assert [each.data for message in session.messages for each in message.attachments] == [PHOTO.data] * 8
    assert (await warm.approvals(by=KIM), await today(hours=1).work()) == ([], 0)
    assert await ordered(vendor) == ["lost", "lost"]
