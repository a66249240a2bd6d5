"""Run a recorded session through today's flow code, offline and in a sandbox.

Flow code runs for real, while the answers of models and tools are served from the session's journal. Each
turn is then compared with its record.

In the caller's process, `api` starts a `sandbox` under some `isolation` and sends it a `plan`. In the
sandbox, `sandbox_main` installs the `audit` hook and gives each session to the `replayer`. That runs turns
against `replay_io`, compares them in `diff`, and fills in the `report`.

An eval, in `evals`, uses the same sandbox, and asks a real model in place of the recorded one.
"""

from picoflow.operations.redaction import redact
from picoflow.replay.api import ReplayOptions, replay, replay_folder
from picoflow.replay.evals.api import EvalOptions, EvalReport, evaluate
from picoflow.replay.evals.case import Case, Finding, Side
from picoflow.replay.report import Report

__all__ = [
    "Case",
    "EvalOptions",
    "EvalReport",
    "Finding",
    "ReplayOptions",
    "Report",
    "Side",
    "evaluate",
    "redact",
    "replay",
    "replay_folder",
]
