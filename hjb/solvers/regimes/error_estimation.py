"""The difference between a chain's solutions on two grids, in the units of the tolerance."""

import math
from typing import NamedTuple

import numpy as np

from hjb.expectations.bounds import compute_lower, compute_upper
from hjb.expectations.objective import Aversion
from hjb.numerics.refinement import estimate_band_error
from hjb.solvers.regimes.family import RegimeFamily
from hjb.solvers.regimes.indicator import Regime
from hjb.solvers.regimes.log_odds_grid import MIN_HALF_WIDTH
from hjb.typing import Array

_MIN_BAND_WIDTH = 1e3 * MIN_HALF_WIDTH  # a narrower band is measured against this width
_COMPARED_TIME_COUNT = 12  # the times at which κ itself is compared
_MAX_COMPARED_COST = 2.0  # normalised; outside the coarse grid, its cost is infinite
# Where the normalised cost rises by more than this within an eighth of the grid, κ counts as discontinuous
# and has no pointwise error. The bands measure the position of the discontinuity.
_DISCONTINUITY_RISE = 2.0


class BandedSolution(NamedTuple):
    """A solution on one grid, with the bands from which its error is estimated.

    Attributes:
        family: κ at the output times.
        bands: Bounds on each regime's probability, both for the problem's aversion and over the whole set
            `κ ≤ cutoff`. They are indexed by side (lower, upper), band and time.
    """

    family: RegimeFamily
    bands: Array


def compute_bands(family: RegimeFamily, aversion: Aversion) -> BandedSolution:
    """Return `family` with its bands."""
    aversions = dict.fromkeys([aversion, Aversion(family.cutoff, math.inf)])  # they may be equal
    bands = [
        [
            compute_bound(Regime(number), family, band_aversion).value
            for number in range(len(family.levels))
            for band_aversion in aversions
        ]
        for compute_bound in (compute_lower, compute_upper)
    ]
    return BandedSolution(family, np.array(bands))


def compute_differences(coarse: BandedSolution, fine: BandedSolution, aversion: Aversion) -> Array:
    """Return, for each time, the larger of the relative differences in the bands and in κ."""
    differences = estimate_band_error(coarse.bands, fine.bands, _MIN_BAND_WIDTH)
    normalized_k = min(aversion.k / fine.family.cutoff, 1.0)
    for index in np.unique(np.linspace(0, len(differences) - 1, _COMPARED_TIME_COUNT).astype(int)):
        kappa_difference = _compute_kappa_difference(
            coarse.family.select_times([index]), fine.family.select_times([index]), normalized_k
        )
        differences[index] = max(differences[index], kappa_difference)
    return differences


def _compute_kappa_difference(coarse: RegimeFamily, fine: RegimeFamily, normalized_k: float) -> float:
    """Return twice the mean relative difference in κ over the set `κ ≤ cutoff`, at the first time.

    A difference is relative to the largest of κ, `k` and the local rise of κ, so a steep κ counts by its
    displacement. A root mean square would be dominated by a few cells in the corners of the set.
    """
    half_widths = np.linalg.svd(coarse.affine_maps[0, :, :-1], compute_uv=False)
    enforced_half_width = max(MIN_HALF_WIDTH, half_widths[0] / coarse.values.shape[-1] ** 2)
    if half_widths[-1] < 10 * enforced_half_width:
        return 0.0  # the shape of a degenerate set, which has been widened, depends on the grid
    deltas, costs = fine.list_feasible_cells()
    steps = fine.affine_maps[0, :, :-1].T / 4  # an eighth of each axis
    neighbor_costs = [
        fine.interpolate_normalized_cost(deltas + sign * step) for step in steps for sign in (-1, 1)
    ]
    rises = np.max(neighbor_costs, axis=0) - costs
    coarse_costs = np.minimum(coarse.interpolate_normalized_cost(deltas), _MAX_COMPARED_COST)
    differences = (coarse_costs - costs) / np.maximum(np.maximum(costs, normalized_k), rises)
    return 2 * float(np.mean(np.abs(differences) * (rises < _DISCONTINUITY_RISE)))
