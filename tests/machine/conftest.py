import asyncio

import pytest


@pytest.fixture(autouse=True)
def _no_real_waiting(monkeypatch):
    """Jitter and pauses become a few turns of the loop, so a run depends on its seed alone."""
    sleep = asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda delay, result=None: sleep(0, result))
