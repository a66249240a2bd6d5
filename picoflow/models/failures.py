"""Converts one of LiteLLM's exceptions to a `ModelError`, with the wait that the provider asked for."""

import math
import re
import time
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz

from picoflow.errors import ModelError

_HINTS = {401: " Check the API key.", 403: " Check the API key.", 404: " Check the model's name."}
_RETRY_INFO = re.compile(r'"retryDelay":\s*"(\d+(?:\.\d+)?)s"')


def model_error(error: Exception, name: str, key: str | None) -> ModelError:
    """Describe a failure of the model `name`. The provider's words go in `detail`, less the API `key`."""
    status = getattr(error, "status_code", None)
    cause = f"{type(error).__name__}, status {status}" if status else type(error).__name__
    return ModelError(
        f'Model "{name}" failed ({cause}).{_HINTS.get(status or 0, "")}',
        retryable=status in (408, 409, 429) or (status or 0) >= 500 or isinstance(error, ConnectionError),
        retry_after=_retry_after(error),
        detail=str(error).replace(key, "***") if key else str(error),
    )


def _retry_after(error: Exception) -> float | None:
    """Return the seconds to wait, from `retry-after-ms`, `Retry-After` or Gemini's `RetryInfo`."""
    headers = getattr(error, "litellm_response_headers", None) or {}
    for header, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(ValueError):
            if not math.isnan(amount := float(headers.get(header, ""))):
                return max(amount / per_second, 0)
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(headers.get("retry-after", "")):
            return max(mktime_tz(date) - time.time(), 0)
    match = _RETRY_INFO.search(str(error))  # LiteLLM keeps the error's body only in its message.
    return float(match[1]) if match else None
