"""The difference between two solutions on different grids, in the terms that define `tolerance`.

It is the larger of two relative differences: in a band, divided by its width, and in κ, divided by `k`.
"""

import math
from typing import NamedTuple

import numpy as np

from hjb.expectations.objective import Aversion
from hjb.expectations.payoffs import call, identity
from hjb.numerics.jit import helper, kernel
from hjb.numerics.refinement import estimate_band_error
from hjb.pde.ghost_cells import GHOST_WIDTH
from hjb.pde.interpolation import interpolate_grid
from hjb.solvers.moving_grid.family import maximize_over_grids
from hjb.solvers.moving_grid.geometry.coordinate_map import LOWEST_V_INDEX, MIN_SET_WIDTH, CoordinateMap
from hjb.solvers.moving_grid.geometry.degenerate_sets import MIN_ASPECT_RATIO, compute_min_width
from hjb.solvers.moving_grid.value_grids import (
    ValueGrids,
    compute_row_gaussians,
    get_grid_geometry,
    locate_gaussian,
)
from hjb.typing import Array

# The signal itself, and a call struck at the filter's mean, whose expectation depends on `R` too.
_PAYOFFS = (identity.to_piecewise_polynomial(1.0), call(0.0).to_piecewise_polynomial(1.0))
_DEGENERATE_FRACTION = 0.05  # of the widest band so far: a narrower band marks a degenerate set
_MIN_SAMPLE_COUNT = 16  # rows, and columns, at which κ is compared
_SAFETY_FACTOR = 1.5
_MAX_COMPARED_VALUE = 2.0  # the coarse grid's `κ / cutoff` is clipped to this
_SMEARING_CELLS = 2.5  # coarse cells over which a grid spreads a discontinuity
_MIN_JUMP = 0.3  # a larger second difference of `κ / cutoff`, across that distance, is a discontinuity
_SHIFT_SCALE_COUNT = 8  # a shift of a steep κ is relative to the grid's side divided by this


class GridSummary(NamedTuple):
    """A solution at the times at which it is compared with another."""

    grids: ValueGrids
    bands: Array  # by side, payoff and time; in standard deviations of the reference filter

    @property
    def signal_widths(self) -> Array:
        """The width of the signal's band at each time."""
        lower, upper = self.bands[:, 0]
        return upper - lower

    @property
    def max_height(self) -> float:
        """The largest extent of a grid in `v = log(R*/R)`."""
        v_limits = self.grids.coordinate_maps[:, LOWEST_V_INDEX : LOWEST_V_INDEX + 2]
        return float(np.ptp(v_limits, axis=1).max())


def summarize_grids(grids: ValueGrids, aversion: Aversion) -> GridSummary:
    """Compute the bands of the test payoffs, for a signal that is standardised by the reference filter."""
    time_count = len(grids.mean)
    deviation = np.sqrt(grids.variance)
    standardized = grids._replace(mean=np.zeros(time_count), variance=np.ones(time_count))
    time_indices = np.tile(np.arange(time_count), 2)
    # The weight restores the signal's unit, in which the aversion penalty is subtracted.
    weights = np.append(-deviation, deviation)  # the lower side, then the upper
    bands = [
        maximize_over_grids(standardized, payoff, aversion, time_indices, weights)["value"] / weights
        for payoff in _PAYOFFS
    ]
    return GridSummary(grids, np.reshape(bands, (len(_PAYOFFS), 2, time_count)).swapaxes(0, 1))


def estimate_grid_difference(
    coarse: GridSummary, fine: GridSummary, aversion: Aversion, max_band_width: float
) -> float:
    """Return the largest relative difference between two solutions, in a band or in κ.

    `max_band_width` is the width of the signal's widest band so far. Where the band has collapsed to a small
    fraction of it, κ is not compared, and the bands are measured against that fraction.
    """
    degenerate_width = _DEGENERATE_FRACTION * max_band_width
    # `enforce_minimum_width` widens a set that is thinner than `MIN_ASPECT_RATIO` or `MIN_SET_WIDTH` allows,
    # so widths near those limits are not resolved.
    unresolved_width = max(1e3 * MIN_ASPECT_RATIO * min(fine.max_height, 1.0), 1e4 * MIN_SET_WIDTH)
    band_errors = estimate_band_error(coarse.bands, fine.bands, max(degenerate_width, unresolved_width))
    normalized_k = min(aversion.k / fine.grids.cutoff, 1.0)
    kappa_errors = _compute_kappa_differences(coarse.grids, fine.grids, normalized_k)
    is_compared = fine.signal_widths >= degenerate_width
    return float(max(band_errors.max(), kappa_errors[is_compared].max(initial=0)))


@kernel
def _compute_kappa_differences(coarse: ValueGrids, fine: ValueGrids, k: float) -> Array:
    """Return the root-mean-square relative difference in κ over each time's set, with a safety factor.

    The largest difference would lie on a kink, where no scheme is better than first order. Where κ is steep,
    the difference is in effect a lateral shift, and is measured as one. `k` is a fraction of the cutoff.
    """
    differences = np.zeros(len(fine.mean))
    for index in range(len(differences)):
        fine_geometry = get_grid_geometry(fine, index)
        coarse_geometry = get_grid_geometry(coarse, index)
        if _is_artificially_widened(fine_geometry.coordinate_map):
            continue
        values = fine.values[index]
        cell_count = fine_geometry.cell_count
        stride = max(cell_count // _MIN_SAMPLE_COUNT, 1)
        smearing_width = math.ceil(_SMEARING_CELLS * cell_count / coarse_geometry.cell_count)
        sum_of_squares = 0.0
        sample_count = 0
        for row in range(0, cell_count, stride):
            first_shift, shift_step, deviation = compute_row_gaussians(fine_geometry, float(row))
            first_column = row // stride % stride  # staggered, so that the samples cover every column
            for column in range(first_column, cell_count, stride):
                j = row + GHOST_WIDTH
                i = column + GHOST_WIDTH
                if values[j, i] > 1 or _is_near_discontinuity(values, j, i, smearing_width):
                    continue
                shift = first_shift + shift_step * column
                coarse_row, coarse_column = locate_gaussian(coarse_geometry, shift, deviation)
                coarse_value = interpolate_grid(coarse.values[index], coarse_row, coarse_column)
                difference = min(coarse_value, _MAX_COMPARED_VALUE) - values[j, i]
                row_change = values[j + 1, i] - values[j - 1, i]
                column_change = values[j, i + 1] - values[j, i - 1]
                slope = math.hypot(row_change, column_change) / 2
                scale = max(k, values[j, i], slope * cell_count / _SHIFT_SCALE_COUNT)
                sum_of_squares += (difference / scale) ** 2
                sample_count += 1
        differences[index] = _SAFETY_FACTOR * math.sqrt(sum_of_squares / max(sample_count, 1))
    return differences


@helper
def _is_artificially_widened(coordinate_map: CoordinateMap) -> bool:
    """Return whether the set is so near the minimum width that its shape is not that of the true κ."""
    height = coordinate_map.rows.high - coordinate_map.rows.low
    width = math.exp(coordinate_map.log_width.value)
    return height < 100 * MIN_SET_WIDTH or width < 10 * compute_min_width(coordinate_map)


@helper
def _is_near_discontinuity(values: Array, j: int, i: int, distance: int) -> bool:
    """Return whether κ nearly jumps to infinity within `distance` cells, as at an active control bound.

    Every grid smears such a jump, so a pointwise error is meaningless there. The bands test its position.
    """
    last = len(values) - 1
    vertical_sum = values[max(j - distance, 0), i] + values[min(j + distance, last), i]
    horizontal_sum = values[j, max(i - distance, 0)] + values[j, min(i + distance, last)]
    return max(vertical_sum, horizontal_sum) - 2 * values[j, i] > _MIN_JUMP
