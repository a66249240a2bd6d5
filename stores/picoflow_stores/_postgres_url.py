"""Reads a PostgreSQL URL as libpq, SQLAlchemy and Prisma write it.

asyncpg knows only some of their options, and sends the rest to the server as settings.
"""

import os
import re
import socket
import ssl
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, urlencode

from picoflow.errors import InvalidInput
from picoflow.exception_log import logger
from picoflow_stores._url_options import number_option

_URL = re.compile(r"postgres(?:ql)?(?:\+\w+)?://(?:([^/?#]*)@)?([^/?#@]*)(/[^?#]*)?(?:\?([^#]*))?(?:#[^@]*)?")
_HOST = re.compile(r"(\[[^\]]+\]|[^:\[\]]*)(:\d*)?")

_ACCEPTED_VALUES = {
    "channel_binding": ("disable", "prefer", "require"),
    "pgbouncer": ("true", "false", "1", "0"),
    "keepalives": ("0", "1"),
    "requiressl": ("0", "1"),
    "sslaccept": ("strict", "accept_invalid_certs"),
    # For the rest, these are the values that describe what asyncpg does anyway.
    "client_encoding": ("utf8", "utf-8", "auto"),
    "gssencmode": ("disable", "prefer"),
    "gssdelegation": ("0",),
    "load_balance_hosts": ("disable",),
    "sslcertmode": ("allow",),
    "sslcompression": ("0",),
    "sslsni": ("1",),
}
_UNSUPPORTED = ("hostaddr", "replication", "require_auth", "requirepeer", "sslcrldir", "sslidentity")
_SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_SSL_SYNONYMS = {
    "true": "require",
    "1": "require",
    "no-verify": "require",
    "false": "disable",
    "0": "disable",
}
_TCP_OPTIONS = {
    "keepalives_idle": "TCP_KEEPIDLE" if hasattr(socket, "TCP_KEEPIDLE") else "TCP_KEEPALIVE",
    "keepalives_interval": "TCP_KEEPINTVL",
    "keepalives_count": "TCP_KEEPCNT",
    "tcp_user_timeout": "TCP_USER_TIMEOUT",
}


@dataclass(frozen=True)
class PostgresUrl:
    """What a URL asks for. `options` are those that are left for asyncpg and the server."""

    addresses: list[str]
    """The URL without its options. If it has several hosts, it is here once with each of them first."""
    options: dict[str, str]
    tls: ssl.SSLContext | None
    wants_channel_binding: bool
    pooled: bool
    schema: str | None
    connections: int | None
    connect_timeout: float | None
    pool_timeout: float | None
    socket_options: list[tuple[int, int, int]]

    def __repr__(self) -> str:
        return "PostgresUrl(...)"  # The addresses and the options may hold a password.

    def connect_arguments(self, address: str) -> dict[str, Any]:
        dsn = f"{address}?{urlencode(self.options)}"
        return {"dsn": dsn, "ssl": self.tls, "timeout": self.connect_timeout}


def parse_url(url: str) -> PostgresUrl:
    """Read a URL, or raise `InvalidInput` with the name of the option that cannot be honoured."""
    addresses, options = _split(url or "postgresql://")
    for name in _UNSUPPORTED:
        if name in options:
            raise InvalidInput(f'The PostgreSQL driver cannot honour "{name}". Take it out of the URL.')
    chosen = {name: options.pop(name).lower() for name in _ACCEPTED_VALUES if name in options}
    for name, value in chosen.items():
        if value not in _ACCEPTED_VALUES[name]:
            accepted = " or ".join(_ACCEPTED_VALUES[name])
            raise InvalidInput(f'In a PostgreSQL URL, "{name}" can only be {accepted}.')
    if fallback := options.pop("fallback_application_name", None):
        options.setdefault("application_name", fallback)
    options.pop("supa", None)  # Supabase adds this label, which asks for nothing.
    cache_sizes = [number_option(options, f"{kind}statement_cache_size") for kind in ("", "prepared_")]
    return PostgresUrl(
        # Unless the URL says which kind of server it wants, another order could settle on a standby.
        addresses=addresses if "target_session_attrs" in options else addresses[:1],
        options=options,
        tls=_resolve_tls(options, chosen),
        wants_channel_binding=chosen.get("channel_binding") == "require",
        pooled=chosen.get("pgbouncer") in ("true", "1") or 0 in cache_sizes,
        schema=options.pop("schema", None),
        connections=int(number_option(options, "connection_limit") or 0) or None,
        connect_timeout=number_option(options, "connect_timeout") or None,
        pool_timeout=number_option(options, "pool_timeout") or None,
        socket_options=_socket_options(options, keepalives=chosen.get("keepalives") != "0"),
    )


def _split(url: str) -> tuple[list[str], dict[str, str]]:
    if match := _URL.fullmatch(url.strip()):
        login, hosts, path, query = match.groups("")
        options = parse_qsl(query, keep_blank_values=True)
        # Unescaped punctuation in a password can split the URL in the wrong place. Such a URL is refused, so
        # that no piece of the password reaches an error message or a DNS lookup.
        if (
            all(_HOST.fullmatch(host) for host in hosts.split(","))
            and all(re.fullmatch(r"[\w.-]+", name) for name, _ in options)
            and not ("@" in path and (not login or path.count("/") > 1))
        ):
            login = login and login.replace("@", "%40").replace("[", "%5B").replace("]", "%5D") + "@"
            names = hosts.split(",")
            orders = [",".join(names[first:] + names[:first]) for first in range(len(names))]
            addresses = [f"postgresql://{login}{order}{path}" for order in orders]
            return addresses, {name: value for name, value in options if value}
    raise InvalidInput(
        "The PostgreSQL URL is not of the form postgresql://user:password@host:port/database?option=value. "
        "Percent-encode any / ? # or @ in the password."
    )


def _resolve_tls(options: dict[str, str], chosen: dict[str, str]) -> ssl.SSLContext | None:
    """Leave the strictest mode that was asked for in `options`. Return a context if asyncpg needs one."""
    modes = []
    for name in options.keys() & {"ssl", "sslmode"}:
        mode = options.pop(name).lower().replace("_", "-")
        modes.append(_SSL_SYNONYMS.get(mode, mode))
        if modes[-1] not in _SSL_MODES:
            raise InvalidInput(f'In a PostgreSQL URL, "{name}" must be one of: {", ".join(_SSL_MODES)}.')
    if chosen.get("requiressl") == "1":
        modes.append("require")
    if chosen.get("channel_binding") == "require":
        logger.warning(
            "The PostgreSQL driver has no channel binding, so channel_binding=require is enforced as "
            "sslmode=verify-full: the server must prove who it is by its certificate. "
            "Put sslmode=verify-full&sslrootcert=system in its place to accept that."
        )
    roots = options.get("sslrootcert") or os.environ.get("PGSSLROOTCERT")
    if roots == "system" or chosen.get("channel_binding") == "require" or chosen.get("sslaccept") == "strict":
        modes.append("verify-full")
        roots = roots or "system"
    if modes:
        options["sslmode"] = max(modes, key=_SSL_MODES.index)
    if roots != "system":
        return None
    for name in options.keys() & {
        "sslcert",
        "sslcrl",
        "ssl_min_protocol_version",
        "ssl_max_protocol_version",
    }:
        raise InvalidInput(f'In a PostgreSQL URL, "{name}" needs "sslrootcert" to name a file.')
    context = ssl.create_default_context()
    context.set_alpn_protocols(["postgresql"])
    return context


def _socket_options(options: dict[str, str], *, keepalives: bool) -> list[tuple[int, int, int]]:
    found = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, int(keepalives))]
    for name, constant in _TCP_OPTIONS.items():
        if value := int(number_option(options, name) or 0):
            if not hasattr(socket, constant):
                raise InvalidInput(f'This system cannot honour "{name}". Take it out of the PostgreSQL URL.')
            found.append((socket.IPPROTO_TCP, getattr(socket, constant), value))
    return found
