import asyncio

import pytest

from tests.helpdesk import use_everything


@pytest.fixture(scope="session")
def everything():
    """A session that has used timers, handovers, merging, rewinds, a sub-flow and a profile."""
    return asyncio.run(use_everything())
