"""Upper and lower expectations, the minimax estimate and the driver, over any `Family`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hjb.errors import SolverError
from hjb.expectations.family import Family
from hjb.expectations.objective import Aversion, build_queries
from hjb.expectations.payoffs import Phi, identity
from hjb.typing import Array

_CUTOFF_TOLERANCE = 1e-4  # a maximiser whose normalised cost is this close to 1 lies on the cutoff
_MAX_MINIMAX_ITERATIONS = 60
_MINIMAX_TOLERANCE = 1e-5  # relative to the largest |E φ − ξ| of a maximiser so far
_ABOVE, _BELOW = range(2)  # where a maximiser's E φ lies, relative to the ξ that it was found for


class Bound(NamedTuple):
    """A value at each time, and whether it would change if the cutoff were larger."""

    value: Array
    is_truncated: Array


type Estimator = Callable[[Phi, Family, Aversion], Bound]


def detect_truncation(answers: Array, cutoff: float, aversion: Aversion) -> Array:
    """Return whether the cutoff limits each `ANSWER`."""
    if aversion.is_constraint:
        return np.full(len(answers), aversion.k > cutoff)
    return answers["normalized_cost"] >= 1 - _CUTOFF_TOLERANCE


def compute_upper(phi: Phi, family: Family, aversion: Aversion, sign: float = 1.0) -> Bound:
    """Return `sup {E φ − ρ(κ)}` at each time, or with `sign = −1` the lower expectation."""
    queries = build_queries(family.cutoff, aversion, np.arange(len(family.mean)), sign)
    answers = family.build_functional(phi).find_suprema(queries)
    return Bound(sign * answers["value"], detect_truncation(answers, family.cutoff, aversion))


def compute_lower(phi: Phi, family: Family, aversion: Aversion) -> Bound:
    """Return `inf {E φ + ρ(κ)}` at each time."""
    return compute_upper(phi, family, aversion, sign=-1.0)


def compute_classical(phi: Phi, family: Family, aversion: Aversion) -> Bound:
    """Return `E φ` under the reference filter at each time. It does not depend on `aversion`."""
    values = family.build_functional(phi).compute_classical_expectation()
    return Bound(values, np.zeros(len(values), dtype=bool))


def compute_legendre_transform(family: Family, slopes: Array, aversion: Aversion) -> Bound:
    """Return `sup {slope · (q − q*) − ρ(κ)}` for each of `slopes`, at the family's first time."""
    time_indices = np.zeros(len(slopes), dtype=int)
    queries = build_queries(family.cutoff, aversion, time_indices, weight=slopes, origin=family.mean[0])
    answers = family.build_functional(identity).find_suprema(queries)
    return Bound(answers["value"], detect_truncation(answers, family.cutoff, aversion))


def compute_minimax(phi: Phi, family: Family, aversion: Aversion) -> Bound:
    """Return the ξ that minimises the convex function `upper((φ − ξ)²)`, at each time.

    This is a cutting-plane method with parabolas for planes. The maximiser for one ξ gives the lower bound
    `(ξ − E φ)² + Var φ − ρ(κ)`. The method keeps the latest such parabola whose vertex lay above its ξ, and
    the latest whose vertex lay below. The next ξ minimises the larger of the two, so it finds a kink exactly.
    """
    functional = family.build_functional(phi, squared=True)
    time_count = len(family.mean)
    estimate = functional.compute_classical_expectation()
    is_truncated = np.zeros(time_count, dtype=bool)
    tolerances = np.zeros(time_count)
    active = np.arange(time_count)

    # The two parabolas, by side and time, and the ξ for which each was found.
    origins = np.array([[-np.inf], [np.inf]]).repeat(time_count, axis=1)
    vertices = np.full((2, time_count), np.nan)
    minima = np.zeros((2, time_count))
    is_parabola_truncated = np.zeros((2, time_count), dtype=bool)

    for _ in range(_MAX_MINIMAX_ITERATIONS):
        queries = build_queries(family.cutoff, aversion, active, weight=1.0, origin=estimate[active])
        answers = functional.find_suprema(queries)
        bias = answers["expectation"]
        sides = np.where(bias < 0, _BELOW, _ABOVE)
        origins[sides, active] = estimate[active]
        vertices[sides, active] = estimate[active] + bias
        minima[sides, active] = answers["value"] - bias**2
        is_parabola_truncated[sides, active] = detect_truncation(answers, family.cutoff, aversion)
        tolerances[active] = np.maximum(tolerances[active], _MINIMAX_TOLERANCE * np.abs(bias))

        above, below = vertices[:, active]
        height_difference = minima[_ABOVE, active] - minima[_BELOW, active]
        with np.errstate(invalid="ignore", divide="ignore"):
            intersection = (above + below) / 2 + height_difference / (2 * (above - below))
        lower = np.fmax(origins[_ABOVE, active], below)
        upper = np.fmin(origins[_BELOW, active], above)
        proposal = np.where(
            np.isnan(intersection), vertices[sides, active], np.clip(intersection, lower, upper)
        )
        is_truncated[active] = np.where(
            proposal == intersection,
            is_parabola_truncated[:, active].any(axis=0),
            is_parabola_truncated[sides, active],
        )
        has_moved = np.abs(proposal - estimate[active]) > tolerances[active]
        estimate[active] = proposal
        active = active[has_moved]
        if not len(active):
            return Bound(estimate, is_truncated)
    raise SolverError(
        f"the minimax estimate did not converge in {_MAX_MINIMAX_ITERATIONS} iterations: "
        "solve again with a smaller tolerance"
    )
