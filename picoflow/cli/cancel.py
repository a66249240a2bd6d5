"""`picoflow cancel`, which stops a session's work. Whoever can reach the store may do it."""

from typing import Annotated

from typer import Option

from picoflow.cli.options import (
    ActorName,
    AsJson,
    SessionId,
    StoreUrl,
    asynchronous,
    name_or_login,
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
    by: ActorName = None,
    store: StoreUrl = None,
    json: AsJson = False,
) -> None:
    """Stop a session's turns and actions, and say what is known of each."""
    async with open_engine(store) as engine:
        # The engine refuses an actor of another tenant, so this one takes the session's.
        actor = Actor(name_or_login(by), tenant=(await engine.queries.snapshot(session_id)).head.tenant)
        cancellation = await engine.cancel(session_id, reason=reason, by=actor, end=end)
        actions = await engine.queries.ask(session_id, lambda snapshot: snapshot.actions.all())
    if json:
        return show_json(cancellation)
    return show("\n".join([cancellation.status, *(f"  {describe(action)}" for action in actions)]))
