"""The timers benchmark, at a size that only shows that it still runs."""

import pytest

from benchmarks import timers
from tests.kit import ROOT


@pytest.mark.slow
async def test_four_workers_fire_each_timer_once(capsys, monkeypatch):
    monkeypatch.chdir(ROOT)
    await timers.main(["burst"], ["sqlite"], timers.Sizes(due=50))
    assert "committed exactly once | all | 50 |" in capsys.readouterr().out
