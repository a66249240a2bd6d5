"""The size of a chat client's request, which holds the whole history."""

import pytest

from tests.clients.shop import Shop


@pytest.mark.slow
async def test_a_history_with_more_photos_than_one_message_may_have_is_taken(engines, serve):
    shop = Shop()
    client = await serve(engines(shop.flow))
    photo = {"type": "file", "mediaType": "image/png", "url": "data:image/png;base64," + "A" * 7_000_000}
    messages = [{"id": str(n), "role": "user", "parts": [photo]} for n in range(2)]
    messages.append({"id": "2", "role": "user", "parts": [{"type": "text", "text": "hello"}]})
    await client.post("/ai-sdk/shop", json={"id": "c1", "messages": messages})
    assert shop.heard == [["hello"]]
