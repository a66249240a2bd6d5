"""`picoflow eval`, which asks whether a new prompt or model decides as the recorded one did."""

import os
import signal
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from picoflow.cli.options import AsJson
from picoflow.cli.sandbox_options import (
    App,
    Deps,
    Env,
    IsolationKind,
    Live,
    Stubs,
    parse_env,
    warn_of_other_entries,
)
from picoflow.cli.terminal import progress_bar, show, show_json, warn
from picoflow.errors import InvalidInput
from picoflow.replay.evals.api import evaluate


def run_eval(
    folder: Annotated[Path, Argument(help="A folder of exported sessions, or one such file.")],
    app: App,
    model: Annotated[
        str | None, Option(help="A LiteLLM name, or module:attr of a Model. The default is the app's own.")
    ] = None,
    check: Annotated[
        list[str] | None,
        Option(metavar="MODULE:ATTR", help="A function that judges a case. May be repeated."),
    ] = None,
    repeat: Annotated[int, Option(help="Run each case this often. Its verdict is its worst.")] = 1,
    min_agreement: Annotated[float, Option(help="The share of cases that must agree, from 0 to 1.")] = 1,
    concurrency: Annotated[int, Option(help="How many cases run at once.")] = 8,
    stubs: Stubs = None,
    live: Live = None,
    deps: Deps = None,
    env: Env = None,
    isolation: IsolationKind = "auto",
    html: Annotated[Path | None, Option(metavar="FILE", help="Also write one page with every case.")] = None,
    json: AsJson = False,
) -> None:
    """Answer recorded messages again with today's prompts and model, and compare the effects proposed.

    No effect can run. Exits 0 if enough cases agree, 1 if not or if a check fails, 2 for unusable input,
    3 for a violation of the sandbox, and 130 if it was interrupted.
    """
    if html and (html.is_dir() or not os.access(html if html.exists() else html.parent, os.W_OK)):
        raise InvalidInput(f"--html cannot write {html}. Name a file in a folder that exists.")
    if folder.is_dir():
        warn_of_other_entries(folder)
    # A CI job that runs out of time is sent SIGTERM, and should keep what it has paid for, as after Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with progress_bar() as update:
        report = evaluate(
            folder,
            app=app,
            model=model,
            checks=check or [],
            repeat=repeat,
            min_agreement=min_agreement,
            concurrency=concurrency,
            on_progress=partial(update, "Cases"),
            stubs=stubs,
            live=live or [],
            deps=deps,
            env=parse_env(env),
            isolation=isolation,
        )
    show_json(report) if json else show(str(report))
    if html:
        html.write_text(report.to_html(), encoding="utf-8")
        warn(f"Wrote {html}.")
    raise Exit(report.exit_status)
