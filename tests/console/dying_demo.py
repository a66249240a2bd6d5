"""The demo with the report flow: `python -m tests.console.dying_demo STORE PORT TURNS`.

The process is killed just after it has saved that many turns. With 0 it lives.
"""

import itertools
import os
import signal
import sys

import uvicorn

from picoflow import Engine
from picoflow.http.demo import create_demo
from picoflow.store import open_store
from picoflow_flows.report import report
from picoflow_flows.vendor import Vendor
from tests.kit import Tampered

if __name__ == "__main__":
    url, port, turns = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    saved = itertools.count(1)

    async def around(kind, save):
        result = await save()
        if kind == "message" and next(saved) == turns:
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    engine = Engine([report], store=Tampered(open_store(url), around), deps=Vendor("report"))
    uvicorn.run(create_demo(engine, offline=True), port=port, log_level="warning")
