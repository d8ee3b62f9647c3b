"""Print the BSDE tables of docs/validation.md: Teng's published results, the plain algorithm and the default.

python benchmarks/bsde_tables.py [--seeds N] [--all] [--only rates oscillating ...]
"""

import argparse
import os
import time
from typing import Any, NamedTuple

import numpy as np
from common import TableRow, format_number, print_row, print_table

import bsde
from bsde import problems
from bsde.problems import Benchmark

PLAIN_SETTINGS: dict[str, Any] = {"method": bsde.PLAIN, "theta": (0.5, 0.5, 0.5)}
PLAIN_SIZE = {"steps": 10, "paths": 1000}
MAX_PLAIN_DIMENSION = 100  # the plain algorithm fits one model per dimension
FAST_SETTINGS = {"steps": 48, "paths": 2000, "regressor": None}
FAST_SEED_FACTOR = 4  # the fast settings run on this many times more seeds

DIVERGED_LABEL = "diverges"
SKIPPED_LABEL = "not run"
MISSED_TARGET_SUFFIX = " (missed)"


class PublishedResult(NamedTuple):
    """The entry with the smallest error in Teng's tables, measured against his own reference value."""

    error: float
    standard_deviation: float
    seconds: float


class BenchmarkCase(NamedTuple):
    """A problem, and the tables in which it appears."""

    name: str
    benchmark: Benchmark
    target_error: float
    published: PublishedResult | None = None
    has_fast_run: bool = False
    is_optional: bool = False  # it runs only with --all

    @property
    def group_name(self) -> str:
        """The name without its dimension or parameter, as `--only` takes it."""
        return self.name.split()[0]


# The published results, by dimension.
ALLEN_CAHN_RESULTS = {
    10: PublishedResult(0.00175, 0.00233, 0.33),
    50: PublishedResult(0.00076, 0.00076, 1.18),
    100: PublishedResult(0.00098, 0.00113, 2.21),
    200: PublishedResult(0.00074, 0.00097, 4.31),
    300: PublishedResult(0.00075, 0.00044, 6.74),
    500: PublishedResult(0.00071, 0.00034, 11.79),
    1000: PublishedResult(0.00051, 0.00103, 25.33),
    5000: PublishedResult(0.00162, 0.00086, 69.51),
    10000: PublishedResult(0.00037, 0.00017, 670.24),
}
OSCILLATING_RESULTS = {
    1: PublishedResult(0.00087, 0.00128, 24.77),
    2: PublishedResult(0.00177, 0.00252, 61.56),
    5: PublishedResult(0.00398, 0.00489, 70.96),
    8: PublishedResult(0.01047, 0.00931, 5.47),
    10: PublishedResult(0.02435, 0.03030, 14.19),
    20: PublishedResult(0.02838, 0.03492, 32.55),
    50: PublishedResult(0.00667, 0.00778, 1805.75),
}
DEFAULT_ALLEN_CAHN_DIMENSIONS = (10, 100, 1000, 10000)
CASES = [
    BenchmarkCase(
        "rates", problems.rates(), 0.015, PublishedResult(0.04096, 0.05090, 519.47), has_fast_run=True
    ),
    *(
        BenchmarkCase(
            f"allen_cahn {dimension}",
            problems.allen_cahn(dimension),
            2e-4,
            published,
            has_fast_run=dimension == 100,
            is_optional=dimension not in DEFAULT_ALLEN_CAHN_DIMENSIONS,
        )
        for dimension, published in ALLEN_CAHN_RESULTS.items()
    ),
    BenchmarkCase(
        "burgers 0", problems.burgers(0), 0.003, PublishedResult(0.00712, 0.00010, 43.55), has_fast_run=True
    ),
    *(
        BenchmarkCase(
            f"oscillating {dimension}", problems.oscillating(dimension), published.error / 2, published
        )
        for dimension, published in OSCILLATING_RESULTS.items()
    ),
    BenchmarkCase("burgers 1.5", problems.burgers(1.5), 0.003),
    BenchmarkCase("hjb", problems.hjb(), 0.003),
    BenchmarkCase("correlated", problems.correlated(), 0.005),
    BenchmarkCase("bergman", problems.bergman(), 0.003),
    BenchmarkCase("rotating", problems.rotating(), 0.005),
    BenchmarkCase("vector", problems.vector(), 0.005),
    BenchmarkCase("maxquad", problems.maxquad(), 0.01),
]


class Trial(NamedTuple):
    """The solves over several seeds. For a vector Y, a statistic is its maximum over components."""

    errors: np.ndarray  # of Y₀, by seed and component
    stderrs: np.ndarray  # by seed and component
    z_error: float | None  # the largest relative error in ‖Z₀‖, if that is known
    seconds_per_solve: float

    @property
    def mean_absolute_error(self) -> float:
        return np.abs(self.errors).mean(axis=0).max()

    @property
    def mean_stderr(self) -> float:
        return self.stderrs.mean(axis=0).max()

    @property
    def standard_deviation(self) -> float:
        if len(self.errors) == 1:
            return np.nan
        return self.errors.std(axis=0, ddof=1).max()


def run_trial(benchmark: Benchmark, seed_count: int, **settings: Any) -> Trial:
    """Solve `benchmark` with each of `seed_count` seeds. `settings` are passed to `bsde.solve`."""
    y0_values = []
    stderrs = []
    z0_norms = []
    start_time = time.perf_counter()
    for seed in range(seed_count):
        solution = bsde.solve(benchmark.problem, seed=seed, **settings)
        y0_values.append(solution.y0)
        stderrs.append(solution.stderr)
        z0_norms.append(np.linalg.norm(solution.z0))
    seconds_per_solve = (time.perf_counter() - start_time) / seed_count
    z_error = None
    if benchmark.z0_norm is not None:
        z_error = np.abs(np.array(z0_norms) / benchmark.z0_norm - 1).max()
    return Trial(
        errors=np.array(y0_values).reshape(seed_count, -1) - benchmark.y0,
        stderrs=np.array(stderrs).reshape(seed_count, -1),
        z_error=z_error,
        seconds_per_solve=seconds_per_solve,
    )


def warm_up_solver() -> None:
    """Run a tiny solve, so that no measured time includes the import of XGBoost."""
    bsde.solve(problems.bergman().problem, steps=2, paths=200)


def format_statistics(error: float, standard_deviation: float, seconds: float) -> str:
    return f"{format_number(error)} ({format_number(standard_deviation)}), {seconds:.1f} s"


def format_trial(trial: Trial) -> str:
    return format_statistics(trial.mean_absolute_error, trial.standard_deviation, trial.seconds_per_solve)


def measure_plain_algorithm(benchmark: Benchmark, seed_count: int) -> str:
    """Return the table cell of the plain algorithm."""
    forward = benchmark.problem.forward
    assert isinstance(forward, bsde.Brownian | bsde.GeometricBrownian)
    if len(forward.x0) > MAX_PLAIN_DIMENSION:
        return SKIPPED_LABEL
    try:
        return format_trial(run_trial(benchmark, seed_count, **PLAIN_SETTINGS, **PLAIN_SIZE))
    except bsde.ConvergenceError:
        return DIVERGED_LABEL


def measure_default_settings(case: BenchmarkCase, seed_count: int) -> TableRow:
    """Return the table cells of the default settings."""
    trial = run_trial(case.benchmark, seed_count)
    target = format_number(case.target_error)
    is_target_met = trial.mean_absolute_error <= case.target_error
    if not is_target_met:
        target += MISSED_TARGET_SUFFIX
    z_error = "" if trial.z_error is None else f"{trial.z_error:.1%}"
    return format_trial(trial), format_number(trial.mean_stderr), target, z_error


def print_tables(cases: list[BenchmarkCase], seed_count: int) -> None:
    default_columns = ("Default", "Its `stderr`", "Target", "Worst error in ‖Z₀‖")
    print_table(("Problem", "Published", "Plain", *default_columns))
    for case in cases:
        if case.published:
            print_row(
                case.name,
                format_statistics(*case.published),
                measure_plain_algorithm(case.benchmark, seed_count),
                *measure_default_settings(case, seed_count),
            )

    print_table(("Problem", *default_columns))
    for case in cases:
        if not case.published:
            print_row(case.name, *measure_default_settings(case, seed_count))

    fast_seed_count = FAST_SEED_FACTOR * seed_count
    print_table(("Problem", "Published", f"Fast, over {fast_seed_count} seeds"))
    for case in cases:
        if case.has_fast_run and case.published:
            trial = run_trial(case.benchmark, fast_seed_count, **FAST_SETTINGS)
            print_row(case.name, format_statistics(*case.published), format_trial(trial))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--all", action="store_true", help="Allen–Cahn in every published dimension")
    parser.add_argument("--only", nargs="+", choices=sorted({case.group_name for case in CASES}))
    options = parser.parse_args()
    cases = [case for case in CASES if options.all or not case.is_optional]
    if options.only:
        cases = [case for case in cases if case.group_name in options.only]
    warm_up_solver()
    print(f"Seeds: {options.seeds}. Cores: {os.process_cpu_count()}.")
    print_tables(cases, options.seeds)


if __name__ == "__main__":
    main()
