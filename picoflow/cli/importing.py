"""`picoflow sessions import`, which saves sessions that come from a file."""

from pathlib import Path
from typing import Annotated

from typer import Option

from picoflow.cli.options import StoreUrl, asynchronous, open_engine
from picoflow.cli.terminal import show
from picoflow.operations.session_file import read_session
from picoflow.sessions import copies


@asynchronous
async def import_sessions(
    file: Path,
    new_id: Annotated[str | None, Option("--id", help="The copy's id.")] = None,
    store: StoreUrl = None,
) -> None:
    """Save an exported session as a copy, in which nothing that was open can run. Prints its id."""
    session = read_session(file)
    async with open_engine(store, create=True) as engine:
        copy = await copies.save_copy(engine.store, session, "import", new_id or session.id, engine.clock())
        show(copy.id)
