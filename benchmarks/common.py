"""Timers, subprocesses and Markdown tables for the benchmarks.

This module must not import `hjb` or Numba: the peak memory of a child process includes its parent's.
"""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]

type TableRow = Iterable[object]


class Timing[T](NamedTuple):
    """A function's return value, and the time of one call."""

    value: T
    seconds: float


class CompletedRun(NamedTuple):
    """The standard output, wall time and peak memory of a child process."""

    stdout: str
    seconds: float
    peak_megabytes: float


def time_call[T](function: Callable[[], T]) -> Timing[T]:
    """Time one call of `function`."""
    start_time = time.perf_counter()
    value = function()
    return Timing(value, time.perf_counter() - start_time)


def time_warm_calls[T](
    function: Callable[[], T], *, min_seconds: float = 2.0, min_call_count: int = 3
) -> Timing[T]:
    """Return the median time of `function`, after one call to warm up.

    It is timed at least `min_call_count` times, and for at least `min_seconds` in total.
    """
    function()
    durations: list[float] = []
    while len(durations) < min_call_count or sum(durations) < min_seconds:
        value, seconds = time_call(function)
        durations.append(seconds)
    return Timing(value, sorted(durations)[len(durations) // 2])


def build_python_path(*directories: Path) -> str:
    """Return a value of `PYTHONPATH` that has `directories` before the current entries."""
    entries = [*map(str, directories), os.environ.get("PYTHONPATH")]
    return os.pathsep.join(filter(None, entries))


def run_python(*arguments: object, working_directory: str | None = None, **environment: str) -> CompletedRun:
    """Run Python with `arguments` and the additional variables in `environment`. Exit if it fails."""
    command = [sys.executable, *map(str, arguments)]
    start_time = time.perf_counter()
    with subprocess.Popen(
        command, cwd=working_directory, env=os.environ | environment, stdout=subprocess.PIPE
    ) as process:
        assert process.stdout is not None
        stdout = process.stdout.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed with exit code {os.waitstatus_to_exitcode(status)}")
    return CompletedRun(stdout, time.perf_counter() - start_time, get_peak_megabytes(usage))


def get_peak_megabytes(usage: resource.struct_rusage) -> float:
    """Return the peak resident memory. macOS reports it in bytes, and Linux in KiB."""
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return usage.ru_maxrss * bytes_per_unit / 1e6


def format_number(value: float) -> str:
    """Format `value` with two significant digits and no exponent."""
    return np.format_float_positional(value, precision=2, fractional=False, trim="-")


def format_duration(seconds: float) -> str:
    """Format a duration in seconds, or in milliseconds if it is below 0.1 s."""
    if seconds < 0.1:
        return f"{format_number(1e3 * seconds)} ms"
    return f"{format_number(seconds)} s"


def print_row(*cells: object) -> None:
    """Print one row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_table(header: Collection[str], rows: Iterable[TableRow] = ()) -> None:
    """Print a Markdown table, each row as soon as `rows` yields it. `print_row` can append more rows."""
    print()
    print_row(*header)
    print_row(*["---"] * len(header))
    for row in rows:
        print_row(*row)
