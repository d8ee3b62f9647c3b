"""The description of a Cartesian grid that kernels receive.

Kernels treat every grid as two-dimensional. The row index runs along `x`, with the slope `p = ∂u/∂x`, and
the column index along `y`, with the slope `q = ∂u/∂y`. A one-dimensional grid is a single row.
The parameter `end` is 0 for the low side of an axis and 1 for its high side.
"""

import math
from enum import IntEnum
from typing import NamedTuple

from hjb.numerics.jit import inlined
from hjb.pde.ghost_cells import GHOST_WIDTH

X_AXIS = 0
Y_AXIS = 1


class BoundaryKind(IntEnum):
    """The condition on one side of a grid."""

    PERIODIC = 0
    EXTRAPOLATED = 1  # the ghost cells continue the outermost first difference
    EXPLODING = 2  # u is infinite outside the grid
    DIRICHLET = 3
    REFLECTING = 4  # the normal derivative is zero
    LIMITED = 5  # extrapolated with a slope limiter, at the outer side of the inflow padding


class BoundaryCondition(NamedTuple):
    """The boundary condition at one end of an axis.

    A limited side clips its outward first difference to the range of `initial_differences` and of the
    current differences `depth` cells inside the grid, so that the extrapolation cannot amplify itself.

    Attributes:
        kind: The value of a `BoundaryKind`.
        value: The constant on a Dirichlet side.
        address: If not 0, the address of a batch function that replaces `value`.
        depth: For a limited side, the distance in cells at which the differences are measured.
        initial_differences: For a limited side, the minimum and maximum outward difference at the start.
    """

    kind: int
    value: float = 0.0
    address: int = 0
    depth: int = 0
    initial_differences: tuple[float, float] = (0.0, 0.0)


class KernelAxis(NamedTuple):
    """One axis of a grid.

    Attributes:
        low: The coordinate of the first cell.
        spacing: The distance between cells.
        cell_count: The number of cells.
        sides: The boundary conditions at the low and the high end.
        max_speed: A bound on the derivative of H in this axis's slope, or NaN to estimate it by sampling.
        coordinate_range: The interval to which coordinates are clipped before H is evaluated.
    """

    low: float
    spacing: float
    cell_count: int
    sides: tuple[BoundaryCondition, BoundaryCondition]
    max_speed: float
    coordinate_range: tuple[float, float] = (-math.inf, math.inf)


class PaddingSettings(NamedTuple):
    """The extra settings of an axis that has been extended beyond the user's grid.

    Attributes:
        coordinate_range: The interval on which H is defined.
        sides: For the low and the high end, a boundary condition that overrides the axis's, or None.
    """

    coordinate_range: tuple[float, float] = (-math.inf, math.inf)
    sides: tuple[BoundaryCondition | None, ...] = (None, None)


@inlined
def get_coordinate(axis: KernelAxis, cell: int) -> float:
    """Return the coordinate at which H is evaluated for a cell."""
    min_coordinate, max_coordinate = axis.coordinate_range
    return min(max(axis.low + cell * axis.spacing, min_coordinate), max_coordinate)


@inlined
def get_row_offset(x_axis: KernelAxis, y_axis: KernelAxis, row: int) -> int:
    """Return the index of a row's first cell in a flat array that has ghost cells.

    A grid of a single row has no ghost rows.
    """
    ghost_row_count = GHOST_WIDTH if x_axis.cell_count > 1 else 0
    return (row + ghost_row_count) * (y_axis.cell_count + 2 * GHOST_WIDTH) + GHOST_WIDTH
