import pytest

from tests.providers import serve_provider
from tests.providers.kit import NAMES


@pytest.fixture
def provider():
    with serve_provider() as provider:
        yield provider


@pytest.fixture(params=NAMES)
def kind(request):
    """Each wire format in turn."""
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def streamed(request):
    return request.param


@pytest.fixture
def ask(streamed):
    """Takes a turn in session "s". When it is streamed, the pieces must add up to the reply."""

    async def ask(engine, text="go", flow="f", **options):
        if not streamed:
            return await engine.run(flow, text, session_id="s", **options)
        shown = ""
        async for event in engine.stream(flow, text, session_id="s", **options):
            if event.type in ("text", "restart"):
                shown = shown + event.text if event.type == "text" else event.text
        if event.type == "failed":
            raise event.error
        assert shown == event.reply.text
        return event.reply

    return ask
