"""What every state machine runs in: a store, a vendor and a clock, and processes that hang or crash."""

import asyncio
import os

from hypothesis import Phase, seed, settings
from hypothesis.stateful import RuleBasedStateMachine, run_state_machine_as_test

from picoflow import Engine, PicoflowError, Session
from picoflow.document.change import Change
from picoflow.errors import StoreUnavailable
from picoflow_stores.memory import MemoryStore
from tests.kit import Clock, Tampered
from tests.machine.vendor import Vendor

AT_A_SAVE = [
    "hangs before",
    "hangs before",
    "hangs after",
    "crashes before",
    "crashes after",
    "loses the acknowledgement",
]


class Crash(BaseException):
    """The process is gone: nothing after this point in it happens."""


class StillLoop(asyncio.SelectorEventLoop):
    """Its time moves only when `seconds` does, so no poll or timeout depends on the computer's speed."""

    seconds = 1.0

    def time(self):
        return self.seconds


class WatchedStore(MemoryStore):
    def __init__(self, world):
        super().__init__()
        self._world = world

    async def save(self, change, *, expected):
        if saved := await super().save(change, expected=expected):
            self._world.observe(change)
        return saved

    async def load(self, session_id, *, after=None):
        found = await super().load(session_id, after=after)
        await self._world.pause("load")
        return found

    async def load_excerpt(self, session_id, selection):
        found = await super().load_excerpt(session_id, selection)
        await self._world.pause("load")
        return found


class World(RuleBasedStateMachine):
    """A machine adds the rules, `observe(change)` for each save that lands, and `finish()`.

    `fault` is a place and what happens there next. The place is a kind of commit, "save" for any kind, or a
    name that is passed to `pause`. A third item is how often to pass the place first.
    """

    def __init__(self):
        super().__init__()
        self.runner, self.store = asyncio.Runner(loop_factory=StillLoop), WatchedStore(self)
        self.clock, self.vendor = Clock(), Vendor(self.hang)
        self.hanging, self.tasks, self.crashed = [], [], []
        self.fault, self.has_begun, self.is_over = None, False, False

    async def hang(self):
        if not self.is_over:
            self.hanging.append(event := asyncio.Event())
            try:
                await event.wait()
            finally:
                if event in self.hanging:  # Its task was cancelled.
                    self.hanging.remove(event)

    def release(self, which):
        self.hanging.pop(which % len(self.hanging)).set()
        self.start(None)

    def fault_at(self, *places):
        if not (self.fault and self.fault[0] in places):
            return None
        place, how, passes = (*self.fault, 0)[:3]
        self.fault = (place, how, passes - 1) if passes else None
        return None if passes else how

    async def pause(self, place):
        if self.fault_at(place):
            await self.hang()

    def process(self, flow, dispatch, **options):
        """Return a new engine, whose saves meet the faults."""

        async def around(kind, save):
            if engine in self.crashed:
                raise Crash
            await asyncio.sleep(0)  # the store is a round trip away
            how = self.fault_at(kind, "save")
            if how == "hangs before":
                await self.hang()
            saved = how != "crashes before" and await save()
            if how == "hangs after":
                await self.hang()
            if how == "loses the acknowledgement":
                raise StoreUnavailable("no answer")
            if how in ("crashes before", "crashes after"):
                self.crashed.append(engine)
                raise Crash
            return saved

        store = Tampered(self.store, around)
        engine = Engine([flow], store=store, clock=self.clock, deps=self.vendor, dispatch=dispatch, **options)
        return engine

    def session(self, session_id="s"):
        stored = self.store._sessions[session_id]
        return Session.from_change(Change.from_json(stored.head, stored.rows))

    def start(self, work):
        """Run until everything has ended or hangs."""

        async def settle():
            if work:
                self.tasks.append(asyncio.ensure_future(work))
            for _ in range(400):  # a call that waits for another's claim polls, and never goes idle
                await asyncio.sleep(0)
                if not asyncio.get_running_loop()._ready:
                    break

        self.has_begun = True
        self.runner.run(settle())

    def calm_down(self):
        """End the faults, and let everything that hangs go on."""
        self.fault, self.vendor.mode = None, "answers"
        while self.hanging:
            self.release(0)

    def assert_only_expected_errors(self):
        for task in self.tasks:
            error = task.exception() if task.done() and not task.cancelled() else None
            if not isinstance(error, PicoflowError | Crash | None):
                raise error

    def teardown(self):
        try:
            if self.has_begun:
                self.finish()
        finally:
            self.is_over = True
            for task in self.tasks:
                task.add_done_callback(lambda task: task.cancelled() or task.exception())
            self.runner.close()


def play(kind, history):
    """Make the moves of one fixed history on a new machine, and then its closing checks."""
    machine = kind()
    try:
        history(machine)
    finally:
        machine.teardown()


def explore(machine, histories, steps=16):
    """It stops at the first breach, so a test that expects one can allow many histories.

    For a longer search, set PICOFLOW_TEST_SEED, and PICOFLOW_TEST_TIMES for that many times the histories.
    """
    options = settings(
        max_examples=histories * int(os.environ.get("PICOFLOW_TEST_TIMES", 1)),
        stateful_step_count=steps,
        phases=[Phase.generate],
        report_multiple_bugs=False,
    )
    run_state_machine_as_test(seed(int(os.environ.get("PICOFLOW_TEST_SEED", 1)))(machine), settings=options)
