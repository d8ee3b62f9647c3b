"""Solve the reference cases at default settings: `references.py cases` or `references.py recursive`."""

import sys
from functools import partial

import numpy as np
from common import format_duration, print_table, time_warm_calls

import hjb
from tests.support.cases import FILTER_CASES, create_observations, load_case

PAYOFF_FACTORIES = {"call": hjb.call, "exceeds": hjb.exceeds}


def measure_kappa_error(result, case):
    """Return the largest absolute error in κ over the reference points of `case`."""
    errors = []
    for answer in case["answers"]:
        means, variances, expected_kappa = np.array(answer["kappa"]).T
        errors.append(result.at(answer["t"]).kappa(means, variances) - expected_kappa)
    return np.abs(errors).max()


def iterate_filter_rows():
    for name in FILTER_CASES:
        model, penalty, case = load_case("filter", name)
        solve = partial(hjb.solve, model, penalty, create_observations(case))
        solve_with_bands = partial(solve, track={"signal": hjb.identity})
        result, kappa_seconds = time_warm_calls(solve, min_seconds=0.5, min_call_count=1)
        band_seconds = time_warm_calls(solve_with_bands, min_seconds=0.5, min_call_count=1).seconds
        yield (
            name,
            len(result.times),
            f"{result.cells}²",
            f"{result.error:.0e}",
            f"{measure_kappa_error(result, case) / penalty.k:.0e}",
            format_duration(kappa_seconds),
            format_duration(band_seconds),
            f"{band_seconds / kappa_seconds:.2f}",
        )


def format_estimate(estimate):
    return f"{estimate.value:.4f} ± {estimate.stderr:.4f}"


def iterate_recursive_rows():
    for name, create_payoff in PAYOFF_FACTORIES.items():
        model, penalty, case = load_case("recursive", name)
        phi = create_payoff(case["payoff"]["strike"])
        for method in ("grid", "quadratic"):
            compute_price = partial(
                hjb.recursive_expectation, model, penalty, phi, horizon=1.0, method=method
            )
            price, seconds = time_warm_calls(compute_price, min_seconds=0, min_call_count=1)
            yield (
                name,
                method,
                case["value"],
                format_estimate(price),
                format_estimate(price.replayed),
                f"{price.value / case['value'] - 1:+.2%}",
                format_duration(seconds),
            )


def main():
    match sys.argv[1:]:
        case ["cases"]:
            print_table(
                ("Case", "Times", "Cells", "Estimated error", "Error in κ / k", "κ", "κ and bands", "Ratio"),
                iterate_filter_rows(),
            )
        case ["recursive"]:
            print_table(
                ("Case", "Method", "Reference", "Value", "Replayed", "Error", "Time"),
                iterate_recursive_rows(),
            )
        case _:
            sys.exit("usage: references.py cases | recursive")


if __name__ == "__main__":
    main()
