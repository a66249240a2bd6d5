"""Where a server is, and the credentials that go to it. No error here quotes a value, which may be secret."""

import os
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

import httpx2

from picoflow.concurrency import call_on_loop
from picoflow.errors import FlowError
from picoflow.flow.validation.callables import validate_hook
from picoflow.models.protocol import Identity

Headers = Mapping[str, str]
# mypy types no lambda from a union inside a union, so `Headers | HeadersFunction` has no alias.
HeadersFunction = Callable[[Identity], Headers | Awaitable[Headers]]
Command = Sequence[str | os.PathLike[str]]

_SHORTEST_SECRET = 8
"""A shorter value, such as "1" or "Bearer", cannot be told from an ordinary word."""


class Address:
    """A URL with its headers, or a command with its environment. Raises `FlowError` for a mistake in them."""

    def __init__(
        self, server: str | Command, headers: Headers | HeadersFunction | None, env: Headers | None
    ) -> None:
        self.url = _checked_url(server) if isinstance(server, str) else None
        self.command = [] if self.url else _checked_command(server)
        if self.url and env is not None:
            raise FlowError("env= is for a command. A URL takes headers=.")
        if self.command and headers is not None:
            raise FlowError("headers= is for a URL. A command takes env=.")
        self.env = _checked_strings({} if env is None else env, "env=", r"[^=\0]+", r"[^\0]*")
        if callable(headers):
            validate_hook(headers, "headers=", ["identity"])
            self._headers: Headers | HeadersFunction = headers
        else:
            self._headers = _checked_headers({} if headers is None else headers)

    @property
    def public_name(self) -> str:
        """The host and port, or the program's file name. A path, a query or an argument may hold a key."""
        return self.url.netloc.decode() if self.url else PurePath(self.command[0]).name

    async def headers_for(self, identity: Identity) -> Headers:
        if not callable(self._headers):
            return self._headers
        try:
            headers = await call_on_loop(self._headers, identity)
        except Exception as error:
            raise FlowError(f"its headers= function raised {type(error).__name__}.") from error
        return _checked_headers(headers)

    def without_secrets(self, text: str, headers: Headers) -> str:
        """Mask the credentials in the words of an error, since servers quote the ones that they refuse."""
        values = [*headers.values(), *self.env.values()]
        values += [word for value in headers.values() for word in value.split()]
        if url := self.url:
            values += [url.username, url.password, *url.path.split("/"), *url.params.values()]
            values += re.split(r"[/?&=]", url.raw_path.decode())
        for value in sorted(values, key=len, reverse=True):
            if len(value) >= _SHORTEST_SECRET:
                text = text.replace(value, "[secret]")
        return text


def _checked_url(text: str) -> httpx2.URL:
    try:
        url = httpx2.URL(text)
    except httpx2.InvalidURL:
        url = httpx2.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise FlowError(
            'a string must be an http or https URL. A command is a list: ["python", "server.py"].'
        )
    return url


def _checked_command(command: Any) -> list[str]:
    parts = command if isinstance(command, list | tuple) else ()
    if not (parts and parts[0] and all(isinstance(part, str | os.PathLike) for part in parts)):
        raise FlowError('it takes a URL, or a command as a list of strings: ["python", "server.py"].')
    return [os.fspath(part) for part in parts]


def _checked_headers(headers: Any) -> dict[str, str]:
    return _checked_strings(headers, "headers=", r"[!#-'*+.^-z|~0-9A-Z-]+", r"([!-~]([ -~]*[!-~])?)?")


def _checked_strings(mapping: Any, what: str, name_form: str, value_form: str) -> dict[str, str]:
    if not isinstance(mapping, Mapping):
        raise FlowError(f"{what} must give a mapping from names to strings, not a {type(mapping).__name__}.")
    for name, value in mapping.items():
        if not (isinstance(name, str) and re.fullmatch(name_form, name)):
            raise FlowError(f"{what} has a name that is not allowed there.")
        if not isinstance(value, str):
            raise FlowError(f'in {what}, "{name}" must be a string, not a {type(value).__name__}.')
        if not re.fullmatch(value_form, value):
            raise FlowError(
                f'in {what}, "{name}" has a character that is not allowed, such as a final newline.'
            )
    return dict(mapping)
