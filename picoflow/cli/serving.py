"""The commands that run until they are stopped: `picoflow worker` and `picoflow demo`."""

import asyncio
import logging
import signal
import socket
from typing import Annotated

from typer import Option

from picoflow.cli.options import App, ModelName, StoreUrl, asynchronous, open_engine
from picoflow.cli.terminal import show, warn
from picoflow.errors import InvalidInput
from picoflow.operations.loader import bundled_flows


@asynchronous
async def worker(
    app: App,
    once: Annotated[bool, Option("--once", help="Make one pass, and exit.")] = False,
    interval: Annotated[float, Option(min=0.01, help="Seconds between looks at the store.")] = 1.0,
    model: ModelName = None,
    store: StoreUrl = None,
) -> None:
    """Run effects and jobs, deliver outcomes, and recover lost claims. SIGTERM lets what began finish."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    async with open_engine(store, app, model=model, create=True) as engine:
        stop = asyncio.Event()
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
        if once:
            return show(f"Did {await engine.work()} pieces of work.")
        await engine.sessions(limit=1)  # a wrong URL should stop it now, not fill its log
        warn(f"Working on {', '.join(engine.flows)}.")
        return await engine.serve(stop, interval=interval)


@asynchronous
async def demo(
    port: Annotated[int, Option(min=0, max=65535)] = 8000, model: ModelName = None, store: StoreUrl = None
) -> None:
    """Serve the bundled flows on loopback, with a chat, an approvals inbox and an inspector."""
    import uvicorn

    from picoflow.http.demo import create_demo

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
