"""An audit hook that records and refuses connections, subprocesses and writes outside one folder."""

import os
import sys
from typing import Any

_FORBIDDEN = {
    "socket.connect": "a connection",
    "socket.sendto": "a datagram",
    "socket.sendmsg": "a datagram",
    "socket.getaddrinfo": "a host lookup",
    "socket.gethostbyname": "a host lookup",
    "socket.gethostbyaddr": "a host lookup",
    **dict.fromkeys(
        ("subprocess.Popen", "os.system", "os.exec", "os.spawn", "os.posix_spawn"), "a subprocess"
    ),
    **dict.fromkeys(("os.fork", "os.forkpty", "os.startfile", "_posixsubprocess.fork_exec"), "a subprocess"),
}
# For each event that may write to a file, these are the positions of the arguments that name what is written.
_PATHS = {
    **dict.fromkeys(("os.mkdir", "os.remove", "os.rmdir", "os.truncate", "os.chmod", "os.chown"), (0,)),
    **dict.fromkeys(("os.utime", "shutil.rmtree", "sqlite3.connect", "open"), (0,)),
    **dict.fromkeys(("os.rename", "os.link"), (0, 1)),
    "os.symlink": (1,),
}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND


def install(folder: str, violations: list[str]) -> None:
    """Forbid this process to connect, to start others, or to write outside `folder`.

    Each attempt is also added to `violations`, because the code that made it may swallow the error.
    """
    inside = os.path.realpath(folder) + os.sep

    def refuse(what: str) -> None:
        if what not in violations:
            violations.append(what)
        raise PermissionError(f"The replay sandbox refuses {what}.")

    def hook(event: str, args: tuple[Any, ...]) -> None:
        if event in _FORBIDDEN:
            target = args[1:2] if event in ("socket.connect", "socket.sendto", "socket.sendmsg") else args[:1]
            refuse(f"{_FORBIDDEN[event]} ({', '.join(map(str, target)) or event})")
        elif event in _PATHS and (event != "open" or args[2] & _WRITING):
            for path in (args[index] for index in _PATHS[event] if not isinstance(args[index], int)):
                name = os.fsdecode(path)
                real = os.path.realpath(name.removeprefix("file:") if event == "sqlite3.connect" else name)
                if real != os.devnull and not (real + os.sep).startswith(inside):
                    refuse(f"a write outside the scratch folder ({real})")

    sys.addaudithook(hook)
