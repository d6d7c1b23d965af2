"""Timing and printing that the benchmarks share."""

import multiprocessing
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor


def timed[Result](function: Callable[[], Result]) -> tuple[float, Result]:
    """The CPU time of one call, in seconds, and its result."""
    began = time.process_time()
    result = function()
    return time.process_time() - began, result


def best_of(function: Callable[[], object], repeats: int = 5) -> float:
    """The least CPU time, in seconds, of several calls after one that warms up."""
    function()
    return min(timed(function)[0] for _ in range(repeats))


def afresh[Result](function: Callable[..., Result], *arguments: object) -> Result:
    """Call a function in a new process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is known."""
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(_cell, row))} |", flush=True)
    print()
