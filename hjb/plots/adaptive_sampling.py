"""Sampling of a κ that is expensive to evaluate, on a fine lattice.

κ is evaluated on a coarse sublattice, whose spacing is then halved repeatedly. At each level, a new point is
interpolated if its neighbours are inside the sublevel set and κ is smooth there. It is evaluated if it is
near the set's boundary, near a seed, or where the curvature is large. All other points are outside the set.
"""

from collections.abc import Callable

import numpy as np
from scipy.ndimage import map_coordinates

from hjb.typing import Array

COARSEST_STRIDE = 8
_TOLERANCE = 0.01  # on the correction to bilinear interpolation, as a fraction of the largest value

type KappaFunction = Callable[[Array, Array], Array]


def sample_adaptively(kappa: KappaFunction, x: Array, y: Array, is_seed: Array) -> Array:
    """Approximate `kappa(x, y)` on a square lattice with `COARSEST_STRIDE * n + 1` points on each side.

    Args:
        kappa: A function of two vectors, which is infinite outside the sublevel set.
        x: The first coordinate of each lattice point.
        y: The second coordinate of each lattice point.
        is_seed: Marks the points near known members of the set, so that a thin part of it is not missed.
    """
    values = np.empty(x.shape)
    coarsest = np.s_[::COARSEST_STRIDE, ::COARSEST_STRIDE]
    values[coarsest] = kappa(x[coarsest].ravel(), y[coarsest].ravel()).reshape(x[coarsest].shape)
    seed_indices = np.argwhere(is_seed).T
    stride = COARSEST_STRIDE
    while stride > 1:
        coarse_values = values[::stride, ::stride]
        stride //= 2
        sublattice = np.s_[::stride, ::stride]
        has_seed = np.zeros(x[sublattice].shape, bool)
        has_seed[*np.round(seed_indices / stride).astype(int)] = True
        values[sublattice] = _refine_samples(kappa, coarse_values, x[sublattice], y[sublattice], has_seed)
    return values


def _refine_samples(kappa: KappaFunction, coarse_values: Array, x: Array, y: Array, has_seed: Array) -> Array:
    """Return κ on the lattice `x, y`, given its values at every second point along each axis."""
    positions = np.indices(x.shape) / 2  # as fractional indices into `coarse_values`
    is_inside = np.isfinite(coarse_values)
    inside_fraction = map_coordinates(is_inside.astype(float), positions, order=1)
    corrections = _estimate_corrections(coarse_values, positions)
    bilinear = map_coordinates(np.where(is_inside, coarse_values, 0), positions, order=1)
    interpolated = np.maximum(bilinear + corrections.sum(axis=0), 0)

    max_error = _TOLERANCE * coarse_values.max(where=is_inside, initial=0)
    is_smooth = (inside_fraction == 1) & (np.abs(corrections).sum(axis=0) <= max_error)
    is_new = (positions % 1).any(axis=0)
    needs_evaluation = is_new & ~is_smooth & ((inside_fraction > 0) | has_seed)
    values = np.where(inside_fraction == 1, interpolated, np.inf)
    values[needs_evaluation] = kappa(x[needs_evaluation], y[needs_evaluation])
    return values


@np.errstate(invalid="ignore", divide="ignore")
def _estimate_corrections(values: Array, positions: Array) -> Array:
    """Return, for each axis, the quadratic term that bilinear interpolation omits at `positions`.

    At a midpoint, that term is −1/8 of the second difference. It is NaN where no second difference is finite.
    """
    corrections = np.empty(positions.shape)
    for axis in range(2):
        curvature = np.diff(values, 2, axis, prepend=np.inf, append=np.inf)
        is_known = np.isfinite(curvature)
        weighted_sum = map_coordinates(np.where(is_known, curvature, 0), positions, order=1)
        total_weight = map_coordinates(is_known.astype(float), positions, order=1)
        is_midpoint = positions[axis] % 1 != 0
        corrections[axis] = np.where(is_midpoint, -(weighted_sum / total_weight) / 8, 0)
    return corrections
