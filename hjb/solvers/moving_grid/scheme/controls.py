"""Velocities that are affine in the two controls `(a, b)`, and the cost of the controls.

Here `a` and `b` are the deviations of the model's coefficients from the reference α and β.
"""

from typing import NamedTuple

import numpy as np

from hjb.numerics.jit import inlined, single
from hjb.typing import Array


class VelocityField(NamedTuple):
    """A velocity on one row of the grid, in cells per unit time."""

    column_velocity: float  # along the row, at column 0
    velocity_gradient: float  # the change in `column_velocity` from one column to the next
    row_velocity: float  # across the rows


VELOCITY_FIELD = np.dtype([(name, "f8") for name in VelocityField._fields], align=True)
# Each row has three fields, and its velocity is `fields[DRIFT] + a · fields[PER_A] + b · fields[PER_B]`.
FIELD_COUNT = 3
DRIFT, PER_A, PER_B = range(FIELD_COUNT)


class ControlBounds(NamedTuple):
    """A box of admissible controls. It contains `(0, 0)`."""

    a_low: float
    a_high: float
    b_low: float
    b_high: float


class CostWeights(NamedTuple):
    """The quadratic cost `a_weight a² + 2 correlation √(a_weight b_weight) a b + b_weight b²`."""

    a_weight: float
    b_weight: float
    correlation: float


class CostTable(NamedTuple):
    """Any convex cost, as its value `cost[i, j]` at the controls `(a[i], b[j])`."""

    a: Array
    b: Array
    cost: Array


EMPTY_COST_TABLE = CostTable(np.zeros(0), np.zeros(0), np.zeros((0, 0)))


class StepCost(NamedTuple):
    """The cost of the controls per unit time. Its minimum is zero, at `(0, 0)`.

    `weights` define it if `table` is empty. One type serves both forms, so that each kernel compiles once.
    """

    weights: CostWeights
    table: CostTable
    bounds: ControlBounds


class CellAxis(NamedTuple):
    """One axis of one cell: the velocity `drift + per_a a + per_b b`, and the one-sided slopes of κ."""

    drift: float
    per_a: float
    per_b: float
    backward: float
    forward: float


@inlined
def compute_velocity(axis: CellAxis, a: float, b: float) -> float:
    """Return the velocity along `axis` under the controls `(a, b)`."""
    return axis.drift + axis.per_a * a + axis.per_b * b


@inlined
def compute_max_speed(axis: CellAxis, bounds: ControlBounds) -> float:
    """Return the largest speed along `axis` under any controls within `bounds`."""
    half = single(0.5)
    central_a = half * (bounds.a_low + bounds.a_high)
    central_b = half * (bounds.b_low + bounds.b_high)
    velocity_range = abs(axis.per_a) * (bounds.a_high - bounds.a_low) + abs(axis.per_b) * (
        bounds.b_high - bounds.b_low
    )
    return abs(compute_velocity(axis, central_a, central_b)) + half * velocity_range


@inlined
def compute_upwind_term(axis: CellAxis, a: float, b: float) -> float:
    """Return the velocity along `axis`, multiplied by the slope on its upwind side."""
    velocity = compute_velocity(axis, a, b)
    return velocity * (axis.backward if velocity > 0 else axis.forward)


@inlined
def compute_central_slope(axis: CellAxis) -> float:
    """Return the mean of the two one-sided slopes."""
    return single(0.5) * (axis.forward + axis.backward)


@inlined
def compute_half_jump(axis: CellAxis) -> float:
    """Return `(forward − backward) / 2` of the one-sided slopes."""
    return single(0.5) * (axis.forward - axis.backward)
