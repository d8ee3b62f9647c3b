"""Initial costs: the cost κ₀ of a prior distribution that differs from that of the reference model.

The reference prior is `N(q₀, R₀)`. Another prior `N(q, R)` is described in the coordinates of the grid
solver: the standardised mean shift `y = (q − q₀)/√R` and the log-precision ratio `v = log(R₀/R)`.

To add a prior for a `Model`, subclass `GaussianPrior`, implement `evaluate`, and export the class. The grid
and trajectory solvers need nothing else. Only the two forms that `PriorWeights` describes are built
into compiled kernels, which the solvers for vector models and constant parameters require.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from hjb.models.scalar import Model
from hjb.typing import Array
from hjb.validation import find_first_index, validate_number_field

type PriorFunction = Callable[[Array, Array], Array]

_ZERO_TOLERANCE = 1e-9  # a scaled cost that is within this of 0 counts as 0


class Prior:
    """The base class of initial costs. Solvers select their algorithm by its flags."""

    is_callable: ClassVar[bool] = False  # it wraps a function of the user's
    is_for_chain: ClassVar[bool] = False


class PriorWeights(NamedTuple):
    """A closed-form initial cost. Near the reference, `κ₀ ≈ mean · y² + log_variance · v²`."""

    mean: float
    log_variance: float
    is_sample_likelihood: bool  # whether the exact form is that of `SamplePrior`, or else of `QuadraticPrior`


class GaussianPrior(Prior):
    """An initial cost on Gaussian priors, which is zero at the reference model's prior."""

    def evaluate(
        self, model: Model, y: Array, v: Array, scale: float = 1.0, max_weight: float = math.inf
    ) -> Array:
        """Return `κ₀ / scale` for arrays `y` and `v` of the same shape.

        Each weight over `scale` is capped at `max_weight`, which gives a known value a set of finite width.
        """
        raise NotImplementedError

    @property
    def has_known_parameter(self) -> bool:
        """Whether an infinite weight fixes the prior's mean or its variance.

        :meta private:
        """
        weights = self.get_weights(1.0)
        return weights is not None and math.inf in (weights.mean, weights.log_variance)

    def get_weights(self, variance: float) -> PriorWeights | None:
        """Return the closed form for a reference prior of this variance, or `None` if there is none.

        :meta private:
        """
        return None

    def build_cost_function(
        self, model: Model, scale: float = 1.0, max_weight: float = math.inf
    ) -> PriorFunction:
        """Return `evaluate` as a function of `(y, v)`, after checking that it is zero at the reference.

        :meta private:
        """
        cost = partial(self.evaluate, model, scale=scale, max_weight=max_weight)
        reference_cost = cost(np.zeros(1), np.zeros(1))[0]
        if reference_cost > _ZERO_TOLERANCE:
            raise ValueError(
                f"κ₀ must be zero at the model's own mean and variance, not {reference_cost * scale:g}"
            )
        return cost


@dataclass(frozen=True)
class CallablePrior(GaussianPrior):
    """An initial cost that the user gave as a function `κ₀(q, R)` of two arrays."""

    function: PriorFunction

    is_callable = True

    def evaluate(
        self, model: Model, y: Array, v: Array, scale: float = 1.0, max_weight: float = math.inf
    ) -> Array:
        """Return `κ₀ / scale`, after validating the function's result. There are no weights to cap."""
        variance = model.variance * np.exp(-v)
        mean = model.mean + y * np.sqrt(variance)
        with np.errstate(over="ignore"):
            values = np.asarray(self.function(mean, variance), float)
        if values.shape != y.shape:
            raise ValueError(f"κ₀(q, R) returned shape {values.shape} for arrays of shape {y.shape}")
        index = find_first_index(~(values >= -_ZERO_TOLERANCE * scale))
        if index is not None:
            raise ValueError(
                f"κ₀({mean.flat[index]:g}, {variance.flat[index]:g}) is {values.flat[index]:g}, "
                "but a cost must be zero or more"
            )
        return np.maximum(values, 0) / scale


class ClosedFormPrior(GaussianPrior):
    """An initial cost that the compiled kernels can evaluate from its `PriorWeights`."""

    def get_weights(self, variance: float) -> PriorWeights:
        """Return half the diagonal of the Hessian in `(y, v)` at a reference prior of this variance."""
        raise NotImplementedError

    def evaluate_variance_term(self, v: Array) -> tuple[Array, Array]:
        """Return `κ₀` at `y = 0` over the weight `log_variance`, and its derivative in `v`."""
        raise NotImplementedError


@dataclass(frozen=True)
class QuadraticPrior(ClosedFormPrior):
    """The initial cost `κ₀ = mean_weight (q − q₀)² + log_variance_weight log²(R/R₀)`.

    Here `N(q₀, R₀)` is the reference model's prior, and `N(q, R)` is the alternative.

    Args:
        mean_weight: A positive weight. Infinity means that the prior's mean is known.
        log_variance_weight: A positive weight. Infinity means that the prior's variance is known.

    Raises:
        ValueError: If a weight is not positive.
    """

    mean_weight: float
    log_variance_weight: float

    def __post_init__(self) -> None:
        validate_number_field(self, "mean_weight", above=0, infinite=True)
        validate_number_field(self, "log_variance_weight", above=0, infinite=True)

    def get_weights(self, variance: float) -> PriorWeights:
        """See `ClosedFormPrior.get_weights`.

        :meta private:
        """
        return PriorWeights(self.mean_weight * variance, self.log_variance_weight, is_sample_likelihood=False)

    def evaluate(
        self, model: Model, y: Array, v: Array, scale: float = 1.0, max_weight: float = math.inf
    ) -> Array:
        """See `GaussianPrior.evaluate`.

        :meta private:
        """
        weights = self.get_weights(model.variance)
        mean_weight = min(weights.mean / scale, max_weight)
        log_variance_weight = min(weights.log_variance / scale, max_weight)
        return mean_weight * y * y * np.exp(-v) + log_variance_weight * v * v

    def evaluate_variance_term(self, v: Array) -> tuple[Array, Array]:
        """Return `v²` and its derivative.

        :meta private:
        """
        return v * v, 2 * v


@dataclass(frozen=True)
class SamplePrior(ClosedFormPrior):
    """The initial cost `κ₀ = size/2 · [((q − q₀)² + R₀)/R − 1 + log(R/R₀)]`.

    It is the negative log-likelihood of the prior `N(q, R)`, relative to the reference prior `N(q₀, R₀)`,
    for a sample with the mean `q₀` and the variance `R₀`.

    Args:
        size: The positive size of that sample. Infinity means that the prior is known.

    Raises:
        ValueError: If `size` is not positive.
    """

    size: float

    def __post_init__(self) -> None:
        validate_number_field(self, "size", above=0, infinite=True)

    def get_weights(self, variance: float) -> PriorWeights:
        """See `ClosedFormPrior.get_weights`.

        :meta private:
        """
        return PriorWeights(self.size / 2, self.size / 4, is_sample_likelihood=True)

    def evaluate(
        self, model: Model, y: Array, v: Array, scale: float = 1.0, max_weight: float = math.inf
    ) -> Array:
        """See `GaussianPrior.evaluate`.

        :meta private:
        """
        return min(self.size / 2 / scale, max_weight) * (y * y + (np.expm1(v) - v))

    def evaluate_variance_term(self, v: Array) -> tuple[Array, Array]:
        """Return `2 (eᵛ − 1 − v)` and its derivative.

        :meta private:
        """
        relative_change = np.expm1(v)
        return 2 * (relative_change - v), 2 * relative_change
