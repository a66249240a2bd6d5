"""`picoflow sessions`, the commands that list, read, copy, move and delete stored sessions."""

from typing import Annotated

import typer
from typer import Argument, Exit, Option

from picoflow.cli.filters import Age, HandedOver, HasErrors, LastTurnFailed, NeedsOperator, Pending
from picoflow.cli.options import AsJson, SessionId, StoreUrl, asynchronous, open_engine, time_ago
from picoflow.cli.terminal import as_shown, one_line, progress_bar, show, show_json, show_table, warn
from picoflow.document.draft import random_id
from picoflow.document.head import entered_subflows
from picoflow.document.json_values import as_text
from picoflow.document.records import Message, Status
from picoflow.document.session import Session
from picoflow.document.undone import is_unheard
from picoflow.errors import InvalidInput
from picoflow.operations.migrate import migrate as migrate_sessions
from picoflow.operations.over_time import what_is_waiting
from picoflow.operations.purge import purge as purge_sessions
from picoflow.replay.report import counted
from picoflow.runtime import validation
from picoflow.sessions import copies
from picoflow.sessions.heads import head_of
from picoflow.store import Query

app = typer.Typer(help="List, read, take over, rewind, copy, move and delete sessions.", no_args_is_help=True)

Revision = Annotated[int | None, Option("--revision", "--at", help="As it was at this revision.")]
NewId = Annotated[str | None, Option("--id", help="The copy's id.")]


@app.command("list")
@asynchronous
async def list_sessions(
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
    limit: int = 50,
    store: StoreUrl = None,
    json: AsJson = False,
) -> None:
    """List sessions, the latest first."""
    async with open_engine(store) as engine:
        found = await engine.sessions(
            status=status,
            flow=flow,
            owner=owner,
            tenant=tenant,
            has_errors=errors,
            last_turn_failed=failed,
            needs_operator=needs_operator,
            handed_over=handed_over,
            pending_approval=pending,
            updated_before=time_ago(older_than),
            updated_after=time_ago(newer_than),
            limit=limit,
        )
        heads = (
            [await head_of(engine.store, summary) for summary in found] if handed_over and not json else []
        )
    if json:
        return show_json(found)
    rows: list[tuple[object, ...]] = [
        (s.id, s.flow, s.status, s.step, s.owner, s.revision, s.pending, s.errors, f"{s.updated_at:%F %T}")
        for s in found
    ]
    header = ["ID", "FLOW", "STATUS", "STEP", "OWNER", "REVISION", "PENDING", "ERRORS", "UPDATED (UTC)"]
    if handed_over:
        header += ["ROLE", "TAKEN BY"]
        rows = [
            (*row, handover.role, handover.taken_by and handover.taken_by.id)
            for row, head in zip(rows, heads, strict=True)
            if head and (handover := head.handover)
        ]
    return show_table(header, rows, "No sessions match.")


@app.command("show")
@asynchronous
async def show_session(
    session_id: SessionId, revision: Revision = None, store: StoreUrl = None, json: AsJson = False
) -> None:
    """Show where a session stands, and what was said."""
    async with open_engine(store) as engine:
        session = await engine.get(session_id)
    session = session if revision is None else session.at(revision)
    if json:
        return show_json(session)
    usage = session.usage
    cost = "cost unknown" if usage.cost is None else f"${usage.cost:.4f}"
    show(
        f"{session.id}: {session.flow}, {session.status}, at step {session.step}, revision {session.revision}"
    )
    calls, tokens = counted(usage.calls, "model call"), counted(usage.input_tokens, "token")
    show(f"{calls}, {tokens} in, {usage.output_tokens:,} out, {cost}")
    for line in what_is_waiting(session, text=True):
        show(line)
    show(f"state: {as_text(session.state)}")
    for entry in entered_subflows(session):
        show(f"state of {entry.name}: {as_text(entry.state)}")
    show()
    transcript = session.transcript
    for message in transcript:
        show(f"{_speaker(session, message)}: " + as_shown(message).replace("\n", "\n    "))
    if rewound := sum(message.spoken for message in session.messages) - len(transcript):
        show(f"({rewound} more taken back by a rewind, which `picoflow explain` shows)")
    for action in session.actions:
        show(f"{action.kind} {action.id}: {action.name} {one_line(as_text(action.args))}, {action.status}")
    return None


def _speaker(session: Session, message: Message) -> str:
    entry = session.journal[message.revision - 1]
    if entry.kind == "post":
        return f"{message.role} ({one_line(message.author)})"
    if entry.failed:
        return f"{message.role} (its turn failed)"
    return f"{message.role} (never answered)" if is_unheard(message, session.undone) else message.role


@app.command()
@asynchronous
async def fork(
    session_id: SessionId, revision: Revision = None, new_id: NewId = None, store: StoreUrl = None
) -> None:
    """Copy a session, as it is or was. Nothing that was open can run in the copy. Prints its id."""
    async with open_engine(store) as engine:
        session = await engine.get(session_id)
        session = session if revision is None else session.at(revision)
        copy = await copies.save_copy(engine.store, session, "fork", new_id or random_id(), engine.clock())
        show(copy.id)


@app.command()
@asynchronous
async def delete(
    session_id: SessionId,
    force: Annotated[bool, Option("--force", help="Even if an effect is running or unknown.")] = False,
    store: StoreUrl = None,
) -> None:
    """Delete a session for good."""
    async with open_engine(store) as engine:
        await engine.delete(session_id, force=force)
    show(f"Deleted {session_id}.")


@app.command()
@asynchronous
async def purge(
    older_than: Age = None,
    status: Status | None = None,
    owner: str | None = None,
    tenant: str | None = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list what would go.")] = False,
    store: StoreUrl = None,
    json: AsJson = False,
) -> None:
    """Delete the sessions that match, but for any that became active or has an unsettled effect."""
    if not (older_than or status or owner):
        raise InvalidInput("Say what to purge, with --older-than, --status or --owner.")
    query = Query(
        updated_before=time_ago(older_than),
        status=status,
        owner=validation.optional_name(owner, "--owner"),
        tenant=tenant,
    )
    async with open_engine(store) as engine:
        results = [result async for result in purge_sessions(engine.store, query, dry_run=dry_run)]
    deleted = [name for name, reason in results if not reason]
    spared = {name: reason for name, reason in results if reason}
    if json:
        return show_json({"dry_run": dry_run, "deleted": deleted, "spared": spared})
    verb = "Would delete" if dry_run else "Deleted"
    for name, reason in results:
        show(f"Spared {name}: {reason}." if reason else f"{verb} {name}.")
    return show(f"{verb} {len(deleted)}, and spared {len(spared)}.")


@app.command()
@asynchronous
async def migrate(
    source: Annotated[str, Argument(help="The URL of the store being retired.")],
    target: Annotated[str, Argument(help="The URL of the new one.")],
    json: AsJson = False,
) -> None:
    """Copy every session unchanged, open actions included, and verify. Stop the old store's workers first."""
    async with open_engine(source) as old, open_engine(target, create=True) as new:
        with progress_bar() as update:
            report = await migrate_sessions(old.store, new.store, update)
    if json:
        show_json(report)
    else:
        show(
            f"Copied {report.copied}, found {report.already_there} already there, verified {report.verified}."
        )
        if report.profiles:
            show(f"Profiles copied or already there: {report.profiles}.")
    for name, problem in report.problems.items():
        warn(f"{name}: {problem}")
    if report.problems:
        raise Exit(1)
