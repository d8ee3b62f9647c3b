"""Richardson extrapolation in time, with an order that is estimated from three grids."""

from typing import NamedTuple

import numpy as np

from bsde.typing import Array

MIN_ORDER = 0.5  # the order of convergence with a discontinuous obstacle
ORDER_TOLERANCE = 0.35  # terms of higher order move an estimate of the order by up to this much
# The relative error of the bias at an order of 1 or less, where the next term is nearly as large.
LOW_ORDER_RELATIVE_ERROR = 0.15
SIGNIFICANCE_THRESHOLD = 4  # in standard errors


class Extrapolation(NamedTuple):
    """The order in time (m,), and the standard error of the extrapolation relative to the bias (m,)."""

    order: Array
    relative_error: Array


def compute_pair_factors(times: Array, order: Array) -> Array:
    """Return for each pair of steps (m, J) the ratio of its error to its difference from one double step.

    The error of a step grows as its length to the power `order` + 1, so two equal steps have the usual factor
    1 / (2^order − 1). An odd last step has no difference, so the last pair's factor includes its error.
    """
    lengths = np.diff(times) / times[-1]
    pair_starts = np.arange(0, len(lengths), 2)
    exponents = order[:, None] + 1
    errors = np.add.reduceat(lengths**exponents, pair_starts, axis=1)
    differences = np.add.reduceat(lengths, pair_starts) ** exponents - errors
    if len(lengths) % 2:
        errors[:, -2:-1] += errors[:, -1:]
        differences[:, -1] = np.inf
    return errors / differences


def estimate_order(
    differences: Array, covariance: Array, max_order: int, *, has_continuous_exercise: bool
) -> Extrapolation:
    """Estimate the order from Y₀ on grids with steps h, 2h and 4h.

    Args:
        differences: (m, 2) Y(h) − Y(2h) and Y(2h) − Y(4h). The second is 2^order times the first.
        covariance: (m, 2, 2) the covariance of `differences`.
        max_order: The scheme's order on a smooth problem.
        has_continuous_exercise: Whether stopping is allowed at all times. Every order down to ½ is then
            plausible. Otherwise an order below `max_order` needs significant evidence.
    """
    min_ratio = 2**MIN_ORDER
    max_ratio = 2.0**max_order
    fine_difference, coarse_difference = differences.T
    fine_variance = covariance[:, 0, 0]

    # The ratio of the differences, and its standard error by the delta method.
    ratio = coarse_difference / fine_difference
    gradient = np.stack([-ratio, np.ones_like(ratio)], axis=-1) / fine_difference[:, None]
    ratio_stderr = np.sqrt(np.maximum(np.einsum("mi,mij,mj->m", gradient, covariance, gradient), 0))
    is_finite = np.isfinite(ratio) & np.isfinite(ratio_stderr)
    ratio = np.where(is_finite, ratio, max_ratio)
    ratio_stderr = np.where(is_finite, ratio_stderr, np.inf)

    # A linear test of whether the order is more than ORDER_TOLERANCE below `max_order`.
    contrast = np.array([max_ratio / 2**ORDER_TOLERANCE, -1.0])
    deficit = np.sign(fine_difference) * (differences @ contrast)
    deficit_stderr = np.sqrt(np.maximum(contrast @ covariance @ contrast, 0))
    is_order_lower = deficit > SIGNIFICANCE_THRESHOLD * deficit_stderr
    is_asymptotic = ratio > 1  # otherwise the coarsest grid is outside the asymptotic range
    is_estimated = has_continuous_exercise | (is_order_lower & is_asymptotic)

    def restrict_ratio(value: Array) -> Array:
        return np.where(is_estimated, np.clip(value, min_ratio, max_ratio), max_ratio)

    # The bias is proportional to the Richardson factor 1 / (ratio − 1).
    used_ratio = restrict_ratio(ratio)
    factor = 1 / (used_ratio - 1)
    max_factor = 1 / (restrict_ratio(ratio - ratio_stderr) - 1)
    min_factor = 1 / (restrict_ratio(ratio + ratio_stderr) - 1)
    order_error = (used_ratio - 1) * np.maximum(max_factor - factor, factor - min_factor)

    # A lower order that is plausible but not significant still widens the error.
    is_difference_significant = fine_difference**2 > SIGNIFICANCE_THRESHOLD**2 * fine_variance
    is_plausible = is_asymptotic & (deficit > 0) & is_difference_significant
    excess_factor = (max_ratio - 1) / (np.maximum(ratio, min_ratio) - 1) - 1
    order_error = np.where(is_plausible & ~is_estimated, excess_factor / 2, order_error)

    order = np.log2(used_ratio)
    next_term_error = LOW_ORDER_RELATIVE_ERROR * np.clip(2 - order, 0, 1)  # falls to 0 at order 2
    return Extrapolation(order, np.hypot(order_error, next_term_error))
