"""The `picoflow sessions` commands with which a person takes a session, writes in it and hands it back."""

from typing import Annotated

from typer import Argument, Option

from picoflow.cli.options import (
    ActorName,
    AppOption,
    AsJson,
    Roles,
    SessionId,
    StoreUrl,
    actor_in,
    asynchronous,
    open_engine,
)
from picoflow.cli.terminal import show, show_json
from picoflow.document.notices import describe


@asynchronous
async def take_over(
    session_id: SessionId,
    by: ActorName = None,
    role: Roles = None,
    app: AppOption = None,
    store: StoreUrl = None,
    json: AsJson = False,
) -> None:
    """Take a session from its flow, which is silent until it is handed back."""
    async with open_engine(store, app) as engine:
        actor = await actor_in(engine, session_id, by, role)
        reply = await engine.take_over(session_id, by=actor)
    return show_json(reply) if json else show(f"{actor.id} has {session_id}.")


@asynchronous
async def post(
    session_id: SessionId,
    text: Annotated[str, Argument(help="What to write to the user.")],
    by: ActorName = None,
    role: Roles = None,
    app: AppOption = None,
    store: StoreUrl = None,
    json: AsJson = False,
) -> None:
    """Write to the user as a person. No turn runs, and the model sees it in the next one."""
    async with open_engine(store, app) as engine:
        reply = await engine.post(session_id, text, by=await actor_in(engine, session_id, by, role))
    return show_json(reply) if json else show(f"Posted, as revision {reply.revision}.")


@asynchronous
async def hand_back(
    session_id: SessionId,
    note: Annotated[str, Option(help="What the model is told. The user does not see it.")] = "",
    by: ActorName = None,
    role: Roles = None,
    app: AppOption = None,
    store: StoreUrl = None,
    json: AsJson = False,
) -> None:
    """Give a session back to its flow, and withdraw the effects that were not yet claimed."""
    async with open_engine(store, app) as engine:
        reply = await engine.hand_back(session_id, by=await actor_in(engine, session_id, by, role), note=note)
    if json:
        return show_json(reply)
    return show(
        "\n".join([f"The flow has {session_id} again.", *(f"  {describe(a)}" for a in reply.actions)])
    )
