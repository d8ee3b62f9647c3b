"""The result of a calibration: a model, and a penalty derived from the observed information."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from hjb.data.observations import ScalarObservations
from hjb.filtering.likelihood import extract_observation_steps
from hjb.models.costs import ConstantCost, QuadraticCost
from hjb.models.penalty import Penalty
from hjb.models.priors import SamplePrior
from hjb.models.scalar import Model
from hjb.typing import Array

if TYPE_CHECKING:
    from pandas import DataFrame

FIT_PARAMETER_NAMES = ("alpha", "beta", "level", "noise_variance")
INFORMATION_NAMES = ("alpha", "beta", "noise")  # the rows of `Fit.information`, as `ConstantCost` names them


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model with its penalty, ready for `solve(fit.model, fit.penalty, fit.data)`.

    Attributes:
        model: The fitted model, with `c = 1`.
        penalty: A `QuadraticCost` from the observed information, with a `SamplePrior`.
        data: The data, with the fitted noise variance.
        memory: The time for which holding other values of α and β costs their negative log-likelihood.
        log_likelihood: The log-likelihood at the estimates.
        standard_errors: The standard error of each parameter that was not fixed, by name.
        information: The observed information on α, β and the logarithm of the noise variance, with zeros for
            a known parameter.
    """

    model: Model
    penalty: Penalty
    data: ScalarObservations
    memory: float
    log_likelihood: float
    standard_errors: dict[str, float]
    information: Array

    @property
    def noise_variance(self) -> float:
        """The fitted or given variance of the observation noise."""
        return self.data.known_noise_variance

    @property
    def estimates(self) -> dict[str, float]:
        """The value of each parameter, fitted or given, by name."""
        return {
            name: self.noise_variance if name == "noise_variance" else getattr(self.model, name)
            for name in FIT_PARAMETER_NAMES
        }

    def to_frame(self) -> DataFrame:
        """Convert the estimates to a table.

        Returns:
            A row for each parameter, with the columns `parameter`, `estimate` and `standard_error`. The
            standard error of a fixed parameter is NaN.
        """
        from pandas import DataFrame

        rows = [
            (name, value, self.standard_errors.get(name, math.nan)) for name, value in self.estimates.items()
        ]
        return DataFrame(rows, columns=["parameter", "estimate", "standard_error"])

    def constant_penalty(self, learning: bool = False) -> Penalty:
        """Create a penalty for parameters that are unknown but constant.

        Args:
            learning: Without learning, other parameters cost their negative log-likelihood, to second order.
                With learning the solver adds the likelihood itself, so the cost is only that of one
                observation, and the prior is a `SamplePrior` of size 1.

        Returns:
            A penalty with a `ConstantCost`.
        """
        observation_count = 1
        if learning:
            observation_count = int(np.count_nonzero(~np.isnan(extract_observation_steps(self.data).values)))
        weights = (self.information / (2 * observation_count)).tolist()
        indexed_names = list(enumerate(INFORMATION_NAMES))
        own_weights = {f"{name}_weight": weights[i][i] or math.inf for i, name in indexed_names}
        cross_weights = {
            (first, second): weights[i][j]
            for (i, first), (j, second) in itertools.combinations(indexed_names, 2)
            if weights[i][j]
        }
        prior = SamplePrior(1) if learning else self.penalty.initial
        return Penalty(ConstantCost(**own_weights, cross_weights=cross_weights), prior, learning=learning)

    def __str__(self) -> str:
        errors = {name: f" ± {error:.2g}" for name, error in self.standard_errors.items()}
        return ", ".join(
            f"{name.replace('_', ' ')} {value:.5g}{errors.get(name, '')}"
            for name, value in self.estimates.items()
        )

    def __repr__(self) -> str:
        return f"Fit({self}; log-likelihood {self.log_likelihood:.6g})"


def attach_information(fit: Fit, information: Array) -> Fit:
    """Return `fit` with the running cost and the standard errors that follow from an information matrix.

    `information` is in the order of `FIT_PARAMETER_NAMES`, with zeros for a known parameter.
    """
    errors = np.sqrt(np.diag(invert_free_block(information))).tolist()
    # A path's quadratic variation determines its noise variance, so that is uncertain only for samples.
    noise_derivative = 0.0 if fit.data.is_continuous else fit.noise_variance
    # The derivatives of (α, β, level, H) in (α, β, log H).
    jacobian = np.array([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, noise_derivative]])
    return replace(
        fit,
        penalty=replace(fit.penalty, running=_create_running_cost(information, fit.memory)),
        standard_errors={
            name: error for name, error in zip(FIT_PARAMETER_NAMES, errors, strict=True) if error
        },
        information=jacobian @ information @ jacobian.T,
    )


def invert_free_block(matrix: Array) -> Array:
    """Convert an information matrix to a covariance, or back. Rows and columns of zeros stay zero.

    The rest is scaled to a unit diagonal first, so that the accuracy does not depend on the units.
    """
    deviations = np.sqrt(np.diag(matrix))
    free_block = np.ix_(deviations > 0, deviations > 0)
    scales = np.outer(deviations, deviations)[free_block]
    inverse = np.zeros_like(matrix)
    inverse[free_block] = np.linalg.inv(matrix[free_block] / scales) / scales
    return inverse


def _create_running_cost(information: Array, memory: float) -> QuadraticCost:
    """Create `γ = ½ δᵀ information δ / memory` in α and β. The level and the noise stay as fitted."""
    (alpha_weight, cross_weight), (_, beta_weight) = (information[:2, :2] / (2 * memory)).tolist()
    return QuadraticCost(alpha_weight or math.inf, beta_weight or math.inf, cross_weight)
