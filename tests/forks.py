"""Other processes, forked from one that has imported everything, so that each starts in milliseconds."""

import asyncio
import multiprocessing
import multiprocessing.forkserver
import os
import sys
from unittest.mock import patch

_FORKS = multiprocessing.get_context("forkserver")
_PRELOADED = [
    "pytest",
    "tests.child",
    "tests.stores.mongo.sealer",
    "tests.over_time.processes",
    "tests.over_time.warm_up",
]


class Fork:
    """Runs `main(pipe, *args)` in the test's folder, but not with the variables that the test has set."""

    def __init__(self, main, *args):
        _FORKS.set_forkserver_preload(_PRELOADED)
        with patch.dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path)):  # Or it may not find the tests.
            multiprocessing.forkserver.ensure_running()
        self.pipe, theirs = _FORKS.Pipe()
        self.process = _FORKS.Process(target=main, args=(theirs, *args))
        with theirs:
            self.process.start()

    async def exit_code(self):
        """Wait for it to end."""
        await asyncio.to_thread(self.process.join, 60)
        return self.process.exitcode

    def close(self):
        self.process.kill()
        self.process.join()
        self.process.close()
        self.pipe.close()
