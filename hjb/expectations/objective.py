"""The objective that every solver maximises: `weight · E[φ − origin] − ρ(κ)`, subject to `κ ≤ limit`.

`ρ(κ) = (κ/k)^exponent` is the aversion penalty. With an infinite exponent it is the constraint `κ ≤ k`,
which `limit` enforces. A "normalised" cost is κ divided by the cutoff.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from hjb.expectations.gaussian_moments import PiecewisePolynomial, compute_gaussian_moments
from hjb.numerics.jit import inlined, uncounted
from hjb.typing import Array

_MAX_MULTIPLIED_EXPONENT = 8  # up to which repeated multiplication is several times faster than `pow`

# A request for one supremum: the index of a time in the family, and the numeric fields of an `Objective`.
# `k` and `limit` are normalised.
QUERY = np.dtype(
    [
        ("time_index", "i8"),
        ("weight", "f8"),
        ("origin", "f8"),
        ("k", "f8"),
        ("exponent", "f8"),
        ("limit", "f8"),
    ]
)
# The supremum of a query, and a description of its maximiser.
ANSWER = np.dtype(
    [
        ("value", "f8"),
        ("normalized_cost", "f8"),
        ("mean", "f8"),  # of the signal
        ("variance", "f8"),
        ("expectation", "f8"),  # E[φ − origin], even if the objective is squared
    ]
)


class Aversion(NamedTuple):
    """The aversion penalty `ρ(κ) = (κ/k)^exponent`."""

    k: float
    exponent: float

    @property
    def is_constraint(self) -> bool:
        """Whether the exponent is infinite, so that ρ is zero up to `k` and infinite beyond."""
        return math.isinf(self.exponent)

    def get_max_cost(self, cutoff: float) -> float:
        """Return the largest κ over which a supremum ranges."""
        return min(self.k, cutoff) if self.is_constraint else cutoff

    def evaluate_penalty(self, cost: Any) -> Any:
        """Return ρ at a cost, or an array of costs, between zero and `get_max_cost`."""
        return 0.0 if self.is_constraint else (cost / self.k) ** self.exponent


class Objective(NamedTuple):
    """`weight · E[φ − origin] − (cost/k)^exponent`, to be maximised subject to `cost ≤ limit`.

    `k`, `limit` and the cost share one unit. If `squared`, the expectation is that of `(φ − origin)²`.
    """

    weight: float = 1.0
    origin: float = 0.0
    k: float = 1.0
    exponent: float = math.inf
    limit: float = 1.0
    squared: bool = False


def build_queries(
    cutoff: float,
    aversion: Aversion,
    time_indices: Array,
    weight: Array | float,
    origin: Array | float = 0.0,
    limit: Array | float = math.inf,
) -> Array:
    """Return a `QUERY` for each of `time_indices`. The argument `limit` is not normalised."""
    queries = np.empty(len(time_indices), QUERY)
    queries["time_index"] = time_indices
    queries["weight"] = weight
    queries["origin"] = origin
    queries["k"] = aversion.k / cutoff
    queries["exponent"] = aversion.exponent
    queries["limit"] = np.minimum(limit, aversion.get_max_cost(cutoff)) / cutoff
    return queries


@inlined
def load_objective(query: Any, squared: bool) -> Objective:
    """Return the objective of one `QUERY` record."""
    return Objective(query["weight"], query["origin"], query["k"], query["exponent"], query["limit"], squared)


@inlined
def evaluate_aversion_penalty(cost: float, k: float, exponent: float) -> float:
    """Return `(cost/k)^exponent`. It is zero if `cost` is not positive or `exponent` is infinite."""
    ratio = cost / k
    if exponent == math.inf or ratio <= 0:
        return 0.0
    if exponent > _MAX_MULTIPLIED_EXPONENT or exponent != int(exponent):
        return ratio**exponent
    power = ratio
    for _ in range(1, int(exponent)):
        power *= ratio
    return power


@inlined
def differentiate_aversion_penalty(cost: float, k: float, exponent: float) -> tuple[float, float, float]:
    """Return the aversion penalty, and its first and second derivatives in `cost`."""
    penalty = evaluate_aversion_penalty(cost, k, exponent)
    if not penalty > 0:
        return penalty, 0.0, 0.0
    return penalty, exponent * penalty / cost, exponent * (exponent - 1) * penalty / (cost * cost)


@uncounted
def evaluate_weighted_moment(
    objective: Objective, polynomial: PiecewisePolynomial, mean: float, deviation: float
) -> float:
    """Return the objective without its aversion penalty, for φ = `polynomial` and `N(mean, deviation²)`."""
    first_moment, second_moment = compute_gaussian_moments(polynomial, mean, deviation, objective.origin)
    return objective.weight * (second_moment if objective.squared else first_moment)


@uncounted
def evaluate_objective(
    objective: Objective, polynomial: PiecewisePolynomial, mean: float, deviation: float, cost: float
) -> float:
    """Return the objective for φ = `polynomial` and `N(mean, deviation²)`. The caller enforces the limit."""
    moment = evaluate_weighted_moment(objective, polynomial, mean, deviation)
    return moment - evaluate_aversion_penalty(cost, objective.k, objective.exponent)
