"""picoflow beside its peers, in shuffled rounds of one run: python -m benchmarks.compare [CHART.png]"""

import asyncio
import compileall
import gc
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from statistics import median

import picoflow
from benchmarks.peers import Burr, Floor, LangGraph
from benchmarks.workload import Contender, Picoflow
from tests.servers import mongod

LENGTHS, ROUNDS, TIMED = (10, 100, 1000), 5, 7
WARM, COLD, DEFAULT, FLOOR = "picoflow, warm", "picoflow, cold cache", "LangGraph, default", "no engine"
CONTENDERS: dict[str, Callable[[str], Contender]] = {
    WARM: Picoflow,
    COLD: partial(Picoflow, cold=True),
    DEFAULT: LangGraph,
    "LangGraph, tuned": partial(LangGraph, tuned=True),
    "Burr, tuned": Burr,
    FLOOR: Floor,
}
PEERS = list(CONTENDERS)[2:5]
Times = dict[str, dict[int, float]]


def shuffled(contenders: dict[str, Contender]) -> Iterable[tuple[int, str, Contender]]:
    order = random.Random(1)
    for number in range(ROUNDS):
        for name in order.sample(list(contenders), len(contenders)):
            gc.collect()
            yield number, name, contenders[name]


async def latency(contenders: dict[str, Contender]) -> Times:
    """Milliseconds a turn. The timed turns have `length - 3` to `length + 3` before them."""
    times: Times = defaultdict(dict)
    for length in LENGTHS:
        rounds = defaultdict(list)
        for number, name, contender in shuffled(contenders):
            session_id, taken = f"{name}/{length}/{number}", []
            await contender.seed(session_id, length - TIMED // 2 - 1)
            for _ in range(1 + TIMED):
                began = time.perf_counter()
                await contender.turn(session_id)
                taken.append((time.perf_counter() - began) * 1000)
            if contender.seen != 4 * (length + TIMED // 2) + 3:
                raise RuntimeError(f"{name} handed its model {contender.seen} messages")
            rounds[name].append(median(taken[1:]))
        for name in contenders:
            times[name][length] = median(rounds[name])
    return times


async def throughput(contenders: dict[str, Contender]) -> dict[str, float]:
    """Turns a second, with 64 sessions at once that each take 10 turns, after 5 earlier ones."""
    rates = defaultdict(list)

    async def converse(contender: Contender, session_id: str, turns: int) -> None:
        for _ in range(turns):
            await contender.turn(session_id)

    for number, name, contender in shuffled(contenders):
        ids = [f"crowd/{number}/{index}" for index in range(64)]
        for session_id in ids:
            await contender.seed(session_id, 4)
            await contender.turn(session_id)
        began = time.perf_counter()
        await asyncio.gather(*[converse(contender, session_id, 10) for session_id in ids])
        rates[name].append(640 / (time.perf_counter() - began))
    return {name: median(rates[name]) for name in contenders}


async def file_size(name: str, folder: str) -> float:
    path = Path(folder, f"size {name}.db")
    contender = CONTENDERS[name](f"sqlite:///{path}")
    for _ in range(100):
        await contender.turn("s")
    await contender.close()
    return path.stat().st_size / 1e6


def import_times() -> list[float]:
    compileall.compile_dir(picoflow.__path__[0], quiet=1)  # as installing it would, and did for the peer
    lines = ("import picoflow", "from langgraph.graph import StateGraph")
    code = "import time; began = time.perf_counter(); {}; print(time.perf_counter() - began)"
    runs = [
        [float(subprocess.check_output([sys.executable, "-c", code.format(line)])) for line in lines]
        for _ in range(9)
    ]
    return [median(column) * 1000 for column in zip(*runs, strict=True)]


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def figures(values: Iterable[float], unit: str = "") -> str:
    return " / ".join(f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f}{unit}" for value in values)


def ratios(times: Times, peers: list[str], ours: str) -> str:
    return figures((min(times[peer][n] for peer in peers) / times[ours][n] for n in LENGTHS), "×")


def chart(times: Times, path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 3.8), layout="constrained")
    axes = figure.subplots()
    colours = ["#1f6f62", "#1f6f62", "#b5483a", "#b5483a", "#a97a14", "#888888"]
    for (name, line), colour, style in zip(
        times.items(), colours, ["-", "--", "-", "--", "--", ":"], strict=True
    ):
        axes.loglog(LENGTHS, list(line.values()), style, color=colour, marker="o", markersize=4, label=name)
    axes.set(xlabel="earlier turns in the session", ylabel="milliseconds a turn", title="One turn on SQLite")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=130)


async def main(folder: str) -> None:
    gc.freeze()  # so that collecting does not charge one contender for another's imports
    contenders = {name: make(f"sqlite:///{folder}/{name}.db") for name, make in CONTENDERS.items()}
    sqlite, rates = await latency(contenders), await throughput(contenders)
    await asyncio.gather(*[each.close() for each in contenders.values()])
    mongo: Times = {}
    if shutil.which("mongod"):
        with mongod() as url:
            contenders = {name: make(url) for name, make in CONTENDERS.items() if name != FLOOR}
            mongo = await latency(contenders)
            await asyncio.gather(*[each.close() for each in contenders.values()])
    row("", "SQLite, ms", "MongoDB, ms", "turns/s, 64 sessions", "SQLite MB, 100 turns")
    row(*["---"] * 5)
    for name in CONTENDERS:
        size = await file_size(name, folder)
        row(
            name,
            figures(sqlite[name].values()),
            figures(mongo.get(name, {}).values()),
            f"{rates[name]:.0f}",
            figures([size]),
        )
    ours, theirs = import_times()
    print()
    row("Peer's time over picoflow's", "measured")
    row("---", "---")
    for store, times in (("SQLite", sqlite), ("MongoDB", mongo)):
        for cache, name in (("warm", WARM), ("cold", COLD)) if times else ():
            row(f"{store}, {cache}, default LangGraph", ratios(times, [DEFAULT], name))
            row(f"{store}, {cache}, the fastest peer", ratios(times, PEERS, name))
    row("64 sessions at once, default LangGraph", figures([rates[WARM] / rates[DEFAULT]], "×"))
    row(f"import ({theirs:.0f} ms and {ours:.0f} ms)", figures([theirs / ours], "×"))
    if not mongo:
        print("MongoDB was not measured: mongod is not on PATH.")
    for path in sys.argv[1:]:
        chart(sqlite, path)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(scratch))
