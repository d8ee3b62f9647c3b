"""The classical filter of a scalar signal, and the result type of both Gaussian filters."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from hjb.data.base import Labels
from hjb.data.observations import ScalarObservations
from hjb.data.times import build_time_frame, split_components
from hjb.errors import SolverError
from hjb.filtering.coefficients import CoefficientSampler, PiecewiseCoefficients
from hjb.filtering.riccati import DiscretizedModel, Gaussian, run_filter
from hjb.typing import Array
from hjb.validation import find_first_index

if TYPE_CHECKING:
    from pandas import DataFrame

MIN_VARIANCE = 1e-300
_MAX_VARIANCE = 1e300


@dataclass(frozen=True, eq=False, repr=False)
class Filtered:
    """The distribution `N(mean, variance)` of the signal at each time, given the data up to that time.

    Attributes:
        times: The output times.
        mean: The mean at each time. For a vector signal it has a row for each time.
        variance: The variance at each time. For a vector signal it has a covariance matrix for each time.
        labels: The column names and the calendar of the data.
    """

    times: Array
    mean: Array
    variance: Array
    labels: Labels = field(default_factory=Labels)

    def to_frame(self) -> DataFrame:
        """Convert the result to a table.

        Returns:
            A row for each time, with the columns `time`, `mean` and `variance`. A vector signal has
            `mean_i` and `variance_i` for each component `i`. Data with dates add a `date` column.
        """
        variance = self.variance if self.mean.ndim == 1 else np.diagonal(self.variance, axis1=1, axis2=2)
        columns = split_components("mean", self.mean) | split_components("variance", variance)
        return build_time_frame({"time": self.times, **columns}, self)

    def __repr__(self) -> str:
        last_mean = np.array2string(self.mean[-1], precision=6, threshold=6)
        span = f"{len(self.times):,} times from {self.times[0]:g} to {self.times[-1]:g}"
        return f"Filtered({span}, last mean {last_mean})"


def filter_scalar_signal(
    coefficients: PiecewiseCoefficients,
    sample: CoefficientSampler,
    level: float,
    prior: Gaussian,
    data: ScalarObservations,
    until: float,
) -> DiscretizedModel:
    """Combine the coefficients with the data up to `until`, and run the filter.

    Args:
        coefficients: The coefficients, on nodes that include those of `data.build_time_nodes`.
        sample: Evaluates `c` at the times of discrete observations.
        level: The level to which the signal reverts.
        prior: The distribution at the first node, before its observation.
        data: The observations.
        until: The time after which nothing is observed.

    Raises:
        SolverError: If the filter overflows or its variance underflows.
    """
    time_nodes = coefficients.time_nodes
    noise_variance = data.known_noise_variance
    information, information_input = np.zeros((2, len(time_nodes) - 1))
    observation_information, observation_input, mean, variance = np.zeros((4, len(time_nodes)))

    intervals, slopes = data.align_slopes(time_nodes, until)
    path_information = coefficients.c_squared[intervals] / noise_variance
    information[intervals] = path_information
    information_input[intervals] = (
        coefficients.c[intervals] * slopes / noise_variance - level * path_information
    )

    nodes, values = data.align_samples(time_nodes, until)
    c = sample("c", time_nodes[nodes])
    observation_information[nodes] = c * c / noise_variance
    observation_input[nodes] = c * (values - c * level) / noise_variance

    discretized = DiscretizedModel(
        time_nodes=time_nodes,
        alpha=coefficients.alpha,
        beta=coefficients.beta,
        information=information,
        information_input=information_input,
        observation_information=observation_information,
        observation_input=observation_input,
        mean=mean,
        variance=variance,
    )
    run_filter(discretized, prior)
    node = find_first_index(~(np.isfinite(mean) & (variance > MIN_VARIANCE) & (variance < _MAX_VARIANCE)))
    if node is not None:
        raise create_range_error(time_nodes[node])
    return discretized


def create_range_error(time: float) -> SolverError:
    """Create the error for a filter that has overflowed or underflowed by `time`."""
    return SolverError(
        f"the filter's variance leaves the range of floating point by t = {time:g}: "
        "check alpha and beta against the unit of time, or shorten the span"
    )
