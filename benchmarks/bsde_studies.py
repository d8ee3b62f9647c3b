"""Print two studies of docs/validation.md: an ablation of the method, and the coverage of its standard error.

python benchmarks bsde-ablation bsde-coverage
"""

import argparse
from concurrent.futures import Executor, ProcessPoolExecutor
from typing import Any

import numpy as np
from bsde_tables import DIVERGED_LABEL, SKIPPED_LABEL, run_trial
from common import TableRow, format_number, print_row, print_table

import bsde
from bsde import Method, problems
from bsde.problems import Benchmark
from tests.support.bsde_coverage_cases import COVERAGE_CASES

ABLATION_SEED_COUNT = 4
ABLATION_SETTINGS = {"steps": 24, "paths": 3000, "grid": "graded"}
ABLATION_VARIANTS: dict[str, dict[str, Any]] = {
    "Everything": {},
    "No trees": {"regressor": None},
    "No base margin (trees alone)": {"method": Method(base_margin=False)},
    "No learned features": {"method": Method(features=False)},
    "No curvature": {"method": Method(curvature=False)},
    "No truncation": {"method": Method(truncation=False)},
    "No importance sampling": {"method": Method(steering=False)},
    "No correction": {"method": Method(correction=False)},
}
# A variant and a problem. This pair would fit one model for each of 100 coordinates.
SKIPPED_ABLATION = ("No learned features", "hjb")

COVERAGE_SEED_COUNT = 100
COVERAGE_SETTINGS: dict[str, Any] = {"steps": 16, "paths": 2000, "grid": "graded", "regressor": None}
COVERAGE_HEADER = (
    "Problem",
    "Y₀",
    "Median `stderr`",
    "Within 2 `stderr`",
    "Largest error in `stderr`s",
    "Mean error in `stderr`s",
)


def measure_variant(benchmark: Benchmark, settings: dict[str, Any]) -> str:
    """Return a table cell with the mean absolute error, and the mean `stderr` if the variant has one."""
    try:
        trial = run_trial(benchmark, ABLATION_SEED_COUNT, **ABLATION_SETTINGS, **settings)
    except bsde.ConvergenceError:
        return DIVERGED_LABEL
    error = format_number(trial.mean_absolute_error)
    if np.isnan(trial.mean_stderr):
        return error
    return f"{error} ({format_number(trial.mean_stderr)})"


def print_ablation_table() -> None:
    benchmarks = {
        "bergman": problems.bergman(),
        "oscillating 10": problems.oscillating(10),
        "rotating": problems.rotating(),
        "maxquad": problems.maxquad(),
        "hjb": problems.hjb(),
    }
    print_table(("", *benchmarks))
    for variant, settings in ABLATION_VARIANTS.items():
        cells = [
            SKIPPED_LABEL if (variant, name) == SKIPPED_ABLATION else measure_variant(benchmark, settings)
            for name, benchmark in benchmarks.items()
        ]
        print_row(variant, *cells)


def measure_coverage(benchmark: Benchmark, executor: Executor) -> TableRow:
    """Return the table cells that compare the errors in Y₀ with their standard errors."""
    runs = bsde.repeat(benchmark.problem, range(COVERAGE_SEED_COUNT), executor=executor, **COVERAGE_SETTINGS)
    errors, stderrs = np.transpose([(run.y0 - benchmark.y0, run.stderr) for run in runs])
    z_scores = errors / stderrs
    return (
        f"{benchmark.y0:.5g}",
        format_number(np.median(stderrs)),
        f"{np.mean(np.abs(z_scores) <= 2):.0%}",
        f"{np.abs(z_scores).max():.1f}",
        f"{z_scores.mean():+.1f}",
    )


def print_coverage_table() -> None:
    print_table(COVERAGE_HEADER)
    with ProcessPoolExecutor() as executor:
        for name, create_benchmark in COVERAGE_CASES.items():
            print_row(name.replace("_", " "), *measure_coverage(create_benchmark(), executor))


def main() -> None:
    studies = {"ablation": print_ablation_table, "coverage": print_coverage_table}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=studies)
    print_study = studies[parser.parse_args().study]
    print_study()


if __name__ == "__main__":
    main()
