"""A flow that sets one timer, and a worker process for it: python -m benchmarks.timer_app URL

The worker prints "ready", waits for a line, and works until nothing is due. It then prints, as JSON, the id
of the session for each time that it ran the timer's hook.
"""

import asyncio
import json
import sys
from datetime import UTC, datetime, timedelta

from picoflow import Context, Engine, Flow, Route, say

NUDGE = "Still there?"

flow = Flow("reminder")
hook_runs: list[str] = []


@flow.logic
def wait(ctx: Context) -> Route:
    ctx.schedule("nudge", after=timedelta(days=1))
    return say("Take your time.")


@flow.on_event("nudge")
def nudge(ctx: Context, data: None) -> Route:
    hook_runs.append(ctx.session_id)
    return say(NUDGE)


def next_week() -> datetime:
    return datetime.now(UTC) + timedelta(days=7)


async def work(url: str) -> None:
    async with Engine([flow], store=url, clock=next_week) as engine:
        await engine.sessions(limit=1)
        print("ready", flush=True)
        await asyncio.to_thread(sys.stdin.readline)
        for _ in range(3):  # One pass should do. A timer that fires in each must not keep this going.
            if not await engine.work():
                break
        print(json.dumps(hook_runs), flush=True)


if __name__ == "__main__":
    asyncio.run(work(sys.argv[1]))
