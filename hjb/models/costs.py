"""Running costs: the cost γ of parameters that differ from those of the reference model.

The reference parameters are written `α` and `β`, and the alternative ones `a` and `b`. An *offset* is their
difference, such as `a − α`. A parameter with an infinite weight is *known*: no other value is admissible.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from hjb.models.scalar import Model
from hjb.typing import Array
from hjb.validation import (
    ArgumentTypeError,
    find_first_index,
    set_frozen_fields,
    validate_number,
    validate_number_field,
)

type ParameterPair = tuple[str, str]
type RunningCostFunction = Callable[[float, Array, Array], Array]

_ALPHA_BETA = ("alpha", "beta")
_NO_ALPHA_BOUNDS = (-math.inf, math.inf)
_NO_BETA_BOUNDS = (0.0, math.inf)
_MIN_CORRELATION_EIGENVALUE = 1e-12


class RunningCost:
    """The base class of running costs. Solvers select their algorithm by its flags."""

    is_callable: ClassVar[bool] = False  # it wraps a function of the user's
    is_constant: ClassVar[bool] = False  # the parameters are unknown but do not vary in time
    is_for_chain: ClassVar[bool] = False

    @property
    def is_bounded(self) -> bool:
        """Whether the parameters have explicit bounds other than `b ≥ 0`.

        :meta private:
        """
        return False

    @property
    def quadratic(self) -> QuadraticCost | None:
        """This cost if it is a `QuadraticCost`, whose Hamiltonian has a closed form, and otherwise `None`.

        :meta private:
        """
        return None

    def validate_without_learning(self) -> None:
        """Raise if the cost needs the data's likelihood to bound the parameters.

        :meta private:
        """


@dataclass(frozen=True)
class CallableCost(RunningCost):
    """A running cost that the user gave as a function `γ(t, a, b)` of a time and two arrays."""

    function: RunningCostFunction

    is_callable = True

    def evaluate(self, time: float, alpha: Array, beta: Array) -> Array:
        """Return γ for arrays of `a` and `b` of the same shape. NaN and negative values are not rejected."""
        with np.errstate(all="ignore"):
            values = np.asarray(self.function(time, alpha, beta), float)
        if values.shape != alpha.shape:
            raise ValueError(f"γ(t, a, b) returned shape {values.shape} for arrays of shape {alpha.shape}")
        return values


class WeightedCost(RunningCost):
    """A quadratic form `γ = δᵀ W δ` in the offsets δ of the parameters in `PARAMETER_NAMES`.

    A subclass is a dataclass with a field `{name}_weight` for each parameter.
    """

    PARAMETER_NAMES: ClassVar[tuple[str, ...]]

    @property
    def own_weights(self) -> dict[str, float]:
        """The diagonal of `W`, by parameter name.

        :meta private:
        """
        return {name: getattr(self, f"{name}_weight") for name in self.PARAMETER_NAMES}

    @property
    def cross_terms(self) -> dict[ParameterPair, float]:
        """The entries of `W` off its diagonal, with each pair of parameter names at most once.

        :meta private:
        """
        raise NotImplementedError

    def with_weights(
        self, own_weights: Mapping[str, float], cross_terms: Mapping[ParameterPair, float]
    ) -> Self:
        """Return the cost with some of `own_weights` replaced, and with exactly these `cross_terms`.

        :meta private:
        """
        cost: Any = self
        fields = {f"{name}_weight": weight for name, weight in own_weights.items()}
        return replace(cost, **fields, **self._convert_cross_terms(cross_terms))

    def _convert_cross_terms(self, cross_terms: Mapping[ParameterPair, float]) -> dict[str, Any]:
        """Return the constructor's argument that sets these cross terms."""
        raise NotImplementedError

    @property
    def weights(self) -> Array:
        """The matrix `W`, in the order of `PARAMETER_NAMES`.

        :meta private:
        """
        weights = np.diag(list(self.own_weights.values()))
        for pair, weight in self.cross_terms.items():
            i, j = map(self.PARAMETER_NAMES.index, pair)
            weights[i, j] = weight
            weights[j, i] = weight
        return weights

    @property
    def finite_weights(self) -> Array:
        """`W` with 0 for each infinite weight, which gives the cost while the known offsets are 0.

        :meta private:
        """
        weights = self.weights
        return np.where(np.isinf(weights), 0.0, weights)

    def compute_max_offsets(self, cost: float) -> Array:
        """Return the largest absolute offset of each parameter on the set `δᵀ W δ ≤ cost`.

        :meta private:
        """
        with np.errstate(divide="ignore"):
            return np.sqrt(
                cost * np.diag(np.linalg.inv(self._compute_correlations())) / np.diag(self.weights)
            )

    def _compute_correlations(self) -> Array:
        """Return `W` scaled to a unit diagonal. A zero or infinite weight is uncorrelated with the others."""
        weights = self.weights
        scales = np.sqrt(np.diag(weights))
        scales[scales == 0] = 1
        is_diagonal = np.eye(len(scales), dtype=bool)
        return np.where(is_diagonal, 1, np.where(is_diagonal, 0, weights) / np.outer(scales, scales))


class OffsetBounds(NamedTuple):
    """The admissible offsets `a − α` and `b − β`. Both intervals contain 0."""

    alpha_lower: float
    alpha_upper: float
    beta_lower: float
    beta_upper: float


@dataclass(frozen=True)
class QuadraticCost(WeightedCost):
    """The running cost `γ = alpha_weight δa² + 2 cross_weight δa δb + beta_weight δb²`.

    Here `δa = a − α` and `δb = b − β` are the differences from the reference model's parameters.

    Args:
        alpha_weight: A positive weight. Infinity means that α is known.
        beta_weight: A positive weight. Infinity means that β is known.
        cross_weight: The weight of the cross term, smaller in magnitude than `√(alpha_weight · beta_weight)`.
        alpha_bounds: The lowest and the highest admissible `a`.
        beta_bounds: The lowest and the highest admissible `b`, which is never negative.

    Raises:
        ValueError: If the cost is not strictly convex, or the bounds are invalid.
    """

    alpha_weight: float
    beta_weight: float
    cross_weight: float = 0.0
    alpha_bounds: tuple[float, float] = _NO_ALPHA_BOUNDS
    beta_bounds: tuple[float, float] = _NO_BETA_BOUNDS

    PARAMETER_NAMES = _ALPHA_BETA

    def __post_init__(self) -> None:
        validate_number_field(self, "alpha_weight", above=0, infinite=True)
        validate_number_field(self, "beta_weight", above=0, infinite=True)
        validate_number_field(self, "cross_weight")
        max_cross_weight = math.sqrt(self.alpha_weight) * math.sqrt(self.beta_weight)
        if abs(self.cross_weight) >= max_cross_weight:
            raise ValueError(
                "cross_weight must be smaller in magnitude than √(alpha_weight · beta_weight) = "
                f"{max_cross_weight:g}, not {self.cross_weight:g}: the cost would not be strictly convex"
            )
        set_frozen_fields(
            self,
            alpha_bounds=_validate_interval("alpha_bounds", self.alpha_bounds, minimum=-math.inf),
            beta_bounds=_validate_interval("beta_bounds", self.beta_bounds, minimum=0.0),
        )

    @property
    def quadratic(self) -> QuadraticCost:
        """This cost.

        :meta private:
        """
        return self

    @property
    def is_bounded(self) -> bool:
        """Whether the parameters have bounds other than `b ≥ 0`.

        :meta private:
        """
        return self.alpha_bounds != _NO_ALPHA_BOUNDS or self.beta_bounds != _NO_BETA_BOUNDS

    @property
    def has_alpha_bounds(self) -> bool:
        """Whether either bound on `a` is finite.

        :meta private:
        """
        return any(map(math.isfinite, self.alpha_bounds))

    @property
    def cross_terms(self) -> dict[ParameterPair, float]:
        """The one cross term.

        :meta private:
        """
        return {_ALPHA_BETA: self.cross_weight}

    def _convert_cross_terms(self, cross_terms: Mapping[ParameterPair, float]) -> dict[str, Any]:
        return {"cross_weight": cross_terms.get(_ALPHA_BETA, 0.0)}

    @property
    def correlation(self) -> float:
        """`cross_weight / √(alpha_weight · beta_weight)`, which is between −1 and 1.

        :meta private:
        """
        return self.cross_weight / math.sqrt(self.alpha_weight) / math.sqrt(self.beta_weight)

    @property
    def reduced_beta_weight(self) -> float:
        """The weight of `δb²` once the cost is minimised over an unbounded `δa`.

        :meta private:
        """
        return self.beta_weight - self.cross_weight**2 / self.alpha_weight

    def get_offset_bounds(self, alpha: float, beta: float) -> OffsetBounds:
        """Return the bounds as offsets from the reference parameters `alpha` and `beta`.

        :meta private:
        """
        min_alpha, max_alpha = self.alpha_bounds
        min_beta, max_beta = self.beta_bounds
        return OffsetBounds(
            alpha_lower=min(min_alpha - alpha, 0.0),
            alpha_upper=max(max_alpha - alpha, 0.0),
            beta_lower=min(min_beta - beta, 0.0),
            beta_upper=max(max_beta - beta, 0.0),
        )

    def validate_bounds(self, model: Model, times: Array) -> None:
        """Raise unless the model's own parameters are within the bounds at all of `times`.

        :meta private:
        """
        for name, (lower, upper) in (("alpha", self.alpha_bounds), ("beta", self.beta_bounds)):
            values = model.sample_coefficient(name, times)
            index = find_first_index((values < lower) | (values > upper))
            if index is not None:
                raise ValueError(
                    f"the model's {name} is {values[index]:g} at t = {times[index]:g}, "
                    f"outside {name}_bounds = ({lower:g}, {upper:g})"
                )


def _validate_interval(name: str, bounds: Any, minimum: float) -> tuple[float, float]:
    if np.shape(bounds) != (2,):
        raise ValueError(f"{name} must be a pair (lowest, highest), not {bounds!r}")
    lower = validate_number(f"{name}[0]", bounds[0], at_least=minimum, infinite=True)
    upper = validate_number(f"{name}[1]", bounds[1], at_least=lower, infinite=True)
    return lower, upper


@dataclass(frozen=True)
class ConstantCost(WeightedCost):
    """The cost, paid once, of parameters `(a, b, c', H')` that are constant but differ from the reference.

    It is `alpha_weight (a − α)² + beta_weight (b − β)² + c_weight (c' − c)² + noise_weight log²(H'/H)` plus
    the cross terms, where `H` is the noise variance. `b` is never negative, and `c'` has the sign of `c`.
    An infinite weight means that the parameter is known. A weight of zero needs `Penalty(learning=True)`.

    Args:
        alpha_weight: The weight of α.
        beta_weight: The weight of β.
        c_weight: The weight of `c`.
        noise_weight: The weight of the logarithm of the noise variance.
        cross_weights: Weights by pairs of "alpha", "beta", "noise" and "c". For instance
            `{("alpha", "beta"): w}` adds `2 w (a − α)(b − β)`.

    Raises:
        ValueError: If a weight is negative, a pair is invalid, or the cross terms make the cost not strictly
            convex.
    """

    alpha_weight: float
    beta_weight: float
    c_weight: float = math.inf
    noise_weight: float = math.inf
    cross_weights: Mapping[ParameterPair, float] | tuple[tuple[ParameterPair, float], ...] = ()

    PARAMETER_NAMES = ("alpha", "beta", "noise", "c")
    is_constant = True

    def __post_init__(self) -> None:
        for name in self.PARAMETER_NAMES:
            validate_number_field(self, f"{name}_weight", at_least=0, infinite=True)
        # A tuple, so that the cost is hashable.
        set_frozen_fields(self, cross_weights=tuple(self._validate_cross_weights().items()))
        if np.linalg.eigvalsh(self._compute_correlations()).min() <= _MIN_CORRELATION_EIGENVALUE:
            raise ValueError(
                "cross_weights are too large in magnitude: the cost would not be strictly convex"
            )

    def _validate_cross_weights(self) -> dict[ParameterPair, float]:
        try:
            cross_terms = self.cross_terms
        except TypeError, ValueError:
            raise ArgumentTypeError(
                f"cross_weights must map pairs of names to numbers, not {self.cross_weights!r}"
            ) from None
        valid_pairs = list(permutations(self.PARAMETER_NAMES, 2))
        for pair, weight in cross_terms.items():
            if pair not in valid_pairs or pair[::-1] in cross_terms:
                raise ValueError(
                    f"cross_weights takes each pair from {self.PARAMETER_NAMES} once, not {pair!r}"
                )
            cross_terms[pair] = validate_number(f"cross_weights[{pair}]", weight)
            if weight and not all(0 < self.own_weights[name] < math.inf for name in pair):
                raise ValueError(f"the cross weight of {pair} needs both own weights positive and finite")
        return cross_terms

    @property
    def cross_terms(self) -> dict[ParameterPair, float]:
        """`cross_weights` as a dictionary.

        :meta private:
        """
        return dict(self.cross_weights)

    def _convert_cross_terms(self, cross_terms: Mapping[ParameterPair, float]) -> dict[str, Any]:
        return {"cross_weights": cross_terms}

    def validate_without_learning(self) -> None:
        """Raise if a weight is zero.

        :meta private:
        """
        for name, weight in self.own_weights.items():
            if weight == 0:
                raise ValueError(f"{name}_weight is zero, so nothing bounds it: that needs learning=True")
