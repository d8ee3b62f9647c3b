"""The preallocated arrays of a time step, and the one-sided slopes of κ that are stored in them.

A slope is a difference per cell. The column axis runs along a row, and the row axis across the rows. A stage
is one stage of the Runge–Kutta method.
"""

from typing import NamedTuple

import numpy as np

from hjb.numerics.jit import helper, inlined
from hjb.pde.finite_differences import compute_one_sided_differences
from hjb.pde.ghost_cells import GHOST_WIDTH
from hjb.pde.runge_kutta import MAX_STAGE_COUNT
from hjb.solvers.moving_grid.scheme.controls import FIELD_COUNT, VELOCITY_FIELD, CellAxis
from hjb.solvers.moving_grid.scheme.dynamics import RowDisplacement, build_cell_axes
from hjb.typing import Array

# The source term of learning on one row is `constant + linear · d + quadratic · d²`, where `d` is the
# distance in cells from the middle of the row.
SOURCE_TERM = np.dtype([("constant", "f8"), ("linear", "f8"), ("quadratic", "f8")], align=True)
_SLOPE_COUNT = 4
_COLUMN_BACKWARD, _COLUMN_FORWARD, _ROW_BACKWARD, _ROW_FORWARD = range(_SLOPE_COUNT)


class StepWorkspace(NamedTuple):
    """The inputs and the temporary arrays of `take_time_step`."""

    velocity_fields: Array  # by stage, row and field; the caller fills them at `get_stage_time` of each stage
    sources: Array  # by stage and row; the caller fills them too, if the equation has a source term
    stages: Array  # two grids, which the stages write to in turn; the last stage writes to the first
    slopes: Array  # four grids: the backward and the forward slopes along each axis
    hamiltonian: Array  # of each cell, multiplied by the step's duration
    speed: Array  # each cell's Courant number; always float32, because its maximum is taken on an int32 view


def allocate_workspace(values: Array) -> StepWorkspace:
    """Allocate a workspace for grids of the shape and the precision of `values`."""
    cell_count = len(values) - 2 * GHOST_WIDTH
    return StepWorkspace(
        velocity_fields=np.zeros((MAX_STAGE_COUNT, cell_count, FIELD_COUNT), VELOCITY_FIELD),
        sources=np.zeros((MAX_STAGE_COUNT, cell_count), SOURCE_TERM),
        stages=np.zeros((2, *values.shape), values.dtype),
        slopes=np.zeros((_SLOPE_COUNT, *values.shape), values.dtype),
        hamiltonian=np.zeros_like(values),
        speed=np.zeros(values.shape, np.float32),
    )


@helper
def fill_slopes(values: Array, order: int, slopes: Array) -> None:
    """Write the one-sided differences of `values` along both axes to `slopes`."""
    width = values.shape[1]
    flat_values = values.ravel()
    start = GHOST_WIDTH * width
    stop = (width - GHOST_WIDTH) * width
    compute_one_sided_differences(
        flat_values, start, stop, 1, order, slopes[_COLUMN_BACKWARD].ravel(), slopes[_COLUMN_FORWARD].ravel()
    )
    compute_one_sided_differences(
        flat_values, start, stop, width, order, slopes[_ROW_BACKWARD].ravel(), slopes[_ROW_FORWARD].ravel()
    )


@inlined
def get_cell_axes(
    displacement: RowDisplacement, slopes: Array, row: int, column: int
) -> tuple[CellAxis, CellAxis]:
    """Return a cell's displacement and `fill_slopes` slopes: first along its row, then across the rows."""
    j = row + GHOST_WIDTH
    i = column + GHOST_WIDTH
    column_slopes = (slopes[_COLUMN_BACKWARD, j, i], slopes[_COLUMN_FORWARD, j, i])
    row_slopes = (slopes[_ROW_BACKWARD, j, i], slopes[_ROW_FORWARD, j, i])
    return build_cell_axes(displacement, column, column_slopes, row_slopes)
