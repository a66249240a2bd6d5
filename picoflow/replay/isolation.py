"""The operating system's part of the sandbox, which also stops what Python's audit hook cannot see."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from picoflow.errors import InvalidInput

Isolation = Literal["auto", "bubblewrap", "namespace", "audit"]

_NAMES = {
    "bubblewrap": "bubblewrap (no network, no host sockets, read-only files) and an audit hook",
    "namespace": "a network namespace and an audit hook",
    "audit": "an audit hook alone",
}
_HIDDEN = ("/tmp", "/var/tmp", "/run")
"""The folders that bubblewrap replaces with empty ones, because servers keep their sockets there."""


def isolating_command(wanted: Isolation, scratch: str, needed: Sequence[str]) -> tuple[list[str], str]:
    """Return the words to put before a command to isolate it, and a description of that isolation.

    "auto" picks the strongest that works here. Any other kind raises `InvalidInput` if it does not work.
    `scratch` is the one folder that may be written to, and the paths in `needed` must stay readable.
    """
    for kind in ("bubblewrap", "namespace") if wanted == "auto" else () if wanted == "audit" else (wanted,):
        program = shutil.which("bwrap" if kind == "bubblewrap" else "unshare")
        if program and sys.platform == "linux":
            command = [program, *(_bubblewrap(scratch, needed) if kind == "bubblewrap" else ["-rn"])]
            if subprocess.run([*command, "true"], capture_output=True, check=False).returncode == 0:
                return command, _NAMES[kind]
    if wanted not in ("auto", "audit"):
        raise InvalidInput(f'The isolation "{wanted}" does not work on this machine.')
    return [], _NAMES["audit"]


def _bubblewrap(scratch: str, needed: Sequence[str]) -> list[str]:
    options = ["--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    options += ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
    hidden = [os.path.realpath(folder) for folder in _HIDDEN if os.path.isdir(folder)]
    code = sorted({os.path.realpath(path) for path in needed if os.path.exists(path)})
    remounted = [path for path in code if _under(path, hidden)]
    options += [word for folder in hidden for word in ("--tmpfs", folder)]
    options += [word for path in remounted for word in ("--ro-bind", path, path)]
    # A read-only mount does not stop a connection to a socket file, so each one in sight is covered.
    for path in _host_sockets():
        if _under(path, remounted) or not _under(path, [*hidden, "/dev"]):
            options += ["--ro-bind", os.devnull, path]
    options += ["--bind", scratch, scratch, "--chdir", scratch]
    return options + [
        word for folder in hidden if folder not in remounted for word in ("--remount-ro", folder)
    ]


def _under(path: str, folders: Sequence[str]) -> bool:
    return any(Path(path).is_relative_to(folder) for folder in folders)


def _host_sockets() -> list[str]:
    """Return the paths of the Unix sockets that are open on this machine."""
    rows = [
        line.split(None, 7) for line in Path("/proc/net/unix").read_text(errors="replace").splitlines()[1:]
    ]
    found = []
    for path in {os.path.realpath(row[7]) for row in rows if len(row) == 8 and not row[7].startswith("@")}:
        with suppress(OSError):
            found += [path] if Path(path).is_socket() else []
    return found
