"""The options that commands share, and the engine that those options describe."""

import asyncio
import functools
import getpass
import json
import os
import re
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from dataclasses import fields
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, ParamSpec

from typer import Argument, Option

from picoflow.document.records import Actor
from picoflow.engine import Engine
from picoflow.errors import InvalidInput
from picoflow.operations.loader import flows_of, load_app

P = ParamSpec("P")

DEFAULT_STORE = "sqlite:///picoflow.db"

AppArgument = Annotated[
    str, Argument(metavar="APP", help="A bundled flow's name, or module:attr of a Flow or an Engine.")
]
AppOption = Annotated[
    str | None, Option("--app", help="A bundled flow's name, or module:attr of a Flow or an Engine.")
]
SessionId = Annotated[str, Argument(metavar="ID")]
StoreUrl = Annotated[
    str | None,
    Option("--store", envvar="PICOFLOW_STORE", help=f"A store's URL. The default is {DEFAULT_STORE}."),
]
ModelName = Annotated[
    str | None, Option("--model", envvar="PICOFLOW_MODEL", help="A LiteLLM model, in place of the flow's.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
ActorName = Annotated[str | None, Option("--by", help="Who is acting. The default is your login name.")]
Roles = Annotated[list[str] | None, Option("--role", help="A role that they have. May be repeated.")]


def asynchronous(command: Callable[P, Coroutine[Any, Any, None]]) -> Callable[P, None]:
    """Let Typer, which calls only sync functions, run an async command."""

    @functools.wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        asyncio.run(command(*args, **kwargs))

    return run


@asynccontextmanager
async def open_engine(
    store: str | None, *apps: str | None, model: str | None = None, create: bool = False
) -> AsyncIterator[Engine]:
    """Yield a running engine for a command, and close it and its store afterwards.

    Args:
        store: The store's URL. Without one, an app that is an `Engine` gives its store, or else the default.
        *apps: Each is a bundled flow's name, or `module:attr` of a `Flow` or an `Engine`. The first `Engine`
            gives its settings. With no app, sessions can be read and changed, but no flow code can run.
        model: A model to use in place of the app's.
        create: Whether to create a SQLite file that does not exist.

    Raises:
        InvalidInput: The SQLite file does not exist, and `create` is not set.
    """
    loaded = [load_app(app) for app in apps if app]
    app_engine = next((app for app in loaded if isinstance(app, Engine)), None)
    flows = [flow for app in loaded for flow in flows_of(app).values()]
    settings: dict[str, Any] = {}
    if app_engine:
        config = app_engine.config
        settings = {each.name: getattr(config, each.name) for each in fields(config) if each.name != "flows"}
    if model:
        settings["model"] = model
    engine = Engine(flows, store=store or (app_engine.store if app_engine else DEFAULT_STORE), **settings)
    path = getattr(engine.store, "path", None)
    if path and not create and not os.path.exists(path):
        raise InvalidInput(f"There is no store at {path}. Name one with --store or PICOFLOW_STORE.")
    try:
        async with engine:
            yield engine
    finally:
        await engine.store.close()


def name_or_login(name: str | None) -> str:
    return name or getpass.getuser()


async def actor_in(
    engine: Engine, session_id: str, name: str | None, roles: list[str] | None = None
) -> Actor:
    """Return who is acting on a session. The engine refuses another tenant's actor, so this one has its."""
    head = (await engine.queries.snapshot(session_id)).head
    return Actor(name_or_login(name), roles=roles or (), tenant=head.tenant)


def time_ago(age: str | None) -> datetime | None:
    """Return the time that lies an age such as "90m" or "30d" in the past."""
    if age is None:
        return None
    if not (match := re.fullmatch(r"(\d{1,4})\s*([smhdw])", age)):
        raise InvalidInput(f'"{age}" is not an age. Write it like 90m, 12h, 30d or 2w.')
    unit = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}[match[2]]
    return datetime.now(UTC) - timedelta(**{unit: int(match[1])})


def parse_json(text: str | None, option: str) -> Any:
    """Parse the value of the flag named `option`, and raise `InvalidInput` unless it is JSON."""
    try:
        return json.loads(text) if text else None
    except ValueError as error:
        raise InvalidInput(f"{option} is not JSON: {error}.") from None


def parse_json_object(text: str | None, option: str) -> dict[str, Any] | None:
    """Parse the value of the flag named `option`, and raise `InvalidInput` unless it is a JSON object."""
    value = parse_json(text, option)
    if value is not None and not isinstance(value, dict):
        raise InvalidInput(f'{option} must be a JSON object, such as {{"cost": 300}}.')
    return value
