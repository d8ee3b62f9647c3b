"""Importance sampling of W, by a mixture of piecewise constant drifts."""

from dataclasses import dataclass

import numpy as np

from bsde.typing import Array


@dataclass(frozen=True, eq=False)
class DriftMixture:
    """A distribution of W in which each path has one of J drifts, chosen at random.

    Attributes:
        times: The ends of the P intervals on which the drifts are constant, (P + 1,).
        drifts: The drift of each component on each interval, (P, J, k).
        probabilities: The probability of each component, (J,).
    """

    times: Array
    drifts: Array
    probabilities: Array

    @classmethod
    def from_shifts(cls, times: Array, shifts: Array, weights: Array, fraction: float) -> DriftMixture:
        """Build a mixture with one component for each shift, after a first component that has no drift.

        Args:
            times: The ends of the P intervals, (P + 1,).
            shifts: For each component, the mean of W's increments over the intervals, in standard
                deviations, (J − 1, P k).
            weights: The relative probability of each shift, (J − 1,).
            fraction: The total probability of the shifts. No likelihood ratio exceeds 1 / (1 − fraction).
        """
        shifts = np.insert(shifts, 0, 0, axis=0).reshape(len(shifts) + 1, len(times) - 1, -1)
        drifts = shifts.swapaxes(0, 1) / np.sqrt(np.diff(times))[:, None, None]
        return cls(times, drifts, np.array([1 - fraction, *(fraction * weights / weights.sum())]))

    def average_drifts(self, start: float, end: float) -> Array:
        """Return the mean drifts (J, k) between two times."""
        overlaps = np.diff(np.clip(self.times, start, end))
        return np.tensordot(overlaps, self.drifts, axes=1) / (end - start)


class MixtureSampler:
    """Draws the increments of one batch of paths from a mixture, in time order.

    Attributes:
        time: The end of the last step that was drawn.
        components: The component that each path follows, (M,).
        posterior: The probability of each component, given a path's increments up to `time`, (J, M).
    """

    def __init__(self, mixture: DriftMixture, path_count: int, rng: np.random.Generator) -> None:
        self.mixture = mixture
        self.time = 0.0
        self.components = rng.choice(len(mixture.probabilities), path_count, p=mixture.probabilities)
        self.posterior = np.tile(mixture.probabilities[:, None], path_count)

    def shift_increments(self, dw: Array, h: float) -> Array:
        """Add each path's drift over a time `h` to `dw` in place, and return the likelihood ratios (M,)."""
        drifts = self.mixture.average_drifts(self.time, self.time + h)
        self.time += h
        dw += (h * drifts)[self.components]
        # Bayes' rule with Girsanov's densities. Its normalising factor is the step's likelihood ratio.
        self.posterior *= np.exp(drifts @ dw.T - h / 2 * np.vecdot(drifts, drifts)[:, None])
        likelihood = 1 / self.posterior.sum(axis=0)
        self.posterior *= likelihood
        return likelihood
