"""Maximise an `Objective` over one grid of κ.

The sublevel sets are not convex, so the objective can have several local maxima. A scan of the whole grid
finds the highest ones, and a local search then refines each between the cells. Costs are divided by the
cutoff, and distances are in cells.
"""

import math
from typing import NamedTuple

import numpy as np

from hjb.expectations.gaussian_moments import PiecewisePolynomial, compute_gaussian_moments
from hjb.expectations.objective import Objective, evaluate_objective, load_objective
from hjb.numerics.jit import borrowed, helper, kernel, uncounted
from hjb.numerics.optimization import clip, find_parabola_vertex
from hjb.pde.ghost_cells import GHOST_WIDTH
from hjb.pde.interpolation import interpolate_grid
from hjb.solvers.moving_grid.geometry.sublevel_set import interpolate_crossing
from hjb.solvers.moving_grid.scheme.ghost_cells import find_row_interval
from hjb.solvers.moving_grid.value_grids import (
    GridGeometry,
    ValueGrids,
    compute_row_gaussians,
    get_grid_geometry,
    locate_minimum,
)
from hjb.typing import Array

MAX_PEAK_COUNT = 4
PEAK_FIELD_COUNT = 3
_PEAK_VALUE, _PEAK_MEAN, _PEAK_VARIANCE = range(PEAK_FIELD_COUNT)

_MIN_SCAN_LINE_COUNT = 20  # of rows, and of columns
# A peak is refined only if its gain over the state of zero cost is within this fraction of the best peak's.
_PEAK_TOLERANCE = 0.2
_MAX_ITERATION_COUNT = 100
_MIN_SEARCH_RADIUS = 0.01  # a parabola through points this close is exact to rounding
_MAX_VERTEX_DISTANCE = 3.0  # in search radii
# The search has converged once its radius and its steps are these fractions of the distance from κ = 0.
_CONVERGED_RADIUS = 0.04
_CONVERGED_STEP = 1e-3
_GRADIENT_STEP = 0.02  # of the forward differences of κ
_MAX_SECANT_STEP_COUNT = 12
# As fractions of the objective's limit:
_BOUNDARY_TOLERANCE = 1e-9
_CONTOUR_TOLERANCE = 3e-6  # from here, one more secant step reaches a contour to rounding


class _SearchProblem(NamedTuple):
    objective: Objective
    geometry: GridGeometry
    reference_mean: float
    minimum_row: float  # where κ is zero
    minimum_column: float


class _SearchPoint(NamedTuple):
    value: float  # of the objective
    row: float
    column: float
    normalized_cost: float  # κ / cutoff


class _CostGradient(NamedTuple):
    """The gradient of κ, as a unit vector and a norm."""

    row_direction: float
    column_direction: float
    norm: float


@kernel
def compute_suprema(
    grids: ValueGrids,
    polynomial: PiecewisePolynomial,
    squared: bool,
    queries: Array,
    answers: Array,
    peaks: Array,
) -> None:
    """Write the `ANSWER` to each `QUERY` about φ = `polynomial` to `answers`.

    The leading rows of `peaks[i]` get the value, the mean and the variance of each local maximum that is
    refined for query `i`. Its other rows are left unchanged.
    """
    grids, polynomial, peaks = borrowed((grids, polynomial, peaks))
    for index in range(len(queries)):
        query = queries[index]
        objective = load_objective(query, squared)
        geometry = get_grid_geometry(grids, query.time_index)
        reference_mean = grids.mean[query.time_index]
        minimum_row, minimum_column = locate_minimum(grids, query.time_index)
        problem = _SearchProblem(objective, geometry, reference_mean, minimum_row, minimum_column)
        best = _maximize_globally(grids.values[query.time_index], polynomial, problem, peaks[index])

        first_shift, spacing, deviation = compute_row_gaussians(geometry, best.row)
        answer = answers[index]
        answer.value = best.value
        answer.normalized_cost = best.normalized_cost
        answer.mean = reference_mean + (first_shift + spacing * best.column)
        answer.variance = deviation * deviation
        answer.expectation, _ = compute_gaussian_moments(polynomial, answer.mean, deviation, objective.origin)


@uncounted
def _evaluate_state(
    polynomial: PiecewisePolynomial, problem: _SearchProblem, mean_shift: float, deviation: float, cost: float
) -> float:
    return evaluate_objective(
        problem.objective, polynomial, problem.reference_mean + mean_shift, deviation, cost
    )


@uncounted
def _evaluate_point(
    polynomial: PiecewisePolynomial, problem: _SearchProblem, row: float, column: float, cost: float
) -> _SearchPoint:
    first_shift, spacing, deviation = compute_row_gaussians(problem.geometry, row)
    value = _evaluate_state(polynomial, problem, first_shift + spacing * column, deviation, cost)
    return _SearchPoint(value, row, column, cost)


@helper
def _maximize_globally(
    values: Array, polynomial: PiecewisePolynomial, problem: _SearchProblem, peaks: Array
) -> _SearchPoint:
    """Refine the highest peaks of a scan, write them to `peaks`, and return the best point."""
    zero_cost_point = _evaluate_point(polynomial, problem, problem.minimum_row, problem.minimum_column, 0.0)
    best = zero_cost_point
    scan_values, scan_columns, stride = _scan_grid(values, polynomial, problem)
    threshold = -math.inf
    for peak_index in range(MAX_PEAK_COUNT):
        half, line = _find_next_peak(scan_values, scan_columns)
        if half >= 0 and scan_values[half, line] > max(threshold, zero_cost_point.value):
            row = float(line * stride)
            column = scan_columns[half, line]
            scan_columns[half, line] = math.nan
            gain = scan_values[half, line] - zero_cost_point.value
            threshold = max(threshold, scan_values[half, line] - _PEAK_TOLERANCE * gain)
        elif peak_index == 0:  # the maximiser is closer to κ = 0 than any scanned cell
            row = zero_cost_point.row
            column = zero_cost_point.column
        else:
            break
        point = _maximize_locally(values, polynomial, problem, row, column, float(stride))
        first_shift, spacing, deviation = compute_row_gaussians(problem.geometry, point.row)
        peaks[peak_index, _PEAK_VALUE] = point.value
        peaks[peak_index, _PEAK_MEAN] = problem.reference_mean + first_shift + spacing * point.column
        peaks[peak_index, _PEAK_VARIANCE] = deviation * deviation
        if point.value > best.value:
            best = point
    return best


@helper
def _scan_grid(
    values: Array, polynomial: PiecewisePolynomial, problem: _SearchProblem
) -> tuple[Array, Array, int]:
    """Find the best point on the left and on the right half of the feasible set, on every `stride`-th row.

    Returns their values and their columns, both by half and scan line, and `stride`.
    """
    cell_count = problem.geometry.cell_count
    limit = problem.objective.limit
    stride = max(cell_count // _MIN_SCAN_LINE_COUNT, 1)
    line_count = (cell_count - 1) // stride + 1
    scan_values = np.empty((2, line_count))
    scan_columns = np.empty((2, line_count))
    for line in range(line_count):
        row = line * stride
        scan_values[0, line] = scan_values[1, line] = -math.inf
        first, last = find_row_interval(values, row, limit)
        if last < 0:
            continue
        first_shift, spacing, deviation = compute_row_gaussians(problem.geometry, float(row))
        middle = (first + last) / 2
        costs = values[row + GHOST_WIDTH, GHOST_WIDTH - 1 :]  # `costs[i + 1]` is at column `i`

        for i in range(first, last + 2):
            is_previous_outside = costs[i] > limit
            if is_previous_outside != (costs[i + 1] > limit):
                inside = costs[i + 1] if is_previous_outside else costs[i]
                outside = costs[i] if is_previous_outside else costs[i + 1]
                distance = interpolate_crossing(inside, outside, limit)
                column = i - distance if is_previous_outside else i - 1 + distance
                value = _evaluate_state(polynomial, problem, first_shift + spacing * column, deviation, limit)
                _record_candidate(scan_values, scan_columns, int(column > middle), line, value, column)

        # A Gaussian expectation solves the heat equation in `(q, R)`. So without an aversion penalty, its
        # maximum lies on the boundary.
        if problem.objective.exponent < math.inf:
            for i in range(first, last + 1, stride):
                if costs[i + 1] <= limit:
                    cost = float(costs[i + 1])
                    value = _evaluate_state(polynomial, problem, first_shift + spacing * i, deviation, cost)
                    _record_candidate(scan_values, scan_columns, int(i > middle), line, value, float(i))
    return scan_values, scan_columns, stride


@uncounted
def _record_candidate(
    scan_values: Array, scan_columns: Array, half: int, line: int, value: float, column: float
) -> None:
    if value > scan_values[half, line]:
        scan_values[half, line] = value
        scan_columns[half, line] = column


@helper
def _find_next_peak(scan_values: Array, scan_columns: Array) -> tuple[int, int]:
    """Return the half and the line of the highest local maximum that is not yet refined, or `(-1, -1)`.

    A column of NaN marks one that is refined.
    """
    best_value = -math.inf
    best_peak = (-1, -1)
    line_count = scan_values.shape[1]
    for half in range(2):
        for line in range(line_count):
            value = scan_values[half, line]
            is_peak = (
                value >= scan_values[half, max(line - 1, 0)]
                and value >= scan_values[half, min(line + 1, line_count - 1)]
            )
            if is_peak and value > best_value and not math.isnan(scan_columns[half, line]):
                best_value = value
                best_peak = (half, line)
    return best_peak


@helper
def _maximize_locally(
    values: Array,
    polynomial: PiecewisePolynomial,
    problem: _SearchProblem,
    row: float,
    column: float,
    radius: float,
) -> _SearchPoint:
    """Alternate line searches along κ's contour and along its gradient, while `radius` shrinks."""
    gradient = _estimate_gradient(values, row, column, interpolate_grid(values, row, column))
    point = _project_to_contour(values, polynomial, problem, row, column, gradient, math.nan)
    for _ in range(_MAX_ITERATION_COUNT):
        start = point
        max_vertex_distance = 0.0
        for is_along_contour in (True, False):
            point, vertex_distance = _search_line(
                values, polynomial, problem, point, gradient, radius, is_along_contour
            )
            max_vertex_distance = max(max_vertex_distance, vertex_distance)

        step = math.hypot(point.row - start.row, point.column - start.column)
        scale = math.hypot(point.row - problem.minimum_row, point.column - problem.minimum_column)
        if radius < _CONVERGED_RADIUS * scale and max(max_vertex_distance, step) < _CONVERGED_STEP * scale:
            break
        if step < 0.9 * radius:  # the maximum is bracketed
            radius = max(radius / 5, step / 2)
            if radius < _MIN_SEARCH_RADIUS:
                break
        if step > 0:
            gradient = _estimate_gradient(values, point.row, point.column, point.normalized_cost)
    return point


@uncounted
def _search_line(
    values: Array,
    polynomial: PiecewisePolynomial,
    problem: _SearchProblem,
    center: _SearchPoint,
    gradient: _CostGradient,
    radius: float,
    is_along_contour: bool,
) -> tuple[_SearchPoint, float]:
    """Try the points at `radius` on both sides of `center`, and then the vertex of the parabola through them.

    Returns the best point, and the distance to the vertex, which is infinite if the parabola has no maximum.
    """
    objective = problem.objective
    is_on_boundary = center.normalized_cost >= objective.limit * (1 - _BOUNDARY_TOLERANCE)
    contour = math.nan
    if is_along_contour:
        row_direction = gradient.column_direction
        column_direction = -gradient.row_direction
        # Near the minimum of κ, its contours are too tightly curved to follow.
        if is_on_boundary or center.normalized_cost > gradient.norm * radius:
            contour = center.normalized_cost
    elif is_on_boundary and objective.exponent == math.inf:
        return center, 0.0
    else:
        row_direction = gradient.row_direction
        column_direction = gradient.column_direction

    best = center
    behind = ahead = -math.inf
    vertex_distance = 0.0
    for trial in range(3):  # a loop, so that the projection has one call site
        if trial == 0:
            distance = -radius
        elif trial == 1:
            distance = radius
        elif -math.inf < behind + ahead < 2 * center.value:
            vertex = find_parabola_vertex(behind, center.value, ahead)
            distance = radius * clip(vertex, -_MAX_VERTEX_DISTANCE, _MAX_VERTEX_DISTANCE)
            vertex_distance = abs(distance)
        else:
            return best, math.inf
        if is_on_boundary and not is_along_contour and distance > 0:  # that would leave the feasible set
            continue
        row = center.row + distance * row_direction
        column = center.column + distance * column_direction
        point = _project_to_contour(values, polynomial, problem, row, column, gradient, contour)
        if trial == 0:
            behind = point.value
        else:
            ahead = point.value
        if point.value > best.value:
            best = point
    return best, vertex_distance


@helper
def _estimate_gradient(values: Array, row: float, column: float, cost: float) -> _CostGradient:
    """Return the gradient of κ by forward differences, at a point where its value is `cost`."""
    row_change = interpolate_grid(values, row + _GRADIENT_STEP, column) - cost
    column_change = interpolate_grid(values, row, column + _GRADIENT_STEP) - cost
    change = math.hypot(row_change, column_change)
    if not 0 < change < math.inf:
        return _CostGradient(1.0, 0.0, 0.0)
    return _CostGradient(row_change / change, column_change / change, change / _GRADIENT_STEP)


@helper
def _project_to_contour(
    values: Array,
    polynomial: PiecewisePolynomial,
    problem: _SearchProblem,
    row: float,
    column: float,
    gradient: _CostGradient,
    contour: float,
) -> _SearchPoint:
    """Move along `gradient` until the cost is `contour`, by the secant method, and evaluate that point.

    If `contour` is NaN, move only as far as the feasible set. An infeasible result has the value −∞.
    """
    limit = problem.objective.limit
    cost = interpolate_grid(values, row, column)
    slope = gradient.norm
    if math.isnan(contour):
        contour = min(cost, limit)
    for _ in range(_MAX_SECANT_STEP_COUNT):
        if not abs(cost - contour) > _CONTOUR_TOLERANCE * limit:
            break
        distance = clip((contour - cost) / slope, -1.0, 1.0)
        row = row + distance * gradient.row_direction
        column = column + distance * gradient.column_direction
        previous_cost = cost
        cost = interpolate_grid(values, row, column)
        slope = max((cost - previous_cost) / distance, slope / 4)
    if abs(cost - contour) <= _CONTOUR_TOLERANCE * limit:
        distance = (contour - cost) / slope if slope > 0 else 0.0
        row = row + distance * gradient.row_direction
        column = column + distance * gradient.column_direction
        cost = contour
    if not cost <= limit:
        return _SearchPoint(-math.inf, row, column, cost)
    return _evaluate_point(polynomial, problem, row, column, cost)
