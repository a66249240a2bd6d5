"""Writing a regression test that pins what today's code does with one conversation."""

import json
import re
from pathlib import Path
from typing import Any

from picoflow.document.session import Session
from picoflow.errors import InvalidInput
from picoflow.operations.redaction import redact
from picoflow.replay.api import ReplayOptions, replay
from picoflow.replay.report import Report

_TEST = '''"""Written by `picoflow replay --write-test`. Its fixture is the .json file beside it."""

from pathlib import Path

from picoflow.replay import replay


def {name}() -> None:
    report = replay(Path(__file__).with_suffix(".json"), {options})
    assert report.status == "same", str(report)
'''


def write_test(report: Report, path: Path, app: str, given: ReplayOptions) -> int:
    """Write a test at `path` and a redacted fixture beside it, and return how many revisions they pin.

    `report` is the result of replaying `app` with the options `given`. Raises `InvalidInput` if either file
    exists already, or if the test would not pass.
    """
    fixture = path.with_suffix(".json")
    if path.suffix != ".py" or path.exists() or fixture.exists():
        raise InvalidInput(f"--write-test needs a new .py file, with no {fixture.name} beside it.")
    session = redact(Session.from_json(report.document)) if report.document else None
    if (
        session is None
        or report.status == "violation"
        or (report.divergence and report.divergence.revision > session.revision)
    ):
        raise InvalidInput(
            "No test was written, as today's code did not get through. Add --stubs or --model."
        )
    # A tool that was live must be live in the test too, or the test would pass whatever the tool did.
    kept: Any = {name: value for name, value in given.items() if value and name in ("live", "deps", "env")}
    check = replay(session, app=app, **kept)
    if check.status != "same" or not check.compared:
        raise InvalidInput(f"No test was written, as its redacted fixture would not pass.\n{check}")
    options = ", ".join(f"{name}={json.dumps(value)}" for name, value in {"app": app, **kept}.items())
    name = "test_" + re.sub(r"\W", "_", path.stem.removeprefix("test_"))
    path.parent.mkdir(parents=True, exist_ok=True)
    fixture.write_text(session.to_json(indent=1) + "\n", encoding="utf-8")
    path.write_text(_TEST.format(name=name, options=options), encoding="utf-8")
    return session.revision
