"""Models that need no provider, and the suite that every store passes."""

from picoflow.testing.contract import StoreContract
from picoflow.testing.models import FunctionModel, ScriptedModel, call

__all__ = ["FunctionModel", "ScriptedModel", "StoreContract", "call"]
