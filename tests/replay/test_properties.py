"""Replay's verdict, on generated flows. What a changed flow really does is found by running it."""

import asyncio
import json
from collections import Counter
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from picoflow import Engine, TurnFailed
from picoflow.replay import redact
from tests.kit import replay_here
from tests.replay.generated import PROGRAMS, build, mutations

pytestmark = pytest.mark.slow


async def record(program):
    async with Engine([build(program)]) as engine:
        for number in range(len(program.turns)):
            with suppress(TurnFailed):
                await engine.run("generated", str(number), session_id="s")
        return await engine.get("s")


def behaviour(session):
    """What the flow did at each revision, worked out without any of replay's code."""
    revisions = [session.at(entry.revision) for entry in session.journal]
    return json.dumps(
        [
            [
                then.journal[-1].error and then.journal[-1].error.type,
                [then.step, then.state],
                {name: own for name, own in then.step_states.items() if any(own.values())},
                [[action.args, action.status] for action in then.actions],
                [m.content for m in then.messages if not m.hidden and m.author in ("flow", "compute")],
            ]
            for then in revisions
        ],
        sort_keys=True,
    )


def test_unchanged_code_always_replays_the_same():
    seen = Counter()

    @settings(max_examples=120)
    @given(PROGRAMS)
    def check(program):
        session = asyncio.run(record(program))
        for copy in (session, redact(session)):
            report = asyncio.run(replay_here(build(program), copy))
            assert report.status == "same", str(report)
            assert report.compared == [entry.revision for entry in session.journal if entry.result]
        seen.update({entry.result for entry in session.journal} | {a.status for a in session.actions})
        seen["a tool changed state and raised"] += any(
            call.error and call.patch for entry in session.journal for call in entry.tool_calls
        )

    check()
    wanted = ["answered", "continuing", "failed", "succeeded", "unknown", "a tool changed state and raised"]
    assert min(seen[kind] for kind in wanted) >= 10, seen


def test_a_mutation_that_changes_what_a_flow_does_always_diverges():
    verdicts = Counter()

    @settings(max_examples=120)
    @given(PROGRAMS, st.randoms(use_true_random=False))
    def check(program, random):
        mutant = random.choice(list(mutations(program)))
        session = asyncio.run(record(program))
        changed = behaviour(asyncio.run(record(mutant))) != behaviour(session)
        report = asyncio.run(replay_here(build(mutant), session))
        assert report.status == "diverged" or not changed, mutant
        verdicts[changed, report.status] += 1

    check()
    assert min(verdicts[True, "diverged"], verdicts[False, "same"]) >= 15, verdicts
