"""Closes the socket that PyMongo abandons when it is cancelled while connecting.

Any test can cause that, since closing a client cancels its monitors. The garbage collector would close the
socket, which does an application no harm, but its `ResourceWarning` would fail whichever test ran then.
Ignoring the warning instead would hide every other leaked socket as well.
"""

import asyncio
import traceback

from pymongo import pool_shared

_connect = pool_shared._async_create_connection


async def _connect_or_close(*args, **options):
    try:
        return await _connect(*args, **options)
    except asyncio.CancelledError as error:
        for frame, _ in traceback.walk_tb(error.__traceback__):
            if frame.f_code is _connect.__code__ and "sock" in frame.f_locals:
                frame.f_locals["sock"].close()
        raise


def mend():
    pool_shared._async_create_connection = _connect_or_close
