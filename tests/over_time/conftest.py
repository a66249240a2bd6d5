from contextlib import ExitStack, closing

import pytest

from tests.over_time.orders import Desk
from tests.over_time.processes import Process


@pytest.fixture
def desk(engines, url, clock):
    return Desk(engines, url, clock)


@pytest.fixture
def elsewhere(url, clock):
    """Starts a call in another process, and ends that process after the test."""
    with ExitStack() as stack:
        yield lambda call, **options: stack.enter_context(closing(Process(url, clock.now, call, **options)))
