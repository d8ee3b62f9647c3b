"""Interpolation between the nodes of a curvilinear mesh over the filter's state `(q, R)`."""

import numpy as np

from hjb.typing import Array


def interpolate_mesh(mean: Array, variance: Array, rows: Array, columns: Array) -> tuple[Array, Array]:
    """Return the mean and the variance at fractional positions in a mesh.

    The interpolation is bilinear in the mean and in the logarithm of the variance.

    Args:
        mean: `q` at each node, as a two-dimensional array.
        variance: `R` at each node, with the shape of `mean`.
        rows: Positions from 0 at the first row to 1 at the last. Those above 1 are extrapolated.
        columns: Positions from 0 at the first column to 1 at the last, with the shape of `rows`.
    """
    log_variance = _interpolate_bilinear(np.log(variance), rows, columns)
    return _interpolate_bilinear(mean, rows, columns), np.exp(log_variance)


def _interpolate_bilinear(values: Array, rows: Array, columns: Array) -> Array:
    row, row_fraction = _locate_cells(rows, values.shape[0])
    column, column_fraction = _locate_cells(columns, values.shape[1])

    def interpolate_row(index: Array) -> Array:
        left = values[index, column]
        return left + column_fraction * (values[index, column + 1] - left)

    lower = interpolate_row(row)
    upper = interpolate_row(row + 1)
    return lower + row_fraction * (upper - lower)


def _locate_cells(positions: Array, node_count: int) -> tuple[Array, Array]:
    """Return the index of the cell that holds each position, and the position's fraction of that cell."""
    scaled = positions * (node_count - 1)
    indices = np.minimum(scaled.astype(int), node_count - 2)
    return indices, scaled - indices
