"""`picoflow profile` and `picoflow forget`, which show and delete what is kept about one owner."""

import sys
from typing import Annotated

from typer import Argument, Option

from picoflow.cli.options import AsJson, StoreUrl, asynchronous, open_engine
from picoflow.cli.terminal import show, show_json, show_table, warn
from picoflow.concurrency import in_thread
from picoflow.document.json_values import canonical
from picoflow.errors import InvalidInput

Owner = Annotated[str, Argument(help="The owner's id.")]
Tenant = Annotated[str | None, Option(help="Their tenant. Without it, the owner who has none.")]


@asynchronous
async def profile(owner: Owner, tenant: Tenant = None, store: StoreUrl = None, json: AsJson = False) -> None:
    """Show the fields that flows have set in an owner's profile."""
    async with open_engine(store) as engine:
        fields = await engine.profile(owner, tenant)
    if json:
        return show_json(fields)
    rows = [(name, canonical(value)) for name, value in (fields or {}).items()]
    return show_table(("FIELD", "VALUE"), rows, f"There is no profile of {_who(owner, tenant)}.")


@asynchronous
async def forget(
    owner: Owner,
    tenant: Tenant = None,
    yes: Annotated[bool, Option("--yes", help="Do not ask first.")] = False,
    store: StoreUrl = None,
) -> None:
    """Delete all of an owner's sessions for good, whatever is open in them, and then their profile."""
    async with open_engine(store) as engine:
        if not yes:
            warn(f"Delete every session and the profile of {_who(owner, tenant)}, for good? [y/N]")
            if (await in_thread(sys.stdin.readline)).strip().lower() not in ("y", "yes"):
                raise InvalidInput("Nothing was deleted. Answer yes, or pass --yes.")
        count = await engine.forget(owner, tenant)
    show(f"Deleted {count} session{'s' * (count != 1)} and any profile of {_who(owner, tenant)}.")


def _who(owner: str, tenant: str | None) -> str:
    return f'"{owner}" in the tenant "{tenant}"' if tenant else f'"{owner}" with no tenant'
