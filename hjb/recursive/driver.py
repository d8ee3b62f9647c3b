"""The driver of the recursive expectation, on many paths at once.

    g(z) = sup { z c (q − q*) − ρ(κ(q, R)) / time_scale }

The supremum is over the filter's mean q and variance R. ρ is the aversion penalty, and c is the observation
coefficient divided by the standard deviation of the observation noise.

This is a Legendre transform of the profile of κ in q, its minimum over R, so only its inverse is stored. The
*extent* at a *radius* s in (0, 1] is the largest distance of q from q* on the set {κ ≤ max_cost · s²}. There
is one extent above q* and one below. An extent is nearly proportional to s, so a polynomial through a few
radii interpolates log(extent / s) well.
"""

import math
from typing import NamedTuple

import numpy as np

from hjb.expectations.objective import Aversion
from hjb.numerics.jit import kernel
from hjb.numerics.optimization import find_parabola_maximum
from hjb.typing import Array

# The indices of the two extents at a radius.
ABOVE = 0
BELOW = 1

# A saved `Price` depends on these radii, which its file does not store: its regressions were fitted to the
# extents there. Changing them needs a new file format.
_RADII = np.array([0.2, 0.45, 0.7, 0.88, 1.0])
_MIN_EXTENT = 1e-300  # keeps the logarithm finite

# The supremum is sought among evenly spaced radii. A high exponent makes the penalty rise sharply, so radii
# with geometrically spaced penalties are added. A saved `Price` checks its driver on loading, so it depends
# on both sets.
_EVEN_RADII = np.linspace(0, 1, 12)
_PENALTY_FRACTIONS = np.geomspace(1e-4, 1, 14)[:-1]
_RADIUS_DECIMALS = 9  # radii that agree to this precision are merged


class DriverSupremum(NamedTuple):
    """The driver and its maximiser, with one entry for each path.

    Attributes:
        value: The driver g(z).
        radius: The radius of the maximising q.
        drift: The drift c (q − q*) that it gives the innovation.
        cost: Its aversion penalty per unit time.
    """

    value: Array
    radius: Array
    drift: Array
    cost: Array


class Driver:
    """The function g, for one aversion penalty.

    Attributes:
        has_hard_bound: Whether the penalty is a constraint, so that only the extents at radius 1 matter.
        radii: The radii at which extents are needed.
        max_cost: The value of κ at radius 1.
    """

    def __init__(self, aversion: Aversion, cutoff: float, time_scale: float) -> None:
        self.has_hard_bound = aversion.is_constraint
        self.radii = _RADII[-1:] if self.has_hard_bound else _RADII
        self.max_cost = aversion.get_max_cost(cutoff)
        self._interpolation_matrix = np.linalg.inv(np.vander(self.radii)).T
        # κ is quadratic in the radius, so the penalty per unit time is max_penalty · radius^penalty_power.
        self._max_penalty = aversion.evaluate_penalty(cutoff) / time_scale
        self._penalty_power = 2 * aversion.exponent
        geometric_radii = _PENALTY_FRACTIONS ** (1 / self._penalty_power)
        self._candidate_radii = np.unique(np.append(_EVEN_RADII, geometric_radii).round(_RADIUS_DECIMALS))

    def fit_profiles(self, extents: Array) -> Array:
        """Convert `extents` (..., 2, radius) to the coefficients of log(extent / s), highest power first."""
        return np.log(np.maximum(extents, _MIN_EXTENT) / self.radii) @ self._interpolation_matrix

    def maximize(self, profiles: Array, gain: float, z: Array) -> DriverSupremum:
        """Evaluate the driver at each path's `z`.

        Args:
            profiles: The result of `fit_profiles`, (path, 2, coefficient).
            gain: The coefficient c, divided by the standard deviation of the observation noise.
            z: The value of Z on each path.
        """
        is_above = z * gain >= 0
        polynomials = _select_polynomials(profiles, is_above)
        radius = np.ones(len(z))
        if self.has_hard_bound:
            cost = np.zeros(len(z))
        else:
            penalties = self._evaluate_penalty(self._candidate_radii)
            _find_best_radii(polynomials, np.abs(z * gain), self._candidate_radii, penalties, radius)
            cost = self._evaluate_penalty(radius)
        drift = np.where(is_above, gain, -gain) * _evaluate_extent(polynomials, radius)
        return DriverSupremum(np.maximum(z * drift - cost, 0), radius, drift, cost)

    def compute_drift(self, profiles: Array, gain: float, is_above: Array, radius: Array) -> Array:
        """Return the drift of the innovation when q is at its extent at `radius`, above or below q*."""
        extent = _evaluate_extent(_select_polynomials(profiles, is_above), radius)
        return np.where(is_above, gain, -gain) * extent

    def _evaluate_penalty(self, radius: Array) -> Array:
        return self._max_penalty * radius**self._penalty_power


def _select_polynomials(profiles: Array, is_above: Array) -> Array:
    return np.where(is_above[:, None], profiles[:, ABOVE], profiles[:, BELOW])


def _evaluate_extent(polynomials: Array, radius: Array) -> Array:
    return radius * np.exp(np.polyval(polynomials.T, radius))


@kernel
def _find_best_radii(polynomials: Array, slopes: Array, radii: Array, penalties: Array, out: Array) -> None:
    """Write to `out` the radius that maximises slope · extent − penalty on each path.

    It is the best of `radii`, refined by the parabola through that point and its neighbours.
    """
    objectives = np.empty(len(radii))
    for path in range(len(slopes)):
        best = 0
        for index in range(len(radii)):
            log_ratio = 0.0
            for term in range(polynomials.shape[1]):
                log_ratio = log_ratio * radii[index] + polynomials[path, term]
            objectives[index] = slopes[path] * radii[index] * math.exp(log_ratio) - penalties[index]
            if objectives[index] > objectives[best]:
                best = index
        center = min(max(best, 1), len(radii) - 2)
        out[path] = find_parabola_maximum(radii, objectives, center, radii[best])
