"""The records with which the Cartesian kernels are called: the equation and its work arrays.

In an array that is indexed by axis, `X_AXIS` holds the entry for the slope `p` and `Y_AXIS` that for `q`.
"""

from typing import NamedTuple

import numpy as np

from hjb.pde.cartesian_grid import KernelAxis
from hjb.pde.ghost_cells import GHOST_WIDTH
from hjb.pde.hamiltonian_sampling import MAX_SAMPLE_COUNT
from hjb.pde.jit_callbacks import BATCH_ROW_COUNT
from hjb.pde.schemes import Scheme
from hjb.pde.slopes import GridDifferences
from hjb.typing import Array

_MAX_PROBES_PER_CELL = 5  # H at the central slopes, and on both sides of them along each axis


class DiscreteEquation(NamedTuple):
    """A Hamilton–Jacobi equation with its grid and its scheme.

    Attributes:
        hamiltonian_address: The address of the batch function that evaluates H.
        is_autonomous: Whether H is independent of time.
        x_axis: The axis of the row index.
        y_axis: The axis of the column index.
        scheme: The numerical Hamiltonian and the order.
        courant_number: The Courant number at which steps are sized.
        ceiling: The value at which u is truncated.
        level: Cells above this value do not limit the time step, and are slowed to fit it.
        is_confined: Whether integration stops when `{u ≤ level}` reaches an exploding side.
    """

    hamiltonian_address: int
    is_autonomous: bool
    x_axis: KernelAxis
    y_axis: KernelAxis
    scheme: Scheme
    courant_number: float
    ceiling: float
    level: float
    is_confined: bool


class RowState(NamedTuple):
    """Intermediate results for the row that is being evaluated, by axis and column.

    Attributes:
        central_slopes: The mean of the backward and the forward slope.
        half_jumps: Half of the forward slope minus the backward slope. It is large at a kink.
        speeds: The bound on the magnitude of H's derivative in the slope.
        flow_signs: The sign of that derivative, or NaN if it changes between the one-sided slopes.
        coordinates: The `y` at which H is evaluated, by column only.
    """

    central_slopes: Array
    half_jumps: Array
    speeds: Array
    flow_signs: Array
    coordinates: Array


class HamiltonianWorkspace(NamedTuple):
    """The arrays that an evaluation of the numerical Hamiltonian uses.

    Attributes:
        parameters: The array that is passed to the batch function.
        batch: The arguments and results of the batch function.
        differences: The one-sided differences of the whole grid.
        row: The state of the current row.
        cached_speeds: The most recently sampled speeds, by axis, row and column.
        cached_slope_bounds: For a monotone scheme, the slopes over which `cached_speeds` were sampled:
            by axis, the minimum and the maximum. NaN marks the speeds as invalid.
    """

    parameters: Array
    batch: Array
    differences: GridDifferences
    row: RowState
    cached_speeds: Array
    cached_slope_bounds: Array


class CellRates(NamedTuple):
    """Each cell's numerical Hamiltonian, and its speed in cells per unit time, by row and column."""

    hamiltonian: Array
    speed: Array


def allocate_workspace(equation: DiscreteEquation, parameters: Array) -> HamiltonianWorkspace:
    """Return the work arrays for `equation`. They hold `parameters` by reference."""
    y_axis = equation.y_axis
    row_count = equation.x_axis.cell_count
    column_count = y_axis.cell_count
    padded_row_count = row_count + 2 * GHOST_WIDTH if row_count > 1 else 1
    padded_size = padded_row_count * (column_count + 2 * GHOST_WIDTH)
    coordinates = y_axis.low + y_axis.spacing * np.arange(column_count)
    return HamiltonianWorkspace(
        parameters,
        batch=np.zeros((BATCH_ROW_COUNT, max(_MAX_PROBES_PER_CELL * column_count, MAX_SAMPLE_COUNT))),
        differences=GridDifferences(
            values=np.zeros(padded_size),
            backward=np.zeros((2, padded_size)),
            forward=np.zeros((2, padded_size)),
        ),
        row=RowState(
            central_slopes=np.zeros((2, column_count)),
            half_jumps=np.zeros((2, column_count)),
            speeds=np.zeros((2, column_count)),
            flow_signs=np.zeros((2, column_count)),
            coordinates=np.clip(coordinates, *y_axis.coordinate_range),
        ),
        cached_speeds=np.zeros((2, row_count, column_count)),
        cached_slope_bounds=np.full((2, 2), np.nan),
    )
