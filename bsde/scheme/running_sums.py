"""Sums of the correction's samples over batches of paths, in memory that is independent of their number."""

from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from bsde.scheme.correction import CorrectionSamples
from bsde.scheme.sweep import SweepFit
from bsde.typing import Array


@dataclass(frozen=True, eq=False)
class SampleMoments:
    """The first two moments of n jointly sampled quantities, for each of the m components of Y.

    Attributes:
        count: The number of samples.
        sums: (m, n) the sums of the samples.
        products: (m, n, n) the sums of their outer products.
    """

    count: int
    sums: Array
    products: Array

    @classmethod
    def from_samples(cls, samples: Array) -> SampleMoments:
        """Return the moments of `samples` (count, m, n)."""
        by_component = samples.swapaxes(0, 1)
        return cls(len(samples), by_component.sum(axis=1), by_component.mT @ by_component)

    def __add__(self, other: SampleMoments) -> SampleMoments:
        return SampleMoments(self.count + other.count, self.sums + other.sums, self.products + other.products)

    @property
    def mean(self) -> Array:
        """The sample mean, (m, n)."""
        return self.sums / self.count

    @property
    def covariance(self) -> Array:
        """The covariance of `mean`, (m, n, n)."""
        return (self.products / self.count - self.mean[..., None] * self.mean[:, None]) / (self.count - 1)

    @property
    def variance(self) -> Array:
        """The variance of `mean`, (m, n). Rounding can make it slightly negative."""
        return np.diagonal(self.covariance, axis1=1, axis2=2)

    def compute_stderr(self, weights: Array) -> Array:
        """Return the standard error (m,) of the sum of the means with `weights` (m, n)."""
        return np.sqrt(np.maximum(np.einsum("mi,mij,mj->m", weights, self.covariance, weights), 0))


class YTerms(NamedTuple):
    """The terms of the estimate of Y₀, as in `CorrectionSamples`.

    Their joint moments need them in one array, whose last axis holds the fields in this order.
    """

    correction: Array
    remainder: Array
    random_remainder: Array
    pair_differences: Array  # with a last axis for the J pairs of steps

    @classmethod
    def from_array(cls, array: Array) -> YTerms:
        """Return writable views of the terms in `array` (..., 3 + J)."""
        single_terms, pair_differences = np.split(array, [len(cls._fields) - 1], axis=-1)
        correction, remainder, random_remainder = np.unstack(single_terms, axis=-1)
        return cls(correction, remainder, random_remainder, pair_differences)

    def to_array(self) -> Array:
        """Return the terms as one array (..., 3 + J)."""
        single_terms = np.stack([self.correction, self.remainder, self.random_remainder], axis=-1)
        return np.concatenate([single_terms, self.pair_differences], axis=-1)


@dataclass(frozen=True, eq=False)
class RunningSums:
    """Sums of `CorrectionSamples` over paths. Two of them combine with `+`.

    The fitted values are summed over the paths too, because each fold of a cross-fit corrects its own fit.

    Attributes:
        path_count: The number of paths.
        fitted_y0: (m,) the sum of the fitted continuation value at time 0.
        fitted_z0: (m, k) the sum of the fitted Z₀.
        fitted_terminal: (m,) the sum of the fit's mean of the terminal value.
        y_terms: The moments of `YTerms.to_array`.
        fourth_powers: (m,) the sum of the fourth powers of the correction's deviations from its batch mean.
        level_differences: The moments of `CorrectionSamples.level_differences`.
        terminal: The moments of `CorrectionSamples.terminal`.
        z0_correction: (m, k) the sum of the corrections to Z₀.
        z0_correction_squares: (m, k) the sum of their squares.
    """

    path_count: int
    fitted_y0: Array
    fitted_z0: Array
    fitted_terminal: Array
    y_terms: SampleMoments
    fourth_powers: Array
    level_differences: SampleMoments
    terminal: SampleMoments
    z0_correction: Array
    z0_correction_squares: Array

    @classmethod
    def from_samples(cls, fit: SweepFit, samples: CorrectionSamples) -> RunningSums:
        """Return the sums of one batch of corrections to `fit`."""
        path_count = len(samples.y0)
        y_terms = YTerms(samples.y0, samples.remainder, samples.random_remainder, samples.pair_differences)
        return cls(
            path_count=path_count,
            fitted_y0=path_count * fit.initial_values.continuation_value[0],
            fitted_z0=path_count * fit.initial_values.z[0],
            fitted_terminal=path_count * fit.terminal_mean,
            y_terms=SampleMoments.from_samples(y_terms.to_array()),
            fourth_powers=np.sum(np.square(np.square(samples.y0 - samples.y0.mean(axis=0))), axis=0),
            level_differences=SampleMoments.from_samples(samples.level_differences),
            terminal=SampleMoments.from_samples(samples.terminal),
            z0_correction=samples.z0.sum(axis=0),
            z0_correction_squares=(samples.z0**2).sum(axis=0),
        )

    def __add__(self, other: RunningSums) -> RunningSums:
        names = (field.name for field in fields(self))
        return RunningSums(*(getattr(self, name) + getattr(other, name) for name in names))

    @property
    def kurtosis(self) -> Array:
        """The kurtosis of the correction to Y₀, (m,)."""
        sample_variance = YTerms.from_array(self.y_terms.variance).correction * self.path_count
        kurtosis = self.fourth_powers / self.path_count / sample_variance**2
        return np.clip(np.nan_to_num(kurtosis), 1, self.path_count)
