"""Keep a collapsing sublevel set wide enough for a grid to resolve.

With a signal at zero, constant data or known parameters, the set shrinks indefinitely towards a curve or a
point. Its shape across that curve soon affects no expectation. But its width would fall below the rounding
error, and κ would develop discontinuities that corrupt its values along the curve.
"""

import math

from hjb.numerics.jit import helper
from hjb.numerics.optimization import compute_parabola_depth
from hjb.pde.ghost_cells import GHOST_WIDTH, MAX_VALUE, count_cells
from hjb.solvers.moving_grid.geometry.coordinate_map import (
    MIN_SET_WIDTH,
    Centerline,
    CoordinateMap,
    LogWidth,
    RowLayout,
)
from hjb.solvers.moving_grid.geometry.sublevel_set import compute_fill_fraction
from hjb.solvers.moving_grid.scheme.ghost_cells import fill_ghost_cells
from hjb.typing import Array

MIN_ASPECT_RATIO = 1e-5  # of the set's width to its length


@helper
def enforce_minimum_width(values: Array, coordinate_map: CoordinateMap, order: int) -> CoordinateMap:
    """Return `coordinate_map` stretched to the minimum size in `v` and in `y`.

    A set that has collapsed onto a curve also gets a parabolic cross-section, in place in `values`.
    """
    rows, centerline, log_width = coordinate_map
    v_ratio = min((rows.high - rows.low) / MIN_SET_WIDTH, 1.0)  # of the old extent in `v` to the new
    min_log_width = math.log(compute_min_width(coordinate_map))
    # The factor of e keeps this rare: each replacement moves the curve by up to its width.
    if log_width.value < min_log_width - 1:
        _replace_rows_with_parabolas(values)
        fill_ghost_cells(values, order)
        log_width = LogWidth(min_log_width, 0.0, 0.0)
    return CoordinateMap(
        RowLayout(rows.low / v_ratio, rows.high / v_ratio, rows.grading / v_ratio),
        Centerline(
            centerline.value,
            centerline.slope * v_ratio,
            centerline.second_derivative * v_ratio**2,
            centerline.third_derivative * v_ratio**3,
        ),
        LogWidth(log_width.value, log_width.slope * v_ratio, log_width.second_derivative * v_ratio**2),
    )


@helper
def compute_min_width(coordinate_map: CoordinateMap) -> float:
    """Return the half-width in `y` to which `enforce_minimum_width` widens a collapsed set."""
    rows = coordinate_map.rows
    half_length = (rows.high - rows.low) * max(abs(coordinate_map.centerline.slope), 1.0) / 2
    return max(MIN_SET_WIDTH, MIN_ASPECT_RATIO * half_length)


@helper
def _replace_rows_with_parabolas(values: Array) -> None:
    """Replace each row by a parabola that is centred on the row and has the same minimum."""
    cell_count = count_cells(values)
    center = GHOST_WIDTH + (cell_count - 1) / 2
    curvature = (compute_fill_fraction(cell_count) * (cell_count - 1) / 2) ** -2
    for j in range(GHOST_WIDTH, GHOST_WIDTH + cell_count):
        best = GHOST_WIDTH + cell_count // 2
        for i in range(GHOST_WIDTH + 1, GHOST_WIDTH + cell_count - 1):
            if values[j, i] < values[j, best]:
                best = i
        # The minimum lies between cells. Next to a discontinuity, interpolation would overshoot it.
        depth = compute_parabola_depth(values[j, best - 1], values[j, best], values[j, best + 1])
        minimum = values[j, best] - min(depth, 2 * curvature)
        for i in range(GHOST_WIDTH, GHOST_WIDTH + cell_count):
            values[j, i] = min(minimum + curvature * (i - center) ** 2, MAX_VALUE)
