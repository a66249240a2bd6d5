"""`picoflow sessions export`, which writes one session to standard output, or many into a folder."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from picoflow.cli.filters import Age, HandedOver, HasErrors, LastTurnFailed, NeedsOperator, Pending
from picoflow.cli.options import StoreUrl, asynchronous, open_engine, time_ago
from picoflow.cli.terminal import progress_bar, show, show_json, warn
from picoflow.document.records import Status
from picoflow.errors import InvalidInput
from picoflow.operations.export import FolderExport, find_ids, unused_sensitive_names
from picoflow.operations.redaction import redact
from picoflow.runtime import validation
from picoflow.store import Query


@asynchronous
async def export(
    session_id: Annotated[str | None, Argument(metavar="ID")] = None,
    to: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Write each session that matches to a file in this folder."),
    ] = None,
    raw: Annotated[
        bool, Option("--raw", help="Do not redact. Only a raw copy is sure to replay exactly.")
    ] = False,
    status: Status | None = None,
    flow: str | None = None,
    owner: str | None = None,
    tenant: str | None = None,
    errors: HasErrors = False,
    failed: LastTurnFailed = False,
    needs_operator: NeedsOperator = False,
    handed_over: HandedOver = False,
    pending: Pending = False,
    older_than: Age = None,
    newer_than: Age = None,
    limit: Annotated[int | None, Option(min=1, help="Only the latest so many. The default is all.")] = None,
    store: StoreUrl = None,
) -> None:
    """Write a session's document to standard output, or those of many into a folder. Redacted unless --raw.

    With --to and no ID, the filters are those of `sessions list`. Exits with 1 if a session is unreadable.
    """
    query = Query(
        flow=validation.optional_name(flow, "--flow"),
        status=status,
        owner=validation.optional_name(owner, "--owner"),
        tenant=tenant and validation.optional_name(tenant, "--tenant"),
        pending_approval=pending,
        has_errors=errors,
        last_turn_failed=failed,
        needs_operator=needs_operator,
        handed_over=handed_over,
        updated_before=time_ago(older_than),
        updated_after=time_ago(newer_than),
    )
    if session_id == "":
        raise InvalidInput("The session's id is empty. To export many, give none.")
    if session_id is not None and (limit or query != Query()):
        raise InvalidInput("Name either one session's id, or filters. Filters go with --to FOLDER.")
    if to is not None:
        return await _export_many(session_id or query, limit, FolderExport(to, raw=raw), store)
    if session_id is None:
        raise InvalidInput("Name a session's id, or export many with --to FOLDER.")
    async with open_engine(store) as engine:
        session = await engine.get(session_id)
    show_json(session if raw else redact(session))
    return _warn_of_misspellings([] if raw else unused_sensitive_names(session), "here")


async def _export_many(
    wanted: str | Query, limit: int | None, folder: FolderExport, store: str | None
) -> None:
    async with open_engine(store) as engine:
        with progress_bar() as update:
            ids = (
                [wanted]
                if isinstance(wanted, str)
                else await find_ids(engine.store, wanted, limit, folder.problems)
            )
            for done, each in enumerate(ids):
                update("Exporting", done, len(ids))
                await folder.add(engine, each)
    show(f"Sessions exported to {folder.path}: {len(folder.written):,}." if ids else "No sessions match.")
    _warn_of_misspellings(folder.unused_names(), "in these sessions")
    if others := folder.other_files():
        warn(f"The folder also has {others:,} .json files from before, which replay and eval will read too.")
    for name, problem in folder.problems.items():
        warn(f"{name}: {problem}")
    if folder.problems:
        raise Exit(1)


def _warn_of_misspellings(names: list[str], where: str) -> None:
    """A misspelled sensitive name would leave the real field unredacted, with no other sign of it."""
    for name in names:
        warn(f'Nothing {where} is named "{name}", which the flow calls sensitive. Is that misspelled?')
