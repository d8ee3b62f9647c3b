"""Scale the velocities and the cost to one time step, as the numerical Hamiltonians take them.

The results have the precision of the grid, so that the loops over cells can run in single precision.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from hjb.numerics.jit import helper, inlined, single
from hjb.numerics.optimization import clip
from hjb.solvers.moving_grid.scheme.controls import DRIFT, PER_A, PER_B, CellAxis, ControlBounds, CostWeights
from hjb.solvers.moving_grid.scheme.quadratic_hamiltonian import ScaledCost
from hjb.typing import Array

MAX_SCALED_CONTROL = 2.0  # a larger control would cost more than `MAX_VALUE` in a single step


class ControlAffine(NamedTuple):
    """The function `drift + per_a a + per_b b` of the controls."""

    drift: float
    per_a: float
    per_b: float


class RowDisplacement(NamedTuple):
    """The displacement of a row's cells over one step, in cells."""

    column_shift: ControlAffine  # along the row, at column 0
    shift_gradient: ControlAffine  # the change in `column_shift` from one column to the next
    row_shift: ControlAffine  # across the rows


@inlined
def compute_row_displacement(
    fields: Any, duration: float, a_unit: float, b_unit: float, values: Array
) -> RowDisplacement:
    """Return a row's displacement over `duration`, for controls in units of `a_unit` and `b_unit`.

    `fields` are the row's three `VelocityField` tuples or records. `values` gives only the precision.
    """
    real = values.dtype.type
    drift = fields[DRIFT]
    per_a = fields[PER_A]
    per_b = fields[PER_B]
    a_scale = duration * a_unit
    b_scale = duration * b_unit
    return RowDisplacement(
        ControlAffine(
            real(drift.column_velocity * duration),
            real(per_a.column_velocity * a_scale),
            real(per_b.column_velocity * b_scale),
        ),
        ControlAffine(
            real(drift.velocity_gradient * duration),
            real(per_a.velocity_gradient * a_scale),
            real(per_b.velocity_gradient * b_scale),
        ),
        ControlAffine(
            real(drift.row_velocity * duration),
            real(per_a.row_velocity * a_scale),
            real(per_b.row_velocity * b_scale),
        ),
    )


@inlined
def build_cell_axes(
    displacement: RowDisplacement,
    column: int,
    column_slopes: tuple[float, float],
    row_slopes: tuple[float, float],
) -> tuple[CellAxis, CellAxis]:
    """Return a cell's axis along its row and its axis across the rows, given (backward, forward) slopes."""
    column_shift, gradient, row_shift = displacement
    position = single(np.int32(column))  # type: ignore[arg-type]
    backward, forward = column_slopes
    along_row = CellAxis(
        column_shift.drift + position * gradient.drift,
        column_shift.per_a + position * gradient.per_a,
        column_shift.per_b + position * gradient.per_b,
        backward,
        forward,
    )
    backward, forward = row_slopes
    return along_row, CellAxis(row_shift.drift, row_shift.per_a, row_shift.per_b, backward, forward)


@inlined
def scale_cost(
    weights: CostWeights, bounds: ControlBounds, duration: float, values: Array
) -> tuple[ScaledCost, float, float]:
    """Return the cost of a step in scaled controls, and the units of the scaled `a` and `b`.

    One unit of either control, held for `duration`, costs 1. `values` gives only the precision.
    """
    real = values.dtype.type
    a_unit = 1 / math.sqrt(weights.a_weight * duration)
    b_unit = 1 / math.sqrt(weights.b_weight * duration)
    scaled_bounds = ControlBounds(
        real(_scale_bound(bounds.a_low, a_unit)),
        real(_scale_bound(bounds.a_high, a_unit)),
        real(_scale_bound(bounds.b_low, b_unit)),
        real(_scale_bound(bounds.b_high, b_unit)),
    )
    inverse_curvature = 0.5 / (1 - weights.correlation**2)
    return ScaledCost(real(weights.correlation), real(inverse_curvature), scaled_bounds), a_unit, b_unit


@helper
def _scale_bound(bound: float, unit: float) -> float:
    """Return `bound` as a multiple of `unit`, which is zero for a known parameter."""
    return clip(bound / unit, -MAX_SCALED_CONTROL, MAX_SCALED_CONTROL) if unit > 0 else 0.0
