"""`picoflow cancel`, which stops a session's work. Whoever can reach the store may do it."""

from typing import Annotated

from typer import Option

from picoflow.cli.options import (
    ActorName,
    AsJson,
    SessionId,
    StoreUrl,
    actor_in,
    asynchronous,
    open_engine,
)
from picoflow.cli.terminal import show, show_json
from picoflow.document.notices import describe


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
        actor = await actor_in(engine, session_id, by)
        cancellation = await engine.cancel(session_id, reason=reason, by=actor, end=end)
        actions = await engine.queries.ask(session_id, lambda snapshot: snapshot.actions.all())
    if json:
        return show_json(cancellation)
    earlier = [f"  {describe(action)}" for action in actions if action.id not in cancellation.open_actions]
    stopped = [f"  {describe(action)}" for action in actions if action.id in cancellation.open_actions]
    heading = f"open at this stop: {cancellation.open_status if stopped else 'nothing'}"
    return show("\n".join([cancellation.status, *earlier, heading, *stopped]))
