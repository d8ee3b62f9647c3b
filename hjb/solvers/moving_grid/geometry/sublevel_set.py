"""Extract the boundary of the sublevel set `{values ≤ 1}`, and fit a coordinate map to it."""

import math
from typing import NamedTuple

import numpy as np

from hjb.numerics.jit import helper, inlined
from hjb.numerics.least_squares import EMPTY_NORMAL_EQUATIONS, add_weighted_point, solve_normal_equations
from hjb.numerics.optimization import clip
from hjb.pde.ghost_cells import GHOST_WIDTH, count_cells
from hjb.solvers.moving_grid.geometry.coordinate_map import (
    Centerline,
    CoordinateMap,
    LogWidth,
    RowLayout,
    compute_row_fraction,
    compute_row_span,
    compute_v,
    evaluate_basis,
    evaluate_centerline,
    evaluate_log_width,
    evaluate_row_basis,
)
from hjb.solvers.moving_grid.scheme.ghost_cells import find_row_interval
from hjb.typing import Array

# Lower limits, in cells, that give a set of a single cell a positive size.
_MIN_RADIUS = 0.25
_MIN_OVERHANG = 0.01
_MIN_DISC_WIDTH_SQUARED = 1e-3
# The rows are graded in proportion to the set's offset from `v = 0`, up to a limit.
# With a limit above 0.5, `v` would not be monotone in the row index.
_GRADING_GAIN = 0.65
_MAX_RELATIVE_GRADING = 0.32
_COMPARISON_ROW_FRACTIONS = (0.11, 0.3, 0.5, 0.7, 0.89)  # the rows that `compute_map_distance` samples


class SublevelSetBoundary(NamedTuple):
    """The extent of the set in `v`, and its interval in `y` on each row that intersects it."""

    low: float
    high: float
    v: Array
    center: Array
    radius: Array


@inlined
def interpolate_crossing(inside: float, outside: float, threshold: float) -> float:
    """Return the distance in cells from a cell in the set to the point where the value is `threshold`.

    `inside` is the value of that cell, and `outside` is that of its neighbour. The result is at most 1.
    """
    return (threshold - inside) / (outside - inside) if outside > threshold else 1.0


@helper
def extract_boundary(values: Array, coordinate_map: CoordinateMap) -> SublevelSetBoundary:
    """Return the boundary of `{values ≤ 1}`. Its arrays are empty if the set is."""
    cell_count = count_cells(values)
    v = np.empty(cell_count)
    center = np.empty(cell_count)
    radius = np.empty(cell_count)
    for row in range(cell_count):
        v[row], center[row], radius[row] = extract_row_boundary(values, coordinate_map, row)
    return assemble_boundary(values, coordinate_map, v, center, radius)


@inlined
def extract_row_boundary(
    values: Array, coordinate_map: CoordinateMap, row: int
) -> tuple[float, float, float]:
    """Return the `v` of `row`, and the centre and the radius in `y` of the set on that row.

    The radius is −1 if the row does not intersect the set.
    """
    first, last = find_row_interval(values, row, 1.0)
    if last < 0:
        return 0.0, 0.0, -1.0
    cell_count = count_cells(values)
    j = row + GHOST_WIDTH
    left = first - interpolate_crossing(
        values[j, first + GHOST_WIDTH], values[j, first + GHOST_WIDTH - 1], 1.0
    )
    right = last + interpolate_crossing(values[j, last + GHOST_WIDTH], values[j, last + GHOST_WIDTH + 1], 1.0)
    basis = evaluate_row_basis(coordinate_map, row, cell_count)
    first_y, spacing = compute_row_span(coordinate_map, basis, cell_count)
    return basis.v, first_y + spacing * (left + right) / 2, spacing * max((right - left) / 2, _MIN_RADIUS)


@inlined
def assemble_boundary(
    values: Array, coordinate_map: CoordinateMap, v: Array, center: Array, radius: Array
) -> SublevelSetBoundary:
    """Return the boundary, given `extract_row_boundary` of every row. Compacts the three arrays in place."""
    cell_count = len(v)
    count = 0
    first_row = math.inf
    last_row = -math.inf
    for row in range(cell_count):
        if radius[row] < 0:
            continue
        v[count] = v[row]
        center[count] = center[row]
        radius[count] = radius[row]
        if count == 0:
            first_row = row
        last_row = row
        count += 1
    if count:
        first_row -= _compute_overhang(values, int(first_row) + GHOST_WIDTH, -1)
        last_row += _compute_overhang(values, int(last_row) + GHOST_WIDTH, 1)
    low = compute_v(coordinate_map.rows, first_row / (cell_count - 1))
    high = compute_v(coordinate_map.rows, last_row / (cell_count - 1))
    return SublevelSetBoundary(low, high, v[:count], center[:count], radius[:count])


@helper
def _compute_overhang(values: Array, j: int, direction: int) -> float:
    """Return how far the set extends, in cells, from its outermost row `values[j]` in `direction` (±1)."""
    inner_minimum = math.inf
    outer_minimum = math.inf
    for i in range(GHOST_WIDTH, values.shape[1] - GHOST_WIDTH):
        inner_minimum = min(inner_minimum, values[j, i])
        outer_minimum = min(outer_minimum, values[j + direction, i])
    return max(interpolate_crossing(inner_minimum, outer_minimum, 1.0), _MIN_OVERHANG)


@inlined
def compute_fill_fraction(cell_count: int) -> float:
    """Return the fraction of the grid's side that the set should span: each margin is 4% plus 1.9 cells."""
    return 0.92 - 3.8 / (cell_count - 1)


@helper
def fit_coordinate_map(boundary: SublevelSetBoundary, cell_count: int) -> CoordinateMap:
    """Return the map in which `boundary` is closest to a circle, with a margin on every side."""
    row_count = len(boundary.v)
    fill_fraction = compute_fill_fraction(cell_count)
    rows = _fit_rows(boundary.low, boundary.high, fill_fraction)
    v_scale = max(abs(boundary.low), abs(boundary.high))  # conditions the normal equations

    # Fit the logarithm of the ratio of the set's width to a disc's. Fewer rows get fewer terms.
    equations = EMPTY_NORMAL_EQUATIONS
    for index in range(row_count):
        v = boundary.v[index]
        disc_width_squared = _compute_disc_width_squared(rows, v, fill_fraction)
        log_ratio = math.log(boundary.radius[index] / math.sqrt(disc_width_squared))
        weight = disc_width_squared * disc_width_squared
        point = (1.0, v / v_scale, (v / v_scale) ** 2 / 2, 0.0, log_ratio)
        equations = add_weighted_point(equations, weight, point)
    value, slope, second_derivative, _ = solve_normal_equations(equations, min(3, 1 + row_count // 4))
    log_width = LogWidth(value, slope / v_scale, second_derivative / v_scale**2)

    # Fit the centres of the set's rows, with errors relative to the fitted widths.
    equations = EMPTY_NORMAL_EQUATIONS
    for index in range(row_count):
        basis = evaluate_basis(boundary.v[index])
        disc_width_squared = _compute_disc_width_squared(rows, basis.v, fill_fraction)
        weight = disc_width_squared * math.exp(-2 * evaluate_log_width(log_width, basis.v))
        point = (
            1.0,
            basis.v / v_scale,
            basis.quadratic_term / v_scale**2,
            basis.cubic_term / v_scale**3,
            boundary.center[index],
        )
        equations = add_weighted_point(equations, weight, point)
    value, slope, second_derivative, third_derivative = solve_normal_equations(
        equations, min(4, 1 + row_count // 2)
    )
    centerline = Centerline(
        value, slope / v_scale, second_derivative / v_scale**2, third_derivative / v_scale**3
    )

    # Rescale the rows so that each one contains its part of the set.
    max_relative_extent = 0.0
    for index in range(row_count):
        basis = evaluate_basis(boundary.v[index])
        extent = abs(boundary.center[index] - evaluate_centerline(centerline, basis)) + boundary.radius[index]
        relative_extent = extent * math.exp(-evaluate_log_width(log_width, basis.v))
        max_relative_extent = max(max_relative_extent, relative_extent)
    rescaled_value = log_width.value + math.log(max_relative_extent / fill_fraction)
    return CoordinateMap(
        rows, centerline, LogWidth(rescaled_value, log_width.slope, log_width.second_derivative)
    )


@helper
def _fit_rows(low: float, high: float, fill_fraction: float) -> RowLayout:
    """Return rows that cover `low ≤ v ≤ high`, and are denser towards `v = 0` if it is off their centre."""
    midpoint = (low + high) / 2
    radius = (high - low) / 2
    max_skew = _MAX_RELATIVE_GRADING * radius * fill_fraction
    skew = clip(_GRADING_GAIN * midpoint, -max_skew, max_skew)
    # The middle row is at `midpoint − skew`. This centre keeps equal margins, in rows, at both ends.
    center = midpoint + skew * (1 / fill_fraction**2 - 1)
    return RowLayout(
        center - radius / fill_fraction, center + radius / fill_fraction, 4 * skew / fill_fraction**2
    )


@inlined
def _compute_disc_width_squared(rows: RowLayout, v: float, fill_fraction: float) -> float:
    """Return the squared half-width at `v` of a unit disc that spans the rows of the set."""
    distance_from_middle = (2 * compute_row_fraction(rows, v) - 1) / fill_fraction
    return max(1 - distance_from_middle**2, _MIN_DISC_WIDTH_SQUARED)


@helper
def compute_map_distance(current: CoordinateMap, target: CoordinateMap, cell_count: int) -> float:
    """Return the largest distance, in cells, that a cell near the set moves from `current` to `target`."""
    max_distance = 0.0  # as a fraction of the grid's side
    for row_fraction in _COMPARISON_ROW_FRACTIONS:
        basis = evaluate_basis(compute_v(target.rows, row_fraction))
        log_width = evaluate_log_width(current.log_width, basis.v)
        center_shift = evaluate_centerline(target.centerline, basis) - evaluate_centerline(
            current.centerline, basis
        )
        log_width_change = evaluate_log_width(target.log_width, basis.v) - log_width
        column_distance = (abs(center_shift) * math.exp(-log_width) + abs(log_width_change)) / 2
        row_distance = abs(compute_row_fraction(current.rows, basis.v) - row_fraction)
        max_distance = max(max_distance, max(column_distance, row_distance))
    return max_distance * (cell_count - 1)
