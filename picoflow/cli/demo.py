"""`picoflow demo`, which serves flows and the console on this machine."""

import logging
import socket
from typing import Annotated

from typer import Argument, Option

from picoflow.cli.options import ModelName, StoreUrl, asynchronous, open_engine
from picoflow.cli.terminal import show
from picoflow.engine import Engine
from picoflow.errors import InvalidInput
from picoflow.operations.loader import bundled_flows

_APP_HELP = "A bundled flow's name, or module:attr of a Flow or an Engine. The default is every bundled flow."


@asynchronous
async def demo(
    app: Annotated[str | None, Argument(metavar="[APP]", help=_APP_HELP)] = None,
    port: Annotated[int, Option(min=0, max=65535)] = 8000,
    model: ModelName = None,
    store: StoreUrl = None,
) -> None:
    """Serve your flow, or the bundled ones, on loopback, with a chat, an approvals inbox and an inspector."""
    # These are imported here so that the other commands start faster.
    import uvicorn

    from picoflow.http.demo import approval_rules, create_demo

    logging.basicConfig(format="%(levelname)s %(message)s")  # A failed turn then shows where it failed.
    # Binding the socket here gives a clear error for a busy port, and the real port when 0 is given.
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InvalidInput(
            f"Port {port} cannot be used: {error.strerror}. Try another, with --port."
        ) from None
    apps = bundled_flows() if app is None else [app]
    with listener:
        async with open_engine(store, *apps, model=model, create=True) as engine:
            if not engine.flows:
                raise InvalidInput(f'"{app}" has no flow to serve.')
            show(f"Open http://127.0.0.1:{listener.getsockname()[1]}/ (Ctrl-C stops the demo)")
            if any(rule.count > 1 for rule in approval_rules(engine)):
                show("If a request needs several people, approve it, and reload the page to be the next one.")
            await uvicorn.Server(
                uvicorn.Config(create_demo(engine, offline=_is_offline(engine)), log_level="warning")
            ).serve([listener])


def _is_offline(engine: Engine) -> bool:
    """Return whether rules stand in for every model that the engine would ask."""
    flows = [inner for flow in engine.flows.values() for inner in flow.with_inner_flows()]
    own = [flow.model for flow in flows] + [step.model for flow in flows for step in flow.steps]
    models = [engine.config.model] if engine.config.model else [model for model in own if model]
    return bool(models) and all(getattr(model, "offline", False) for model in models)
