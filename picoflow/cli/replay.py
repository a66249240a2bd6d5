"""`picoflow replay`, which runs a recorded session through today's code and reports what differs."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from picoflow.cli.options import AsJson
from picoflow.cli.terminal import show, show_json, warn
from picoflow.errors import InvalidInput
from picoflow.replay import api as replay_api
from picoflow.replay.isolation import Isolation
from picoflow.replay.report import summarise
from picoflow.replay.write_test import write_test as write_test_file


def replay(
    file: Annotated[Path, Argument(help="An exported session, or a folder of them.")],
    app: Annotated[str, Option(help="A bundled flow's name, or module:attr of a Flow or an Engine.")],
    stubs: Annotated[str | None, Option(help="module:attr of a mapping from names to functions.")] = None,
    live: Annotated[list[str] | None, Option(metavar="TOOL", help="Run this tool for real.")] = None,
    deps: Annotated[str | None, Option(help="module:attr of the deps for live tools.")] = None,
    model: Annotated[str | None, Option(help="Ask this real model, in place of the record.")] = None,
    from_revision: Annotated[
        int | None, Option("--from", help="Take the record as it is up to here.")
    ] = None,
    say: Annotated[list[str] | None, Option(metavar="TEXT", help="Branch off with this message.")] = None,
    env: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="Add to the cleared environment.")
    ] = None,
    isolation: Annotated[
        Isolation, Option(help="Insist on one kind, and not the strongest that works.")
    ] = "auto",
    write_test: Annotated[
        Path | None, Option(help="Write a pytest file that pins today's behaviour.")
    ] = None,
    json: AsJson = False,
) -> None:
    """Run a session through today's code, offline. Exits 0 same, 1 diverged, 2 unusable, 3 violation."""
    if any("=" not in pair[1:] for pair in env or ()):
        raise InvalidInput("--env takes NAME=VALUE.")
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
        env=dict(pair.split("=", 1) for pair in env or ()),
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
    if skipped := len(list(folder.iterdir())) - len(reports):
        warn(f"Only .json files are replayed, so {skipped} other entries of the folder were left out.")
    if json:
        show_json({"totals": Counter(report.status for report in reports), "reports": reports})
    else:
        show("\n".join([*(f"{report}\n" for report in reports if report.exit_status), summarise(reports)]))
    return max(report.exit_status for report in reports)
