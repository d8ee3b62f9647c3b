"""Observations of several series together: discrete samples, or a continuous path."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hjb.data.base import ContinuousSeries, DiscreteSeries, Labels, TimeSeries
from hjb.data.observations import ObservedPath, Samples
from hjb.data.times import parse_times
from hjb.typing import Array
from hjb.validation import convert_to_vector, make_read_only, set_frozen_fields, validate_covariance


def _split_columns(name: str, values: Any) -> list[Any]:
    """Return each series of a DataFrame or an array-like that has a row for each time."""
    if hasattr(values, "columns"):
        return [values.iloc[:, column] for column in range(values.shape[1])]
    try:
        table = np.asanyarray(values)
    except ValueError:
        raise ValueError(
            f"the rows of {name} must be of equal length: write NaN for a missing value"
        ) from None
    if table.ndim not in (1, 2) or not table.size:
        raise ValueError(
            f"{name} must have a row for each time and a column for each series, not {table.shape}"
        )
    return list(table.reshape(len(table), -1).T)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class VectorObservations(TimeSeries):
    """The base class of `VectorSamples` and `VectorPath`. `y` has the shape (time, series)."""

    noise_variance: Array

    def _set_series(self, t: Any, y: Any, noise_variance: ArrayLike, labels: Labels | None) -> None:
        if y is not None:
            series = [Samples(t, column) for column in _split_columns("y", y)]
        elif hasattr(t, "columns"):
            series = [Samples(column) for column in _split_columns("y", t)]
        else:
            raise ValueError(f"give both t and y, or one pandas DataFrame, not one {type(t).__name__}")
        if not series:
            raise ValueError("y has no columns")
        first = series[0]
        set_frozen_fields(
            self,
            t=first.t,
            y=make_read_only(np.column_stack([column.y for column in series])),
            noise_variance=validate_covariance("noise_variance", noise_variance, len(series)),
            labels=labels or Labels(first.labels.time, calendar=first.labels.calendar),
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.y.shape[1]} series at {self._describe_size()})"


@dataclass(frozen=True, eq=False, init=False, repr=False)
class VectorSamples(VectorObservations, DiscreteSeries):
    """Discrete observations `y[i] = c X(t[i]) + noise` of several series.

    Args:
        t: Strictly increasing times or dates. If `y` is omitted, a pandas DataFrame whose index holds them.
        y: The values, with a row for each time and a column for each series. NaN or `None` is a missing
            observation of that series alone.
        noise_variance: The covariance matrix of the noise, its diagonal, or one variance for all series.
            It is required.
        labels: The column names and the calendar. By default they are taken from `t`.

    Raises:
        ValueError: If the times or the shapes are invalid, or `noise_variance` is not positive definite.
    """

    def __init__(
        self,
        t: ArrayLike,
        y: ArrayLike | None = None,
        noise_variance: ArrayLike | None = None,
        labels: Labels | None = None,
    ) -> None:
        if noise_variance is None:
            raise ValueError("VectorSamples need a noise_variance: a number, a vector or a matrix")
        self._set_series(t, y, noise_variance, labels)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class VectorPath(VectorObservations, ContinuousSeries):
    """The path of `dY = c X dt + √noise_variance dW` for several series.

    Args:
        t: Strictly increasing times or dates. If `y` is omitted, a pandas DataFrame whose index holds them.
        y: The values of `Y`, with a row for each time. Each column is interpreted as in `ObservedPath`.
        noise_variance: The covariance matrix of the noise per unit time, its diagonal, or one variance for
            all series.
        unobserved: `unobserved[i, j]` is whether series `j` is unobserved on interval `i`.
        labels: The column names and the calendar. By default they are taken from `t`.

    Raises:
        ValueError: If the times or the shapes are invalid, or `noise_variance` is not positive definite.
    """

    def __init__(
        self,
        t: ArrayLike,
        y: ArrayLike | None = None,
        noise_variance: ArrayLike = 1.0,
        unobserved: ArrayLike = False,
        labels: Labels | None = None,
    ) -> None:
        self._set_series(t, y, noise_variance, labels)
        mask = np.array(unobserved, dtype=bool)
        shape = (len(self.t) - 1, self.y.shape[1])
        if mask.shape not in ((), shape):
            raise ValueError(f"unobserved must be of shape {shape}, not {mask.shape}")
        set_frozen_fields(self, unobserved=make_read_only(np.broadcast_to(mask, shape).copy()))

    @classmethod
    def from_increments(cls, t: ArrayLike, dy: ArrayLike, noise_variance: ArrayLike = 1.0) -> Self:
        """Create a path from its increments.

        Args:
            t: Strictly increasing times or dates, one more than there are rows of increments.
            dy: `dy[i, j]` is the increment of series `j` from `t[i]` to `t[i + 1]`. A missing one (NaN or
                `None`) leaves that series unobserved on that interval.
            noise_variance: The covariance of the noise per unit time, as for the constructor.

        Returns:
            The path that starts at 0 and has these increments.

        Raises:
            ValueError: If the times are not strictly increasing, or the shapes do not match.
        """
        times, labels = parse_times(t)
        paths = [
            ObservedPath.from_increments(times, convert_to_vector("dy", column))
            for column in _split_columns("dy", dy)
        ]
        values = np.column_stack([path.y for path in paths])
        unobserved = np.column_stack([path.unobserved for path in paths])
        return cls(times, values, noise_variance, unobserved, labels)
