"""WENO interpolation of padded grids inside kernels. It does not overshoot at kinks or steep gradients.

A position is a fractional cell index: 0 is the first cell that is not a ghost cell.
"""

import math

from hjb.numerics.jit import helper, inlined, single
from hjb.pde.finite_differences import WENO_EPSILON
from hjb.pde.ghost_cells import GHOST_WIDTH, count_cells, extrapolate_ghost_value
from hjb.pde.runge_kutta import is_monotone
from hjb.typing import Array


@inlined
def interpolate_weno(
    u0: float, u1: float, u2: float, u3: float, u4: float, u5: float, fraction: float
) -> float:
    """Interpolate six successive values to sixth order, at `fraction` of the distance from `u2` to `u3`."""
    half = single(0.5)
    one = single(1)
    two = single(2)
    three = single(3)

    # The second and third differences.
    second0 = u0 - two * u1 + u2
    second1 = u1 - two * u2 + u3
    second2 = u2 - two * u3 + u4
    second3 = u3 - two * u4 + u5
    third0 = second1 - second0
    third1 = second2 - second1
    third2 = second3 - second2

    # The smoothness indicators and the WENO-Z weights of the three cubic candidates.
    beta0 = (second1 + half * third0) ** 2 + third0 * third0 + single(WENO_EPSILON)
    beta1 = (second1 + half * third1) ** 2 + third1 * third1 + single(WENO_EPSILON)
    beta2 = (second2 - half * third2) ** 2 + third2 * third2 + single(WENO_EPSILON)
    tau = abs(beta0 - beta2)
    weight0 = (two - fraction) * (three - fraction) * (one + (tau / beta0) ** 2)
    weight1 = two * (two + fraction) * (three - fraction) * (one + (tau / beta1) ** 2)
    weight2 = (one + fraction) * (two + fraction) * (one + (tau / beta2) ** 2)

    # Each candidate is the chord minus a multiple of its second derivative at this offset from `u2`.
    offset = (one + fraction) / three
    curvature = (
        weight0 * (second1 + offset * third0)
        + weight1 * (second1 + offset * third1)
        + weight2 * (second2 + (offset - one) * third2)
    ) / (weight0 + weight1 + weight2)
    return u2 + fraction * (u3 - u2 - half * (one - fraction) * curvature)


@inlined
def _split_position(position: float, cell_count: int) -> tuple[int, float]:
    """Return the array index of the cell at or before a position on the grid, and the remaining fraction."""
    cell = min(int(position), cell_count - 2)
    return cell + GHOST_WIDTH, position - cell


@inlined
def _interpolate_along_row(u: Array, j: int, i: int, fraction: float) -> float:
    return interpolate_weno(
        u[j, i - 2], u[j, i - 1], u[j, i], u[j, i + 1], u[j, i + 2], u[j, i + 3], fraction
    )


@helper
def interpolate_grid(values: Array, row: float, column: float) -> float:
    """Return the value at the position `(row, column)`, or infinity if that is outside the grid."""
    row_count = count_cells(values)
    column_count = values.shape[1] - 2 * GHOST_WIDTH
    if not (0 <= row <= row_count - 1 and 0 <= column <= column_count - 1):
        return math.inf
    j, row_fraction = _split_position(row, row_count)
    i, column_fraction = _split_position(column, column_count)
    return interpolate_weno(
        _interpolate_along_row(values, j - 2, i, column_fraction),
        _interpolate_along_row(values, j - 1, i, column_fraction),
        _interpolate_along_row(values, j, i, column_fraction),
        _interpolate_along_row(values, j + 1, i, column_fraction),
        _interpolate_along_row(values, j + 2, i, column_fraction),
        _interpolate_along_row(values, j + 3, i, column_fraction),
        row_fraction,
    )


@inlined
def _locate_exterior_position(position: float, cell_count: int) -> tuple[int, int, float]:
    """Return the array index of the nearest cell, the index step into the grid, and the distance."""
    if position < 0:
        return GHOST_WIDTH, 1, -position
    return GHOST_WIDTH + cell_count - 1, -1, position - cell_count + 1


@helper
def interpolate_between_rows(values: Array, row: float, order: int, out: Array) -> None:
    """Set `out` to the whole row, with its ghost cells, at the position `row`.

    The interpolation is linear for a monotone `order`. A position outside the grid is extrapolated.
    """
    u = values
    cell_count = count_cells(values)
    if row < 0 or row > cell_count - 1:
        j, inward, distance = _locate_exterior_position(row, cell_count)
        for i in range(len(out)):
            out[i] = extrapolate_ghost_value(u[j, i], u[j + inward, i], u[j + 2 * inward, i], distance)
        return
    j, fraction = _split_position(row, cell_count)
    fraction = values.dtype.type(fraction)
    if is_monotone(order):
        for i in range(len(out)):
            out[i] = u[j, i] + fraction * (u[j + 1, i] - u[j, i])
        return
    for i in range(len(out)):
        out[i] = interpolate_weno(
            u[j - 2, i], u[j - 1, i], u[j, i], u[j + 1, i], u[j + 2, i], u[j + 3, i], fraction
        )


@inlined
def interpolate_in_row(row_values: Array, column: float, order: int) -> float:
    """Return the value of a padded row at the position `column`.

    The interpolation is linear for a monotone `order`. A position outside the row is extrapolated.
    """
    u = row_values
    cell_count = count_cells(row_values)
    if not 0 <= column <= cell_count - 1:
        i, inward, distance = _locate_exterior_position(column, cell_count)
        return extrapolate_ghost_value(u[i], u[i + inward], u[i + 2 * inward], distance)
    i, fraction = _split_position(column, cell_count)
    if is_monotone(order):
        return u[i] + fraction * (u[i + 1] - u[i])
    return interpolate_weno(u[i - 2], u[i - 1], u[i], u[i + 1], u[i + 2], u[i + 3], fraction)
