"""Locate the minimum of a grid of κ.

Without learning the minimum is at the reference filter. With learning (`Penalty(learning=True)`), κ includes
the data's negative log-likelihood, so the minimum moves away from that filter and has to be searched for.

Row and column indices exclude the ghost cells.
"""

import math

from hjb.numerics.jit import helper
from hjb.numerics.optimization import clip
from hjb.pde.ghost_cells import GHOST_WIDTH, count_cells
from hjb.pde.interpolation import interpolate_grid
from hjb.typing import Array

_MAX_ITERATION_COUNT = 8
_MIN_CURVATURE = 1e-12  # the lower limit on a second difference, which keeps the Newton step finite
# In cells:
_STEP_TOLERANCE = 1e-3
_MIN_STENCIL_RADIUS = 0.1
_MAX_STENCIL_RADIUS = 0.5


@helper
def find_minimum_cell(values: Array) -> tuple[int, int]:
    """Return the row and the column of the cell with the smallest value."""
    cell_count = count_cells(values)
    minimum = math.inf
    best_cell = (0, 0)
    for row in range(cell_count):
        for column in range(cell_count):
            if values[row + GHOST_WIDTH, column + GHOST_WIDTH] < minimum:
                minimum = values[row + GHOST_WIDTH, column + GHOST_WIDTH]
                best_cell = (row, column)
    return best_cell


@helper
def find_minimum(values: Array) -> tuple[float, float, float]:
    """Return the row, the column and the value of the interpolated minimum.

    Uses Newton's method with finite differences, from the cell with the smallest value. `radius` is the
    spacing of the difference stencil, and a step is at most `4 · radius` long.
    """
    start_row, start_column = find_minimum_cell(values)
    row = float(start_row)
    column = float(start_column)
    minimum = float(values[start_row + GHOST_WIDTH, start_column + GHOST_WIDTH])
    radius = _MAX_STENCIL_RADIUS
    for _ in range(_MAX_ITERATION_COUNT):
        up = interpolate_grid(values, row - radius, column)
        down = interpolate_grid(values, row + radius, column)
        left = interpolate_grid(values, row, column - radius)
        right = interpolate_grid(values, row, column + radius)
        up_left = interpolate_grid(values, row - radius, column - radius)
        down_right = interpolate_grid(values, row + radius, column + radius)
        # The second differences are `radius²` times the entries of the Hessian.
        row_curvature = up + down - 2 * minimum
        column_curvature = left + right - 2 * minimum
        diagonal_curvature = up_left + down_right - 2 * minimum
        mixed_curvature = (diagonal_curvature - row_curvature - column_curvature) / 2
        if not (row_curvature > 0 and row_curvature * column_curvature > mixed_curvature * mixed_curvature):
            # At a kink the Hessian is not positive definite, so treat each axis separately.
            mixed_curvature = 0.0
            row_curvature = max(row_curvature, _MIN_CURVATURE)
            column_curvature = max(column_curvature, _MIN_CURVATURE)

        # The Newton step, by Cramer's rule.
        scale = radius / 2 / (row_curvature * column_curvature - mixed_curvature * mixed_curvature)
        row_step = scale * (column_curvature * (up - down) - mixed_curvature * (left - right))
        column_step = scale * (row_curvature * (left - right) - mixed_curvature * (up - down))
        step_length = math.hypot(row_step, column_step)
        if not _STEP_TOLERANCE < step_length < math.inf:
            break

        damping = min(1.0, 4 * radius / step_length)
        trial_row = row + damping * row_step
        trial_column = column + damping * column_step
        trial_value = interpolate_grid(values, trial_row, trial_column)
        if trial_value < minimum:
            row = trial_row
            column = trial_column
            minimum = trial_value
            radius = clip(step_length, _MIN_STENCIL_RADIUS, _MAX_STENCIL_RADIUS)
        else:  # reject the step, and retry with a smaller stencil
            radius /= 4
    return row, column, minimum
