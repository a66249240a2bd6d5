"""An engine over HTTP, as a Starlette app."""

from picoflow.http.access import Access
from picoflow.http.app import create_app

__all__ = ["Access", "create_app"]
