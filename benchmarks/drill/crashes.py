"""The scenario in which every process is killed in turn, and the database's primary too, under load."""

import asyncio
from collections.abc import Callable

from benchmarks.drill.audit import Report, audit, unknown_effects
from benchmarks.drill.clients import Clients
from benchmarks.drill.deployment import SERVERS, WORKERS, Deployment
from benchmarks.drill.scripts import EVERY_SCRIPT

REQUESTS_BETWEEN_FAULTS = 60


async def crash(deployment: Deployment, rounds: int, fail_over: Callable[[], None] | None) -> Report:
    """In each round, kill each server and each worker once, and then call `fail_over` if there is one."""
    servers = [deployment.start_server(number) for number in range(SERVERS)]
    workers = [deployment.start_worker() for _ in range(WORKERS)]
    clients, kills, failovers = Clients(servers), 0, 0
    async with clients.running(EVERY_SCRIPT):
        for _ in range(rounds):
            for server in servers:
                await clients.progress(REQUESTS_BETWEEN_FAULTS)
                await clients.abandon_message(server)
                await asyncio.to_thread(server.start)
                kills += 1
            for place, worker in enumerate(workers):
                await clients.progress(REQUESTS_BETWEEN_FAULTS)
                worker.kill()
                workers[place] = await asyncio.to_thread(deployment.start_worker)
                kills += 1
            if fail_over:
                await asyncio.to_thread(fail_over)
                failovers += 1
        await clients.progress(REQUESTS_BETWEEN_FAULTS)
    report, cases = await audit(deployment, clients)
    report.events |= {
        "processes killed": kills,
        "requests sent again": clients.repeats.total(),
        "effects unknown for a time": len(unknown_effects(cases)),
        "abandoned messages that a worker answered": sum(
            "abandoned" in case.user.sent and case.commits("retry") > 0 for case in cases
        ),
    }
    if fail_over:
        report.events["primaries killed"] = failovers
    report.faults["processes that died unasked"] = [str(p.port) for p in servers + workers if not p.pid]
    report.figures["reasons to send again"] = dict(clients.repeats)
    return report
