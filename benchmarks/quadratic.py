"""Compare the quadratic method with the grid method, as the weights of the penalty increase."""

from functools import partial
from typing import NamedTuple

import numpy as np
from common import print_table, time_warm_calls

import hjb
from tests.support.cases import create_observations, load_case

MODEL, _, CASE = load_case("filter", "standard")
DATA = create_observations(CASE)
WEIGHT_FACTORS = (1, 10, 100, 1000, 10_000)
HEADER = (
    "n",
    "Largest error in the band",
    "Times faster",
    "Error in a call's recursive value",
    "Times faster",
)


class MethodMeasurement(NamedTuple):
    """The results and times of one method."""

    band: np.ndarray  # (lower or upper, time)
    solve_seconds: float
    price: float
    price_seconds: float


def measure_method(penalty, method):
    solve = partial(hjb.solve, MODEL, penalty, DATA, method=method)
    compute_price = partial(hjb.recursive_expectation, MODEL, penalty, hjb.call(0), method=method)
    result, solve_seconds = time_warm_calls(solve, min_seconds=0.3)
    price, price_seconds = time_warm_calls(compute_price, min_seconds=0, min_call_count=1)
    band = np.array([result.lower(), result.upper()])
    return MethodMeasurement(band, solve_seconds, price.value, price_seconds)


def iterate_rows():
    for factor in WEIGHT_FACTORS:
        penalty = hjb.Penalty(hjb.QuadraticCost(5 * factor, 10 * factor), hjb.SamplePrior(30 * factor))
        grid = measure_method(penalty, "grid")
        quadratic = measure_method(penalty, "quadratic")
        band_error = (np.abs(quadratic.band - grid.band) / np.ptp(grid.band, axis=0)).max()
        yield (
            f"{factor:,}",
            f"{band_error:.2%}",
            f"{grid.solve_seconds / quadratic.solve_seconds:.0f}",
            f"{quadratic.price / grid.price - 1:+.2%}",
            f"{grid.price_seconds / quadratic.price_seconds:.1f}",
        )


if __name__ == "__main__":
    print_table(HEADER, iterate_rows())
