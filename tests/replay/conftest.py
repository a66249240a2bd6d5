import pytest

from picoflow import TurnFailed
from tests.replay.app import flow


@pytest.fixture
async def session(engines):
    engine = engines(flow)
    for text in ("I am Zelda and my number is +44 20 7946 0958", "coffee", "caviar", "tea"):
        await engine.run("shop", text, session_id="s", owner="zelda@mail.test")
    with pytest.raises(TurnFailed):
        await engine.run("shop", "fail", session_id="s")
    return await engine.get("s")


@pytest.fixture
def exported(session, tmp_path):
    (path := tmp_path / "session.json").write_text(session.to_json(indent=2), encoding="utf-8")
    return path
