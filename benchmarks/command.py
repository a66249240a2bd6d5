"""The arguments that the benchmarks share, and the Markdown tables that they print."""

import argparse
import sys
import time
from collections.abc import Collection, Iterable, Sequence

from benchmarks.databases import PROGRAMS, TITLES, is_installed

_BEGAN = time.monotonic()


def parse_arguments(
    parser: argparse.ArgumentParser, parts: Collection[str], stores: Collection[str]
) -> argparse.Namespace:
    """Return `parts`, `stores` and `quick`. A store whose server is missing is left out, with a word."""
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(parts)}; all by default")
    parser.add_argument("--store", action="append", choices=stores, help="may be repeated; all by default")
    parser.add_argument("--quick", action="store_true", help="a smaller run, for tuning")
    arguments = parser.parse_args()
    if unknown := [part for part in arguments.parts if part not in parts]:
        parser.error(f"there is no part {unknown[0]!r}: choose from {', '.join(parts)}")
    arguments.parts, arguments.stores = arguments.parts or list(parts), []
    for store in dict.fromkeys(arguments.store or stores):
        if is_installed(store):
            arguments.stores.append(store)
        elif arguments.store:
            parser.error(f"{TITLES[store]} needs {PROGRAMS[store]} on PATH")
        else:
            print(f"{TITLES[store]} is not measured: {PROGRAMS[store]} is not on PATH.")
    return arguments


def progress(text: str) -> None:
    print(f"[{time.monotonic() - _BEGAN:4.0f} s] {text}", file=sys.stderr, flush=True)


def figures(values: Iterable[float], unit: str = "") -> str:
    return " / ".join(f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f}{unit}" for value in values)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if rows:
        print()
        for cells in (header, ["---"] * len(header), *rows):
            print("|", " | ".join(cells), "|", flush=True)
