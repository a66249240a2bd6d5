"""`picoflow sessions import`, which saves an exported session, or the transcripts of another system."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from picoflow.cli.options import AppOption, AsJson, StoreUrl, asynchronous, open_engine
from picoflow.cli.terminal import show, show_json, warn
from picoflow.engine import Engine
from picoflow.errors import InvalidInput, suggest
from picoflow.flow.flow import Flow
from picoflow.operations.session_file import read_session
from picoflow.operations.transcript_file import open_records
from picoflow.operations.transcripts import ImportResult, TranscriptImporter
from picoflow.sessions import copies
from picoflow.sessions.creation import NOT_SCREENED


@asynchronous
async def import_sessions(
    file: Annotated[Path | None, Argument(metavar="FILE", help="An exported session.")] = None,
    new_id: Annotated[str | None, Option("--id", help="The copy's id.")] = None,
    transcripts: Annotated[
        Path | None,
        Option(metavar="FILE", help="Conversations in OpenAI's chat format, as JSON or JSON Lines."),
    ] = None,
    app: AppOption = None,
    flow: Annotated[str | None, Option(help="The transcripts' flow, if the app has several.")] = None,
    store: StoreUrl = None,
    json: AsJson = False,
) -> None:
    """Save an exported session as a copy, in which nothing that was open can run. Prints its id.

    With --transcripts and --app, start a session from each conversation in a file instead. That is safe to
    run again, and exits with 1 if it refused any record.
    """
    if file and not transcripts:
        if app or flow or json:
            raise InvalidInput("--app, --flow and --json go with --transcripts FILE.")
        return await _import_export(file, new_id, store)
    if file or not transcripts:
        raise InvalidInput("Name either an exported session's file, or --transcripts FILE.")
    if new_id:
        raise InvalidInput('--id names one copy. Give each transcript an "id" in the file.')
    if not app:
        raise InvalidInput("--transcripts needs --app, for the flow that will carry the conversations on.")
    return _report(await _import_transcripts(transcripts, app, flow, store), as_json=json)


async def _import_export(file: Path, new_id: str | None, store: str | None) -> None:
    session = read_session(file)
    async with open_engine(store, create=True) as engine:
        copy = await copies.save_copy(engine.store, session, "import", new_id or session.id, engine.clock())
        show(copy.id)


async def _import_transcripts(
    file: Path, app: str, name: str | None, store: str | None
) -> list[ImportResult]:
    results = []
    with open_records(file) as records:
        async with open_engine(store, app, create=True) as engine:
            flow = _chosen_flow(engine, name)
            if flow.hooks.on_message:
                warn(NOT_SCREENED)
            async for result in TranscriptImporter(engine, flow).run(records):
                results.append(result)
                if result.problem:
                    item = f", item {result.item}" if result.item else ""
                    warn(f"{file}, line {result.line}{item}: {result.problem}")
    if not results:
        raise InvalidInput(f"{file} holds no conversations.")
    return results


def _chosen_flow(engine: Engine, name: str | None) -> Flow:
    if name is None and len(engine.flows) == 1:
        return next(iter(engine.flows.values()))
    if name is None or name not in engine.flows:
        raise InvalidInput(f"Name one of the app's flows with --flow. {suggest(name or '', engine.flows)}")
    return engine.flows[name]


def _report(results: list[ImportResult], *, as_json: bool) -> None:
    counts = Counter(result.status for result in results)
    if as_json:
        show_json(results)
    else:
        warnings = Counter(text for each in results if each.status == "imported" for text in each.warnings)
        for text, count in warnings.most_common():
            warn(f"In {count} of those imported: {text}")
        show(
            f"Imported {counts['imported']}, found {counts['already_there']} already there, "
            f"and refused {counts['refused']}."
        )
    if counts["refused"]:
        raise Exit(1)
