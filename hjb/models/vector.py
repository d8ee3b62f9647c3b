"""The reference model of a signal with several components."""

import math
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from hjb.data.vector_observations import VectorObservations, VectorPath, VectorSamples
from hjb.filtering.kalman import Filtered
from hjb.filtering.linear_system import LinearSystem
from hjb.filtering.vector_kalman import DiscretizedVectorModel, filter_vector_signal
from hjb.filtering.vector_simulation import simulate_vector_series
from hjb.models.base import GaussianModel
from hjb.numerics.time_grid import find_time_indices
from hjb.typing import Array
from hjb.validation import (
    make_read_only,
    set_frozen_fields,
    validate_count,
    validate_covariance,
    validate_finite_array,
    validate_numeric,
    validate_square_matrix,
    validate_times,
)

MAX_DIMENSION = 50


@dataclass(frozen=True, eq=False, init=False, repr=False)
class VectorModel(GaussianModel[VectorObservations]):
    """The signal `dX = alpha (X − level) dt + √beta dB` in `d` dimensions, observed through `c X`.

    A number or a vector in place of a matrix means a diagonal matrix, and a number in place of a vector
    applies to every component.

    Args:
        alpha: The `d × d` drift matrix.
        beta: The covariance of the signal's noise per unit time. It is positive semidefinite.
        c: The observation matrix, with a row for each observed series.
        mean: The mean of the signal at the first time of the data, before any observation there.
        variance: The covariance of the signal at that time. It is positive definite.
        level: The value at which the signal's drift is zero.
        view: A function φ acts on `view · X`. It is a vector of weights, or the index of a component.
        starts: Strictly increasing times. If they are given, any of `alpha`, `beta` and `c` may be a stack of
            matrices, each of which applies from its start until the next.

    Raises:
        ValueError: If the shapes do not match, a covariance is invalid, or `d` is greater than 50.
    """

    alpha: Array
    beta: Array
    c: Array
    mean: Array
    variance: Array
    level: Array
    view: Array
    starts: Array | None

    data_types = (VectorSamples, VectorPath)

    def __init__(
        self,
        alpha: ArrayLike = 0.0,
        beta: ArrayLike = 1.0,
        c: ArrayLike = 1.0,
        mean: ArrayLike = 0.0,
        variance: ArrayLike = 1.0,
        level: ArrayLike = 0.0,
        view: ArrayLike = 0,
        starts: ArrayLike | None = None,
    ) -> None:
        arguments = {"alpha": alpha, "beta": beta, "c": c, "mean": mean, "variance": variance, "level": level}
        arrays = {name: validate_finite_array(name, values) for name, values in arguments.items()}
        dimension = next((array.shape[-1] for array in arrays.values() if array.ndim), 1)
        validate_count("the signal's dimension", dimension, 1, MAX_DIMENSION)
        piece_count = 0
        if starts is not None:
            starts = validate_times("starts", validate_numeric("starts", starts))
            piece_count = len(starts)
        set_frozen_fields(
            self,
            starts=starts,
            c=_validate_observation_matrix(arrays["c"], dimension, piece_count),
            alpha=validate_square_matrix("alpha", alpha, dimension, piece_count),
            beta=validate_covariance("beta", beta, dimension, piece_count, allow_singular=True),
            mean=_broadcast_to_components("mean", arrays["mean"], dimension),
            variance=validate_covariance("variance", variance, dimension),
            level=_broadcast_to_components("level", arrays["level"], dimension),
            view=_validate_view(view, dimension),
        )

    @property
    def _system(self) -> LinearSystem:
        return LinearSystem(self.alpha, self.beta, self.c, self.mean, self.variance, self.level, self.starts)

    @property
    def breakpoints(self) -> Array:
        """The times at which a coefficient may change.

        :meta private:
        """
        return np.zeros(0) if self.starts is None else self.starts

    def sample_coefficient(self, name: str, times: Array) -> Array:
        """Return the matrix "alpha", "beta" or "c" at each of `times`.

        :meta private:
        """
        return self._system.sample_coefficient(name, times)

    def project_to_signal(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """Return the means and the variances of `view · X`, from those of `X`.

        :meta private:
        """
        return mean @ self.view, variance @ self.view @ self.view

    def discretize(
        self, data: VectorObservations, times: Array, until: float = math.inf
    ) -> DiscretizedVectorModel:
        """Discretise the model from the start of the data to the last of `times`, and run the filter.

        The time nodes include `times`. Nothing is observed after `until`, or after the end of the data.

        :meta private:
        """
        return filter_vector_signal(self._system, data, times, until)

    def run_filter(self, data: VectorObservations, times: Array, until: float = math.inf) -> Filtered:
        """See `GaussianModel.run_filter`.

        :meta private:
        """
        discretized = self.discretize(data, times, until).discretized
        nodes = find_time_indices(discretized.time_nodes, times)
        return Filtered(times, discretized.mean[nodes] + self.level, discretized.variance[nodes], data.labels)

    def simulate_series(
        self, times: Array, rng: np.random.Generator, noise_variance: ArrayLike | None
    ) -> tuple[Array, VectorObservations]:
        """See `SignalModel.simulate_series`.

        :meta private:
        """
        return simulate_vector_series(self._system, times, rng, noise_variance)

    def __repr__(self) -> str:
        pieces = "" if self.starts is None else f", {len(self.starts):,} pieces"
        view = ", ".join(f"{weight:g}" for weight in self.view)
        return f"VectorModel({len(self.mean)} components, {self.c.shape[-2]} observed{pieces}, view=[{view}])"


def _validate_observation_matrix(c: Array, dimension: int, piece_count: int) -> Array:
    if c.ndim < 2:
        return validate_square_matrix("c", c, dimension)
    if c.shape[-1] != dimension or c.shape[:-2] not in ((), (piece_count,)):
        raise ValueError(
            f"c must be a matrix with {dimension} columns, or one for each of `starts`, "
            f"not of shape {c.shape}"
        )
    return c


def _broadcast_to_components(name: str, values: Array, dimension: int) -> Array:
    if values.shape not in ((), (dimension,)):
        raise ValueError(f"{name} must be a number or {dimension} numbers, not of shape {values.shape}")
    return make_read_only(values + np.zeros(dimension))


def _validate_view(view: ArrayLike, dimension: int) -> Array:
    """Return `view` as a vector of weights."""
    if isinstance(view, Integral):
        return make_read_only(np.eye(dimension)[validate_count("view", view, 0, dimension - 1)].copy())
    weights = validate_finite_array("view", view)
    if weights.shape != (dimension,) or not weights.any():
        raise ValueError(
            f"view must be a component's index, or {dimension} weights not all zero, not {view!r}"
        )
    return weights
