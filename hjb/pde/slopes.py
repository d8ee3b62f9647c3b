"""The one-sided slopes of the values on a Cartesian grid, and their range."""

import math
from typing import NamedTuple

from hjb.numerics.jit import as_runtime_int, helper
from hjb.pde.boundaries import fill_side_ghost_cells, find_difference_limits
from hjb.pde.cartesian_grid import X_AXIS, Y_AXIS, BoundaryKind, KernelAxis, get_row_offset
from hjb.pde.finite_differences import compute_one_sided_differences
from hjb.pde.ghost_cells import GHOST_WIDTH
from hjb.typing import Array

# Lower bounds on the scale of the differences, so that rounding errors in constant differences do not set it.
_MIN_SCALE_PER_DIFFERENCE = 1e-4
_MIN_SCALE_PER_VALUE = 1e-10
_MIN_SCALE = 1e-100


class SlopeRange(NamedTuple):
    """The minimum and maximum slope along one axis, over the whole grid.

    `scale` is `high − low`, but bounded away from zero. It is zero only for the unused `x` axis of a
    one-dimensional grid.
    """

    low: float
    high: float
    scale: float


class OneSidedSlopes(NamedTuple):
    """One cell's backward and forward slope along an axis, with the range of all slopes along that axis."""

    backward: float
    forward: float
    grid_range: SlopeRange


class GridDifferences(NamedTuple):
    """Scaled values and their one-sided differences, as flat arrays with ghost cells.

    Attributes:
        values: The values, divided by a unit. Index them with `get_row_offset`.
        backward: The backward differences of `values` per cell, by axis and then by the same index.
        forward: The forward differences, likewise.
    """

    values: Array
    backward: Array
    forward: Array


@helper
def _update_extrema(behind: Array, ahead: Array, count: int, minima: Array, maxima: Array) -> None:
    for i in range(count):
        difference = ahead[i] - behind[i]
        minima[i] = min(minima[i], difference)
        maxima[i] = max(maxima[i], difference)


@helper
def find_slope_range(
    values: Array, kernel_axis: KernelAxis, axis: int, minima: Array, maxima: Array
) -> SlopeRange:
    """Return the range of the first-order slopes along `axis`.

    `minima` and `maxima` are scratch arrays with an entry for each column. Reducing each column first
    vectorises, where a single running extremum does not.
    """
    row_count, column_count = values.shape
    is_along_row = axis == Y_AXIS
    is_periodic = kernel_axis.sides[0].kind == BoundaryKind.PERIODIC
    count = column_count - 1 if is_along_row else column_count
    for i in range(count):
        minima[i] = math.inf
        maxima[i] = -math.inf
    low = math.inf
    high = -math.inf
    for row in range(row_count if is_along_row or is_periodic else row_count - 1):
        here = values[row]
        ahead = here[1:] if is_along_row else values[(row + 1) % row_count]
        _update_extrema(here, ahead, count, minima, maxima)
        if is_along_row and is_periodic:
            low = min(low, here[0] - here[-1])
            high = max(high, here[0] - here[-1])
    for i in range(count):
        low = min(low, minima[i])
        high = max(high, maxima[i])
    low_side, high_side = kernel_axis.sides
    if low_side.kind == BoundaryKind.REFLECTING or high_side.kind == BoundaryKind.REFLECTING:
        high = max(high, -low)  # the ghost cells have the negated differences
        low = -high
    scale = max(
        max(high - low, _MIN_SCALE_PER_DIFFERENCE * abs(high)),
        max(_MIN_SCALE_PER_VALUE * abs(values[0, 0]), _MIN_SCALE),
    )
    spacing = kernel_axis.spacing
    return SlopeRange(low / spacing, high / spacing, scale / spacing)


@helper
def compute_differences(
    values: Array, x_axis: KernelAxis, y_axis: KernelAxis, unit: float, order: int, out: GridDifferences
) -> None:
    """Set `out` to `values / unit` with its ghost cells filled, and to the one-sided differences of that."""
    row_count = x_axis.cell_count
    column_count = y_axis.cell_count
    flat = out.values
    row_stride = column_count + 2 * GHOST_WIDTH
    column_stride = as_runtime_int(1)
    start = get_row_offset(x_axis, y_axis, 0)
    stop = get_row_offset(x_axis, y_axis, row_count - 1) + column_count
    for row in range(row_count):
        source = values[row]
        target = flat[start + row * row_stride :]
        for i in range(column_count):
            target[i] = source[i] / unit

    for end in range(2):
        limits = find_difference_limits(values, y_axis, as_runtime_int(Y_AXIS), end, unit)
        outward = 2 * end - 1
        for row in range(row_count):
            edge = start + row * row_stride + end * (column_count - 1)
            fill_side_ghost_cells(flat, edge, outward, y_axis, end, limits)
    compute_one_sided_differences(
        flat, start, stop, column_stride, order, out.backward[Y_AXIS], out.forward[Y_AXIS]
    )
    if row_count == 1:
        return

    for end in range(2):
        limits = find_difference_limits(values, x_axis, as_runtime_int(X_AXIS), end, unit)
        outward = (2 * end - 1) * row_stride
        for column in range(column_count):
            edge = start + column + end * (row_count - 1) * row_stride
            fill_side_ghost_cells(flat, edge, outward, x_axis, end, limits)
    compute_one_sided_differences(
        flat, start, stop, row_stride, order, out.backward[X_AXIS], out.forward[X_AXIS]
    )
