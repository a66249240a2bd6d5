"""One engine in a process of its own, which can crash or stall between any two of its steps."""

from contextvars import Context
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

from picoflow import Engine, Limits
from picoflow.flow.validation.flows import FlowValidator
from picoflow.runtime.config import EngineConfig
from tests.simulation import app
from tests.simulation.call import CALL, NoAnswer
from tests.simulation.loop import PROCESS
from tests.simulation.store import Connection, IndexedConnection

START = datetime(2030, 1, 2, 9, tzinfo=UTC)
MOST_SKEW = app.EFFECT_TIMEOUT.total_seconds() / 5
"""How far a clock may be off, either way. The docs ask for skew well under the shortest effect's timeout."""


_VALIDATOR = FlowValidator(None)


def _engine(flows, **options):
    """Engines share a validator, since checking the flows at each restart would take a sixth of a run."""
    with patch.object(EngineConfig, "validator", _VALIDATOR):
        engine = Engine(flows, **options)
    vars(engine.config)["validator"] = _VALIDATOR
    return engine


class Process:
    def __init__(self, world, name):
        self.world, self.name, self.version, pick = world, name, world.version, world.random.choice
        self.skew = world.random.uniform(-MOST_SKEW, MOST_SKEW) if world.strikes("clock skew", 0.5) else 0
        self.is_dead = self.is_stalled = self.is_closing = False
        self.waiting_callers = []
        self._held_steps, self._steps_left, self._fault = [], 0, None
        limits = Limits(
            turn_seconds=8,
            model_seconds=2,
            model_retries=1,
            reruns=pick([1, 8, 8]),
            concurrency=pick([1, 16]),
            cache_bytes=pick([0, 100_000, *[Limits.cache_bytes] * 4]),
            document_bytes=world.document_bytes,
        )
        self.engine = _engine(
            app.flows(self.version, world.idle_ttl),
            store=pick([Connection, *[IndexedConnection] * 7])(world.database, self),
            deps=world.vendor,
            dispatch=pick(["inline", "inline", "worker"]),
            clock=self.clock,
            limits=limits,
        )

    def clock(self):
        return START + timedelta(seconds=self.world.loop.now + self.skew)

    def start(self, call, work):
        """Run `work` in this process. Return its task, and a future that has its answer or `NoAnswer`."""
        context, answer = Context(), self.world.loop.create_future()
        context.run(PROCESS.set, self)
        context.run(CALL.set, call)

        def reply(task):
            self.waiting_callers.remove(answer)
            error = NoAnswer() if task.cancelled() else task.exception()
            if not answer.done():
                answer.set_exception(error) if error else answer.set_result(task.result())

        task = self.world.loop.create_task(work, context=context)
        task.add_done_callback(reply, context=context)
        self.waiting_callers.append(answer)
        return task, answer

    def doom(self, steps, fault=None):
        """Have it crash or stall after this many more steps, whichever tasks take them."""
        self._steps_left, self._fault = (
            steps + 1,
            fault or self.world.random.choice([self.crash, self._stall]),
        )

    def may_take(self, step):
        """The loop asks this before each step. A dead process takes none, so not even a `finally` runs."""
        if self._steps_left and not (self.is_dead or self.is_stalled):
            self._steps_left -= 1
            if not self._steps_left and not self.world.is_calm:
                self._fault()
        if self.is_dead or self.is_stalled:
            self._held_steps.append(step)
            return False
        return True

    def crash(self):
        self.world.note_fault("crash", self.name)
        self.is_dead = True
        for answer in self.waiting_callers:
            if not answer.done():
                answer.set_exception(NoAnswer())
        self.world.replace(self)

    def _stall(self):
        self.world.note_fault("stall", self.name)
        self.is_stalled = True
        self.world.loop.outside(self.world.random.choice([0.05, 0.5, 3, 7, 15]), self.resume)

    def resume(self):
        self.is_stalled = False
        self.world.loop.ready.extend(self._held_steps)
        self._held_steps = []
