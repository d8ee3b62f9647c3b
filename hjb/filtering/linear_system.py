"""The matrices of a vector signal, as the filter and the simulation take them."""

from typing import NamedTuple

import numpy as np

from hjb.numerics.time_grid import merge_breakpoints, subdivide_intervals
from hjb.typing import Array

MAX_MATRIX_ENTRY_COUNT = 50_000_000  # over all time nodes
_NODE_OVERHEAD = 8  # the storage and work for a node besides its matrix, in matrix entries
_MAX_STEP_EXPONENT = 1.5  # the largest `rate · duration`: a longer step would lose digits in its series


class LinearSystem(NamedTuple):
    """The signal `dX = alpha (X − level) dt + √beta dB` with `X₀ ~ N(mean, variance)`, observed as `c X`.

    Each of `alpha`, `beta` and `c` is a matrix, or a stack with a matrix for each piece of time. Piece `i`
    begins at `starts[i]`.
    """

    alpha: Array
    beta: Array
    c: Array
    mean: Array
    variance: Array
    level: Array
    starts: Array | None

    @property
    def dimension(self) -> int:
        """The number of components of the signal."""
        return len(self.mean)

    @property
    def series_count(self) -> int:
        """The number of observed series."""
        return self.c.shape[-2]

    def add_breakpoints(self, time_nodes: Array) -> Array:
        """Return `time_nodes` together with the starts of the pieces that begin within their span."""
        starts = np.zeros(0) if self.starts is None else self.starts
        return merge_breakpoints(time_nodes, starts)

    def find_piece_indices(self, times: Array) -> Array:
        """Return the index of the piece that contains each time."""
        if self.starts is None:
            return np.zeros(len(times), dtype=int)
        if np.any(times < self.starts[0]):
            raise ValueError(
                f"the model starts at {self.starts[0]:g}, but is needed from t = {times.min():g}"
            )
        return np.searchsorted(self.starts, times, side="right") - 1

    def sample_coefficient(self, name: str, times: Array) -> Array:
        """Return the matrix called `name` at each of `times`."""
        matrices = getattr(self, name)
        if matrices.ndim == 3:
            return matrices[self.find_piece_indices(times)]
        return np.tile(matrices, (len(times), 1, 1))


def count_entries_per_node(dimension: int) -> int:
    """Return the size of one time node, in matrix entries, for limits on memory and work."""
    return dimension * dimension + _NODE_OVERHEAD


def validate_step_count(step_count: float, dimension: int) -> None:
    """Raise if the matrices of so many time steps would exceed `MAX_MATRIX_ENTRY_COUNT`."""
    max_step_count = MAX_MATRIX_ENTRY_COUNT // count_entries_per_node(dimension)
    if step_count > max_step_count:
        raise ValueError(
            f"these times need {step_count:.3g} steps, and the limit in {dimension} dimensions is "
            f"{max_step_count:,}: check alpha, beta and c against the unit of time, or shorten the span"
        )


def limit_step_lengths(time_nodes: Array, rates: Array, dimension: int) -> Array:
    """Subdivide each interval whose fastest rate, in `rates`, makes it too long for a matrix exponential."""
    step_counts = np.maximum(np.ceil(rates * np.diff(time_nodes) / _MAX_STEP_EXPONENT), 1)
    validate_step_count(step_counts.sum(), dimension)
    return subdivide_intervals(time_nodes, step_counts)
