"""The reference model of a scalar signal."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hjb.data.observations import ObservedPath, Samples, ScalarObservations
from hjb.filtering.coefficients import COEFFICIENT_NAMES, PiecewiseCoefficients, approximate_coefficients
from hjb.filtering.kalman import Filtered, filter_scalar_signal
from hjb.filtering.riccati import DiscretizedModel, Gaussian
from hjb.filtering.scalar_simulation import simulate_scalar_series
from hjb.models.base import GaussianModel
from hjb.numerics.time_grid import find_time_indices, merge_breakpoints
from hjb.typing import Array
from hjb.validation import (
    convert_to_vector,
    find_first_index,
    reject_masked,
    set_frozen_fields,
    validate_number,
    validate_number_field,
    validate_numeric,
    validate_times,
)

_MIN_COEFFICIENTS = {"alpha": -math.inf, "beta": 0.0, "c": -math.inf}


@dataclass(frozen=True, init=False)
class Piecewise:
    """A piecewise constant coefficient.

    Args:
        starts: Strictly increasing times. The coefficient is undefined before the first.
        values: The coefficient equals `values[i]` from `starts[i]` until the next start.

    Raises:
        ValueError: If `starts` is not strictly increasing, or the lengths differ.
    """

    starts: tuple[float, ...]
    values: tuple[float, ...]

    def __init__(self, starts: ArrayLike, values: ArrayLike) -> None:
        starts = validate_times("starts", validate_numeric("starts", starts))
        values = convert_to_vector("values", validate_numeric("values", values))
        if len(starts) != len(values):
            raise ValueError(f"Piecewise has {len(starts)} starts but {len(values)} values")
        set_frozen_fields(self, starts=tuple(starts.tolist()), values=tuple(values.tolist()))

    def __call__(self, t: ArrayLike) -> Array:
        """Evaluate the coefficient.

        Args:
            t: A time, or an array of times.

        Returns:
            The coefficient at each time.

        Raises:
            ValueError: If a time is before the first start.
        """
        piece_indices = np.searchsorted(self.starts, reject_masked("t", t), side="right") - 1
        if np.any(piece_indices < 0):
            raise ValueError(
                f"a Piecewise coefficient starts at {self.starts[0]:g}, "
                f"but is needed from t = {np.min(np.asarray(t)):g}"
            )
        return np.asarray(self.values)[piece_indices]


type Coefficient = float | Piecewise | Callable[[float], float]


@dataclass(frozen=True)
class Model(GaussianModel[ScalarObservations]):
    """The signal `dX = alpha (X − level) dt + √beta dB`, observed through `c X`.

    Each of `alpha`, `beta` and `c` is a number, a `Piecewise`, or a function of one time.

    Args:
        alpha: The growth rate. It is negative for a signal that reverts to `level`.
        beta: The variance of the signal's noise per unit time. It is at least 0.
        c: The observation coefficient.
        mean: The mean of the signal at the first time of the data, before any observation there.
        variance: The variance of the signal at that time. It is greater than 0.
        level: The value at which the signal's drift is zero.

    Raises:
        ValueError: If a parameter is not finite, or is outside its range.
    """

    alpha: Coefficient = 0.0
    beta: Coefficient = 1.0
    c: Coefficient = 1.0
    mean: float = 0.0
    variance: float = 1.0
    level: float = 0.0

    data_types = (Samples, ObservedPath)

    def __post_init__(self) -> None:
        for name in COEFFICIENT_NAMES:
            coefficient = getattr(self, name)
            if isinstance(coefficient, Piecewise):
                self.sample_coefficient(name, np.array(coefficient.starts))  # validates every value
            elif not callable(coefficient):
                validate_number_field(self, name, at_least=_MIN_COEFFICIENTS[name])
        validate_number_field(self, "mean")
        validate_number_field(self, "variance", above=0)
        validate_number_field(self, "level")

    @property
    def breakpoints(self) -> Array:
        """The times at which a `Piecewise` coefficient changes.

        :meta private:
        """
        coefficients = (getattr(self, name) for name in COEFFICIENT_NAMES)
        piecewise = (coefficient for coefficient in coefficients if isinstance(coefficient, Piecewise))
        return np.array([start for coefficient in piecewise for start in coefficient.starts])

    @property
    def time_varying_names(self) -> list[str]:
        """The names of the coefficients that are `Piecewise` or functions of time.

        :meta private:
        """
        return [name for name in COEFFICIENT_NAMES if callable(getattr(self, name))]

    @property
    def function_names(self) -> list[str]:
        """The names of the coefficients that are the user's functions of time.

        :meta private:
        """
        return [name for name in self.time_varying_names if not isinstance(getattr(self, name), Piecewise)]

    @property
    def is_observed_directly(self) -> bool:
        """Whether `c` is 1.

        :meta private:
        """
        return self.c == 1

    @property
    def centered_prior(self) -> Gaussian:
        """The prior distribution, with its mean measured from `level`.

        :meta private:
        """
        return Gaussian(float(self.mean - self.level), float(self.variance))

    def sample_coefficient(self, name: str, times: Array) -> Array:
        """Return "alpha", "beta" or "c" at each of `times`, after validating the values.

        :meta private:
        """
        coefficient = getattr(self, name)
        if not callable(coefficient):
            return np.full(times.shape, float(coefficient))
        if isinstance(coefficient, Piecewise):
            values = coefficient(times)
        else:  # one time per call, so that the function may use `if` and `math`
            values = np.array([coefficient(t) for t in times.ravel().tolist()], float).reshape(times.shape)
        minimum = _MIN_COEFFICIENTS[name]
        index = find_first_index(~np.isfinite(values) | (values < minimum))
        if index is not None:  # raise the usual error for that value
            validate_number(
                f"{name} at t = {times.flat[index]:g}", float(values.flat[index]), at_least=minimum
            )
        return values

    def project_to_signal(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """Return the arguments unchanged, since the signal is already a scalar.

        :meta private:
        """
        return mean, variance

    def discretize_coefficients(self, time_nodes: Array, path_noise: float) -> PiecewiseCoefficients:
        """Approximate the coefficients by constants between `time_nodes`, adding nodes where they vary.

        `path_noise` is the noise variance of the observed path, or infinity if there is none.

        :meta private:
        """
        time_nodes = merge_breakpoints(time_nodes, self.breakpoints)
        return approximate_coefficients(self.sample_coefficient, self.function_names, time_nodes, path_noise)

    def discretize(self, data: ScalarObservations, times: Array, until: float = math.inf) -> DiscretizedModel:
        """Discretise the model from the start of the data to the last of `times`, and run the filter.

        The time nodes include `times`. Nothing is observed after `until`, or after the end of the data.

        :meta private:
        """
        coefficients = self.discretize_coefficients(
            data.build_time_nodes(times, until), data.path_noise_variance
        )
        return filter_scalar_signal(
            coefficients, self.sample_coefficient, self.level, self.centered_prior, data, until
        )

    def run_filter(self, data: ScalarObservations, times: Array, until: float = math.inf) -> Filtered:
        """See `GaussianModel.run_filter`.

        :meta private:
        """
        discretized = self.discretize(data, times, until)
        nodes = find_time_indices(discretized.time_nodes, times)
        return Filtered(times, discretized.mean[nodes] + self.level, discretized.variance[nodes], data.labels)

    def simulate_series(
        self, times: Array, rng: np.random.Generator, noise_variance: ArrayLike | None
    ) -> tuple[Array, ScalarObservations]:
        """See `SignalModel.simulate_series`.

        :meta private:
        """
        coefficients = self.discretize_coefficients(times, path_noise=1.0)
        return simulate_scalar_series(
            coefficients, self.sample_coefficient, self.level, self.centered_prior, times, rng, noise_variance
        )
