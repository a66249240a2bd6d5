"""Models: the protocol that the engine asks through, and its implementation on LiteLLM."""

from picoflow.document.records import Call
from picoflow.models.litellm import LiteLLM
from picoflow.models.protocol import Model, ModelReply, ModelRequest, ToolSpec

__all__ = ["Call", "LiteLLM", "Model", "ModelReply", "ModelRequest", "ToolSpec"]
