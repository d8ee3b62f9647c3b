"""The ghost cells of the moving grid, and scans of its values.

A grid is a square array: `cell_count × cell_count` values inside a frame of `GHOST_WIDTH` ghost cells.
`row` and `column` are indices that exclude the frame, and `j` and `i` are indices into the array.
"""

from hjb.numerics.jit import helper, inlined, single
from hjb.pde.ghost_cells import GHOST_WIDTH, MAX_VALUE, count_cells, extrapolate_ghost_value
from hjb.pde.runge_kutta import is_monotone
from hjb.typing import Array


@inlined
def get_min_value(has_source: bool) -> float:
    """Return the lower limit of the values. A source term can make them negative within a step."""
    return -1.0 if has_source else 0.0


@helper
def fill_ghost_cells(values: Array, order: int) -> None:
    """Fill the ghost cells by extrapolation or, for a monotone scheme, with `MAX_VALUE`."""
    first = GHOST_WIDTH
    last = values.shape[0] - GHOST_WIDTH - 1
    if is_monotone(order):  # extrapolation is not monotone
        for distance in range(1, GHOST_WIDTH + 1):
            for i in range(values.shape[0]):
                values[first - distance, i] = MAX_VALUE
                values[last + distance, i] = MAX_VALUE
                values[i, first - distance] = MAX_VALUE
                values[i, last + distance] = MAX_VALUE
        return

    for j in range(first, last + 1):
        left_edge = values[j, first]
        left_inner = values[j, first + 1]
        left_innermost = values[j, first + 2]
        right_edge = values[j, last]
        right_inner = values[j, last - 1]
        right_innermost = values[j, last - 2]
        for distance in range(1, GHOST_WIDTH + 1):
            values[j, first - distance] = extrapolate_ghost_value(
                left_edge, left_inner, left_innermost, single(distance)
            )
            values[j, last + distance] = extrapolate_ghost_value(
                right_edge, right_inner, right_innermost, single(distance)
            )
    # Extrapolating whole rows, with their ghost cells, also fills the corners.
    for j, direction in ((first, -1), (last, 1)):
        edge = values[j]
        inner = values[j - direction]
        innermost = values[j - 2 * direction]
        for distance in range(1, GHOST_WIDTH + 1):
            ghost_row = values[j + distance * direction]
            for i in range(len(ghost_row)):
                ghost_row[i] = extrapolate_ghost_value(edge[i], inner[i], innermost[i], single(distance))


@helper
def find_ring_minimum(values: Array, depth: int) -> float:
    """Return the smallest value among the cells that lie `depth` cells inside the edge of the grid."""
    first = GHOST_WIDTH + depth
    last = values.shape[0] - GHOST_WIDTH - 1 - depth
    minimum = values[first, first]
    for i in range(first, last + 1):
        row_minimum = min(values[first, i], values[last, i])
        column_minimum = min(values[i, first], values[i, last])
        minimum = min(minimum, min(row_minimum, column_minimum))
    return minimum


@helper
def find_row_interval(values: Array, row: int, threshold: float) -> tuple[int, int]:
    """Return the first and the last column of `row` whose value is at most `threshold`.

    The last is −1 if there is no such column.
    """
    cell_count = count_cells(values)
    first = cell_count
    last = -1
    for column in range(cell_count):  # with no early exit, this loop vectorises
        is_inside = values[row + GHOST_WIDTH, column + GHOST_WIDTH] <= threshold
        first = min(first, column if is_inside else cell_count)
        last = max(last, column if is_inside else -1)
    return first, last
