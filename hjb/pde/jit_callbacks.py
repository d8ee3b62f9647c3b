"""Calls from cached kernels to a Hamiltonian that is compiled separately from them.

The Hamiltonian is a batch function, `f(t, x, batch, count, parameters)`. With
`y, p, q, out = unpack_batch(batch)`, it sets `out[i] = H(t, x, y[i], p[i], q[i])` for each `i < count`.
A batch lies on one row of the grid, so it has a single `x`. A one-dimensional grid is a single row, with
`x` and `p` unused.

Kernels call a batch function by its address, so they need no recompilation for a new Hamiltonian.
"""

from collections.abc import Callable
from typing import NamedTuple

from hjb.numerics.jit import call_batch_function, inlined
from hjb.typing import Array

type BatchFunction = Callable[[float, float, Array, int, Array], None]

# The rows of a batch array.
BATCH_ROW_COUNT = 4
Y_ROW, P_ROW, Q_ROW, OUT_ROW = range(BATCH_ROW_COUNT)


class RowCallback(NamedTuple):
    """The address of a batch function, with its arguments for one time and one row of the grid."""

    address: int
    t: float
    x: float
    batch: Array
    parameters: Array


@inlined
def unpack_batch(batch: Array) -> tuple[Array, Array, Array, Array]:
    """Return views of the rows `y`, `p`, `q` and `out`."""
    return batch[Y_ROW], batch[P_ROW], batch[Q_ROW], batch[OUT_ROW]


@inlined
def set_batch_point(batch: Array, index: int, y: float, p: float, q: float) -> None:
    """Store the arguments of one evaluation in the column `index` of `batch`."""
    batch[Y_ROW, index] = y
    batch[P_ROW, index] = p
    batch[Q_ROW, index] = q


@inlined
def evaluate_batch(callback: RowCallback, count: int) -> None:
    """Evaluate the function at the first `count` columns of `callback.batch`."""
    call_batch_function(callback.address, callback.t, callback.x, callback.batch, count, callback.parameters)


@inlined
def evaluate_point(callback: RowCallback, y: float, p: float, q: float) -> float:
    """Return the function's value at one point. This overwrites the first column of `callback.batch`."""
    set_batch_point(callback.batch, 0, y, p, q)
    evaluate_batch(callback, 1)
    return callback.batch[OUT_ROW, 0]
