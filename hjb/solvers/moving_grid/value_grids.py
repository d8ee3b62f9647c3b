"""The stored grids of κ at a sequence of times, and their conversion to and from states `(q, R)`."""

import math
from typing import NamedTuple

import numpy as np

from hjb.numerics.jit import helper, inlined, kernel
from hjb.pde.ghost_cells import count_cells
from hjb.pde.interpolation import interpolate_grid
from hjb.solvers.moving_grid.geometry.coordinate_map import (
    CoordinateMap,
    compute_row_span,
    evaluate_row_basis,
    load_coordinate_map,
    locate_state,
)
from hjb.solvers.moving_grid.geometry.minimum import find_minimum
from hjb.solvers.moving_grid.scheme.ghost_cells import find_row_interval
from hjb.typing import Array


class ValueGrids(NamedTuple):
    """κ at a sequence of times. The first axis of each array is the time."""

    values: Array  # `κ / cutoff`, with ghost cells
    coordinate_maps: Array  # as `store_coordinate_map` writes them
    mean: Array  # of the reference filter, including the model's level
    variance: Array
    cutoff: float
    # How far above the cutoff κ is accurate. Without a margin there is no learning, so κ is zero at the
    # reference filter.
    margin: float = 0.0

    def select_times(self, indices: Array | list[int] | slice) -> ValueGrids:
        """Return the grids at the times with these indices."""
        return ValueGrids(
            self.values[indices],
            self.coordinate_maps[indices],
            self.mean[indices],
            self.variance[indices],
            self.cutoff,
            self.margin,
        )

    @staticmethod
    def concatenate(parts: list[ValueGrids]) -> ValueGrids:
        """Join grids that have the same size, cutoff and margin along the time axis."""
        return parts[0]._replace(
            values=np.concatenate([part.values for part in parts]),
            coordinate_maps=np.concatenate([part.coordinate_maps for part in parts]),
            mean=np.concatenate([part.mean for part in parts]),
            variance=np.concatenate([part.variance for part in parts]),
        )


class GridGeometry(NamedTuple):
    """The parameters that determine `q − q*` and `R` at each cell of one grid."""

    coordinate_map: CoordinateMap
    cell_count: int
    reference_deviation: float  # √R*


@inlined
def get_grid_geometry(grids: ValueGrids, time_index: int) -> GridGeometry:
    """Return the geometry of the grid at `time_index`."""
    return GridGeometry(
        load_coordinate_map(grids.coordinate_maps[time_index]),
        count_cells(grids.values[time_index]),
        math.sqrt(grids.variance[time_index]),
    )


@helper
def compute_row_gaussians(geometry: GridGeometry, row: float) -> tuple[float, float, float]:
    """Return `q − q*` at the first cell of `row`, the spacing in `q` of its cells, and its `√R`."""
    basis = evaluate_row_basis(geometry.coordinate_map, row, geometry.cell_count)
    first_y, y_spacing = compute_row_span(geometry.coordinate_map, basis, geometry.cell_count)
    deviation = geometry.reference_deviation / basis.sqrt_precision_ratio
    return first_y * deviation, y_spacing * deviation, deviation


@helper
def locate_gaussian(geometry: GridGeometry, mean_shift: float, deviation: float) -> tuple[float, float]:
    """Return the row and the column of the state with `q − q* = mean_shift` and `√R = deviation`."""
    v = 2 * math.log(geometry.reference_deviation / deviation)
    return locate_state(geometry.coordinate_map, mean_shift / deviation, v, geometry.cell_count)


@helper
def locate_minimum(grids: ValueGrids, time_index: int) -> tuple[float, float]:
    """Return the row and the column at which κ is zero."""
    if grids.margin:
        row, column, _ = find_minimum(grids.values[time_index])
        return row, column
    geometry = get_grid_geometry(grids, time_index)
    return locate_state(geometry.coordinate_map, 0.0, 0.0, geometry.cell_count)


@kernel
def fill_minimizers(grids: ValueGrids, mean: Array, variance: Array) -> None:
    """Write the state at which κ is zero, at each time, to `mean` and `variance`."""
    for time_index in range(len(mean)):
        mean[time_index] = grids.mean[time_index]
        variance[time_index] = grids.variance[time_index]
        if grids.margin:
            row, column = locate_minimum(grids, time_index)
            first_shift, spacing, deviation = compute_row_gaussians(get_grid_geometry(grids, time_index), row)
            mean[time_index] = grids.mean[time_index] + first_shift + spacing * column
            variance[time_index] = deviation * deviation


@kernel
def fill_cell_gaussians(grids: ValueGrids, time_index: int, mean: Array, variance: Array) -> None:
    """Write the state of each cell to `mean` and `variance`, which have no ghost cells."""
    geometry = get_grid_geometry(grids, time_index)
    for row in range(geometry.cell_count):
        first_shift, spacing, deviation = compute_row_gaussians(geometry, float(row))
        for column in range(geometry.cell_count):
            mean[row, column] = grids.mean[time_index] + first_shift + spacing * column
            variance[row, column] = deviation * deviation


@kernel
def interpolate_kappa(grids: ValueGrids, time_index: int, mean: Array, variance: Array) -> Array:
    """Return κ at each state: infinity beyond the cutoff and where `variance ≤ 0`, and NaN for NaN."""
    geometry = get_grid_geometry(grids, time_index)
    values = grids.values[time_index]
    kappa = np.empty(len(mean))
    for i in range(len(mean)):
        row, column = locate_gaussian(geometry, mean[i] - grids.mean[time_index], math.sqrt(variance[i]))
        normalized_cost = interpolate_grid(values, row, column)
        kappa[i] = max(normalized_cost, 0.0) * grids.cutoff if normalized_cost <= 1 else math.inf
        if math.isnan(mean[i]) or math.isnan(variance[i]):
            kappa[i] = math.nan
    return kappa


@kernel
def compute_extents(grids: ValueGrids) -> tuple[Array, Array, Array, Array]:
    """Return the smallest and largest `q`, then the smallest and largest `√R`, within a cell of each set."""
    min_means, max_means, min_deviations, max_deviations = np.empty((4, len(grids.mean)))
    for time_index in range(len(grids.mean)):
        geometry = get_grid_geometry(grids, time_index)
        values = grids.values[time_index]
        min_shift = max_shift = 0.0
        min_deviation = max_deviation = geometry.reference_deviation
        for row in range(geometry.cell_count):
            first, last = find_row_interval(values, row, 1.0)
            if last < 0:
                continue
            for adjacent_row in (row - 1.0, row + 1.0):
                first_shift, spacing, deviation = compute_row_gaussians(geometry, adjacent_row)
                min_shift = min(min_shift, first_shift + spacing * (first - 1))
                max_shift = max(max_shift, first_shift + spacing * (last + 1))
                min_deviation = min(min_deviation, deviation)
                max_deviation = max(max_deviation, deviation)
        min_means[time_index] = grids.mean[time_index] + min_shift
        max_means[time_index] = grids.mean[time_index] + max_shift
        min_deviations[time_index] = min_deviation
        max_deviations[time_index] = max_deviation
    return min_means, max_means, min_deviations, max_deviations
