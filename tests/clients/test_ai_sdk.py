"""What only the Vercel AI SDK has, through its own client."""

import pytest

from tests.kit import OPERATOR, Gate, eventually

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("library", ["ai-6", "ai-7"])]


async def test_only_a_visible_tool_has_a_part(client):
    for text in ("find lamp", "find nothing", "audit lamp"):
        view = await client.send(text)
    assert [
        (each["type"], each["input"], each["state"]) for each in view.parts() if "toolCallId" in each
    ] == [
        ("tool-find", {"item": "lamp"}, "output-available"),
        ("tool-find", {"item": "nothing"}, "output-error"),
    ]


async def test_regenerating_without_naming_the_reply_replaces_the_last(site, client):
    await client.send("hello")
    for reply in ("Reply 2.", "Reply 3."):
        assert (await client.retry()).texts == await site.transcript() == ["hello", reply]


async def test_an_answer_is_sent_automatically_and_settles_its_part(site):
    client = await site.client(automatic=True)
    for approved in (True, False):
        (approval,) = (await client.send(f"buy {approved}")).asked
        view = await client.respondAndWait({"id": approval, "approved": approved, "reason": "Why not."})
    assert [(each["title"], each["state"], each.get("output")) for each in view.parts("tool-buy")] == [
        ("Buy the True?", "output-available", {"status": "succeeded"}),
        ("Buy the False?", "output-denied", None),
    ]
    assert ((await site.session()).approvals[1].note, len(view.messages)) == ("Why not.", 4)


async def test_an_answer_that_goes_with_a_later_message_is_settled_once(site, client):
    (approval,) = (await client.send("buy lamp")).asked
    await client.respond({"id": approval, "approved": True})
    await client.send("and then?")
    (approval,) = (await client.send("buy vase")).asked
    await site.engine.cancel((await site.session()).id)
    await client.respond({"id": approval, "approved": True})
    assert (await client.send("lost")).error == "stale_decision"
    view = await client.send("bye")
    first, second = (each["data"] for each in view.parts("data-approval"))
    assert (view.error, first["status"], second["problem"]["code"]) == (None, "succeeded", "stale_decision")
    assert (view.texts.count("The purchase succeeded."), len(site.bought)) == (1, 1)


async def test_an_approval_that_was_closed_without_the_client_is_reported_once(site, client):
    (approval,) = (await client.send("order lamp")).asked
    await client.send("yes")
    (receipt,) = (await client.send("thanks")).parts("data-approval")
    assert receipt["data"] == {"approvalId": approval, "status": "succeeded"}
    assert (await client.answer(approval, False)).error == "stale_decision"


async def test_answering_one_approval_settles_another_of_its_message_that_has_closed(site, client):
    await client.send("order lamp")
    await client.send("order vase")
    lamp, vase = (await (reloaded := await site.client()).run()).asked
    await client.answer(lamp, False)
    view = await reloaded.answer(vase, True)
    assert [each["state"] for each in view.parts("tool-order")] == ["output-denied", "output-available"]


async def test_the_flow_speaks_first_and_a_request_is_refused_by_name_or_repeated(site, client):
    assert (await client.resume()).messages == []
    assert (await client.run()).texts == (await client.resume()).texts == ["Welcome."]
    assert (await client.run()).error == (await client.retry()).error == "invalid_input"
    for url, kind in (("blob:x", "image/png"), ("data:audio/wav;base64,AAAA", "audio/wav")):
        assert (
            await client.sendParts([{"type": "file", "mediaType": kind, "url": url}])
        ).error == "invalid_input"

    def post(text, message_id="1"):
        messages = [{"id": message_id, "role": "user", "parts": [{"type": "text", "text": text}]}]
        return site.http.post("/ai-sdk/shop", json={"id": "c1", "messages": messages})

    for response in (await post("hello"), await post("hello")):
        assert response.headers["x-vercel-ai-ui-message-stream"] == "v1"
        assert response.text.endswith("data: [DONE]\n\n")
    assert (await post("other")).json()["code"] == "request_mismatch"
    assert (await post("hello", "x" * 300)).json()["code"] == "invalid_input"
    assert await site.transcript() == ["Welcome.", "hello", "Reply 1."]
    assert (await site.http.get("/ai-sdk/shop/c1/stream", headers={"who": "bob"})).status_code == 204
    assert (await site.http.get("/ai-sdk/other/c1/stream")).status_code == 404


async def dropped(site, client, text):
    """Send a message, and drop the connection after the reply's first word. The gate lets the reply go on."""
    gate = site.in_model = Gate()
    sending = client.send(text)
    await client.shows("Reply")
    await client.drop()
    await sending
    return gate


async def test_the_default_transport_follows_a_turn_in_this_process_as_it_runs(site, client):
    (approval,) = (await client.send("buy lamp")).asked
    gate, reloaded = await dropped(site, client, "hello"), await site.client()
    assert (await (await site.client("bob")).resume()).messages == []
    resuming = reloaded.resume()
    await reloaded.shows("Reply")
    gate.open()
    view = await resuming
    assert (view.texts, view.asked) == (["Reply 2."], [])
    assert (await client.resume()).asked == [approval]


@pytest.mark.parametrize("fails", [False, True])
async def test_resuming_waits_for_a_turn_in_another_process(site, client, fails):
    await client.send("hello")
    await site.engine.post((await site.session()).id, "A post.", by=OPERATOR)
    gate, site.failures, reads = await dropped(site, client, "again"), int(fails), []
    _, other = await site.another_server(authorize=lambda access: not reads.append(access))
    await client.moveTo(str(other.base_url))
    assert (await client.resume({"message": "unsent", "wait": 0})).error == "request_in_progress"
    await client.restore({"messages": (await client.state()).messages[:4]})
    reads.clear()
    resuming = client.recover()

    async def is_waiting():
        return len(reads) >= 3

    await eventually(is_waiting)
    gate.open()
    view = await resuming
    assert (view.error, view.texts[2:]) == (
        ("turn_failed", ["again", "A post."]) if fails else (None, ["again", "A post.", "Reply 2."])
    )


async def test_resuming_tells_of_a_failure_that_came_after_an_effect(site, client):
    site.outcome_failures = 1
    await client.send("grab lamp")
    assert (await client.recover()).error == "turn_failed"


async def test_resuming_gives_the_approval_and_then_waits_for_its_effect(site, client):
    asked, gate = await client.send("buy lamp"), Gate()
    view = await client.resume()
    assert (view.texts, view.asked, len(view.messages)) == (asked.texts, asked.asked, 2)
    site.in_effect = gate
    answering = client.answer(*asked.asked, True)
    await gate.reached()
    await client.drop()
    await answering
    assert "request_in_progress" in (await site.http.get("/ai-sdk/shop/c1/stream?wait=0")).text
    resuming = client.resume()
    gate.open()
    view = await resuming
    assert (view.texts[2:], view.parts("tool-buy")[0]["output"]) == (
        ["The purchase succeeded."],
        {"status": "succeeded"},
    )
