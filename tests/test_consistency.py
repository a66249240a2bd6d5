"""The check that ends every test can fail."""

import pytest

from picoflow.document import patch
from tests.kit import counting_flow


async def test_a_cached_session_that_was_changed_in_place_is_noticed(engines, sessions_in_use):
    await (engine := engines(counting_flow())).run("count", "a", session_id="s")
    engine._repository._cache.get("s").head.state["seen"].append("never saved")
    with pytest.raises(AssertionError, match="the cache differs"):
        await sessions_in_use.check()


async def test_a_change_that_no_patch_records_is_noticed(engines, sessions_in_use, monkeypatch):
    await (engine := engines(counting_flow())).run("count", "a", session_id="s")
    diff = patch.diff

    def leaving_out_usage(*both, **options):
        return [op for op in diff(*both, **options) if "usage" not in op["path"]]

    monkeypatch.setattr(patch, "diff", leaving_out_usage)
    await engine.run("count", "b", session_id="s")
    with pytest.raises(AssertionError, match="do not add up"):
        await sessions_in_use.check()
