"""`picoflow cancel`, which stops a session's work. Whoever can reach the store may do it."""

from typing import Annotated

from typer import Option

from picoflow.cli.options import (
    AsJson,
    Name,
    SessionId,
    StoreUrl,
    asynchronous,
    login,
    open_engine,
)
from picoflow.cli.terminal import show, show_json
from picoflow.document.notices import describe
from picoflow.document.records import Actor


@asynchronous
async def cancel(
    session_id: SessionId,
    reason: str = "",
    end: Annotated[bool, Option("--end", help="Also end the session.")] = False,
    by: Name = None,
    store: StoreUrl = None,
    json: AsJson = False,
) -> None:
    """Stop a session's turns and actions, and say what is known of each."""
    async with open_engine(store) as engine:
        actor = Actor(login(by), tenant=(await engine.queries.snapshot(session_id)).head.tenant)
        stop = await engine.cancel(session_id, reason=reason, by=actor, end=end)
        head = (await engine.queries.snapshot(session_id)).head
    if json:
        return show_json(stop)
    return show("\n".join([stop.status, *(f"  {describe(action)}" for action in head.actions)]))
