import pytest

from picoflow.store import open_store
from tests.conftest import HAS_MONGO
from tests.stores.dict_store import DictStore


@pytest.fixture(params=["memory", "five methods", "sqlite", "mongo", "postgres"])
def new_store(request):
    """Here `store` is also a user's own, which takes a profile for a session."""
    if request.param == "five methods":
        return DictStore()
    if request.param == "mongo" and not HAS_MONGO:
        pytest.skip("no real MongoDB")
    return open_store(
        "memory://" if request.param == "memory" else request.getfixturevalue(f"{request.param}_url")
    )
