"""Strict mocks of five providers' wire formats, on loopback, and the tests that run LiteLLM against them."""

from tests.providers.script import Fails, Says
from tests.providers.server import serve_provider

__all__ = ["Fails", "Says", "serve_provider"]
