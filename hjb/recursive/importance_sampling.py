"""Importance sampling of the innovation V.

The worst-case drift grows with q*, so a price is dominated by paths that are rare under the reference model.
A plain sample has too few of them to fit the regressions there, or to estimate the standard error.
"""

from typing import NamedTuple

import numpy as np

from hjb.recursive.payoff import Side
from hjb.recursive.surrogate import Surrogate
from hjb.typing import Array

# The mixture's components: no drift, then the worst-case drift and the payoff drift of each side.
_REFERENCE_COMPONENT = 0
_WORST_COMPONENTS = {Side.UPPER: 1, Side.LOWER: 3}
# Paths are assigned components in this cycle. Its odd length distributes each evenly over the BSDE's folds.
_COMPONENT_CYCLE = np.array([0, 1, 2, 3, 1, 0, 2, 4, 1])
_MIN_RESIDUAL_WEIGHT = 1e-12


class InnovationSample(NamedTuple):
    """Paths of V from the mixture. Each density is relative to the mixture's.

    Attributes:
        increments: The increments of V, by step and path.
        step_likelihoods: The factors whose cumulative product is `reference_density`, by step and path.
        reference_density: The density of each path so far under the reference model, by time and path.
        worst_density: Its density under the surrogate's worst case, by time and path.
    """

    increments: Array
    step_likelihoods: Array
    reference_density: Array
    worst_density: Array

    def compute_residual_weights(self) -> Array:
        """Return regression weights by step and path: the larger density at the step's start, at most 1."""
        densities = np.maximum(self.reference_density, self.worst_density)
        return np.clip(densities[:-1], _MIN_RESIDUAL_WEIGHT, 1.0)


def sample_innovations(surrogate: Surrogate, side: Side, noise: Array) -> InnovationSample:
    """Add the mixture's drifts to the Brownian increments `noise`, which are indexed by step and path.

    Only `worst_density` depends on `side`, so the upper and the lower value share their paths.
    """
    step_count, path_count = noise.shape
    components = np.resize(_COMPONENT_CYCLE, path_count)
    fractions = np.bincount(components) / path_count
    drift_tables = [np.zeros_like(surrogate.sides[Side.UPPER].worst_drift)]
    for solution in (surrogate.sides[Side.UPPER], surrogate.sides[Side.LOWER]):
        drift_tables += [solution.worst_drift, solution.payoff_drift]
    state = np.zeros(path_count)
    densities = np.ones((len(drift_tables), path_count))
    increments = np.empty((step_count, path_count))
    likelihoods = np.empty((step_count, path_count))
    reference_density = np.ones((step_count + 1, path_count))
    worst_density = np.ones((step_count + 1, path_count))
    for step, duration in enumerate(surrogate.dynamics.durations):
        drifts = np.array([surrogate.interpolate(step, table[step], state) for table in drift_tables])
        increments[step] = noise[step] + drifts[components, np.arange(path_count)] * duration
        densities *= np.exp(drifts * (increments[step] - drifts * duration / 2))
        likelihoods[step] = 1 / (fractions @ densities)
        densities *= likelihoods[step]
        reference_density[step + 1] = densities[_REFERENCE_COMPONENT]
        worst_density[step + 1] = densities[_WORST_COMPONENTS[side]]
        state = surrogate.dynamics.advance(step, state, increments[step])
    return InnovationSample(increments, likelihoods, reference_density, worst_density)
