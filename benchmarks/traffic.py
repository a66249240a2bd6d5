"""Plays recorded conversations through the engine and LiteLLM: python benchmarks/traffic.py PATH

Each turn gets a new engine, so it starts from the store. The exit status is 1 if any check fails.
"""

import argparse
import asyncio
import json
import shutil
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from benchmarks import traffic_app
from benchmarks.recordings import WRITE_PREFIXES, Json, Recording, provider_for, read_recordings
from picoflow import Engine, Flow, Session, TurnFailed
from picoflow.models import LiteLLM
from picoflow.replay import redact, replay_folder
from picoflow.store import Store, open_store
from tests import servers

Check = tuple[str, list[str]]
"""What should hold, and the conversations in which it does not."""


async def converse(flow: Flow, store: Store, model: LiteLLM, recording: Recording) -> tuple[Session, bool]:
    """The stored session, and whether every reply was the recorded one."""
    session_id, replies = uuid.uuid4().hex, []
    for text, _ in recording.turns():
        async with Engine([flow], store=store, model=model, deps=recording) as engine:
            try:
                context = {"prompt": recording.prompt}
                replies.append(
                    (await engine.run(flow.name, text, session_id=session_id, context=context)).text
                )
            except TurnFailed as error:
                print(f"{recording.name}: {error}", file=sys.stderr)
                break
    async with Engine([], store=store) as engine:
        session = await engine.get(session_id)
        await engine.delete(session_id, force=True)
    return session, replies == [reply for _, reply in recording.turns()]


async def play(url: str, tools: list[Json], recordings: Sequence[Recording]) -> list[tuple[Session, bool]]:
    flow, store = traffic_app.build(tools), open_store(url)
    with provider_for(recordings) as provider:
        try:
            return [
                await converse(
                    flow, store, LiteLLM("openai/gpt-4o", api_base=f"{provider}/{n}", api_key="none"), each
                )
                for n, each in enumerate(recordings)
            ]
        finally:
            await store.close()


def verdicts(sessions: Sequence[Session], tools: list[Json], planted: str = "") -> list[str]:
    """What replay says of each session's export, in the sandbox."""
    with tempfile.TemporaryDirectory() as folder:
        for number, session in enumerate(sessions):
            Path(folder, f"{number:06}.json").write_text(session.to_json(), encoding="utf-8")
        env = {"TRAFFIC_TOOLS": json.dumps(tools), "TRAFFIC_PLANTED": planted}
        return [report.status for report in replay_folder(folder, app="benchmarks.traffic_app:flow", env=env)]


def checks(url: str, tools: list[Json], recordings: Sequence[Recording]) -> Iterator[Check]:
    def failing(passed: Sequence[bool]) -> list[str]:
        return [each.name for each, fine in zip(recordings, passed, strict=True) if not fine]

    sessions, replied = zip(*asyncio.run(play(url, tools, recordings)), strict=True)
    yield "every reply is the recorded one", failing(replied)
    yield "every recorded call ran exactly once", failing([r.calls_made == r.calls() for r in recordings])
    wrong = [f"{each.name} ({each.wrong_requests[0]})" for each in recordings if each.wrong_requests]
    yield "the provider was sent the recorded conversation", wrong
    for kind, copies in (("raw", sessions), ("redacted", [redact(session) for session in sessions])):
        yield f"the {kind} export replays the same", failing([v == "same" for v in verdicts(copies, tools)])
    called = [{name for name, _ in each.calls()} for each in recordings]
    for planted in sorted(set[str]().union(*called)):
        touched = [planted in names for names in called]
        found = verdicts(sessions, tools, planted)
        right = [
            verdict == ("diverged" if hit else "same") for verdict, hit in zip(found, touched, strict=True)
        ]
        yield f"a change to {planted} is caught in just the {sum(touched)} that it touches", failing(right)


def read_tools(path: Path | None, recordings: Sequence[Recording]) -> list[Json]:
    """The functions in a file of OpenAI tools. With no file, those that were called, taking any arguments."""
    if path:
        return [each["function"] for each in json.loads(path.read_text(encoding="utf-8-sig"))]
    names = {name for each in recordings for name, _ in each.calls()}
    return [{"name": name, "parameters": {"type": "object"}} for name in sorted(names)]


def read_input(
    parser: argparse.ArgumentParser, path: Path, tools: Path | None
) -> tuple[list[Recording], list[Json]]:
    """The conversations and their functions. If either cannot be read, the program ends."""
    beside = path.with_name("tools.json")
    try:
        recordings = read_recordings(path)
        for each in recordings:
            each.calls(), each.turns()  # These raise if a message lacks a part.
        return recordings, read_tools(tools or (beside if beside.exists() else None), recordings)
    except (OSError, ValueError, LookupError, TypeError) as error:
        parser.error(f"{path} or its tools cannot be read: {type(error).__name__}: {error}")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="JSON or JSON Lines, with OpenAI chat messages")
    parser.add_argument("--tools", type=Path, help="the functions' schemas (default: tools.json beside PATH)")
    parser.add_argument("--store", action="append", help="a URL (default: SQLite, and MongoDB if on PATH)")
    given = parser.parse_args(arguments)
    recordings, tools = read_input(parser, given.path, given.tools)
    calls = [name for each in recordings for name, _ in each.calls()]
    turns = sum(len(each.turns()) for each in recordings)
    writes = sum(name.startswith(WRITE_PREFIXES) for name in calls)
    print(f"{len(recordings)} conversations, {turns} turns, {len(calls)} calls, {writes} of them writes")
    failures = 0
    with ExitStack() as stack:
        urls = given.store or [f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/traffic.db"]
        if not given.store and shutil.which("mongod"):
            urls.append(stack.enter_context(servers.mongod()))
        elif not given.store:
            print("MongoDB is left out, as there is no mongod on PATH.")
        for url in urls:
            began = time.monotonic()
            print(url.partition(":")[0])
            for claim, failed in checks(url, tools, read_recordings(given.path)):
                print(
                    f"  {len(recordings) - len(failed)} of {len(recordings)}: {claim}",
                    *failed[:5],
                    sep="\n    ",
                )
                failures += len(failed)
            print(f"It took {time.monotonic() - began:.0f} s.", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
