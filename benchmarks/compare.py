"""picoflow beside its peers, in shuffled rounds of one run: python -m benchmarks.compare --help"""

import argparse
import asyncio
import compileall
import random
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from statistics import median

import picoflow
from benchmarks.command import figures, parse_arguments, print_table, progress
from benchmarks.databases import TITLES, Server, running
from benchmarks.peers import Burr, Floor, LangGraph
from benchmarks.workload import WINDOW, Contender, Picoflow, forget_the_seeding

LENGTHS, TIMED = (10, 100, 1000), 7
WINDOWED = f", a window of {WINDOW}"
WARM, COLD, FLOOR = "picoflow, warm", "picoflow, cold", "no engine"
COLD_WINDOWED, DEFAULT = COLD + WINDOWED, "LangGraph, default"
UNTUNED: dict[str, Callable[..., Contender]] = {
    DEFAULT: LangGraph,
    "LangGraph, DeltaChannel": partial(LangGraph, delta=True),
}
TUNED: dict[str, Callable[..., Contender]] = {
    "LangGraph, tuned": partial(LangGraph, tuned=True),
    "LangGraph, DeltaChannel, tuned": partial(LangGraph, tuned=True, delta=True),
    "Burr, tuned": Burr,
}
CONTENDERS: dict[str, Callable[..., Contender]] = {
    WARM: Picoflow,
    COLD: partial(Picoflow, cold=True),
    **UNTUNED,
    **TUNED,
    FLOOR: Floor,
    COLD_WINDOWED: partial(Picoflow, cold=True, window=True),
    **{name + WINDOWED: partial(make, window=True) for name, make in TUNED.items()},
}
TARGETS = {
    ("sqlite", WARM): (1.3, 3, 10),
    ("sqlite", COLD): (1, 1.2, 1.2),
    ("sqlite", COLD_WINDOWED): (1, 1.5, 5),
    ("mongodb", WARM): (1.2, 2, 4),
    ("mongodb", COLD_WINDOWED): (1, 1.2, 3),
    ("postgresql", COLD_WINDOWED): (1, 1.2, 3),
}
"""The least that the fastest peer's time over ours should be, at each length."""
CROWD_TARGET = 1.5
LINES = {
    WARM: ("#1f6f62", "-"),
    COLD: ("#1f6f62", "--"),
    COLD_WINDOWED: ("#1f6f62", ":"),
    DEFAULT: ("#b5483a", "-"),
    "LangGraph, tuned": ("#b5483a", "--"),
    "LangGraph, DeltaChannel, tuned": ("#b5483a", ":"),
    "Burr, tuned": ("#a97a14", "--"),
    FLOOR: ("#888888", ":"),
}

Times = dict[str, list[float]]
"""For each contender, the milliseconds that a turn takes at each of `LENGTHS`."""


@asynccontextmanager
async def opened(server: Server, names: Iterable[str]) -> AsyncIterator[dict[str, Contender]]:
    """These contenders, each on a database of its own."""
    async with AsyncExitStack() as stack:
        contenders = {}
        for name in names:
            contenders[name] = CONTENDERS[name](await server.new_database())
            stack.push_async_callback(contenders[name].close)
        yield contenders


def shuffled(contenders: dict[str, Contender], rounds: int) -> Iterator[tuple[int, str, Contender]]:
    """The untuned peers take only two rounds, because they are slow enough to fill most of a run."""
    order = random.Random(1)
    for number in range(rounds):
        for name in order.sample(list(contenders), len(contenders)):
            if number < 2 or name not in UNTUNED:
                yield number, name, contenders[name]


async def latency(contenders: dict[str, Contender], rounds: int) -> Times:
    """The timed turns have `length - 3` to `length + 3` before them."""
    times: Times = defaultdict(list)
    for length in LENGTHS:
        medians = defaultdict(list)
        for number, name, contender in shuffled(contenders, rounds):
            session_id, taken = f"{length}/{number}", []
            await contender.seed(session_id, length - TIMED // 2 - 1)
            forget_the_seeding()
            for _ in range(1 + TIMED):
                began = time.perf_counter()
                await contender.turn(session_id)
                taken.append((time.perf_counter() - began) * 1000)
            whole = 4 * (length + TIMED // 2) + 3
            # picoflow's window drops its older half at once, back to the start of a turn of four messages.
            least, most = (WINDOW // 2 - 4, WINDOW) if name.endswith(WINDOWED) else (whole, whole)
            if not least <= contender.seen <= most:
                raise RuntimeError(f"{name} handed its model {contender.seen} messages")
            medians[name].append(median(taken[1:]))
        for name in contenders:
            times[name].append(median(medians[name]))
    return dict(times)


async def throughput(contenders: dict[str, Contender], rounds: int, turns: int) -> dict[str, float]:
    """Turns a second, with 64 sessions at once that each take `turns`, after 5 earlier ones."""
    rates = defaultdict(list)

    async def converse(contender: Contender, session_id: str) -> None:
        for _ in range(turns):
            await contender.turn(session_id)

    for number, name, contender in shuffled(contenders, rounds):
        ids = [f"{number}/{index}" for index in range(64)]
        for session_id in ids:
            await contender.seed(session_id, 4)
            await contender.turn(session_id)
        forget_the_seeding()
        began = time.perf_counter()
        await asyncio.gather(*[converse(contender, session_id) for session_id in ids])
        rates[name].append(64 * turns / (time.perf_counter() - began))
    return {name: median(rates[name]) for name in contenders}


async def file_megabytes(server: Server, name: str) -> float:
    """The size of a SQLite file after 100 turns, with its write-ahead log if one is left."""
    url = await server.new_database()
    contender, path = CONTENDERS[name](url), Path(url.removeprefix("sqlite:///"))
    for _ in range(100):
        await contender.turn("s")
    await contender.close()
    return sum(each.stat().st_size for each in path.parent.glob(f"{path.name}*")) / 1e6


def import_times() -> list[float]:
    compileall.compile_dir(picoflow.__path__[0], quiet=1)  # as installing it would, and did for the peer
    lines = ("import picoflow", "from langgraph.graph import StateGraph")
    code = "import time; began = time.perf_counter(); {}; print(time.perf_counter() - began)"
    runs = [
        [float(subprocess.check_output([sys.executable, "-c", code.format(line)])) for line in lines]
        for _ in range(5)
    ]
    return [median(column) * 1000 for column in zip(*runs, strict=True)]


def chart(times: Times, path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8.5, 3.8), layout="constrained")
    axes = figure.subplots()
    for name, (colour, style) in LINES.items():
        if name in times:
            axes.loglog(LENGTHS, times[name], style, color=colour, marker="o", markersize=4, label=name)
    axes.set(xlabel="earlier turns in the session", ylabel="milliseconds a turn", title="One turn on SQLite")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=130)


def peers_of(ours: str, measured: Iterable[str]) -> list[str]:
    peers = [name + WINDOWED for name in TUNED] if ours == COLD_WINDOWED else [*UNTUNED, *TUNED]
    return [name for name in measured if name in peers]


def against_target(ratios: Sequence[float], target: Sequence[float] | None) -> list[str]:
    if target is None:
        return [figures(ratios, "×"), "", ""]
    verdicts = ["met" if ratio >= least else "MISSED" for ratio, least in zip(ratios, target, strict=True)]
    return [figures(ratios, "×"), " / ".join(f"{least:g}×" for least in target), " / ".join(verdicts)]


def print_ratios(times: dict[str, Times], rates: dict[str, float]) -> None:
    rows = []
    for store, of in times.items():
        for ours in (WARM, COLD, COLD_WINDOWED):
            fastest = map(min, *[of[peer] for peer in peers_of(ours, of)])
            ratios = [theirs / mine for theirs, mine in zip(fastest, of[ours], strict=True)]
            default = [theirs / mine for theirs, mine in zip(of.get(DEFAULT, ()), of[ours], strict=False)]
            title = ours.replace("picoflow", TITLES[store])
            rows.append([title, *against_target(ratios, TARGETS.get((store, ours))), figures(default, "×")])
    if rates:
        ratio = rates[WARM] / max(rates[peer] for peer in peers_of(WARM, rates))
        default = [rates[WARM] / rates[DEFAULT]] if DEFAULT in rates else []
        title = "64 sessions at once, on SQLite"
        rows.append([title, *against_target([ratio], [CROWD_TARGET]), figures(default, "×")])
    print_table(["Peer's time over picoflow's", "the fastest peer", "target", "", "default LangGraph"], rows)


def print_figures(times: dict[str, Times], rates: dict[str, float], sizes: dict[str, float]) -> None:
    columns = {
        f"{TITLES[store]}, ms": {name: figures(of[name]) for name in of} for store, of in times.items()
    }
    if rates:
        columns["turns/s, 64 sessions"] = {name: f"{rate:,.0f}" for name, rate in rates.items()}
    if sizes:
        columns["SQLite MB, 100 turns"] = {name: figures([size]) for name, size in sizes.items()}
    rows = [[name, *[column.get(name, "") for column in columns.values()]] for name in CONTENDERS]
    print_table(["10 / 100 / 1,000 earlier turns", *columns], [row for row in rows if any(row[1:])])


async def main(parts: list[str], stores: list[str], quick: bool, chart_path: str | None) -> None:
    names = [name for name in CONTENDERS if not (quick and name in UNTUNED)]
    unwindowed = [name for name in names if not name.endswith(WINDOWED)]
    rounds, times, rates, sizes = 3 if quick else 5, {}, {}, {}
    for store in stores:
        with running(store) as server:
            if "turn" in parts:
                progress(f"one turn on {TITLES[store]}")
                async with opened(
                    server, [n for n in names if n != FLOOR or store == "sqlite"]
                ) as contenders:
                    times[store] = await latency(contenders, rounds)
            if "crowd" in parts and store == "sqlite":
                progress("64 sessions at once")
                async with opened(server, unwindowed) as contenders:
                    rates = await throughput(contenders, rounds, 3 if quick else 10)
            if "size" in parts and store == "sqlite":
                progress("file sizes")
                sizes = {name: await file_megabytes(server, name) for name in unwindowed}
    progress("done")
    print_figures(times, rates, sizes)
    print_ratios(times, rates)
    if "import" in parts and not quick:
        ours, theirs = import_times()
        print(
            f"\nImporting takes {ours:.0f} ms, and {theirs:.0f} ms for LangGraph: {theirs / ours:.1f}× that."
        )
    if chart_path:
        chart(times["sqlite"], chart_path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description="picoflow beside its peers. The parts crowd and size run on SQLite only. "
        "--quick leaves out the untuned peers and the part import."
    )
    parser.add_argument("--chart", metavar="PNG", help="draw the part turn on SQLite in this file")
    given = parse_arguments(parser, ("turn", "crowd", "size", "import"), ("sqlite", "mongodb", "postgresql"))
    if given.chart and not ("turn" in given.parts and "sqlite" in given.stores):
        parser.error("--chart needs the part turn, on SQLite")
    asyncio.run(main(given.parts, given.stores, given.quick, given.chart))
