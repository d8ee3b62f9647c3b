"""Kernels that apply the boundary conditions of a Cartesian grid.

`values` is the grid by row and column, without ghost cells. `axis` is `X_AXIS` or `Y_AXIS`, and `end` is 0
for the low side of that axis and 1 for its high side. `BoundaryKind` defines the types of side.
"""

import math

from hjb.numerics.jit import helper, inlined
from hjb.pde.cartesian_grid import X_AXIS, Y_AXIS, BoundaryKind, KernelAxis, get_coordinate
from hjb.pde.ghost_cells import GHOST_WIDTH
from hjb.pde.jit_callbacks import RowCallback, evaluate_point
from hjb.typing import Array


@helper
def apply_dirichlet_conditions(
    values: Array,
    x_axis: KernelAxis,
    y_axis: KernelAxis,
    t: float,
    ceiling: float,
    batch: Array,
    parameters: Array,
) -> None:
    """Set the cells on Dirichlet sides to their values at the time `t`, truncated at `ceiling`.

    `batch` and `parameters` are the work arrays with which a boundary function is called: see `RowCallback`.
    """
    for end in range(2):
        for axis in range(2):
            side = (x_axis, y_axis)[axis].sides[end]
            if side.kind != BoundaryKind.DIRICHLET:
                continue
            edge = end * (values.shape[axis] - 1)  # the first or the last index along the axis
            for i in range(values.shape[1 - axis]):
                row = edge if axis == X_AXIS else i
                column = i if axis == X_AXIS else edge
                value = side.value
                if side.address:  # the boundary value is a function, which ignores the slopes
                    callback = RowCallback(side.address, t, get_coordinate(x_axis, row), batch, parameters)
                    value = evaluate_point(callback, get_coordinate(y_axis, column), 0.0, 0.0)
                values[row, column] = ceiling if value > ceiling else value  # a NaN propagates


@helper
def find_min_on_exploding_sides(values: Array, x_axis: KernelAxis, y_axis: KernelAxis) -> float:
    """Return the minimum value on the sides beyond which u is infinite, or infinity if there are none."""
    minimum = math.inf
    for end in range(2):
        if x_axis.sides[end].kind == BoundaryKind.EXPLODING:
            for column in range(y_axis.cell_count):
                minimum = min(minimum, values[end * (x_axis.cell_count - 1), column])
        if y_axis.sides[end].kind == BoundaryKind.EXPLODING:
            for row in range(x_axis.cell_count):
                minimum = min(minimum, values[row, end * (y_axis.cell_count - 1)])
    return minimum


@helper
def find_difference_limits(
    values: Array, kernel_axis: KernelAxis, axis: int, end: int, unit: float
) -> tuple[float, float]:
    """Return the minimum and maximum outward first difference that the ghost cells of one side may have.

    On a `LIMITED` side, the range spans the side's initial differences and the current ones `side.depth`
    cells inside the grid. On any other side it is unbounded. Both limits are divided by `unit`, the scale of
    the values in `GridDifferences`.
    """
    side = kernel_axis.sides[end]
    if side.kind != BoundaryKind.LIMITED:
        return -math.inf, math.inf
    outer = kernel_axis.cell_count - 1 - side.depth if end else side.depth
    inner = outer - 1 if end else outer + 1
    low, high = side.initial_differences
    for i in range(values.shape[1 - axis]):
        if axis == Y_AXIS:
            difference = values[i, outer] - values[i, inner]
        else:
            difference = values[outer, i] - values[inner, i]
        low = min(low, difference)
        high = max(high, difference)
    return low / unit, high / unit


@inlined
def fill_side_ghost_cells(
    flat: Array, edge: int, outward: int, kernel_axis: KernelAxis, end: int, limits: tuple[float, float]
) -> None:
    """Set the ghost cells beyond the cell `flat[edge]`.

    `flat` is the flattened grid with its ghost cells, `outward` is the index step that leaves the grid, and
    `limits` is from `find_difference_limits`. A side that is neither periodic nor reflecting is extrapolated
    linearly. That includes Dirichlet and exploding sides, whose conditions are imposed on the edge cells.
    """
    kind = kernel_axis.sides[end].kind
    min_difference, max_difference = limits
    difference = min(max(flat[edge] - flat[edge - outward], min_difference), max_difference)
    for distance in range(1, GHOST_WIDTH + 1):
        if kind == BoundaryKind.PERIODIC:
            value = flat[edge + (distance - kernel_axis.cell_count) * outward]
        elif kind == BoundaryKind.REFLECTING:
            value = flat[edge - distance * outward]
        else:
            value = flat[edge] + distance * difference
        flat[edge + distance * outward] = value
