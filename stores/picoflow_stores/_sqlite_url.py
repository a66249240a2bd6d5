"""Reads a SQLite URL."""

import os
from urllib.parse import parse_qsl, unquote

from picoflow.errors import InvalidInput
from picoflow.exception_log import logger
from picoflow_stores._url_options import number_option

_ACCEPTED_VALUES = {
    "cache": ("private",),
    "check_same_thread": ("false", "0"),
    "journal_mode": ("wal",),
    "mode": ("rwc",),
    "synchronous": ("full",),
}
"""These options are accepted only with the values that describe what the store does anyway."""


def parse_url(url: str) -> tuple[str, float | None]:
    """Return the file that a URL names, and its timeout if it has one."""
    rest = url.partition("://")[2]
    literal = rest[1:] if rest.startswith("/") else ""
    encoded, _, query = literal.partition("?")
    path, options = unquote(encoded), dict(parse_qsl(query, keep_blank_values=True))
    if path != literal and _exists(literal):
        # Older releases took the options for part of the file's name, so the sessions are in that file.
        logger.warning(
            'Using the SQLite file "%s", which is named after the whole URL, and not "%s". To put that '
            "right, stop every process and rename it, with its -wal and -shm files. "
            'Until then only the option "timeout" is read.',
            literal,
            path,
        )
        return literal, number_option(options, "timeout")
    timeout = number_option(options, "timeout")
    for name, value in options.items():
        if value.lower() not in _ACCEPTED_VALUES.get(name, ()):
            raise InvalidInput(
                f'The SQLite store cannot honour the option "{name}". Take it out of the URL, '
                'or write "%3F" for a "?" that is part of the file\'s name.'
            )
    if _exists(os.path.dirname(encoded)) and not _exists(os.path.dirname(path) or "."):
        return encoded, timeout  # The percent sign is part of a folder's real name.
    return path, timeout


def _exists(path: str) -> bool:
    return os.path.exists(os.path.expanduser(path))
