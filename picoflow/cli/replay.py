"""`picoflow replay`, which runs a recorded session through today's code and reports what differs."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from picoflow.cli.options import AsJson
from picoflow.cli.sandbox_options import (
    App,
    Deps,
    Env,
    IsolationKind,
    Live,
    Stubs,
    parse_env,
    warn_of_other_entries,
)
from picoflow.cli.terminal import show, show_json, warn
from picoflow.errors import InvalidInput
from picoflow.replay import api as replay_api
from picoflow.replay.report import summarise
from picoflow.replay.write_test import write_test as write_test_file


def replay(
    file: Annotated[Path, Argument(help="An exported session, or a folder of them.")],
    app: App,
    stubs: Stubs = None,
    live: Live = None,
    deps: Deps = None,
    model: Annotated[str | None, Option(help="Ask this real model, in place of the record.")] = None,
    from_revision: Annotated[
        int | None, Option("--from", help="Take the record as it is up to here.")
    ] = None,
    say: Annotated[list[str] | None, Option(metavar="TEXT", help="Branch off with this message.")] = None,
    env: Env = None,
    isolation: IsolationKind = "auto",
    write_test: Annotated[
        Path | None, Option(help="Write a pytest file that pins today's behaviour.")
    ] = None,
    json: AsJson = False,
) -> None:
    """Run a session through today's code, offline. Exits 0 same, 1 diverged, 2 unusable, 3 violation."""
    variables = parse_env(env)
    if not file.exists():
        raise InvalidInput(f"There is no {file}. To make one: picoflow sessions export ID > session.json")
    if write_test and file.is_dir():
        raise InvalidInput("--write-test takes one session, not a folder.")
    options = replay_api.ReplayOptions(
        stubs=stubs,
        live=live or [],
        deps=deps,
        model=model,
        from_revision=from_revision,
        say=say or [],
        env=variables,
        isolation=isolation,
    )
    if file.is_dir():
        raise Exit(_replay_folder(file, app, options, json=json))
    report = replay_api.replay(file, app=app, **options)
    show_json(report) if json else show(str(report))
    if write_test and report.status != "unusable":
        revisions = write_test_file(report, write_test, app, options)
        warn(f"Wrote {write_test} and its redacted fixture, which pin {revisions} revisions.")
        warn("It tests flow code and --live tools. It cannot notice a change in anything that is stubbed.")
    raise Exit(report.exit_status)


def _replay_folder(folder: Path, app: str, options: replay_api.ReplayOptions, *, json: bool) -> int:
    """Replay each session in a folder, print those that differ, and return the highest exit status."""
    reports = replay_api.replay_folder(folder, app=app, **options)
    warn_of_other_entries(folder)
    if json:
        show_json({"totals": Counter(report.status for report in reports), "reports": reports})
    else:
        show("\n".join([*(f"{report}\n" for report in reports if report.exit_status), summarise(reports)]))
    return max(report.exit_status for report in reports)
