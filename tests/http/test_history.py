"""A history comes from the application's own records, and never from a client."""

from tests.history.kit import ORDER, desk


async def test_an_owner_sees_only_what_was_said_in_a_history_and_cannot_send_one(engines, serve):
    engine = engines(desk()[0])
    await engine.run("desk", "a", session_id="s", owner="ann", history=[*ORDER[:2], ORDER[-1], ORDER[3]])
    client = await serve(engine)
    page = await client.get("/sessions/s/messages")
    assert "It is cancelled." in page.text and "old bot" not in page.text and "refund" not in page.text
    refused = await client.post("/sessions", json={"flow": "desk", "message": "a", "history": ORDER})
    assert refused.is_client_error and "history" in refused.text
    assert len(await engine.sessions()) == 1
