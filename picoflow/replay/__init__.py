"""Run a copied session through today's flow code, offline and in a sandbox."""

from picoflow.operations.redaction import redact
from picoflow.replay.parent import replay, replay_folder
from picoflow.replay.report import Report

__all__ = ["Report", "redact", "replay", "replay_folder"]
