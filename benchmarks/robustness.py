"""Run the default solve on 200 random problems, and check a quarter of them with an independent optimiser."""

from enum import StrEnum
from functools import partial

import numpy as np
from common import format_duration, print_table, time_call

import hjb
from tests.support.random_problems import check_problem

PROBLEM_COUNT = 200
CHECK_STRIDE = 4
START_COUNT = 20


class Outcome(StrEnum):
    """How a solve ended. The values are the table's column labels."""

    GRID = "The grid converged"
    TRAJECTORY_REFINEMENT = "Trajectory refinement"
    LOCAL_OPTIMA = "Partly without a grid"
    CUTOFF_ERROR = "Infinite supremum"
    SOLVER_ERROR = "`SolverError`"


def classify_result(result):
    if result.local:
        return Outcome.LOCAL_OPTIMA
    if "trajectory refinement" in repr(result):
        return Outcome.TRAJECTORY_REFINEMENT
    return Outcome.GRID


def print_summary(solve_times, shortfalls):
    """Print the times, and how far the search widened the bands, as a fraction of their width."""
    print(f"\nA solve with both bands took {format_duration(np.median(solve_times))} at the median.")
    print(f"The slowest took {format_duration(max(solve_times))}.")
    matched_count = np.sum(shortfalls > -1e-2)
    exceeded_count = np.sum(shortfalls > 1e-3)
    print(f"Of {len(shortfalls)} bounds, the search came within 1e-2 of the width on {matched_count}.")
    print(f"It beat {exceeded_count} by over 1e-3, and its largest gain was {shortfalls.max():.0e}.")


def main():
    check_problem(0, start_count=0)  # compiles the kernels before any timing
    outcome_counts = dict.fromkeys(Outcome, 0)
    solve_times = []
    shortfalls = []
    for seed in range(PROBLEM_COUNT):
        try:
            (result, _), seconds = time_call(partial(check_problem, seed, start_count=0))
        except hjb.CutoffError:
            outcome_counts[Outcome.CUTOFF_ERROR] += 1
            continue
        except hjb.SolverError:
            outcome_counts[Outcome.SOLVER_ERROR] += 1
            continue
        solve_times.append(seconds)
        outcome_counts[classify_result(result)] += 1
        if seed % CHECK_STRIDE == 0:
            _, problem_shortfalls = check_problem(seed, START_COUNT)
            shortfalls.extend(problem_shortfalls)
    print_table(outcome_counts.keys(), [outcome_counts.values()])
    print_summary(solve_times, np.array(shortfalls))


if __name__ == "__main__":
    main()
