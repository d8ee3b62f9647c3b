"""The base classes of all data.

A series is scalar or vector (`ScalarObservations`, `VectorObservations`), and independently of that either
discrete or continuous (`DiscreteSeries`, `ContinuousSeries`). The filters handle all four combinations in the
same way: `align_samples` gives the information that arrives at time nodes, and `align_slopes` the information
that arrives between them.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from hjb.data.calendar import Calendar
from hjb.numerics.time_grid import find_time_indices, merge_times
from hjb.typing import Array


@dataclass(frozen=True)
class Labels:
    """The names of a series' columns, and the calendar that converted its dates to times.

    Args:
        time: The name of the time column.
        value: The name of the value column.
        calendar: The conversion between dates and times, or `None` if the times were numbers.
    """

    time: str = "time"
    value: str = "signal"
    calendar: Calendar | None = None


class AlignedValues(NamedTuple):
    """Observed values, with the index of the time node or the interval of each."""

    indices: Array
    values: Array


class LogLikelihoods(NamedTuple):
    """The data's log-likelihood for each of several constant signal levels, up to a term common to all."""

    rates: Array  # per unit time; shape (interval, level)
    jumps: Array  # shape (time node, level)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Observations(ABC):
    """Immutable data at the strictly increasing times `t`."""

    t: Array
    labels: Labels

    is_continuous: ClassVar[bool] = False  # whether the data are a path

    @property
    @abstractmethod
    def observed_values(self) -> Array:
        """The value, or the number of events, at each of `t`.

        :meta private:
        """

    @property
    def pointwise_estimates(self) -> tuple[Array, Array] | None:
        """Times, and a noisy estimate of `c X` at each. `None` if the data are on another scale.

        :meta private:
        """
        return None

    def build_time_nodes(self, times: Array, until: float = math.inf) -> Array:
        """Return the union of the output `times` with the data's times up to `until` or the last output.

        :meta private:
        """
        until = min(until, self.t[-1], times[-1])
        extra_times = times if until == times[-1] else np.append(times, until)
        return merge_times(self._get_times_until(until), extra_times)

    def align_samples(self, time_nodes: Array, until: float = math.inf) -> AlignedValues:
        """Return the samples up to `until` that are not missing, with their indices in `time_nodes`.

        The nodes must include those of `build_time_nodes`.

        :meta private:
        """
        return AlignedValues(np.empty(0, np.intp), self.observed_values[:0])

    def align_slopes(self, time_nodes: Array, until: float = math.inf) -> AlignedValues:
        """Return a path's `dY/dt` on the intervals of `time_nodes` that are observed before `until`.

        The nodes must include those of `build_time_nodes`.

        :meta private:
        """
        return AlignedValues(np.empty(0, np.intp), self.observed_values[:0])

    def _get_times_until(self, until: float) -> Array:
        return self.t[: self.t.searchsorted(until, side="right")]

    def _describe_span(self) -> str:
        calendar = self.labels.calendar
        if calendar is None:
            return f"from {self.t[0]:g} to {self.t[-1]:g}"
        first, last = np.datetime_as_string(calendar.convert_to_dates(self.t[[0, -1]]), "auto")
        return f"from {first} to {last}"


@dataclass(frozen=True, eq=False, init=False, repr=False)
class TimeSeries(Observations):
    """Data with a value or a row of values `y[i]` at each time `t[i]`. NaN is a missing value."""

    y: Array

    @property
    def observed_values(self) -> Array:
        """The same as `y`.

        :meta private:
        """
        return self.y

    @property
    @abstractmethod
    def pointwise_estimates(self) -> tuple[Array, Array]:
        """Times, and a noisy estimate of `c X` at each."""

    def _describe_size(self) -> str:
        return f"{len(self.t):,} times {self._describe_span()}, {np.isnan(self.y).sum():,} missing"


@dataclass(frozen=True, eq=False, init=False, repr=False)
class DiscreteSeries(TimeSeries):
    """Samples of `c X` with independent noise."""

    @property
    def pointwise_estimates(self) -> tuple[Array, Array]:
        """The samples themselves.

        :meta private:
        """
        return self.t, self.y

    def align_samples(self, time_nodes: Array, until: float = math.inf) -> AlignedValues:
        """See `Observations.align_samples`.

        :meta private:
        """
        times = self._get_times_until(min(until, time_nodes[-1]))
        rows = _find_observed_rows(self.y[: len(times)])
        return AlignedValues(find_time_indices(time_nodes, times)[rows], self.y[rows])


@dataclass(frozen=True, eq=False, init=False, repr=False)
class ContinuousSeries(TimeSeries):
    """A path `Y` with `dY = c X dt + noise`, which is linear between its values."""

    unobserved: Array

    is_continuous = True

    @property
    def slopes(self) -> Array:
        """`dY/dt` on each interval between the times, and NaN where a series is not observed."""
        if self.y.ndim == 1:
            slopes = _compute_slopes(self.t, self.y)
        else:
            slopes = np.column_stack([_compute_slopes(self.t, column) for column in self.y.T])
        slopes[self.unobserved] = np.nan
        return slopes

    @property
    def pointwise_estimates(self) -> tuple[Array, Array]:
        """The midpoint of each interval, and the slope there.

        :meta private:
        """
        return (self.t[1:] + self.t[:-1]) / 2, self.slopes

    def align_slopes(self, time_nodes: Array, until: float = math.inf) -> AlignedValues:
        """See `Observations.align_slopes`.

        :meta private:
        """
        interval_count = time_nodes[:-1].searchsorted(min(until, self.t[-1]))
        slopes = self.slopes[self.t.searchsorted(time_nodes[:interval_count], side="right") - 1]
        intervals = _find_observed_rows(slopes)
        return AlignedValues(intervals, slopes[intervals])


def _find_observed_rows(values: Array) -> Array:
    """Return the indices of the rows of a vector or a matrix that have at least one value."""
    is_observed = ~np.isnan(values)
    return np.flatnonzero(is_observed if values.ndim == 1 else is_observed.any(axis=1))


def _compute_slopes(times: Array, values: Array) -> Array:
    """Return the slope on each interval, interpolating across missing values.

    It is NaN before the first observed value and after the last.
    """
    rows = _find_observed_rows(values)
    slopes = np.full(len(times) - 1, np.nan)
    if len(rows) > 1:
        secants = np.diff(values[rows]) / np.diff(times[rows])
        slopes[rows[0] : rows[-1]] = np.repeat(secants, np.diff(rows))
    return slopes
