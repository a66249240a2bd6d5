"""How long a store waits for a database that does not answer, and the error that it then raises."""

import re

from picoflow.errors import StoreUnavailable
from picoflow.store import StoreTimeout


def grace_seconds(timeout: float) -> float:
    """Return how long past its timeout a store may take to stop an operation cleanly."""
    return min(max(timeout / 4, 0.25), 0.5)


def unavailable(kind: str, url: str, error: BaseException, advice: str = "") -> StoreUnavailable:
    """Return an error that names the host. The driver's message is left out: it may hold secrets or data."""
    details = getattr(error, "details", None)
    code = getattr(error, "sqlstate", None) or (isinstance(details, dict) and details.get("codeName"))
    cause = f"{type(error).__name__}, {code}" if code else type(error).__name__
    timed_out = isinstance(error, TimeoutError) or getattr(error, "timeout", None) is True
    message = f"{kind} at {_host_of(url)} is unavailable ({cause}). {advice}".rstrip()
    return StoreTimeout(message) if timed_out else StoreUnavailable(message)


def _host_of(url: str) -> str:
    match = re.fullmatch(
        r"(?:[^/?#]*@([^/?#@]*)(?:/[^?@]*)?(?:\?.*)?|([^/?#@]*)[^@]*)", url.partition("://")[2]
    )
    if match is None:  # It is not clear where the password ends.
        return "the URL's host"
    return match[1] or match[2] or "its default address"
