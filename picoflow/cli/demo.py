"""`picoflow demo`, which serves the bundled flows and the console on this machine."""

import socket
from typing import Annotated

from typer import Option

from picoflow.cli.options import ModelName, StoreUrl, asynchronous, open_engine
from picoflow.cli.terminal import show
from picoflow.errors import InvalidInput
from picoflow.operations.loader import bundled_flows


@asynchronous
async def demo(
    port: Annotated[int, Option(min=0, max=65535)] = 8000, model: ModelName = None, store: StoreUrl = None
) -> None:
    """Serve the bundled flows on loopback, with a chat, an approvals inbox and an inspector."""
    # These are imported here so that the other commands start faster.
    import uvicorn

    from picoflow.http.demo import create_demo

    # Binding the socket here gives a clear error for a busy port, and the real port when 0 is given.
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InvalidInput(
            f"Port {port} cannot be used: {error.strerror}. Try another, with --port."
        ) from None
    async with open_engine(store, *bundled_flows(), model=model, create=True) as engine:
        show(f"Open http://127.0.0.1:{listener.getsockname()[1]}/ (Ctrl-C stops the demo)")
        await uvicorn.Server(
            uvicorn.Config(create_demo(engine, offline=model is None), log_level="warning")
        ).serve([listener])
