"""Run a copied session through today's flow code, offline and in a sandbox."""

from picoflow.operations.redaction import redact
from picoflow.replay.report import Report
from picoflow.replay.sandbox import ReplayOptions, replay, replay_folder

__all__ = ["ReplayOptions", "Report", "redact", "replay", "replay_folder"]
