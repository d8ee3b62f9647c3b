"""Observations of one series: discrete samples, or a continuous path."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hjb.data.base import ContinuousSeries, DiscreteSeries, Labels, LogLikelihoods, TimeSeries
from hjb.data.calendar import split_pandas
from hjb.data.times import parse_times
from hjb.typing import Array
from hjb.validation import convert_to_vector, find_first_index, set_frozen_fields, validate_positive


@dataclass(frozen=True, eq=False, init=False, repr=False)
class ScalarObservations(TimeSeries):
    """The base class of `Samples` and `ObservedPath`."""

    noise_variance: float | None

    def _set_series(self, t: Any, y: Any, labels: Labels | None) -> None:
        if y is None:
            t, y = split_pandas(t)
        times, inferred_labels = parse_times(t, y)
        values = convert_to_vector("y", y)
        if len(times) != len(values):
            raise ValueError(f"t has {len(times)} entries but y has {len(values)}")
        index = find_first_index(np.isinf(values))
        if index is not None:
            raise ValueError(f"y[{index}] is {values[index]}: write NaN or None for a missing observation")
        set_frozen_fields(self, t=times, y=values, labels=labels or inferred_labels)

    @property
    def known_noise_variance(self) -> float:
        """`noise_variance`, for the computations that cannot run without one.

        :meta private:
        """
        if self.noise_variance is None:
            raise ValueError(
                "these Samples have no noise_variance: give one, or for an hjb.Model use hjb.fit(data).data"
            )
        return self.noise_variance

    @property
    @abstractmethod
    def noise_rate(self) -> float:
        """The noise variance per unit time of a path that is as informative as these data."""

    @property
    def path_noise_variance(self) -> float:
        """The noise variance of what is observed between the times, which is infinite for samples.

        :meta private:
        """
        return math.inf

    @property
    def has_pending_interval(self) -> bool:
        """Whether a later observation would change what is observed before the last time.

        :meta private:
        """
        return False

    @abstractmethod
    def with_noise(self, noise_variance: float) -> ScalarObservations:
        """Return the same data with another noise variance."""

    @abstractmethod
    def slice_from(self, index: int) -> ScalarObservations:
        """Return the data from `t[index]` on, for a filter that has already used the observation there."""

    def compute_log_likelihoods(self, levels: Array, time_nodes: Array, until: float) -> LogLikelihoods:
        """Compute the log-likelihood of the data up to `until` if `c X` equals each of `levels`.

        :meta private:
        """
        rates = np.zeros((len(time_nodes) - 1, len(levels)))
        jumps = np.zeros((len(time_nodes), len(levels)))
        intervals, slopes = self.align_slopes(time_nodes, until)
        nodes, samples = self.align_samples(time_nodes, until)
        rates[intervals] = _compute_log_likelihood_ratios(slopes, levels, self.known_noise_variance)
        jumps[nodes] = _compute_log_likelihood_ratios(samples, levels, self.known_noise_variance)
        return LogLikelihoods(rates, jumps)

    def __repr__(self) -> str:
        noise = "" if self.noise_variance is None else f", noise_variance={self.noise_variance:.6g}"
        return f"{type(self).__name__}({self._describe_size()}{noise})"


def _compute_log_likelihood_ratios(values: Array, levels: Array, noise_variance: float) -> Array:
    """Return Gaussian log-likelihoods relative to the first level, factored to avoid cancellation."""
    with np.errstate(over="ignore"):
        ratios = (levels - levels[0]) * (values[:, None] - (levels + levels[0]) / 2) / noise_variance
    if np.isinf(ratios).any():
        raise ValueError("an observation's likelihood overflows: check levels and noise_variance")
    return np.nan_to_num(ratios)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Samples(ScalarObservations, DiscreteSeries):
    """Discrete observations `y[i] = c X(t[i]) + noise`.

    Args:
        t: Strictly increasing times, or dates, which are converted to years. If `y` is omitted, a pandas
            Series whose index holds the times.
        y: The observed values. NaN or `None` is a missing observation.
        noise_variance: The variance of each observation's noise. It may be omitted for `fit`, which
            estimates it.
        labels: The column names and the calendar. By default they are taken from `t` and `y`.

    Raises:
        ValueError: If the times are not strictly increasing, a value is infinite, or the lengths differ.
    """

    def __init__(
        self,
        t: ArrayLike,
        y: ArrayLike | None = None,
        noise_variance: float | None = None,
        labels: Labels | None = None,
    ) -> None:
        if noise_variance is not None:
            noise_variance = validate_positive("noise_variance", noise_variance)
        self._set_series(t, y, labels)
        set_frozen_fields(self, noise_variance=noise_variance)

    @property
    def noise_rate(self) -> float:
        """The noise variance per unit time of a path that is as informative as these samples."""
        times = self.t[~np.isnan(self.y)]
        if len(times) < 2:
            raise ValueError(f"noise_rate needs at least two observations, but there are {len(times)}")
        return float(self.known_noise_variance * (times[-1] - times[0]) / (len(times) - 1))

    def with_noise(self, noise_variance: float) -> Samples:
        """Return the same samples with another noise variance.

        Args:
            noise_variance: The variance of each observation's noise.

        Returns:
            New samples with the same times, values and labels.
        """
        return Samples(self.t, self.y, noise_variance, self.labels)

    def slice_from(self, index: int) -> Samples:
        """Return the samples from `t[index]` on, with the first marked as missing.

        :meta private:
        """
        values = self.y[index:].copy()
        values[0] = np.nan
        return Samples(self.t[index:], values, self.noise_variance, self.labels)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class ObservedPath(ScalarObservations, ContinuousSeries):
    """The path of `dY = c X dt + √noise_variance dW`, taken as linear between the times `t`.

    Args:
        t: Strictly increasing times, or dates, which are converted to years. If `y` is omitted, a pandas
            Series whose index holds the times.
        y: The values of `Y`. The path is interpolated across a missing value (NaN or `None`). Nothing is
            observed before the first value or after the last.
        noise_variance: The variance of the noise per unit time.
        unobserved: For each interval between the times, whether nothing is observed on it.
        labels: The column names and the calendar. By default they are taken from `t` and `y`.

    Raises:
        ValueError: If the times are not strictly increasing, a value is infinite, or the lengths differ.
    """

    noise_variance: float

    def __init__(
        self,
        t: ArrayLike,
        y: ArrayLike | None = None,
        noise_variance: float = 1.0,
        unobserved: ArrayLike = False,
        labels: Labels | None = None,
    ) -> None:
        self._set_series(t, y, labels)
        set_frozen_fields(
            self,
            noise_variance=validate_positive("noise_variance", noise_variance),
            unobserved=np.broadcast_to(np.array(unobserved, dtype=bool), len(self.t) - 1),
        )

    @classmethod
    def from_increments(cls, t: ArrayLike, dy: ArrayLike, noise_variance: float = 1.0) -> Self:
        """Create a path from its increments.

        Args:
            t: Strictly increasing times or dates, one more than there are increments.
            dy: `dy[i]` is the increment from `t[i]` to `t[i + 1]`. A missing one (NaN or `None`) leaves that
                interval unobserved.
            noise_variance: The variance of the noise per unit time.

        Returns:
            The path that starts at 0 and has these increments.

        Raises:
            ValueError: If the times are not strictly increasing, or the lengths do not match.
        """
        times, labels = parse_times(t, dy)
        increments = convert_to_vector("dy", dy)
        if len(times) != len(increments) + 1:
            raise ValueError(
                f"{len(increments)} increments need {len(increments) + 1} times, not {len(times)}"
            )
        return cls(
            times, np.append(0.0, np.nancumsum(increments)), noise_variance, np.isnan(increments), labels
        )

    @property
    def noise_rate(self) -> float:
        """The variance of the noise per unit time."""
        return self.noise_variance

    @property
    def path_noise_variance(self) -> float:
        """The same as `noise_variance`.

        :meta private:
        """
        return self.noise_variance

    @property
    def has_pending_interval(self) -> bool:
        """Whether the last value is missing, so that the next one will be interpolated across it.

        :meta private:
        """
        return math.isnan(self.y[-1])

    def with_noise(self, noise_variance: float) -> ObservedPath:
        """Return the same path with another noise variance.

        Args:
            noise_variance: The variance of the noise per unit time.

        Returns:
            A new path with the same times, values, unobserved intervals and labels.
        """
        return ObservedPath(self.t, self.y, noise_variance, self.unobserved, self.labels)

    def slice_from(self, index: int) -> ObservedPath:
        """Return the path from `t[index]` on.

        :meta private:
        """
        start = index % len(self.t)  # `unobserved` is shorter than `t`, so a negative index would not match
        return ObservedPath(
            self.t[start:], self.y[start:], self.noise_variance, self.unobserved[start:], self.labels
        )
