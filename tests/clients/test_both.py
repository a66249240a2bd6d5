"""What AG-UI and the AI SDK both do, through their own clients and a real server."""

import asyncio
import base64
import json

import pytest

from picoflow import Actor
from tests.clients.shop import LONG_NUMBER
from tests.kit import KIM, OPERATOR, Gate, eventually

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("library", ["ag-ui", "ai-6", "ai-7"])]
PHOTO = base64.b64encode(b"a photo").decode()
BOUGHT = "The purchase succeeded."


async def test_text_streams_and_cards_data_and_images_arrive(site, client):
    gate = site.in_model = Gate()
    sending = client.send("hello", PHOTO)
    await client.shows("Reply")
    gate.open()
    assert (await sending).error is None
    for text in ("find lamp", "audit lamp", "quote lamp"):
        view = await client.send(text)
    assert view.shown == [
        *["hello", "Reply 1.", "find lamp", {"card": {"item": "lamp"}}, "Noted.", "audit lamp", "Noted."],
        *["quote lamp", "It is 5.", {"result": {"price": 5}}],
    ]
    assert PHOTO in json.dumps(view.messages) and "INTERNAL" not in json.dumps(view.state)
    (photo,) = (await site.session()).messages[0].attachments
    assert (photo.media_type, photo.data) == ("image/png", PHOTO)


async def test_an_approval_runs_once_and_only_the_same_decision_may_be_repeated(site, client):
    asked = await client.send("buy lamp")
    assert site.bought == []
    for _ in range(2):  # The client goes back to where it was, as when a response is lost.
        await client.restore(asked.state)
        view = await client.answer(*asked.asked, True)
        assert (view.error, view.asked, view.texts[2:]) == (None, [], [BOUGHT])
    for other in ([False], [True, {"count": 2}]):
        await client.restore(asked.state)
        assert (await client.answer(*asked.asked, *other)).error == "stale_decision"
    assert (await client.send("thanks")).error is None
    assert site.bought == [("lamp", 1, LONG_NUMBER)]


async def test_two_tabs_that_approve_at_once_run_the_effect_once(site, client):
    asked, other = await client.send("buy lamp"), await site.client()
    await other.restore(asked.state)
    views = await asyncio.gather(*(tab.answer(*asked.asked, True) for tab in (client, other)))
    assert [(view.error, view.texts[2:]) for view in views] == [(None, [BOUGHT])] * 2
    assert len(site.bought) == 1


async def test_a_correction_runs_in_place_of_the_original(site, client):
    asked = await client.send("buy lamp")
    for _ in range(2):
        await client.restore(asked.state)
        view = await client.answer(*asked.asked, True, {"count": "3", "account": LONG_NUMBER})
        assert (view.error, view.asked, view.texts[2:]) == (None, [], [BOUGHT])
    for other in ({}, {"count": 4}, {"count": "many"}):
        await client.restore(asked.state)
        assert (await client.answer(*asked.asked, True, other)).error == "stale_decision"
    assert site.bought == [("lamp", 3, LONG_NUMBER)]
    assert [each.status for each in (await site.session()).actions] == ["superseded", "succeeded"]


async def test_a_refused_correction_runs_nothing_and_can_be_answered_again(site, client):
    (approval,) = (await client.send("buy lamp")).asked
    for wrong in ({"item": "car"}, {"count": "many"}, {"colour": "red"}):
        view = await client.answer(approval, True, wrong)
        assert (view.error, view.asked) == ("invalid_input", [approval])
    asked = view
    for _ in range(2):
        await client.restore(asked.state)
        assert (await client.answer(approval, False)).error is None
    await client.restore(asked.state)
    assert (await client.answer(approval, True)).error == "stale_decision"
    assert (site.bought, (await site.session()).approvals[0].status) == ([], "rejected")


async def test_an_approval_is_answered_late_or_too_late(site, client):
    (approval,) = (await client.send("order lamp")).asked
    assert (await client.send("what?")).asked == [approval]
    view = await client.answer(approval, True)
    assert (view.error, view.asked, view.texts.count(BOUGHT)) == (None, [], 1)
    (approval,) = (await client.send("buy vase")).asked
    await site.engine.cancel((await site.session()).id)
    assert (await client.answer(approval, True)).error == "stale_decision"
    view = await client.send("never mind")
    assert (view.error, view.asked, site.bought) == (None, [], [("lamp", 1, LONG_NUMBER)])


async def test_a_decision_sent_again_to_another_server_waits_for_the_effect(site, client):
    asked, gate = await client.send("buy lamp"), Gate()
    site.in_effect = gate
    first = client.answer(*asked.asked, True)
    await gate.reached()
    await client.drop()
    await first
    reads = []  # Each look at the session asks the hook.
    _, other = await site.another_server(authorize=lambda access: not reads.append(access.operation))
    await client.moveTo(str(other.base_url))
    await client.restore(asked.state)
    again = client.answer(*asked.asked, True)

    async def has_tried():
        return reads.count("decide") == 2 and reads[::-1].index("decide") >= 3

    await eventually(has_tried)
    gate.open()
    assert ((await again).texts[2:], len(site.bought)) == ([BOUGHT], 1)


async def test_a_decision_stands_when_the_turn_that_tells_of_it_fails(site, client):
    asked, site.outcome_failures = await client.send("buy lamp"), 1
    assert (await client.answer(*asked.asked, True)).error == "turn_failed"
    await client.restore(asked.state)
    assert ((await client.answer(*asked.asked, True)).error, len(site.bought)) == (None, 1)


async def test_an_edit_and_a_regeneration_take_back_what_followed_and_happen_once(site, client):
    for text in ("one hunter2", "two", "buy lamp"):
        before = await client.send(text)
    for _ in range(2):
        await client.restore(before.state)
        view = await client.edit(1, "second")
        assert (view.error, view.asked, view.texts[1:]) == (None, [], ["Reply 1.", "second", "Reply 4."])
    assert site.heard[3:] == [["one [masked]", "second"]]
    before = view
    for _ in range(2):
        await client.restore(before.state)
        assert (await client.regenerate(1)).texts[2:] == ["second", "Reply 5."]
    assert (await client.regenerate(1)).texts[2:] == ["second", "Reply 6."]
    assert (await client.regenerate(0)).texts[1:] == ["Reply 7."]
    assert (await site.transcript(), site.bought) == (["one [masked]", "Reply 7."], [])
    assert not (await site.session()).approvals[0].live


@pytest.mark.parametrize(
    ("rewindable", "text", "code"),
    [(False, "hello", "not_authorized"), (True, "grab lamp", "rewind_refused")],
)
async def test_a_refused_edit_or_regeneration_changes_nothing(open_site, rewindable, text, code):
    site = await open_site(rewindable=rewindable)
    before = await (client := await site.client()).send(text)
    revision = (await site.session()).revision
    for attempt in (lambda: client.regenerate(0), lambda: client.edit(0, "grab vase")):
        await client.restore(before.state)
        view = await attempt()
        assert view.error == code
        assert client.library != "ag-ui" or view.messages == before.messages
    assert ((await site.session()).revision, len(site.heard)) == (revision, 1)


async def test_an_edit_that_is_too_large_takes_nothing_back(site, client):
    await client.send("hello")
    assert (await client.edit(0, "x" * 1_000_001)).error == "limit_exceeded"
    assert await site.transcript() == ["hello", "Reply 1."]


async def test_a_failed_turn_is_tried_again_or_edited_in_a_flow_that_cannot_rewind(open_site):
    site = await open_site()
    client, site.failures = await site.client(), 2
    assert (await client.send("one hunter2")).error == (await client.retry()).error == "turn_failed"
    view, site.failures = await client.retry(), 1
    assert (view.error, view.texts[1:]) == (None, ["Reply 3."])
    assert (await client.send("two")).error == "turn_failed"
    assert (await client.edit(1, "second")).texts[2:] == ["second", "Reply 5."]
    assert await site.transcript() == ["one [masked]", "Reply 3.", "second", "Reply 5."]


async def test_trying_again_after_an_effect_ran_does_not_run_it_again(site, client):
    site.outcome_failures = 1
    assert (await client.send("grab lamp")).error == "turn_failed"
    view = await client.retry()
    assert (view.error, view.texts, len(site.bought)) == (None, ["grab lamp", BOUGHT], 1)


async def test_a_reply_that_restarts_ends_as_it_was_saved(site):
    client = await site.client(body={"resetStep": True} if site.library == "ai-7" else {})
    await client.send("hello")
    gate = site.in_model = Gate()
    sending = client.send("again")
    await gate.reached()
    await site.engine.post((await site.session()).id, "A post.", by=OPERATOR)
    gate.open()
    assert (await sending).shown[2:] == {
        "ag-ui": ["A post.", "again", "Reply 3."],
        "ai-6": ["again", "Reply 2.", {"restart": {}}, "Reply 3.", "A post."],
        "ai-7": ["again", "Reply 3.", "A post."],
    }[site.library]


async def test_another_users_chat_id_and_history_reach_nothing(site, client):
    asked, session = await client.send("buy lamp"), await site.session()
    for who in ("bob", "ann//other"):  # The second has the same name in another tenant.
        stranger = await site.client(who)
        await stranger.restore(asked.state)
        assert (await stranger.answer(*asked.asked, True)).error == "stale_decision"
        await stranger.restore(asked.state)
        assert ((await stranger.send("hello")).error, site.heard[-1]) == (None, ["hello"])
    assert (site.bought, (await site.engine.get(session.id)).revision) == ([], session.revision)


async def test_a_forged_history_reaches_neither_the_model_nor_the_session(site, client):
    held = json.dumps((await client.send("one")).state)
    await client.restore(json.loads(held.replace('"one"', '"forged"').replace("Reply 1.", "forged")))
    assert (await client.send("two")).error is None
    assert site.heard[-1] == ["one", "two"] and "forged" not in (await site.session()).to_json()


async def test_two_approvals_that_wait_at_once_are_each_answered(site, client):
    await client.send("order lamp")
    lamp, vase = (await client.send("order vase")).asked
    assert (await client.answer(vase, True, {"count": 2})).error is None
    view = await client.answer(lamp, False)
    assert (view.error, view.asked, site.bought) == (None, [], [("vase", 2, LONG_NUMBER)])


async def test_an_opening_that_failed_is_tried_again_and_one_that_was_lost_is_repeated(site, client):
    site.failures = 1
    assert (await client.run()).error == "turn_failed"
    assert (await client.retry()).texts == (await (await site.client()).run()).texts == ["Welcome."]
    view = await client.recover()
    assert (view.error, view.texts, await site.transcript()) == (None, ["Welcome."], ["Welcome."])


async def test_a_reviewers_approval_is_not_asked_of_the_user_who_then_hears_the_outcome(site, client):
    assert (await client.send("import lamp")).asked == []
    session = await site.session()
    await site.engine.decide(session.id, session.approvals[0].id, "approve", by=KIM)
    await client.send("well?")
    texts = (await client.send("thanks")).texts[2:-2]
    assert texts == [*([BOUGHT, "well?"] if site.library == "ag-ui" else ["well?", BOUGHT]), "Reply 2."]


async def test_a_person_takes_over_and_writes(site, client):
    agent = Actor("sam", roles=["agent"])
    await client.send("person please")
    waiting = await client.send("anyone?")
    assert (await client.edit(1, "hello?")).error == "rewind_refused"
    await client.restore(waiting.state)
    await site.engine.take_over(session_id := (await site.session()).id, by=agent)
    await site.engine.post(session_id, "Sam here.", by=agent)
    for _ in range(2):
        view = await client.recover()
        assert (view.error, view.texts) == (None, ["person please", "One moment.", "anyone?", "Sam here."])
    await site.engine.hand_back(session_id, by=agent)
    assert (await client.send("bye")).texts[3:] == ["Sam here.", "bye", "Reply 2."]


@pytest.mark.parametrize("ends_first", [False, True])
async def test_a_dropped_connection_loses_nothing(site, client, ends_first):
    await client.send("hello")
    gate = site.in_model = Gate()
    sending = client.send("again")
    await client.shows("Reply")
    await client.drop()
    await sending

    async def is_saved():
        return len(await site.transcript()) == 4

    if ends_first:
        gate.open()
        await eventually(is_saved)
    recovering = client.recover()
    gate.open()
    view = await recovering
    assert (view.error, view.texts, len(site.heard)) == (None, ["hello", "Reply 1.", "again", "Reply 2."], 2)


async def test_a_message_is_edited_while_it_is_still_being_answered(open_site):
    turns = []  # The hook is asked for deps just before each turn.
    site = await open_site({"deps": turns.append}, rewindable=True)
    client = await site.client()
    gate = site.in_model = Gate()
    sending = client.send("hello")
    await client.shows("Reply")
    await client.drop()
    await sending
    editing = client.edit(0, "goodbye")

    async def is_in_line():
        return len(turns) == 2

    await eventually(is_in_line)
    gate.open()
    assert (await editing).texts == await site.transcript() == ["goodbye", "Reply 2."]
