"""The options that `replay` and `eval` share, because both run an app in the sandbox."""

from pathlib import Path
from typing import Annotated

from typer import Option

from picoflow.cli.terminal import warn
from picoflow.errors import InvalidInput
from picoflow.replay.isolation import Isolation

App = Annotated[str, Option(help="A bundled flow's name, or module:attr of a Flow or an Engine.")]
Stubs = Annotated[str | None, Option(help="module:attr of a mapping from names to functions.")]
Live = Annotated[list[str] | None, Option(metavar="TOOL", help="Run this tool for real.")]
Deps = Annotated[str | None, Option(help="module:attr of the deps for live tools.")]
Env = Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="Add to the cleared environment.")]
IsolationKind = Annotated[Isolation, Option(help="Insist on one kind, and not the strongest that works.")]


def parse_env(pairs: list[str] | None) -> dict[str, str]:
    if any("=" not in pair[1:] for pair in pairs or ()):
        raise InvalidInput("--env takes NAME=VALUE.")
    return dict(pair.split("=", 1) for pair in pairs or ())


def warn_of_other_entries(folder: Path) -> None:
    if skipped := sum(path.suffix.lower() != ".json" for path in folder.iterdir()):
        warn(f"Only .json files are read. Other entries of the folder that were left out: {skipped}.")
