import pytest

from tests.mcp.kit import Shop


@pytest.fixture(scope="package")
def _listening_shop(tmp_path_factory):
    with Shop(tmp_path_factory.mktemp("shop")).listening() as shop:
        yield shop


@pytest.fixture
def shop(_listening_shop):
    """A server on HTTP that the tests share, so none may kill it."""
    _listening_shop.reset()
    yield _listening_shop
    _listening_shop.plan(held=[])


@pytest.fixture
def own_shop(tmp_path):
    """A server that has not been started."""
    return Shop(tmp_path)


@pytest.fixture
def serve(engines):
    """Builds an engine for one flow, and gives it with a function that talks in the session "s"."""

    def build(flow, **options):
        engine = engines(flow, **{"store": "memory://", **options})

        async def say(message, session_id="s", owner="guest"):
            return await engine.run("desk", message, session_id=session_id, owner=owner)

        return engine, say

    return build
