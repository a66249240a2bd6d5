"""`picoflow worker`, which does the work that no caller is waiting for, until it is stopped."""

import asyncio
import logging
import signal
from typing import Annotated

from typer import Option

from picoflow.cli.options import AppArgument, ModelName, StoreUrl, asynchronous, open_engine
from picoflow.cli.terminal import show, warn


@asynchronous
async def worker(
    app: AppArgument,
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
        await engine.sessions(limit=1)  # A wrong URL should stop the worker now, and not fill its log.
        warn(f"Working on {', '.join(engine.flows)}.")
        return await engine.serve(stop, interval=interval)
