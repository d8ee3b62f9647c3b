"""The filter's dynamics, as velocities relative to the cells of the moving grid.

Within a step, the mean is measured from a pivot `q̄`, which starts at `q*` and follows the prediction
`q̄' = α q̄`. With the precision `P = 1/R`, the coordinate `u = [(q − q̄) P − (q* − q̄) P*] / √P` equals `y` at
the start of the step, and its equation does not contain the observations. For the controls `δa = a − α`
and `δb = b − β`, and `ζ = (q* − q̄) P*/√P`:

    v' = −2 δa − P δb − β (P − P*) + c² (1/P − 1/P*)
    u' = (q̄ √P − ζ) δa − (ζ + u/2) P δb − ζ β (P − P*) − u (β P + c²/P) / 2

At the end of the step, `shift_pivot` converts the coordinate map from `u` back to `y`.
"""

import math

from hjb.filtering.riccati import Gaussian, IntervalCoefficients
from hjb.numerics.jit import helper, inlined
from hjb.solvers.moving_grid.geometry.coordinate_map import (
    CoordinateMap,
    compute_v,
    compute_v_derivative,
    evaluate_basis,
    evaluate_centerline,
    evaluate_centerline_slope,
    evaluate_log_width,
)
from hjb.solvers.moving_grid.scheme.controls import FIELD_COUNT, VelocityField
from hjb.typing import Array


@helper
def propagate_pivot(reference: Gaussian, interval: IntervalCoefficients, duration: float) -> float:
    """Return the pivot at `duration` into a step that starts with the reference filter `reference`."""
    return reference.mean * math.exp(interval.alpha * duration)


@inlined
def compute_row_fields(
    coordinate_map: CoordinateMap,
    map_velocity: CoordinateMap,
    reference: Gaussian,
    pivot: float,
    interval: IntervalCoefficients,
    row: int,
    cell_count: int,
) -> tuple[VelocityField, VelocityField, VelocityField]:
    """Return the drift of `row` relative to the moving map, and its velocities per unit of `δa` and `δb`."""
    row_fraction = row / (cell_count - 1)
    basis = evaluate_basis(compute_v(coordinate_map.rows, row_fraction))
    precision_root = basis.sqrt_precision_ratio  # √(P/P*)
    inverse_precision_root = 1 / precision_root

    reference_precision = 1 / reference.variance
    precision = reference_precision * precision_root * precision_root
    precision_excess = reference_precision * precision_root * basis.linear_term  # P − P*
    scaled_pivot = pivot * math.sqrt(reference_precision)
    zeta = (reference.mean - pivot) * math.sqrt(reference_precision) * inverse_precision_root
    information_term = interval.information * reference.variance * inverse_precision_root  # c² / √(P P*)
    contraction_rate = (interval.beta * precision + information_term * inverse_precision_root) / 2

    middle_column = (cell_count - 1) / 2
    rows_per_v = (cell_count - 1) / compute_v_derivative(coordinate_map.rows, row_fraction)
    columns_per_u = middle_column * math.exp(-evaluate_log_width(coordinate_map.log_width, basis.v))
    center = evaluate_centerline(coordinate_map.centerline, basis)
    center_slope = evaluate_centerline_slope(coordinate_map.centerline, basis)
    log_width_slope = coordinate_map.log_width.slope + basis.v * coordinate_map.log_width.second_derivative

    # Not annotated: numba-cuda cannot compile a nested function that has deferred annotations.
    def convert_to_cells(v_rate, u_rate, u_rate_gradient, grid_v_rate):  # type: ignore[no-untyped-def]
        """Convert `v'`, `u'` at the row's middle, `∂u'/∂u`, and the `v'` of the row itself."""
        gradient = u_rate_gradient - log_width_slope * v_rate
        column_velocity = (u_rate - center_slope * v_rate) * columns_per_u - middle_column * gradient
        return VelocityField(column_velocity, gradient, (v_rate - grid_v_rate) * rows_per_v)

    center_rate = evaluate_centerline(map_velocity.centerline, basis)
    drift = convert_to_cells(
        -interval.beta * precision_excess - information_term * basis.linear_term,
        -zeta * interval.beta * precision_excess - center * contraction_rate - center_rate,
        -contraction_rate - evaluate_log_width(map_velocity.log_width, basis.v),
        compute_v(map_velocity.rows, row_fraction),
    )
    per_a = convert_to_cells(-2.0, scaled_pivot * precision_root - zeta, 0.0, 0.0)
    per_b = convert_to_cells(-precision, -(zeta + center / 2) * precision, -precision / 2, 0.0)
    return drift, per_a, per_b


@helper
def fill_velocity_fields(
    coordinate_map: CoordinateMap,
    map_velocity: CoordinateMap,
    reference: Gaussian,
    pivot: float,
    interval: IntervalCoefficients,
    out: Array,
) -> None:
    """Write `compute_row_fields` of every row to `out`, as `VELOCITY_FIELD` records by row and field."""
    for row in range(len(out)):
        fields = compute_row_fields(coordinate_map, map_velocity, reference, pivot, interval, row, len(out))
        for index in range(FIELD_COUNT):
            record = out[row, index]
            record["column_velocity"], record["velocity_gradient"], record["row_velocity"] = fields[index]
