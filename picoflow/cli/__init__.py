"""The `picoflow` command. Each subcommand, or group of them, has a file of its own.

A command's docstring is its `--help` text.
"""

import io
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from picoflow.cli import (
    approvals,
    cancel,
    chat,
    demo,
    evals,
    explain,
    exporting,
    handover,
    importing,
    owners,
    repair,
    replay,
    sessions,
    worker,
)
from picoflow.cli.terminal import show, warn
from picoflow.errors import PicoflowError

app = typer.Typer(
    help="Run, inspect and replay LLM conversations.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(chat.chat)
app.command()(demo.demo)
app.command()(worker.worker)
sessions.app.command()(exporting.export)
sessions.app.command("import")(importing.import_sessions)
sessions.app.command()(handover.take_over)
sessions.app.command()(handover.post)
sessions.app.command()(handover.hand_back)
sessions.app.command()(repair.rewind)
sessions.app.command()(repair.resolve)
app.add_typer(sessions.app, name="sessions")
app.add_typer(approvals.app, name="approvals")
app.command()(cancel.cancel)
app.command()(owners.profile)
app.command()(owners.forget)
app.command()(explain.explain)
app.command()(replay.replay)
app.command("eval")(evals.run_eval)


def _show_version(wanted: bool) -> None:
    if wanted:
        show(f"picoflow {version('picoflow-engine')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Declare the options that come before a subcommand."""


def main() -> None:
    """Run the command line. A `PicoflowError` is printed without a traceback, and the exit status is 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A character that the terminal's encoding lacks is escaped, and does not raise.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="picoflow")
    except PicoflowError as error:
        warn(f"picoflow: {error}")
        sys.exit(2)
