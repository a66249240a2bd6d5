"""What one episode runs in: a loop, a database, a vendor, a ledger, and the processes that are alive."""

import asyncio
import itertools
import random
from collections import Counter
from datetime import timedelta

from picoflow import Limits, PicoflowError
from picoflow.errors import FlowError, InvalidDocument
from tests.simulation.call import Call, NoAnswer
from tests.simulation.ledger import Ledger
from tests.simulation.loop import VirtualLoop
from tests.simulation.process import Process
from tests.simulation.store import Database
from tests.simulation.vendor import Vendor


class World:
    """Each seed also picks the settings, so that some episodes are calm and others frantic."""

    def __init__(self, seed):
        self.random, self.loop = random.Random(seed), VirtualLoop()
        self.breaches, self.events, self.tally = [], [], Counter()
        pick = self.random.choice
        self.fault_rate = pick([0.3, 1, 1, 2])
        self.latency, self.model_seconds = pick([0.002, 0.01, 0.05]), pick([0.05, 0.3, 1])
        self.idle_ttl = pick([None, None, timedelta(seconds=15)])
        self.document_bytes = pick([60_000, *[Limits.document_bytes] * 5])
        self.version, self.is_calm = 1, False
        self.database, self.ledger, self.vendor = Database(self), Ledger(self), Vendor(self)
        self.processes, self.every_process, self._names = [], [], itertools.count(1)
        for _ in range(pick([2, 3, 4])):
            self._start_process()

    def _start_process(self):
        self.processes.append(process := Process(self, f"p{next(self._names)}"))
        self.every_process.append(process)

    def replace(self, process):
        """Send no more calls to a process, and start another."""
        if process in self.processes:
            self.processes.remove(process)
            self._start_process()

    def close(self):
        for process in self.every_process:
            process.resume()
        self.loop.close()

    # Keeping count

    def trace(self, *event):
        self.events.append((self.loop.now, *event))

    def reach(self, outcome):
        self.tally["outcomes", outcome] += 1

    def note_fault(self, name, *details):
        self.tally["faults", name] += 1
        self.trace("fault", name, *details)

    def strikes(self, fault, chance):
        """Decide whether a fault happens now, and count it if it has a name."""
        if self.is_calm or self.random.random() >= chance * min(self.fault_rate, 0.75 / chance):
            return False
        if fault:
            self.note_fault(fault)
        return True

    # Operations

    async def call(self, name, *args, intent=None, process=None, through=None, **options):
        """Make one operation, in any process. Raise what the engine does, or `NoAnswer`.

        `through` is a function that awaits what the engine's method returns, if that is no coroutine.
        """
        process, call = process or self.random.choice(self.processes), Call(name, intent)
        self.tally["operations", name] += 1
        self.trace("call", process.name, name, args, options)
        if any(each.waiting_callers for each in self.processes):
            self.reach("operation that overlaps another")
        work = getattr(process.engine, name)(*args, **options)
        task, answer = process.start(call, through(work) if through else work)
        if name not in ("close", "serve") and self.strikes(None, 0.03):
            self.loop.outside(self.random.random() ** 3, self._give_up, task)
        try:
            result = await answer
        except (FlowError, InvalidDocument):
            raise AssertionError(f"{name} raised an error that no fault explains") from answer.exception()
        except (PicoflowError, NoAnswer) as error:
            self.trace("raised", process.name, name, args, type(error).__name__)
            self.reach(f"raised {type(error).__name__}")
            raise
        self.trace("returned", process.name, name, args)
        if self.strikes("lost acknowledgement to a caller", 0.02):
            raise NoAnswer
        return result

    def _give_up(self, task):
        if task.cancel():
            self.note_fault("caller that stops waiting")

    def spawn(self, work):
        """Run something that a person does, beside all else. It ends when an engine refuses or is silent."""

        def report(task):
            if not task.cancelled() and not isinstance(task.exception(), PicoflowError | NoAnswer | None):
                self.breaches.append(task.exception())

        task = asyncio.ensure_future(work)
        task.add_done_callback(report)
        return task
