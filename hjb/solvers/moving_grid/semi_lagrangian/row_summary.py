"""Each row of a grid in terms of `(q, R)`, with a parabola fitted to κ along it."""

import math

import numpy as np

from hjb.numerics.jit import helper
from hjb.pde.ghost_cells import GHOST_WIDTH, count_cells
from hjb.solvers.moving_grid.geometry.coordinate_map import CoordinateMap
from hjb.solvers.moving_grid.geometry.sublevel_set import interpolate_crossing
from hjb.solvers.moving_grid.scheme.ghost_cells import find_row_interval
from hjb.solvers.moving_grid.semi_lagrangian.transition import TransitionStep
from hjb.solvers.moving_grid.value_grids import GridGeometry, compute_row_gaussians
from hjb.typing import Array

ROW_SUMMARY = np.dtype(
    [
        ("variance", "f8"),  # R
        ("first_shift", "f8"),  # `q − q*` at column 0
        ("spacing", "f8"),  # of `q` between columns
        ("inverse_spacing", "f8"),
        # On each side of the centre, κ ≈ minimum + ((column − center) · inverse_width)².
        ("minimum", "f8"),
        ("center", "f8"),
        ("left_inverse_width", "f8"),
        ("right_inverse_width", "f8"),
    ],
    align=True,
)
# The heights above a row's minimum at which its centre and its widths are measured.
_CENTER_HEIGHT = 0.02
_WIDTH_HEIGHT = 0.5
# The minimum ratio of a row's extent in `q` to the set's: about the error of interpolating rows linearly.
_MIN_ASPECT_RATIO = 2e-3
_MIN_WIDTH = 0.5  # in cells


@helper
def summarize_rows(values: Array, coordinate_map: CoordinateMap, transition: TransitionStep) -> Array:
    """Return a `ROW_SUMMARY` for each row of κ at the start of `transition`."""
    cell_count = count_cells(values)
    geometry = GridGeometry(coordinate_map, cell_count, math.sqrt(transition.start.variance))
    middle = (cell_count - 1) / 2
    rows = np.empty(cell_count, ROW_SUMMARY)
    min_shift = math.inf
    max_shift = -math.inf
    for index in range(cell_count):
        row = rows[index]
        row.first_shift, row.spacing, deviation = compute_row_gaussians(geometry, float(index))
        row.variance = deviation * deviation
        row.minimum, row.center, row.left_inverse_width, row.right_inverse_width = _fit_parabola(
            values, index
        )
        if row.minimum <= 1:
            min_shift = min(min_shift, row.first_shift + middle * row.spacing)
            max_shift = max(max_shift, row.first_shift + middle * row.spacing)

    # Widen the rows that are too narrow for the extent of the set, including the spread that `a` adds to it.
    bounds = transition.cost.bounds
    a_range = transition.a_scale * min(bounds.a_high - bounds.a_low, 2.0)
    extent = max_shift - min_shift + abs(transition.start.mean) * a_range * transition.duration
    min_spacing = _MIN_ASPECT_RATIO * extent / cell_count
    for index in range(cell_count):
        row = rows[index]
        widening = max(min_spacing - row.spacing, 0.0)
        row.first_shift -= middle * widening
        row.spacing += widening
        row.inverse_spacing = 1 / row.spacing
    return rows


@helper
def _fit_parabola(values: Array, row: int) -> tuple[float, float, float, float]:
    """Return the minimum of `row`, its centre, and the inverse widths to its left and right."""
    minimum = math.inf
    for column in range(count_cells(values)):
        minimum = min(minimum, values[row + GHOST_WIDTH, column + GHOST_WIDTH])
    left, right = _find_crossings(values, row, minimum + _CENTER_HEIGHT)
    center = (left + right) / 2
    left, right = _find_crossings(values, row, minimum + _WIDTH_HEIGHT)
    residual = math.sqrt(_WIDTH_HEIGHT)
    return (
        minimum,
        center,
        residual / max(center - left, _MIN_WIDTH),
        residual / max(right - center, _MIN_WIDTH),
    )


@helper
def _find_crossings(values: Array, row: int, threshold: float) -> tuple[float, float]:
    """Return the outermost columns at which a row crosses `threshold`."""
    first, last = find_row_interval(values, row, threshold)
    j = row + GHOST_WIDTH
    return (
        first
        - interpolate_crossing(values[j, first + GHOST_WIDTH], values[j, first + GHOST_WIDTH - 1], threshold),
        last
        + interpolate_crossing(values[j, last + GHOST_WIDTH], values[j, last + GHOST_WIDTH + 1], threshold),
    )
