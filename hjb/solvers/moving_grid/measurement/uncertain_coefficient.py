"""The measurement update when the observation coefficient `c` is uncertain.

κ after the observation is the minimum, over `c`, of κ at the state before it plus the cost of that `c`.
A coarse scan first locates the new sublevel set. A coordinate map is fitted to that, and each of its cells
is then minimised separately. The `inverse_update` module defines the units.
"""

import math
from typing import NamedTuple

import numpy as np

from hjb.numerics.jit import helper, inlined, kernel
from hjb.pde.ghost_cells import GHOST_WIDTH, MAX_VALUE, count_cells
from hjb.solvers.moving_grid.geometry.coordinate_map import (
    CoordinateMap,
    LogWidth,
    compute_row_span,
    evaluate_basis,
    evaluate_row_basis,
    load_coordinate_map,
    store_coordinate_map,
)
from hjb.solvers.moving_grid.geometry.degenerate_sets import enforce_minimum_width
from hjb.solvers.moving_grid.geometry.sublevel_set import (
    SublevelSetBoundary,
    extract_boundary,
    fit_coordinate_map,
    interpolate_crossing,
)
from hjb.solvers.moving_grid.measurement.coefficient_search import minimize_over_coefficient
from hjb.solvers.moving_grid.measurement.inverse_update import (
    ScaledObservation,
    SourceRow,
    UpdateProblem,
    build_source_row,
    compute_total_cost,
    compute_update_cost,
    find_coefficient_range,
    find_source_row,
)
from hjb.solvers.moving_grid.scheme.ghost_cells import fill_ghost_cells, find_ring_minimum
from hjb.typing import Array

_SEARCH_COST_MARGIN = 2  # the search covers coefficients that cost up to this more than the reference one
_SCAN_HALF_COUNT = 16  # the coefficients on each side of the reference one, in the scan of the source grid
_SCAN_THRESHOLD = 1.1  # above 1, to allow for the minima between those coefficients
_COEFFICIENT_INTERVAL_COUNT = 24  # for each sign of the coefficient, on one target row
_COLUMN_STRIDE = 2  # in the search for the set's extent on a target row
_MIN_RADIUS = 1e-12
_MIN_BOUNDARY_ROW_COUNT = 4
# A set whose radius is below this fraction of the fitted map's row length counts as a curve.
_DEGENERATE_RADIUS_FRACTION = 1 / 6
_MAX_FIT_COUNT = 4


class _ScanResult(NamedTuple):
    min_cost: float
    min_outside_cost: float  # among the states that were outside the set
    low: float  # the extent of the new set in `v`
    high: float


@kernel
def update_with_uncertain_coefficient(
    values: Array, stored_map: Array, observation: ScaledObservation, order: int, out: Array
) -> float:
    """Write κ after the observation to `out`, and replace `stored_map` by its coordinate map.

    Returns the smallest new value among the states that were outside the set, or NaN if the set is lost.
    """
    coordinate_map = load_coordinate_map(stored_map)
    cell_count = count_cells(values)
    radius = _compute_search_radius(values, coordinate_map, observation)
    # The first scan finds the minimum, and the second finds the set that is within 1 of it.
    scan = _scan_coefficients(values, UpdateProblem(coordinate_map, cell_count, observation, radius, 0.0))
    min_cost = scan.min_cost if observation.likelihood_weight else 0.0
    problem = UpdateProblem(coordinate_map, cell_count, observation, radius, min_cost)
    extent = _scan_coefficients(values, problem)

    boundary = _estimate_boundary(values, problem, extent.low, extent.high)
    if len(boundary.v) < _MIN_BOUNDARY_ROW_COUNT:
        return math.nan
    target_map = fit_coordinate_map(boundary, cell_count)
    middle = len(boundary.v) // 2
    _, spacing = compute_row_span(target_map, evaluate_basis(boundary.v[middle]), cell_count)
    if boundary.radius[middle] < _DEGENERATE_RADIUS_FRACTION * spacing * cell_count:
        target_map = _fill_degenerate_set(values, problem, target_map, out)
    else:
        for fit_count in range(1, _MAX_FIT_COUNT + 1):
            _fill_values(values, problem, target_map, out)
            fill_ghost_cells(out, order)
            if find_ring_minimum(out, 0) > 1 or fit_count == _MAX_FIT_COUNT:
                break
            target_map = fit_coordinate_map(extract_boundary(out, target_map), cell_count)
    fill_ghost_cells(out, order)
    store_coordinate_map(enforce_minimum_width(out, target_map, order), stored_map)
    return scan.min_outside_cost - scan.min_cost


@inlined
def _compute_search_radius(
    values: Array, coordinate_map: CoordinateMap, observation: ScaledObservation
) -> float:
    """Return the largest change of the coefficient that can lead into the new set.

    The total cost of the grid's middle cell under the reference coefficient bounds the new minimum.
    """
    cell_count = count_cells(values)
    problem = UpdateProblem(coordinate_map, cell_count, observation, 0.0, 0.0)
    middle_v = evaluate_row_basis(coordinate_map, cell_count / 2, cell_count).v
    source = build_source_row(problem, observation.coefficient, middle_v, 1.0)  # any target precision will do
    middle_cost = compute_total_cost(values, observation, source, cell_count / 2, use_weno=False)
    return math.sqrt((_SEARCH_COST_MARGIN + middle_cost) / observation.weight)


@helper
def _scan_coefficients(values: Array, problem: UpdateProblem) -> _ScanResult:
    """Evaluate the total cost of every source cell under evenly spaced coefficients."""
    observation = problem.observation
    cell_count = problem.cell_count
    min_cost = math.inf
    min_outside_cost = math.inf
    low = math.inf
    high = -math.inf
    for row in range(cell_count):
        basis = evaluate_row_basis(problem.coordinate_map, row, cell_count)
        first_y, spacing = compute_row_span(problem.coordinate_map, basis, cell_count)
        for index in range(-_SCAN_HALF_COUNT, _SCAN_HALF_COUNT + 1):
            coefficient = observation.coefficient + problem.search_radius * index / _SCAN_HALF_COUNT
            source = SourceRow(
                coefficient, float(row), basis.sqrt_precision_ratio, first_y, spacing, 0.0, 0.0
            )
            row_minimum = math.inf
            for column in range(cell_count):
                value = values[row + GHOST_WIDTH, column + GHOST_WIDTH]
                if value < MAX_VALUE:
                    cost = value + compute_update_cost(observation, source, float(column))
                    row_minimum = min(row_minimum, cost)
                    if value > 1:
                        min_outside_cost = min(min_outside_cost, cost)
            min_cost = min(min_cost, row_minimum)
            if row_minimum <= problem.min_cost + _SCAN_THRESHOLD:
                target_precision = basis.sqrt_precision_ratio**2 + coefficient**2
                v = math.log(target_precision / (1 + observation.coefficient**2))
                low = min(low, v)
                high = max(high, v)
    return _ScanResult(min_cost, min_outside_cost, low, high)


@inlined
def _estimate_boundary(values: Array, problem: UpdateProblem, low: float, high: float) -> SublevelSetBoundary:
    """Return the boundary of the new set, on evenly spaced rows between `v = low` and `v = high`."""
    cell_count = problem.cell_count
    v = np.empty(cell_count)
    center = np.empty(cell_count)
    radius = np.empty(cell_count)
    count = 0
    for row in range(cell_count):
        v[count] = low + (high - low) * (row + 0.5) / cell_count
        left, right, _ = _find_row_extent(values, problem, v[count])
        if left <= right:
            center[count] = (left + right) / 2
            radius[count] = max((right - left) / 2, _MIN_RADIUS)
            count += 1
    return SublevelSetBoundary(low, high, v[:count], center[:count], radius[:count])


@inlined
def _compute_target_precision(observation: ScaledObservation, target_v: float) -> float:
    """Return the precision at `target_v`. The reference filter's is `1 + g²` after the observation."""
    return math.exp(target_v) * (1 + observation.coefficient**2)


@helper
def _find_row_extent(values: Array, problem: UpdateProblem, v: float) -> tuple[float, float, float]:
    """Return the smallest and largest `y` of the new set on the target row at `v`, and the row's minimum."""
    target_precision = _compute_target_precision(problem.observation, v)
    threshold = problem.min_cost + 1
    left = math.inf
    right = -math.inf
    minimum = math.inf
    for sign in (-1.0, 1.0):
        low, high = find_coefficient_range(problem, target_precision, sign)
        if not low < high:
            continue
        for index in range(_COEFFICIENT_INTERVAL_COUNT):
            coefficient = low + (high - low) * (index + 0.5) / _COEFFICIENT_INTERVAL_COUNT
            source = find_source_row(problem, coefficient, target_precision)
            previous_cost = math.inf
            for column in range(0, problem.cell_count + _COLUMN_STRIDE, _COLUMN_STRIDE):
                cost = compute_total_cost(values, problem.observation, source, float(column), use_weno=False)
                is_inside = cost <= threshold
                if is_inside != (previous_cost <= threshold):
                    fraction = interpolate_crossing(
                        min(cost, previous_cost), max(cost, previous_cost), threshold
                    )
                    crossing = column - _COLUMN_STRIDE * (fraction if is_inside else 1 - fraction)
                    y = source.target_start + source.target_spacing * crossing
                    left = min(left, y)
                    right = max(right, y)
                minimum = min(minimum, cost)
                previous_cost = cost
    return left, right, minimum - problem.min_cost


@helper
def _fill_degenerate_set(
    values: Array, problem: UpdateProblem, target_map: CoordinateMap, out: Array
) -> CoordinateMap:
    """Write a set that is a curve to `out`, with a parabolic cross-section, and return its wider map.

    The width vanishes at second order as the grid is refined.
    """
    cell_count = problem.cell_count
    rows = target_map.rows
    log_width = max(target_map.log_width.value + 1, math.log((rows.high - rows.low) / cell_count**2))
    wide_map = CoordinateMap(rows, target_map.centerline, LogWidth(log_width, 0.0, 0.0))
    # Raising the threshold by 1 also locates the curve on rows that lie just outside the set.
    raised_problem = UpdateProblem(
        problem.coordinate_map, cell_count, problem.observation, problem.search_radius, problem.min_cost + 1
    )
    for row in range(cell_count):
        basis = evaluate_row_basis(wide_map, row, cell_count)
        first_y, spacing = compute_row_span(wide_map, basis, cell_count)
        left, right, raised_minimum = _find_row_extent(values, raised_problem, basis.v)
        for column in range(cell_count):
            # The parabola rises by 1 over a sixth of the row.
            distance = (first_y + spacing * column - (left + right) / 2) / spacing * 6 / cell_count
            value = min(raised_minimum + 1 + distance * distance, MAX_VALUE) if left <= right else MAX_VALUE
            out[row + GHOST_WIDTH, column + GHOST_WIDTH] = value
    return wide_map


@helper
def _fill_values(values: Array, problem: UpdateProblem, target_map: CoordinateMap, out: Array) -> None:
    """Write κ after the observation on `target_map` to `out`, without its ghost cells."""
    cell_count = problem.cell_count
    for row in range(cell_count):
        basis = evaluate_row_basis(target_map, row, cell_count)
        target_precision = _compute_target_precision(problem.observation, basis.v)
        first_y, spacing = compute_row_span(target_map, basis, cell_count)
        row_values = out[row + GHOST_WIDTH, GHOST_WIDTH:]
        row_values[:cell_count] = MAX_VALUE
        for sign in (-1.0, 1.0):
            low, high = find_coefficient_range(problem, target_precision, sign)
            if not low < high:
                continue
            samples = [
                find_source_row(
                    problem, low + (high - low) * index / _COEFFICIENT_INTERVAL_COUNT, target_precision
                )
                for index in range(_COEFFICIENT_INTERVAL_COUNT + 1)
            ]
            for column in range(cell_count):
                y = first_y + spacing * column
                cost = minimize_over_coefficient(values, problem, samples, target_precision, y)
                row_values[column] = min(row_values[column], cost - problem.min_cost)
