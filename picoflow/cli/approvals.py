"""`picoflow approvals`. Whoever can reach the store is trusted to say who they are."""

from typing import Annotated

import typer
from typer import Argument, Option

from picoflow.actions.approvals import Decision
from picoflow.cli.options import (
    ActorName,
    AppOption,
    AsJson,
    Roles,
    StoreUrl,
    asynchronous,
    name_or_login,
    open_engine,
    parse_json_object,
)
from picoflow.cli.terminal import card_line, show, show_json, show_table, warn
from picoflow.document.actions import ApprovalRequest
from picoflow.document.json_values import as_text
from picoflow.document.notices import describe
from picoflow.document.records import Actor
from picoflow.engine import Engine
from picoflow.errors import InvalidInput
from picoflow.sessions.inbox import Order

app = typer.Typer(help="List and decide approvals.", no_args_is_help=True)

Tenant = Annotated[str | None, Option(help="Their tenant.")]


@app.command("list")
@asynchronous
async def list_approvals(
    by: ActorName = None,
    role: Roles = None,
    tenant: Tenant = None,
    order: Annotated[Order, Option(help="The latest changed sessions, or the longest waiting.")] = "newest",
    after: Annotated[
        tuple[str, str] | None,
        Option(metavar="SESSION APPROVAL", help="With --order oldest, the last row of the page before."),
    ] = None,
    limit: int = 100,
    store: StoreUrl = None,
    json: AsJson = False,
) -> None:
    """List pending approvals: all of them, or those that --by and --role may decide."""
    actor = Actor(name_or_login(by), roles=role or (), tenant=tenant) if by or role or tenant else None
    async with open_engine(store) as engine:
        last = await _stored_approval(engine, *after) if after else None
        found = await engine.approvals(by=actor, order=order, after=last, limit=limit)
    if json:
        return show_json(found)
    header = ["SESSION", "APPROVAL", "ROLE", "EXPIRES (UTC)", "ACTION"]
    rows: list[list[object]] = [
        [a.session_id, a.id, _who_decides(a), f"{a.expires_at:%F %T}", f"{a.name} {as_text(a.args)}"]
        for a in found
    ]
    if any(each.summary for each in found):
        header.append("SUMMARY")
        rows = [[*row, each.summary] for row, each in zip(rows, found, strict=True)]
    return show_table(header, rows, "Nothing waits for approval.")


def progress_of(approval: ApprovalRequest) -> str:
    """Say how far a request that needs several people has come, as in "1 of 2: kim"."""
    names = ", ".join(each.id for each in approval.approvers)
    return f"{len(approval.approvers)} of {approval.count}{f': {names}' if names else ''}"


def _who_decides(approval: ApprovalRequest) -> str:
    return f"{approval.role} ({progress_of(approval)})" if approval.count > 1 else approval.role or "(owner)"


async def _stored_approval(engine: Engine, session_id: str, approval_id: str) -> ApprovalRequest:
    approval = await engine.queries.ask(session_id, lambda snapshot: snapshot.actions.approval(approval_id))
    if approval is None:
        raise InvalidInput(f'Session "{session_id}" has no approval "{approval_id}".')
    return approval


def _add_decision_command(decision: Decision, summary: str) -> None:
    hidden = decision != "approve"  # Corrections and bounds apply only to approving.

    @app.command(decision, help=f"{summary} With --app, what follows runs here; without, in a worker.")
    @asynchronous
    async def decide(
        session_id: Annotated[str, Argument(metavar="SESSION")],
        approval_id: Annotated[str, Argument(metavar="APPROVAL")],
        by: ActorName = None,
        role: Roles = None,
        tenant: Tenant = None,
        note: str = "",
        args: str | None = Option(None, help="Corrections, as JSON. Needs --app.", hidden=hidden),
        bounds: str | None = Option(None, help="Bounds, as JSON. Needs --app.", hidden=hidden),
        app: AppOption = None,
        store: StoreUrl = None,
        json: AsJson = False,
    ) -> None:
        async with open_engine(store, app) as engine:
            reply = await engine.decide(
                session_id,
                approval_id,
                decision,
                by=Actor(name_or_login(by), roles=role or (), tenant=tenant),
                note=note,
                args=parse_json_object(args, "--args"),
                bounds=parse_json_object(bounds, "--bounds"),
            )
        if json:
            return show_json(reply)
        lines = [*map(describe, reply.actions), *map(card_line, reply.cards), reply.text]
        show("\n".join(lines).strip() or "Recorded.")
        # A correction gives the request a new id, so it is found by the action that this decision changed.
        decided = {each.id for each in reply.actions if each.trail[-1].revision == reply.revision}
        if waiting := next((a for a in reply.approvals if a.approvers and a.action_id in decided), None):
            return show(
                f"Approved by {progress_of(waiting)}. It has not run: {waiting.id} needs someone else."
            )
        return None if app else warn("The rest is left to `picoflow worker`, or to a running server.")


_add_decision_command("approve", "Approve one action.")
_add_decision_command("reject", "Reject one action.")
_add_decision_command("revoke", "Take back an approval that has not been used.")
