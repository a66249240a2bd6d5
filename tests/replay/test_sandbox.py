import os
import select
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from picoflow.replay import replay
from tests.kit import ROOT, environment

APP = "tests.replay.app:flow"


@pytest.fixture
def bubblewrap():
    if not shutil.which("bwrap"):
        pytest.skip("no bubblewrap")
    return "bubblewrap"


@pytest.fixture
def target(how):
    """The test's own listener or file, in a folder that the sandbox can see, and whether it was reached."""
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.socket(socket.AF_INET if "tcp" in how else socket.AF_UNIX) as listener,
    ):
        os.chdir(folder)
        path = Path(folder, "t")
        if "tcp" in how or "unix" in how:
            listener.bind(("127.0.0.1", 0) if "tcp" in how else str(path))
            listener.listen()
            yield (
                listener.getsockname()[1] if "tcp" in how else path,
                lambda: bool(select.select([listener], [], [], 0)[0]),
            )
        else:
            yield path, path.exists
        os.chdir(ROOT)


@pytest.mark.parametrize("how", ["tcp", "unix", "process", "write", "c-tcp", "c-unix", "c-write"])
@pytest.mark.slow
def test_outside_the_sandbox_each_attempt_arrives(how, target):
    code = "from tests.replay.app import misbehave; misbehave()"
    subprocess.run([sys.executable, "-c", code], env=environment(MISBEHAVE=f"{how}:{target[0]}"), check=True)
    assert target[1]()


@pytest.mark.parametrize(
    "where", [{"env": {"EDIT": "hook"}}, {"live": ["price"], "env": {}}], ids=["hook", "live tool"]
)
@pytest.mark.parametrize("isolation", ["audit", "bubblewrap"])
@pytest.mark.parametrize("how", ["tcp", "unix", "process", "write"])
@pytest.mark.slow
def test_a_swallowed_attempt_is_refused_and_reported(request, session, how, target, isolation, where):
    isolation = isolation if isolation == "audit" else request.getfixturevalue(isolation)
    found = replay(
        session,
        app=APP,
        isolation=isolation,
        **where | {"env": where["env"] | {"MISBEHAVE": f"{how}:{target[0]}"}},
    )
    assert (found.exit_status, len(found.violations), target[1]()) == (3, 1, False)
    assert found.isolation.startswith("an audit hook alone" if isolation == "audit" else "bubblewrap")


@pytest.mark.parametrize("how", ["c-tcp", "c-unix", "c-write"])
def test_the_operating_system_stops_what_the_audit_hook_cannot_see(session, how, target, bubblewrap):
    found = replay(
        session, app=APP, isolation=bubblewrap, env={"EDIT": "hook", "MISBEHAVE": f"{how}:{target[0]}"}
    )
    assert (found.status, target[1]()) == ("same", False)


def test_the_scratch_folder_is_writable_and_the_environment_is_cleared(session, monkeypatch):
    monkeypatch.setenv("EDIT", "route")
    assert replay(session, app=APP).status == "same"
    assert replay(session, app=APP, env={"EDIT": "hook", "MISBEHAVE": "scratch"}).status == "same"
