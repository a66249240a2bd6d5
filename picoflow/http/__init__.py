"""An engine over HTTP, as a Starlette app.

A request passes three layers. `app.py` authenticates it. A protocol module (`rest/`, `agui/` or `ai_sdk/`)
turns it into a call on `service/`, which applies the rules in `access.py`, calls the engine, and returns what
`views.py` lets this actor see. To add a protocol, write a module with an `endpoints()` function, and list it
in `app.all_endpoints` and in the import-linter contract that keeps protocols away from the engine.
"""

from picoflow.http.access import Access
from picoflow.http.app import create_app

__all__ = ["Access", "create_app"]
