"""The coordinate map: which state of the filter each cell of the grid represents.

A state with the mean `q` and the variance `R` has the coordinates `v = log(R*/R)` and `y = (q − q*)/√R`,
where `(q*, R*)` is the reference filter. They are dimensionless, and send the boundary `R = 0`, where κ is
infinite, to infinity. Each row of the grid has one `v`, and spans `centerline(v) ± exp(log_width(v))` in `y`.

The centre line is a combination of `1, v, cosh(v/2), sinh(v/2)`. That is a cubic for small `v`, and it
represents exactly the curves of constant `q`, `q/√R` and `q/R`, onto which κ's sublevel set can collapse.

Row and column indices exclude the ghost cells, and may be fractional.
"""

import math
from typing import NamedTuple

from hjb.numerics.jit import helper, inlined, kernel
from hjb.typing import Array

MIN_SET_WIDTH = 1e-8  # a set that is thinner than this in `y` or `v` is stretched to it
COORDINATE_MAP_SIZE = 10  # the length of a stored map
LOWEST_V_INDEX = 0  # of `rows.low` in a stored map; `rows.high` follows it


class RowLayout(NamedTuple):
    """The `v` of the rows: a parabola from the first row to the last."""

    low: float  # at the first row
    high: float  # at the last row
    grading: float  # the middle row lies `grading / 4` below the mean of `low` and `high`


class Centerline(NamedTuple):
    """The `y` of the middle of a row, as a function of `v`: its value and derivatives at `v = 0`."""

    value: float
    slope: float
    second_derivative: float
    third_derivative: float


class LogWidth(NamedTuple):
    """The logarithm of a row's half-width in `y`, a parabola in `v`: its value and derivatives at `v = 0`."""

    value: float
    slope: float
    second_derivative: float


class CoordinateMap(NamedTuple):
    """The parameters of a coordinate map, or their time derivatives."""

    rows: RowLayout
    centerline: Centerline
    log_width: LogWidth


class RowBasis(NamedTuple):
    """The basis functions of the centre line, and related functions, at one value of `v`."""

    v: float
    sqrt_precision_ratio: float  # e^{v/2} = √(R*/R)
    linear_term: float  # 2 sinh(v/2) ≈ v
    quadratic_term: float  # 4 (cosh(v/2) − 1) ≈ v²/2
    cubic_term: float  # 8 (sinh(v/2) − v/2) ≈ v³/6


@inlined
def evaluate_basis(v: float) -> RowBasis:
    """Evaluate the basis functions at `v`."""
    v2 = v * v
    if v2 < 1:  # the Taylor series are exact to rounding here, where the closed forms would cancel
        # The term in vⁿ has the coefficient 2^(2−n) / n! in `quadratic`, and 2^(3−n) / n! in `cubic`.
        even_tail = 1 / 11520 + v2 * (1 / 2580480 + v2 * (1 / 928972800 + v2 / 4.905e11))
        odd_tail = 1 / 80640 + v2 * (1 / 23224320 + v2 * (1 / 10218700800 + v2 / 6.376e12))
        quadratic = v2 * (1 / 2 + v2 * (1 / 96 + v2 * even_tail))
        cubic = v * v2 * (1 / 6 + v2 * (1 / 480 + v2 * odd_tail))
        linear = v + cubic / 4
        # e^{v/2} = cosh(v/2) + sinh(v/2)
        return RowBasis(v, 1 + quadratic / 4 + linear / 2, linear, quadratic, cubic)
    exponential = math.exp(v / 2)
    linear = exponential - 1 / exponential
    return RowBasis(v, exponential, linear, 2 * (exponential + 1 / exponential) - 4, 4 * (linear - v))


@inlined
def compute_v(rows: RowLayout, row_fraction: float) -> float:
    """Return `v` at `row_fraction`, which is 0 at the first row and 1 at the last."""
    return rows.low + row_fraction * (rows.high - rows.low - rows.grading * (1 - row_fraction))


@inlined
def compute_v_derivative(rows: RowLayout, row_fraction: float) -> float:
    """Return the derivative of `compute_v` with respect to `row_fraction`."""
    return rows.high - rows.low + rows.grading * (2 * row_fraction - 1)


@helper
def compute_row_fraction(rows: RowLayout, v: float) -> float:
    """Invert `compute_v`. Beyond the first and the last row, extrapolate linearly."""
    if v < rows.low:
        return (v - rows.low) / compute_v_derivative(rows, 0.0)
    if v > rows.high:
        return 1 + (v - rows.high) / compute_v_derivative(rows, 1.0)
    first_slope = compute_v_derivative(rows, 0.0)
    discriminant = first_slope * first_slope + 4 * rows.grading * (v - rows.low)
    return 2 * (v - rows.low) / (first_slope + math.sqrt(discriminant))


@inlined
def evaluate_row_basis(coordinate_map: CoordinateMap, row: float, cell_count: int) -> RowBasis:
    """Evaluate the basis functions at the `v` of `row`."""
    return evaluate_basis(compute_v(coordinate_map.rows, row / (cell_count - 1)))


@inlined
def evaluate_centerline(centerline: Centerline, basis: RowBasis) -> float:
    """Return the `y` of the centre line at `basis.v`."""
    return (
        centerline.value
        + centerline.slope * basis.v
        + centerline.second_derivative * basis.quadratic_term
        + centerline.third_derivative * basis.cubic_term
    )


@inlined
def evaluate_centerline_slope(centerline: Centerline, basis: RowBasis) -> float:
    """Return `dy/dv` along the centre line at `basis.v`."""
    return (
        centerline.slope
        + centerline.second_derivative * basis.linear_term
        + centerline.third_derivative * basis.quadratic_term
    )


@inlined
def evaluate_log_width(log_width: LogWidth, v: float) -> float:
    """Return the logarithm of the half-width in `y` of the row at `v`."""
    return log_width.value + v * (log_width.slope + v * log_width.second_derivative / 2)


@helper
def compute_row_span(coordinate_map: CoordinateMap, basis: RowBasis, cell_count: int) -> tuple[float, float]:
    """Return the `y` of the first cell of the row at `basis.v`, and the spacing of its cells."""
    half_width = math.exp(evaluate_log_width(coordinate_map.log_width, basis.v))
    first_y = evaluate_centerline(coordinate_map.centerline, basis) - half_width
    return first_y, 2 * half_width / (cell_count - 1)


@helper
def locate_state(coordinate_map: CoordinateMap, y: float, v: float, cell_count: int) -> tuple[float, float]:
    """Return the row and the column of the state `(y, v)`."""
    first_y, spacing = compute_row_span(coordinate_map, evaluate_basis(v), cell_count)
    row = compute_row_fraction(coordinate_map.rows, v) * (cell_count - 1)
    return row, (y - first_y) / spacing


@helper
def combine_maps(
    first_weight: float, first: CoordinateMap, second_weight: float, second: CoordinateMap
) -> CoordinateMap:
    """Return `first_weight · first + second_weight · second`, parameter by parameter."""
    rows = RowLayout(
        first_weight * first.rows.low + second_weight * second.rows.low,
        first_weight * first.rows.high + second_weight * second.rows.high,
        first_weight * first.rows.grading + second_weight * second.rows.grading,
    )
    centerline = Centerline(
        first_weight * first.centerline.value + second_weight * second.centerline.value,
        first_weight * first.centerline.slope + second_weight * second.centerline.slope,
        first_weight * first.centerline.second_derivative
        + second_weight * second.centerline.second_derivative,
        first_weight * first.centerline.third_derivative + second_weight * second.centerline.third_derivative,
    )
    log_width = LogWidth(
        first_weight * first.log_width.value + second_weight * second.log_width.value,
        first_weight * first.log_width.slope + second_weight * second.log_width.slope,
        first_weight * first.log_width.second_derivative + second_weight * second.log_width.second_derivative,
    )
    return CoordinateMap(rows, centerline, log_width)


@helper
def shift_pivot(coordinate_map: CoordinateMap, offset: float) -> CoordinateMap:
    """Return the map of the same cells after the change of variable `y ← y − 2 offset sinh(v/2)`.

    The pivot is the point from which the mean is measured within a time step (see the `velocities` module).
    This change moves it by `offset · √R*`.
    """
    # 2 sinh(v/2) = v + cubic_term / 4
    value, slope, second_derivative, third_derivative = coordinate_map.centerline
    centerline = Centerline(value, slope - offset, second_derivative, third_derivative - offset / 4)
    return CoordinateMap(coordinate_map.rows, centerline, coordinate_map.log_width)


@kernel
def load_coordinate_map(stored: Array) -> CoordinateMap:
    """Read a map from the array that `store_coordinate_map` filled."""
    return CoordinateMap(
        RowLayout(stored[0], stored[1], stored[2]),
        Centerline(stored[3], stored[4], stored[5], stored[6]),
        LogWidth(stored[7], stored[8], stored[9]),
    )


@kernel
def store_coordinate_map(coordinate_map: CoordinateMap, stored: Array) -> None:
    """Write a map to `stored`, of length `COORDINATE_MAP_SIZE`. Saved files depend on this order."""
    stored[0], stored[1], stored[2] = coordinate_map.rows
    stored[3], stored[4], stored[5], stored[6] = coordinate_map.centerline
    stored[7], stored[8], stored[9] = coordinate_map.log_width
