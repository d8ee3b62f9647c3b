"""The ghost cells that surround a grid, so that a stencil can be applied at its edge.

A padded array holds `GHOST_WIDTH` ghost cells at both ends of each axis: cell `i` has the index
`i + GHOST_WIDTH`.
"""

from hjb.numerics.jit import helper, inlined, single
from hjb.typing import Array

GHOST_WIDTH = 3  # the radius of the WENO stencil

# Grids that track a sublevel set hold values in units of its level. This value represents infinity.
MAX_VALUE = 3.0
_MIN_OUTWARD_SLOPE = 1 / 64  # per cell


@inlined
def count_cells(values: Array) -> int:
    """Return the number of cells along the first axis of a padded array, without the ghost cells."""
    return values.shape[0] - 2 * GHOST_WIDTH


@inlined
def extrapolate_ghost_value(edge: float, inner: float, innermost: float, distance: float) -> float:
    """Extrapolate the three outermost values by `distance` cells, along an increasing convex parabola.

    The result is truncated at `MAX_VALUE`. Below that it exceeds `edge`, so the ghost cells cannot create a
    new part of a sublevel set.
    """
    slope = max(edge - inner, single(_MIN_OUTWARD_SLOPE))
    curvature = max(edge - inner - inner + innermost, single(0))
    return min(
        edge + distance * (slope + single(0.5) * (distance + single(1)) * curvature), single(MAX_VALUE)
    )


@helper
def copy_values(source: Array, target: Array) -> None:
    """Copy between contiguous arrays of equal size, without the broadcasting of a slice assignment."""
    flat_source = source.ravel()
    flat_target = target.ravel()
    for i in range(len(flat_source)):
        flat_target[i] = flat_source[i]
