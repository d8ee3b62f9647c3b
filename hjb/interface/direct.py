"""One bound, or κ, to high accuracy with no grid, by optimising the parameter paths from many starts."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hjb.data.observations import ScalarObservations
from hjb.data.times import convert_dates_to_years, snap_times
from hjb.expectations import bounds
from hjb.expectations.payoffs import Phi, identity
from hjb.interface.worst_case import Side, get_side_sign
from hjb.models.penalty import Penalty
from hjb.models.scalar import Model
from hjb.solvers.cutoff import retry_with_wider_cutoff
from hjb.solvers.problem import FilterProblem, Settings
from hjb.solvers.protocol import Capability
from hjb.solvers.registry import create_problem
from hjb.solvers.solution import Statistic, compute_statistics
from hjb.solvers.trajectory.solver import create_trajectory_family
from hjb.validation import validate_number, validate_numeric

_TOLERANCE = 6e-6  # of the optimiser, for the documented accuracy of about 1e-5


def direct_bound(
    model: Model,
    penalty: Penalty,
    data: ScalarObservations,
    time: float,
    phi: Phi = identity,
    side: Side = "upper",
) -> float:
    """Compute `upper(phi)` or `lower(phi)` at one time, to about 1e-5 of the band's width.

    The value is the best of the local optima from many starts, so the band can only err by being too narrow.
    A default cutoff is widened until the supremum does not reach it.

    Args:
        model: The reference model.
        penalty: The cost of every other model.
        data: `Samples` or an `ObservedPath`.
        time: A time or a date. One after the data gives a forecast.
        phi: A vectorised function of the signal.
        side: "upper" or "lower".

    Returns:
        The bound.

    Raises:
        ValueError: If an argument is invalid, or `time` is before the data.
        UnsupportedError: For a `VectorModel`, a `Chain` or a `ConstantCost`.
        CutoffError: If the supremum reaches every cutoff that is tried.
    """
    estimator = bounds.compute_upper if get_side_sign(side) > 0 else bounds.compute_lower
    problem = create_problem(model, penalty, data, Settings(), Capability.DIRECT_BOUND)
    time = _validate_time(data, time)

    def compute_bound(attempt: FilterProblem) -> float:
        family = create_trajectory_family(attempt, time, tolerance=_TOLERANCE, is_thorough=True)
        return compute_statistics(attempt, np.array([time]), family, [Statistic(estimator, phi)]).item()

    return retry_with_wider_cutoff(problem, compute_bound)


def direct_kappa(
    model: Model, penalty: Penalty, data: ScalarObservations, time: float, q: ArrayLike, R: ArrayLike
) -> Any:
    """Compute the least cost of a model whose filter is `N(q, R)` at one time, to about 1e-5 of `k`.

    The value is the best of the local optima from several starts. The cutoff does not limit it.

    Args:
        model: The reference model.
        penalty: The cost of every other model.
        data: `Samples` or an `ObservedPath`.
        time: A time or a date. One after the data gives a forecast.
        q: Means.
        R: Variances, which broadcast with `q`.

    Returns:
        κ, in the broadcast shape. It is infinite where no start reaches the state.

    Raises:
        ValueError: If an argument is invalid, or `time` is before the data.
        UnsupportedError: For a `VectorModel`, a `Chain` or a `ConstantCost`.
    """
    problem = create_problem(model, penalty, data, Settings(), Capability.DIRECT_BOUND)
    time = _validate_time(data, time)
    means, variances = np.broadcast_arrays(
        np.asarray(validate_numeric("q", q), float), np.asarray(validate_numeric("R", R), float)
    )
    # The optimiser's tolerance is relative to the cutoff, which here only sets that scale.
    problem = replace(problem, cutoff=min(problem.cutoff, penalty.k))
    family = create_trajectory_family(problem, time, tolerance=_TOLERANCE, is_thorough=True)
    costs = family.find_least_costs(means.ravel(), variances.ravel(), math.inf, _TOLERANCE)
    return costs.reshape(means.shape)[()]


def _validate_time(data: ScalarObservations, time: Any) -> float:
    time = validate_number("time", convert_dates_to_years(data, "time", time))
    return validate_number("time", snap_times(np.array([time]), data.t)[0], at_least=data.t[0])
