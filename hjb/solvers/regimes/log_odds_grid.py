"""κ at one time, on a grid that an affine map fits to its sublevel set."""

import math
from typing import NamedTuple

import numpy as np

from hjb.models.markov_chain import Chain, OddsPrior
from hjb.pde.axes import Axis
from hjb.pde.grid_interpolation import GridInterpolant
from hjb.typing import Array

LEVEL = 1.3  # the normalised cost up to which κ is solved: the sublevel set is {κ / cutoff ≤ LEVEL}
CEILING = 4.0  # the normalised cost that represents infinity
MIN_HALF_WIDTH = 1e-7  # of a grid, in log-odds
_FILL_FRACTION = 0.68  # of each axis, which the sublevel set occupies after a fit


class UnitGrid:
    """The computational grid: `cell_count` points along each axis of the box `|z|∞ ≤ 1`.

    Attributes:
        axes: One axis fewer than there are regimes.
        points: The coordinates `z`, by cell and then by axis.
        max_norms: `|z|∞`, by cell.
    """

    def __init__(self, regime_count: int, cell_count: int) -> None:
        axis = Axis(-1, 1, cell_count, "exploding")
        self.cell_count = cell_count
        self.spacing = axis.spacing
        self.axes = [axis] * (regime_count - 1)
        self.points = np.stack(np.meshgrid(*[axis.points] * len(self.axes), indexing="ij"), axis=-1)
        self.max_norms = np.abs(self.points).max(axis=-1)


class LogOddsGrid(NamedTuple):
    """Normalised costs on a `UnitGrid`, whose cell at `z` has `δ = center + basis z`."""

    values: Array
    center: Array
    basis: Array


def create_initial_grid(chain: Chain, prior: OddsPrior, cutoff: float, unit_grid: UnitGrid) -> LogOddsGrid:
    """Return the prior's cost. It is a quadratic form in δ, so the basis makes its sublevel set a ball."""
    is_possible = chain.probabilities > 0
    pairs = np.outer(is_possible, is_possible).astype(float)
    laplacian = np.diag(pairs.sum(axis=1)) - pairs  # the form Σ (δ_i − δ_j)² over the pairs
    # The δ of an impossible regime has no effect, so it is constrained to the mean of the others.
    constraints = np.eye(len(is_possible))[~is_possible] - is_possible / is_possible.sum()
    max_weight = LEVEL / (_FILL_FRACTION * MIN_HALF_WIDTH) ** 2
    form = min(prior.weight / cutoff, max_weight) * laplacian + max_weight * constraints.T @ constraints
    eigenvalues, eigenvectors = np.linalg.eigh(form[1:, 1:])
    basis = eigenvectors * np.sqrt(LEVEL / eigenvalues) / _FILL_FRACTION
    values = np.minimum(LEVEL * (unit_grid.points**2).sum(axis=-1) / _FILL_FRACTION**2, CEILING)
    return LogOddsGrid(values, np.zeros(len(basis)), _enforce_minimum_width(basis, unit_grid))


def subtract_reference_value(grid: LogOddsGrid, unit_grid: UnitGrid) -> LogOddsGrid:
    """Shift κ so that it is zero at the reference filter, and clip it from below at zero.

    Both hold for the exact κ. A discretisation error in its minimum would otherwise accumulate without bound.
    """
    reference_point = -np.linalg.solve(grid.basis, grid.center)
    reference_value = GridInterpolant(grid.values, unit_grid.axes)(*reference_point[:, None])[0]
    # Above the cutoff, or off the grid, the value at the reference filter is unusable as an offset.
    offset = reference_value if reference_value < 1 else grid.values.min()
    return grid._replace(values=np.clip(grid.values - offset, 0, CEILING))


def refit_grid(grid: LogOddsGrid, unit_grid: UnitGrid) -> LogOddsGrid:
    """Interpolate κ onto a grid that is aligned with the principal axes of its sublevel set."""
    set_points = unit_grid.points[grid.values <= LEVEL]
    offsets = set_points - set_points.mean(axis=0)
    rotation = np.linalg.eigh(offsets.T @ offsets).eigenvectors
    rotated_points = set_points @ rotation
    low = rotated_points.min(axis=0)
    high = rotated_points.max(axis=0)
    # The new cell at `z` lies at `shift + transform z` on the old grid.
    shift = rotation @ (low + high) / 2
    transform = rotation * (high - low + unit_grid.spacing) / (2 * _FILL_FRACTION)
    old_coordinates = np.moveaxis(shift + unit_grid.points @ transform.T, -1, 0)
    values = np.minimum(GridInterpolant(grid.values, unit_grid.axes)(*old_coordinates), CEILING)
    center = grid.center + grid.basis @ shift
    return LogOddsGrid(values, center, _enforce_minimum_width(grid.basis @ transform, unit_grid))


def _enforce_minimum_width(basis: Array, unit_grid: UnitGrid) -> Array:
    """Widen a nearly singular basis to an aspect ratio of at least `cell_count⁻²`.

    That limit falls as the grid is refined, so the error that it introduces converges too.
    """
    left, half_widths, right = np.linalg.svd(basis)
    min_half_width = max(MIN_HALF_WIDTH, math.pow(unit_grid.cell_count, -2) * half_widths[0])
    return left * np.maximum(half_widths, min_half_width) @ right
