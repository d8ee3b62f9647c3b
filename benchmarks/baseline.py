"""Compare the default solve with both bands against commit 67e20d0: `baseline.py [SERIES_DIRECTORY]`.

Each version runs in its own worker process, and the two alternate, so that drift in the machine's speed
affects both equally. The real series come from SERIES_DIRECTORY, by default the tests' reference series.

Both workers run this script, so it and its imports may use only names that both versions of `hjb` have.
"""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from common import (
    REPOSITORY_ROOT,
    build_python_path,
    format_duration,
    format_number,
    print_table,
    time_call,
)

import hjb
from tests.support.cases import (
    FILTER_CASES,
    REFERENCE_DIRECTORY,
    create_observations,
    measure_band_errors,
    read_case,
)

BASELINE_COMMIT = "67e20d0"
REPEAT_COUNT = 3
SLOW_REPEAT_COUNT = 2  # for a case that takes over SLOW_SECONDS
SLOW_SECONDS = 5
NILE_OBSERVATION_COUNT = 100


def solve_with_bands(model, penalty, data):
    result = hjb.solve(model, penalty, data)
    return result.lower(), result.upper()


def serve_requests(source_directory):
    """Print the time of each case whose path arrives on standard input."""
    if not Path(hjb.__file__).parents[1].samefile(source_directory):
        sys.exit(f"the worker imported {hjb.__file__}, but expected the package in {source_directory}")
    for line in sys.stdin:
        model, penalty, case = read_case(Path(line.strip()))
        timing = time_call(partial(solve_with_bands, model, penalty, create_observations(case)))
        print(timing.seconds, flush=True)


def start_worker(source_directory):
    """Start a process that imports `hjb` from `source_directory`, and `tests` from the repository."""
    return subprocess.Popen(
        [sys.executable, __file__, "--serve", source_directory],
        env=os.environ | {"PYTHONPATH": build_python_path(source_directory, REPOSITORY_ROOT)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def request_time(worker, path):
    print(path, file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def time_case(path, *workers):
    """Return each worker's minimum time for the case at `path`, which excludes a first run that compiles."""
    times_by_repeat: list[list[float]] = []
    for repeat_count in range(1, REPEAT_COUNT + 1):
        times = [request_time(worker, path) for worker in workers]
        times_by_repeat.append(times)
        if repeat_count >= SLOW_REPEAT_COUNT and max(times) > SLOW_SECONDS:
            break
    return np.min(times_by_repeat, axis=0)


def iterate_filter_rows(baseline_worker, current_worker):
    for name in FILTER_CASES:
        path = REFERENCE_DIRECTORY / "filter" / f"{name}.json"
        baseline_seconds, current_seconds = time_case(path, baseline_worker, current_worker)
        speedup = baseline_seconds / current_seconds
        yield name, format_duration(baseline_seconds), format_duration(current_seconds), f"{speedup:.2f}"


def iterate_series_rows(series_directory, baseline_worker, current_worker):
    """Yield the errors and time of each series. Its speed-up is per observation, over the baseline's Nile."""
    nile_path = REFERENCE_DIRECTORY / "series" / "nile.json"
    nile_seconds, _ = time_case(nile_path, baseline_worker, current_worker)
    yield f"nile at {BASELINE_COMMIT}", NILE_OBSERVATION_COUNT, "", "", "", format_duration(nile_seconds), 1
    for path in sorted(series_directory.glob("*.json")):
        model, penalty, case = read_case(path)
        data = create_observations(case)
        grid_result = hjb.solve(model, penalty, data, method="grid")
        direct_result = hjb.solve(model, penalty, data, method="direct")
        (seconds,) = time_case(path, current_worker)
        speedup = (nile_seconds / NILE_OBSERVATION_COUNT) / (seconds / len(data.t))
        yield (
            path.stem,
            len(data.t),
            f"{grid_result.error:.0e}",
            f"{np.abs(measure_band_errors(grid_result, case)).max():.0e}",
            f"{np.abs(measure_band_errors(direct_result, case)).max():.0e}",
            format_duration(seconds),
            format_number(speedup),
        )


def extract_baseline(output_directory):
    """Write both packages, as they were at `BASELINE_COMMIT`, to `output_directory`."""
    command = ["git", "archive", BASELINE_COMMIT, "hjb", "bsde"]
    content = subprocess.check_output(command, cwd=REPOSITORY_ROOT)
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        archive.extractall(output_directory, filter="data")


def print_comparison(series_directory):
    with tempfile.TemporaryDirectory() as baseline_directory:
        extract_baseline(baseline_directory)
        with (
            start_worker(Path(baseline_directory)) as baseline_worker,
            start_worker(REPOSITORY_ROOT) as current_worker,
        ):
            print_table(
                ("Case", BASELINE_COMMIT, "Now", "Ratio"),
                iterate_filter_rows(baseline_worker, current_worker),
            )
            print_table(
                ("Series", "Observations", "`result.error`", "Error", "Error, direct", "Time", "Speed-up"),
                iterate_series_rows(series_directory, baseline_worker, current_worker),
            )


def main():
    match sys.argv[1:]:
        case ["--serve", source_directory]:
            serve_requests(source_directory)
        case [series_directory]:
            print_comparison(Path(series_directory))
        case []:
            print_comparison(REFERENCE_DIRECTORY / "series")
        case _:
            sys.exit("usage: baseline.py [SERIES_DIRECTORY]")


if __name__ == "__main__":
    main()
