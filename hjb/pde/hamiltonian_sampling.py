"""Properties of H over a box of slopes, estimated from its values alone.

A user supplies no derivatives, and H need not be smooth or convex. The box spans a cell's backward and
forward slopes along both axes.
"""

import math
from typing import NamedTuple

from hjb.numerics.jit import helper, inlined
from hjb.pde.cartesian_grid import X_AXIS
from hjb.pde.jit_callbacks import OUT_ROW, P_ROW, Q_ROW, RowCallback, evaluate_batch, set_batch_point
from hjb.pde.slopes import OneSidedSlopes
from hjb.typing import Array

MAX_SAMPLE_COUNT = 512  # at least the size of any batch in this module
MIN_RELATIVE_SPACING = 1e-4  # between two samples, as a fraction of the scale of the slopes

# The number of sampling intervals for a box that spans all slopes on the grid.
_MAX_INTERVAL_COUNT_1D = 64
_MAX_INTERVAL_COUNT_2D = 16
_DIFFERENCE_ROUNDING = 1e-15  # relative to H
_CURVATURE_ROUNDING = 1e-9  # relative to H

# The line search of `minimize_along_axis`: the samples in each batch, and the number of batches.
_LINE_SAMPLE_COUNT = 24
_UNIFORM_SAMPLE_COUNT = 12  # of the first batch on a line; the last 10 samples are spaced geometrically
_ZOOM_COUNT = 6


class _SampleGrid(NamedTuple):
    """Evenly spaced slopes along one axis."""

    first: float
    spacing: float
    size: int


@inlined
def compute_significant_difference(base: float, other: float) -> float:
    """Return `other − base`, or zero if it is within rounding error or NaN (outside H's domain)."""
    return other - base if abs(other - base) > _DIFFERENCE_ROUNDING * abs(base) else 0.0


@inlined
def _choose_axis_samples(slopes: OneSidedSlopes, max_interval_count: int) -> _SampleGrid:
    """Return samples that extend one spacing beyond both one-sided slopes."""
    width = abs(slopes.forward - slopes.backward)
    scale = slopes.grid_range.scale
    if scale == 0:  # the unused axis of a one-dimensional grid
        return _SampleGrid(0.0, 1.0, 1)
    interval_count = 1 + int(max_interval_count * width / scale) if width < scale else max_interval_count
    spacing = max(width / interval_count, MIN_RELATIVE_SPACING * scale)
    # The intervals have `interval_count + 1` end points, and there is one more sample on each side.
    return _SampleGrid(min(slopes.backward, slopes.forward) - spacing, spacing, interval_count + 3)


@inlined
def _choose_box_samples(p: OneSidedSlopes, q: OneSidedSlopes) -> tuple[_SampleGrid, _SampleGrid]:
    max_interval_count = _MAX_INTERVAL_COUNT_2D if p.grid_range.scale else _MAX_INTERVAL_COUNT_1D
    return _choose_axis_samples(p, max_interval_count), _choose_axis_samples(q, max_interval_count)


@helper
def sample_max_speeds(
    callback: RowCallback, y: float, p: OneSidedSlopes, q: OneSidedSlopes
) -> tuple[float, float]:
    """Return the maxima of `|∂H/∂p|` and `|∂H/∂q|` over the whole box between the one-sided slopes.

    The samples of H remain in `callback.batch`, in C order by `p` and then `q`.
    """
    batch = callback.batch
    p_samples, q_samples = _choose_box_samples(p, q)
    p_stride = q_samples.size
    for j in range(p_samples.size):
        p_value = p_samples.first + j * p_samples.spacing
        for i in range(q_samples.size):
            set_batch_point(batch, j * p_stride + i, y, p_value, q_samples.first + i * q_samples.spacing)
    evaluate_batch(callback, p_samples.size * q_samples.size)

    max_p_difference = 0.0
    for index in range((p_samples.size - 1) * p_stride):
        difference = compute_significant_difference(batch[OUT_ROW, index], batch[OUT_ROW, index + p_stride])
        max_p_difference = max(max_p_difference, abs(difference))
    max_q_difference = 0.0
    for j in range(p_samples.size):
        for index in range(j * p_stride, (j + 1) * p_stride - 1):
            difference = compute_significant_difference(batch[OUT_ROW, index], batch[OUT_ROW, index + 1])
            max_q_difference = max(max_q_difference, abs(difference))
    return max_p_difference / p_samples.spacing, max_q_difference / q_samples.spacing


@helper
def has_inflection(callback: RowCallback, p: OneSidedSlopes, q: OneSidedSlopes, axis: int) -> bool:
    """Return whether H is convex in one part of the box and concave in another, along `axis`.

    It reads the samples that `sample_max_speeds` has just taken for the same `p` and `q`.
    """
    p_samples, q_samples = _choose_box_samples(p, q)
    samples = callback.batch[OUT_ROW]
    # A second difference needs a neighbour on both sides along the axis.
    p_margin = 1 if axis == X_AXIS else 0
    q_margin = 1 - p_margin
    stride = q_samples.size if axis == X_AXIS else 1
    is_convex = False
    is_concave = False
    for j in range(p_margin, p_samples.size - p_margin):
        for index in range(j * q_samples.size + q_margin, (j + 1) * q_samples.size - q_margin):
            before = samples[index - stride]
            after = samples[index + stride]
            second_difference = before - 2 * samples[index] + after
            tolerance = _CURVATURE_ROUNDING * (abs(before) + abs(after))
            is_convex |= second_difference > tolerance
            is_concave |= second_difference < -tolerance
    return is_convex and is_concave


@helper
def minimize_along_axis(
    callback: RowCallback, y: float, p: float, q: float, axis: int, max_change: float, scale: float
) -> float:
    """Return the minimum of H as the slope along `axis` moves from `(p, q)` by up to `max_change`.

    Returns NaN if the minimum is at `(p, q)` itself. `max_change` is signed, and `scale` is the scale of
    the slopes on the grid. Each batch zooms in on the best sample of the last: a vectorised batch costs
    about as much as one value.
    """
    batch = callback.batch
    count = _LINE_SAMPLE_COUNT
    for i in range(count):
        set_batch_point(batch, i, y, p, q)
    slopes = batch[P_ROW if axis == X_AXIS else Q_ROW]
    out = batch[OUT_ROW]
    _spread_samples(slopes, max_change, scale)
    best = 0
    for zoom in range(_ZOOM_COUNT):
        evaluate_batch(callback, count)
        best = 0
        for i in range(count):
            best = i if out[i] < out[best] else best
        if best == 0 and zoom == 0:
            return math.nan
        first = slopes[max(best - 1, 0)]
        last = slopes[min(best + 1, count - 1)]
        for i in range(count):
            slopes[i] = first + (last - first) * i / (count - 1)
    return out[best]


@inlined
def _spread_samples(slopes: Array, max_change: float, scale: float) -> None:
    """Set the samples after `slopes[0]`: one very near it, then uniform ones, then geometric ones."""
    start = slopes[0]
    spacing = min(abs(max_change), 2 * scale) / _UNIFORM_SAMPLE_COUNT
    geometric_count = _LINE_SAMPLE_COUNT - _UNIFORM_SAMPLE_COUNT - 2
    growth = max(abs(max_change) / (_UNIFORM_SAMPLE_COUNT * spacing), 1.0) ** (1 / geometric_count)
    slopes[1] = start + math.copysign(MIN_RELATIVE_SPACING * spacing, max_change)
    offset = spacing
    for i in range(2, _LINE_SAMPLE_COUNT):
        slopes[i] = start + math.copysign(offset, max_change)
        offset = offset + spacing if i <= _UNIFORM_SAMPLE_COUNT else offset * growth
