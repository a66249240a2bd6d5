"""The `picoflow sessions` commands that put a session right: `rewind` and `resolve`."""

from typing import Annotated

from typer import Argument, Option

from picoflow.actions.claims import Resolution
from picoflow.cli.options import (
    ActorName,
    AppOption,
    AsJson,
    SessionId,
    StoreUrl,
    actor_in,
    asynchronous,
    open_engine,
    parse_json,
)
from picoflow.cli.terminal import card_line, show, show_json, warn
from picoflow.document.notices import describe
from picoflow.errors import RewindRefused


@asynchronous
async def rewind(
    session_id: SessionId,
    revision: Annotated[int, Argument(help="The revision to go back to. 1 is the very start.")],
    force: Annotated[
        bool, Option("--force", help="Even past an effect, an event, a timer or a handover.")
    ] = False,
    by: ActorName = None,
    app: AppOption = None,
    store: StoreUrl = None,
    json: AsJson = False,
) -> None:
    """Bring back an earlier revision's step, state and visible history. Nothing is erased."""
    async with open_engine(store, app) as engine:
        actor = await actor_in(engine, session_id, by)
        try:
            reply = await engine.rewind(session_id, revision, by=actor, force=force)
        except RewindRefused as error:
            raise RewindRefused(f"{error} With --force it goes back, and none of that is undone.") from None
    if json:
        return show_json(reply)
    done = f"Rewound {session_id} to revision {revision}, at step {reply.step}, as revision {reply.revision}."
    return show("\n".join([done, *(f"  {describe(action)}" for action in reply.actions)]))


@asynchronous
async def resolve(
    session_id: SessionId,
    target_id: Annotated[str, Argument(metavar="ACTION_OR_TIMER", help="Its id, from `sessions show`.")],
    resolution: Annotated[
        Resolution, Argument(help="For a timer, redeliver fires it again and failed drops it.")
    ],
    result: Annotated[str | None, Option(help="With succeeded, the effect's result as JSON.")] = None,
    note: str = "",
    by: ActorName = None,
    app: AppOption = None,
    store: StoreUrl = None,
    json: AsJson = False,
) -> None:
    """Settle an effect whose outcome is unknown, a parked outcome or a parked timer."""
    value = parse_json(result, "--result")
    async with open_engine(store, app) as engine:
        actor = await actor_in(engine, session_id, by)
        reply = await engine.resolve(session_id, target_id, resolution, by=actor, result=value, note=note)
        due_at = (await engine.queries.snapshot(session_id)).head.due_at
        is_due = due_at is not None and due_at <= engine.clock()
    if json:
        return show_json(reply)
    lines = [*map(describe, reply.actions), *map(card_line, reply.cards), reply.text]
    show("\n".join(lines).strip() or "Recorded.")
    return warn("The rest is left to `picoflow worker`, or to a running server.") if is_due else None
