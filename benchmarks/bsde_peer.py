"""Time bsde, the plain algorithm and the deep BSDE solver deep-fbsde-nn to each problem's target error.

python benchmarks/bsde_peer.py PYTHON [--time-limit SECONDS] [--only allen_cahn ...]

PYTHON is an interpreter of version 3.12 or later that has PyTorch and deep-fbsde-nn. A solver that has not
reached the target within the time limit is stopped, and its ratio is a lower bound. This takes under five
minutes.
"""

import argparse
import itertools
import json
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from bsde_tables import (
    CASES,
    DIVERGED_LABEL,
    MISSED_TARGET_SUFFIX,
    PLAIN_SETTINGS,
    BenchmarkCase,
    run_trial,
    warm_up_solver,
)
from common import format_number, print_row, print_table

import bsde

# The name in bsde_tables.py of each problem in bsde_deep.py.
CASE_NAMES = {"allen_cahn": "allen_cahn 100", "hjb": "hjb", "maxquad": "maxquad"}
SEED_COUNT = 3
BSDE_SETTINGS = {"grid": "graded", "regressor": None}
TIME_GROWTH_PER_LEVEL = 2.5  # the predicted ratio of the times of successive refinement levels


class Measurement(NamedTuple):
    """The error in Y₀, which is infinite if every run diverged, and the time to reach it."""

    error: float
    seconds: float


def refine_to_target(case: BenchmarkCase, time_limit: float, settings: dict[str, Any]) -> Measurement:
    """Return the first refinement level that meets the target error, or the last within `time_limit`.

    Each level has twice the paths and √2 times the steps of the previous one. The error is the larger of
    the root mean square error over the seeds and the mean standard error.
    """
    total_seconds = 0.0
    measurement = Measurement(error=np.inf, seconds=0.0)
    for level in itertools.count():
        step_count = 2 * round(2 * 2 ** (level / 2))
        path_count = 500 * 2**level
        start_time = time.perf_counter()
        with suppress(bsde.ConvergenceError):  # a coarse level may be unstable
            trial = run_trial(case.benchmark, SEED_COUNT, steps=step_count, paths=path_count, **settings)
            rms_error = np.sqrt(np.mean(trial.errors**2))
            measurement = Measurement(float(np.fmax(rms_error, trial.mean_stderr)), trial.seconds_per_solve)
        level_seconds = time.perf_counter() - start_time
        total_seconds += level_seconds
        predicted_total_seconds = total_seconds + TIME_GROWTH_PER_LEVEL * level_seconds
        if measurement.error <= case.target_error or predicted_total_seconds > time_limit:
            break
    return measurement


def run_deep_solver(python: str, problem_name: str, case: BenchmarkCase, time_limit: float) -> Measurement:
    """Return the first sample after which Y₀ stays within the target error, or else the last sample.

    Y₀ is averaged over the last quarter of the training up to each sample, to remove the optimiser's noise.
    """
    command = [python, str(Path(__file__).with_name("bsde_deep.py")), problem_name, str(time_limit)]
    history = json.loads(subprocess.check_output(command).splitlines()[-1])
    elapsed_seconds, y0_values = np.array(history).T
    averages = np.array([y0_values[3 * index // 4 : index + 1].mean() for index in range(len(y0_values))])
    errors = np.abs(averages - case.benchmark.y0)
    last_miss_index = np.flatnonzero(errors > case.target_error).max(initial=-1)
    index = min(last_miss_index + 1, len(errors) - 1)
    return Measurement(float(errors[index]), elapsed_seconds[index])


def format_measurement(measurement: Measurement, target_error: float) -> str:
    if measurement.error == np.inf:
        return DIVERGED_LABEL
    suffix = MISSED_TARGET_SUFFIX if measurement.error > target_error else ""
    return f"{format_number(measurement.error)}, {measurement.seconds:.2f} s{suffix}"


def format_time_ratio(peer: Measurement, own: Measurement, target_error: float) -> str:
    """Format the time of `peer` divided by that of `own`. It is a lower bound if `peer` missed the target."""
    if own.error > target_error or peer.error == np.inf:
        return "none"
    prefix = "over " if peer.error > target_error else ""
    return prefix + format_number(peer.seconds / own.seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("python")
    parser.add_argument("--time-limit", type=float, default=45, help="seconds of training on each problem")
    parser.add_argument("--only", nargs="+", choices=CASE_NAMES, default=list(CASE_NAMES))
    options = parser.parse_args()
    cases_by_name = {case.name: case for case in CASES}
    warm_up_solver()

    print_table(("Problem", "Target", "bsde", "Plain", "Its ratio", "deep-fbsde-nn", "Its ratio"))
    for problem_name in options.only:
        case = cases_by_name[CASE_NAMES[problem_name]]
        own = refine_to_target(case, options.time_limit / 2, BSDE_SETTINGS)
        plain = refine_to_target(case, options.time_limit / 2, PLAIN_SETTINGS)
        deep = run_deep_solver(options.python, problem_name, case, options.time_limit)
        print_row(
            case.name,
            format_number(case.target_error),
            format_measurement(own, case.target_error),
            format_measurement(plain, case.target_error),
            format_time_ratio(plain, own, case.target_error),
            format_measurement(deep, case.target_error),
            format_time_ratio(deep, own, case.target_error),
        )


if __name__ == "__main__":
    main()
