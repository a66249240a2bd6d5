"""Keeps a server's URL out of the lines that the SDK and its HTTP client log, since it may hold a key."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_hiding = ContextVar("picoflow_mcp_hides_urls", default=False)
_URL = re.compile(r"(https?://)(?:[^\s/]*@)?([^\s/?#]*)\S*")


@contextmanager
def urls_hidden() -> Iterator[None]:
    """Cut each URL that is logged within this block down to its host. Others' lines are left alone."""
    token = _hiding.set(True)
    try:
        yield
    finally:
        _hiding.reset(token)


def _hide_urls(record: logging.LogRecord) -> bool:
    if _hiding.get():
        cause = f" ({record.exc_info[1]!r})" if record.exc_info else ""
        record.msg = _URL.sub(r"\1\2", record.getMessage() + cause)
        record.args, record.exc_info = (), None
    return True


for _name in ("httpx2", "mcp.client.streamable_http"):
    logging.getLogger(_name).addFilter(_hide_urls)
