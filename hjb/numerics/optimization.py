"""Steps that several optimisers share.

Each compiled optimiser keeps its own loop, because a jitted callback would miss Numba's cache.
"""

import math
from collections.abc import Callable, Iterable

import numpy as np

from hjb.numerics.jit import inlined, kernel
from hjb.typing import Array

_MIN_CURVATURE = 1e-30


@inlined
def clip(value: float, lower: float, upper: float) -> float:
    """Return the nearest number to `value` in `[lower, upper]`."""
    return min(max(value, lower), upper)


@inlined
def find_parabola_vertex(behind: float, center: float, ahead: float) -> float:
    """Return the vertex of the parabola whose values at −1, 0 and 1 are `behind`, `center` and `ahead`.

    The caller checks that the curvature has the sign that it needs.
    """
    return (behind - ahead) / (2 * (behind + ahead - 2 * center))


@inlined
def compute_parabola_depth(behind: float, center: float, ahead: float) -> float:
    """Return `center` minus the minimum of the parabola through three evenly spaced values.

    The result is very large if the values are not convex, unless `behind` equals `ahead`.
    """
    return (behind - ahead) ** 2 / (8 * max(behind - 2 * center + ahead, _MIN_CURVATURE))


@inlined
def find_parabola_maximum(x: Array, y: Array, index: int, default: float) -> float:
    """Return the maximiser, on `[x[index - 1], x[index + 1]]`, of the parabola through those three points.

    `x` increases, and need not be evenly spaced. Returns `default` if the parabola is not strictly concave.
    """
    left = x[index - 1]
    right = x[index + 1]
    left_slope = (y[index] - y[index - 1]) / (x[index] - left)
    right_slope = (y[index + 1] - y[index]) / (right - x[index])
    if not right_slope < left_slope:
        return default
    vertex = (left + x[index] + left_slope * (right - left) / (left_slope - right_slope)) / 2
    return clip(vertex, left, right)


@kernel
def propose_secant_step(x: float, y: float, previous_x: float, previous_y: float, target: float) -> float:
    """Return the `x` at which the line through two points has the value `target`.

    The result is not finite if `y` equals `previous_y`, so the caller must check it against its bracket.
    """
    inverse_slope = (x - previous_x) / (y - previous_y)
    return x + (target - y) * inverse_slope


def select_distinct_candidates(
    values: Array, features: Array, min_distance: Array | float, max_count: int
) -> Array:
    """Greedily select the best candidates that are not close to a better selected one, in each of many sets.

    Args:
        values: The value of each candidate, of shape (set, candidate). One of −∞ is never selected.
        features: The coordinates of each candidate, of shape (set, candidate, coordinate).
        min_distance: A candidate must lie further than this from each one that is already selected. It is
            a number, or an array with an entry for each candidate.
        max_count: The most candidates to select in each set.

    Returns:
        Indices of shape (set, max_count), in order of decreasing value and padded with −1.
    """
    selected = np.full((len(values), max_count), -1)
    min_distances = np.full(values.shape[1], min_distance, float)
    _select_distinct(values.copy(), np.ascontiguousarray(features), min_distances, selected)
    return selected


@kernel
def _select_distinct(values: Array, features: Array, min_distances: Array, selected: Array) -> None:
    """Fill in `selected`, and overwrite the `values` of excluded candidates with −∞."""
    for row in range(len(values)):
        for rank in range(selected.shape[1]):
            best = 0
            for candidate in range(values.shape[1]):
                if values[row, candidate] > values[row, best]:
                    best = candidate
            if not values[row, best] > -math.inf:
                break
            selected[row, rank] = best
            for candidate in range(values.shape[1]):
                squared_distance = 0.0
                for axis in range(features.shape[2]):
                    squared_distance += (features[row, candidate, axis] - features[row, best, axis]) ** 2
                if not squared_distance > min_distances[candidate] ** 2:
                    values[row, candidate] = -math.inf


def minimize_by_zooming(
    function: Callable[[Array], Array], center: Array, half_width: float, sample_counts: Iterable[int]
) -> Array:
    """Minimise many functions of one variable by scans, each between the neighbours of the last best sample.

    Args:
        function: Maps arguments of shape (sample, function) to values of the same shape.
        center: The middle of each function's first scan.
        half_width: Half of the width of the first scan. If it is zero, `center` is returned.
        sample_counts: The number of evenly spaced samples in each scan.

    Returns:
        The best sample of each function.
    """
    if not half_width:
        return center
    columns = np.arange(len(center))
    for sample_count in sample_counts:
        samples = center + np.linspace(-half_width, half_width, sample_count)[:, None]
        center = samples[function(samples).argmin(axis=0), columns]
        half_width *= 2 / (sample_count - 1)
    return center
