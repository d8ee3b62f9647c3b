"""Interpolate κ onto a new coordinate map: at an observation, or when the set nears the edge of the grid.

A measurement update adds the same amounts to `m = q/R` and `P = 1/R` in every model. So it maps rows to
rows, and is linear within each row.
"""

import math
from typing import NamedTuple

import numpy as np

from hjb.filtering.riccati import DiscretizedModel, Gaussian
from hjb.numerics.jit import helper, kernel
from hjb.pde.ghost_cells import GHOST_WIDTH, MAX_VALUE, count_cells
from hjb.pde.interpolation import interpolate_between_rows, interpolate_in_row
from hjb.solvers.moving_grid.geometry.coordinate_map import (
    CoordinateMap,
    compute_row_fraction,
    compute_row_span,
    evaluate_basis,
    evaluate_row_basis,
)
from hjb.solvers.moving_grid.geometry.degenerate_sets import enforce_minimum_width
from hjb.solvers.moving_grid.geometry.sublevel_set import (
    SublevelSetBoundary,
    extract_boundary,
    fit_coordinate_map,
)
from hjb.solvers.moving_grid.scheme.ghost_cells import fill_ghost_cells, get_min_value
from hjb.typing import Array


class MeasurementUpdate(NamedTuple):
    """The effect of an observation on the reference filter."""

    variance_ratio: float  # R* after the observation, divided by R* before it
    mean_shift: float  # the change in q*, divided by √R* after the observation


NO_MEASUREMENT_UPDATE = MeasurementUpdate(1.0, 0.0)


@kernel
def compute_measurement_update(
    discretized_model: DiscretizedModel, node: int, prediction: Gaussian
) -> MeasurementUpdate:
    """Return the update at `node`, where `prediction` is the reference filter before the observation."""
    if discretized_model.observation_information[node] == 0:
        return NO_MEASUREMENT_UPDATE
    variance = discretized_model.variance[node]
    mean_shift = (discretized_model.mean[node] - prediction.mean) / math.sqrt(variance)
    return MeasurementUpdate(variance / prediction.variance, mean_shift)


@kernel
def remap_values(
    values: Array,
    coordinate_map: CoordinateMap,
    update: MeasurementUpdate,
    order: int,
    has_source: bool,
    out: Array,
) -> CoordinateMap:
    """Write κ after `update` to `out`, on a map that fits the updated set, and return that map.

    `out` may have a different number of cells from `values`. The set must not be empty.
    """
    cell_count = count_cells(out)
    old_cell_count = count_cells(values)
    boundary = _update_boundary(extract_boundary(values, coordinate_map), update)
    new_map = fit_coordinate_map(boundary, cell_count)

    old_values = np.empty(values.shape[1], values.dtype)  # along one row, with ghost cells
    for row in range(cell_count):
        basis = evaluate_row_basis(new_map, row, cell_count)
        old_precision_excess = math.expm1(basis.v) / update.variance_ratio  # P/P* − 1 before the update
        if old_precision_excess <= -1:  # no model has less precision than the observation alone gives
            for column in range(cell_count):
                out[row + GHOST_WIDTH, column + GHOST_WIDTH] = MAX_VALUE
            continue
        old_basis = evaluate_basis(math.log1p(old_precision_excess))
        scale, shift = _compute_y_transform(old_basis.v, basis.v, update)
        first_y, spacing = compute_row_span(new_map, basis, cell_count)
        old_first_y, old_spacing = compute_row_span(coordinate_map, old_basis, old_cell_count)
        old_row = compute_row_fraction(coordinate_map.rows, old_basis.v) * (old_cell_count - 1)
        first_old_column = ((first_y - shift) / scale - old_first_y) / old_spacing
        old_column_step = spacing / scale / old_spacing
        interpolate_between_rows(values, old_row, order, old_values)
        for column in range(cell_count):
            value = interpolate_in_row(old_values, first_old_column + old_column_step * column, order)
            clipped = max(value, get_min_value(has_source)) if value < MAX_VALUE else MAX_VALUE
            out[row + GHOST_WIDTH, column + GHOST_WIDTH] = clipped
    fill_ghost_cells(out, order)
    return enforce_minimum_width(out, new_map, order)


@helper
def _update_boundary(boundary: SublevelSetBoundary, update: MeasurementUpdate) -> SublevelSetBoundary:
    """Return the image of `boundary` under `update`. It reuses the arrays of `boundary`."""
    for index in range(len(boundary.v)):
        new_v = _update_v(boundary.v[index], update)
        scale, shift = _compute_y_transform(boundary.v[index], new_v, update)
        boundary.v[index] = new_v
        boundary.center[index] = scale * boundary.center[index] + shift
        boundary.radius[index] *= scale
    low = _update_v(boundary.low, update)
    high = _update_v(boundary.high, update)
    return SublevelSetBoundary(low, high, boundary.v, boundary.center, boundary.radius)


@helper
def _update_v(old_v: float, update: MeasurementUpdate) -> float:
    return math.log1p(update.variance_ratio * math.expm1(old_v))


@helper
def _compute_y_transform(old_v: float, new_v: float, update: MeasurementUpdate) -> tuple[float, float]:
    """Return the scale and shift of `y` under `update`, on the row that goes from `old_v` to `new_v`."""
    scale = math.sqrt(update.variance_ratio * math.exp(old_v - new_v))
    return scale, -update.mean_shift * evaluate_basis(new_v).linear_term
