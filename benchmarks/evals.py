"""Checks that evals judge recorded conversations rightly: python -m benchmarks.evals PATH

The conversations are tried as imported transcripts, and as sessions that the engine recorded. The exit status
is 1 if any check fails.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks import eval_scripts, traffic
from benchmarks.eval_scripts import Script, Turn
from benchmarks.recordings import WRITE_PREFIXES, Json, Recording, read_recordings
from picoflow.replay import EvalReport, evaluate

APP = "benchmarks.traffic_app:flow"


def imported(path: Path, tools: list[Json], folder: Path) -> list[str]:
    """Import the file and export its sessions as a user would. Return their ids, in the file's order."""

    def picoflow(*arguments: str | Path) -> str:
        command = [sys.executable, "-m", "picoflow.cli", "sessions", *arguments]
        env = {**os.environ, "TRAFFIC_TOOLS": json.dumps(tools), "PICOFLOW_STORE": f"sqlite:///{folder}.db"}
        return subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout

    records = json.loads(picoflow("import", "--transcripts", path, "--app", APP, "--json"))
    picoflow("export", "--to", folder, "--raw")
    return [record["session_id"] for record in records]


def recorded(path: Path, tools: list[Json], folder: Path) -> list[str]:
    """Play the file through the engine and LiteLLM, and write its sessions. Return their ids likewise."""
    sessions = [each for each, _ in asyncio.run(traffic.play("memory://", tools, read_recordings(path)))]
    folder.mkdir()
    for session in sessions:
        (folder / f"{session.id}.json").write_text(session.to_json(), encoding="utf-8")
    return [session.id for session in sessions]


class Evals:
    """Runs evals of one folder. Entering a tool or an effect writes a file, which is a violation."""

    def __init__(self, folder: Path, tools: list[Json]) -> None:
        self._folder = folder
        self._env = {"TRAFFIC_TOOLS": json.dumps(tools), "TRAFFIC_TRIPWIRE": f"{folder}.entered"}
        self.violations: list[str] = []

    def report(self, script: Script, live: Sequence[str] = ()) -> EvalReport:
        model = eval_scripts.following(script)
        return evaluate(self._folder, app=APP, model=model, env=self._env, concurrency=2, live=live)

    def outcomes(self, script: Script) -> dict[Turn, str]:
        """Return how each case differs, or else its verdict."""
        report, found, count = self.report(script), dict[Turn, str](), dict[str, int]()
        self.violations += report.violations
        for case in report.cases:
            count[case.session_id] = count.get(case.session_id, 0) + 1
            kinds = "+".join(finding.kind for finding in case.findings)
            found[case.session_id, count[case.session_id]] = kinds or case.reason or case.verdict
        return found


def checks(evals: Evals, script: Script, plant: Sequence[int]) -> Iterator[tuple[str, list[str]]]:
    """Yield what should hold, and the cases in which it does not."""
    reordered = eval_scripts.reordered(script)
    moved = sum(reordered[turn] != script[turn] for turn in script)
    other, planted = eval_scripts.with_other_writes(script, *plant)
    for claim, replies, differences in (
        ("a model that repeats the recording agrees", script, {}),
        ("one that rewords every answer agrees", eval_scripts.reworded(script), {}),
        (f"one that reorders its reads, which changes {moved} turns, agrees", reordered, {}),
        (
            "one that changes {} writes, drops {} and adds {} differs just there".format(*plant),
            other,
            planted,
        ),
    ):
        expected, found = dict.fromkeys(script, "agreed") | differences, evals.outcomes(replies)
        wrong = [turn for turn in expected | found if found.get(turn) != expected.get(turn)]
        yield claim, [f"{turn}: {found.get(turn)}, and not {expected.get(turn)}" for turn in wrong]
    yield "no function of a tool or an effect was entered", evals.violations
    names = [call.name for replies in script.values() for reply in replies for call in reply.calls]
    read = next(name for name in names if not name.startswith(WRITE_PREFIXES))
    yield (
        f"with --live {read}, entering it is noticed",
        [] if evals.report(script, [read]).violations else [read],
    )


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="JSON or JSON Lines, with OpenAI chat messages")
    parser.add_argument("--tools", type=Path, help="the functions' schemas (default: tools.json beside PATH)")
    parser.add_argument(
        "--plant", type=int, nargs=3, default=(20, 5, 5), metavar="N", help="writes to change, drop and add"
    )
    given = parser.parse_args(arguments)
    recordings, tools = traffic.read_input(parser, given.path, given.tools)
    failures = 0
    for title, make in (("Imported transcripts", imported), ("Sessions that the engine recorded", recorded)):
        with tempfile.TemporaryDirectory() as scratch:
            folder, began = Path(scratch, "sessions"), time.monotonic()
            by_id: dict[str, Recording] = dict(zip(make(given.path, tools, folder), recordings, strict=True))
            script = eval_scripts.script_of(by_id)
            print(f"{title}: {len(by_id)} conversations, {len(script)} cases")
            for claim, failed in checks(Evals(folder, tools), script, given.plant):
                print(f"  {f'{len(failed)} wrong' if failed else 'true'}: {claim}", *failed[:5], sep="\n    ")
                failures += len(failed)
            print(f"It took {time.monotonic() - began:.0f} s.", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
