"""The public function that runs an eval, its options and its report."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypedDict, Unpack

from picoflow.document.records import Usage
from picoflow.errors import FlowError, InvalidInput, MissingExtra
from picoflow.flow.options import validate_model
from picoflow.models.protocol import Model
from picoflow.operations.loader import load_object
from picoflow.replay.evals.case import Case
from picoflow.replay.evals.checks import Check, Checks
from picoflow.replay.evals.folder import SessionFolder
from picoflow.replay.evals.page import page_of
from picoflow.replay.evals.results import Results, worst_of
from picoflow.replay.evals.scheduler import Scheduler
from picoflow.replay.evals.summary import summary_of
from picoflow.replay.isolation import Isolation
from picoflow.replay.plan import Plan
from picoflow.replay.real_models import RealModels
from picoflow.replay.sandbox import start_sandbox

_MOST_SANDBOXES = 64
# A model's name may have a colon too, as in "ollama/llama3:8b" or "ft:gpt-4o:acme".
_MODULE_AND_ATTRIBUTE = re.compile(r"([\w.]+|.+\.py):[^\W\d][\w.]*")


class EvalOptions(TypedDict, total=False):
    """The keyword arguments of `evaluate`. All of them are optional."""

    model: Model | str | None
    """A `Model`, the `module:attr` of one, or a LiteLLM name. The default is the app's own."""
    checks: Sequence[Check | str]
    """Functions of a `Case` that return a bool or a score, or the `module:attr` of each. Async will do."""
    repeat: int
    """How many times to run each case. Its verdict is its worst."""
    min_agreement: float
    """The share of cases, from 0 to 1, that must agree for `exit_status` to be 0. The default is 1."""
    concurrency: int
    """How many cases run at once, each in a process of its own. The default is 8, and the most is 64."""
    on_progress: Callable[[int, int], None] | None
    """It is called with the number of runs that have ended, and the number in all."""
    stubs: str | None
    """The `module:attr` of a mapping from the names of tools and effects to functions, as for `replay`."""
    live: Sequence[str]
    """The names of tools to run for real, inside the sandbox. An effect can never be live."""
    deps: str | None
    """The `module:attr` of the object that flow code and live tools get as `ctx.deps`."""
    env: Mapping[str, str]
    """Environment variables to set in the sandbox, which does not inherit the caller's."""
    isolation: Isolation
    """The kind of isolation to insist on. The default, "auto", is the strongest that works here."""
    timeout: float
    """How many seconds one run of a case may take. The default is 600."""


class EvalReport(Results):
    """The result of `evaluate`. `str(report)` is the summary that the command line prints."""

    def to_html(self) -> str:
        """Return one self-contained page, which shows both sides of every case."""
        return page_of(self)

    def __str__(self) -> str:
        return summary_of(self)


def evaluate(folder: str | os.PathLike[str], *, app: str, **options: Unpack[EvalOptions]) -> EvalReport:
    """Answer every recorded message again with today's prompts and model, and compare the decisions.

    Each message of a user's is one case, which starts from its session as it was recorded just before it.
    Flow code runs in replay's sandbox, where no effect can run. After Ctrl-C, this returns what had ended.

        report = evaluate("last-week", app="support:flow", model="openai/gpt-5-mini")
        assert report.exit_status == 0, str(report)

    Args:
        folder: A folder of exported sessions, or one such file. Folders inside it are not searched.
        app: The name of a bundled flow, or the `module:attr` of a `Flow` or an `Engine`.
        **options: The model, the checks, and the rest of `EvalOptions`.

    Raises:
        InvalidInput: The folder has no sessions, an option's value is wrong, or the app cannot be loaded.
        MissingExtra: The model is a LiteLLM name, and LiteLLM is not installed.
        TypeError: An option is not one of `EvalOptions`.
    """
    if unknown := options.keys() - EvalOptions.__optional_keys__:
        raise TypeError(f"evaluate() has no option {unknown.pop()!r}")
    repeat, concurrency = options.get("repeat", 1), options.get("concurrency", 8)
    report = EvalReport(min_agreement=options.get("min_agreement", 1))
    _check_numbers(repeat, concurrency, report.min_agreement)
    sessions, model = SessionFolder(Path(folder)), _model_of(options.get("model"))
    report.model = model if model is None or isinstance(model, str) else model.name
    in_plan: dict[str, Any] = {
        name: value for name, value in options.items() if name in ("stubs", "live", "deps")
    }
    plan = Plan(app=app, folder=os.getcwd(), model=report.model, **in_plan)
    scheduler = Scheduler(
        partial(start_sandbox, plan, options.get("env", {}), options.get("isolation", "auto")),
        RealModels(app, plan.folder, model),
        Checks(options.get("checks", ()), concurrency),
        concurrency,
        options.get("timeout", 600),
    )
    runs, total = list[Case](), 0
    with closing(scheduler):
        try:
            total = sessions.survey(_load_app(scheduler, report))
            on_progress = options.get("on_progress") or (lambda done, total: None)
            on_progress(0, total * repeat)
            for run in scheduler.run(sessions.jobs(repeat)):
                runs.append(run)
                on_progress(len(runs), total * repeat)
        except KeyboardInterrupt:
            report.interrupted = True
    _add_runs(report, runs)
    report.unusable, report.left_out = sessions.unusable, dict(sessions.left_out)
    report.other_turns = sessions.other_turns
    report.not_run = total - len(report.cases) if report.interrupted else 0
    return report


def _check_numbers(repeat: int, concurrency: int, min_agreement: float) -> None:
    if repeat < 1:
        raise InvalidInput(f"repeat must be 1 or more, not {repeat}.")
    if not 1 <= concurrency <= _MOST_SANDBOXES:
        raise InvalidInput(f"concurrency must be from 1 to {_MOST_SANDBOXES}, not {concurrency}.")
    if not 0 <= min_agreement <= 1:
        raise InvalidInput(f"min_agreement is a share from 0 to 1, such as 0.95, and not {min_agreement:g}.")


def _model_of(given: Model | str | None) -> Model | str | None:
    if given == "":  # As an unset variable gives. Asking the app's own would pass an eval of the wrong model.
        raise InvalidInput("The model's name is empty. To ask the app's own model, name none.")
    is_reference = isinstance(given, str) and _MODULE_AND_ATTRIBUTE.fullmatch(given)
    model: Model | str | None = load_object(str(given)) if is_reference else given
    try:
        validate_model(model, f'"{given}"' if is_reference else "model")
    except FlowError as error:
        raise InvalidInput(str(error)) from None
    if isinstance(model, str) and not find_spec("litellm"):  # Otherwise every case would be inconclusive.
        raise MissingExtra("litellm")
    return model


def _load_app(scheduler: Scheduler, report: EvalReport) -> list[str]:
    """Return the names of the app's flows."""
    loaded = scheduler.load_app()
    if loaded.problem is not None:
        raise InvalidInput(loaded.problem)
    report.violations, report.isolation = loaded.violations, scheduler.isolation
    return list(loaded.value["flows"])


def _add_runs(report: EvalReport, runs: Sequence[Case]) -> None:
    by_case = defaultdict[tuple[str, int], list[Case]](list)
    for run in runs:
        by_case[run.source, run.number].append(run)
    report.cases = [worst_of(by_case[key]) for key in sorted(by_case)]
    report.usage = Usage.total([run.replayed.usage for run in runs])
    report.violations = list(
        dict.fromkeys([*report.violations, *[v for run in runs for v in run.violations]])
    )
