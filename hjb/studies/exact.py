"""The two cases in which κ is known exactly.

If α and β are both known, κ is κ₀ transported by the filter's flow. If `c = 0` and `β = 0` is known, an
alternative α only scales the distribution about the level, by `e^s`, where `s` is the integral of its offset.
The cheapest offset with that integral is constant, and costs `alpha_weight s²/t`.

In both cases an alternative model therefore has three parameters: the change in the prior's mean, the change
in the logarithm of its variance, and the log-scale `s`, which is zero in the first case. An array called
`parameters` holds those three on its first axis.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from hjb.data.observations import ScalarObservations
from hjb.errors import SolverError, UnsupportedError
from hjb.expectations.gaussian_moments import compute_gaussian_expectations
from hjb.expectations.objective import Aversion
from hjb.expectations.payoffs import Phi
from hjb.expectations.piecewise_polynomial import GaussianExtents, fit_piecewise_polynomial
from hjb.models.costs import QuadraticCost
from hjb.models.kalman import kalman_filter
from hjb.models.penalty import Penalty
from hjb.models.priors import GaussianPrior, PriorFunction
from hjb.models.scalar import Model
from hjb.numerics.optimization import minimize_by_zooming
from hjb.typing import Array

_PARAMETER_COUNT = 3
# The flow cannot be inverted if doubling the prior's variance changes the filter's by a smaller fraction.
_MIN_VARIANCE_SENSITIVITY = 1e-8
_SCAN_SAMPLE_COUNTS = (201, *[11] * 8)
_START_COUNT = 3
_SEARCH_RADIUS = 3  # in units of the largest value of each parameter among the starting points
_FEASIBILITY_TOLERANCE = 1e-9  # relative to the largest admissible cost


class FilterFlow(NamedTuple):
    """The filter at one time as a function of its prior, which is a linear fractional map.

    For changes `δq` and `δR` of the prior, and with `D = 1 + information · δR`,

        q = mean + (gain · δq + mean_slope · δR) / D        R = variance + gain² · δR / D
    """

    mean: float
    variance: float
    gain: float
    mean_slope: float
    information: float

    @classmethod
    def from_model(cls, model: Model, data: ScalarObservations, time: float) -> Self:
        """Determine the map from three runs of the filter. `gain` is 0 if the prior has no effect left."""
        mean_step = math.sqrt(model.variance)
        reference = kalman_filter(model, data, time)
        shifted = kalman_filter(replace(model, mean=model.mean + mean_step), data, time)
        widened = kalman_filter(replace(model, variance=2 * model.variance), data, time)
        mean = reference.mean[0]
        variance = reference.variance[0]
        variance_change = widened.variance[0] - variance
        if not variance_change > _MIN_VARIANCE_SENSITIVITY * variance:
            return cls(mean, variance, gain=0.0, mean_slope=0.0, information=0.0)
        gain = (shifted.mean[0] - mean) / mean_step
        denominator = gain**2 * model.variance / variance_change
        mean_slope = (widened.mean[0] - mean) * denominator / model.variance
        return cls(mean, variance, gain, mean_slope, information=(denominator - 1) / model.variance)


@dataclass(frozen=True, eq=False)
class ExactSolution:
    """κ and its expectations at `time`. They are available only if `unsupported_feature` is `None`."""

    model: Model
    penalty: Penalty
    data: ScalarObservations
    time: float

    @cached_property
    def unsupported_feature(self) -> str | None:
        """The feature of the problem that rules out an exact solution, if there is one."""
        cost = self.penalty.running_cost.quadratic
        if self.penalty.learning:
            return "learning"
        if math.isfinite(self.penalty.c_weight):
            return "an uncertain c"
        if cost is None:
            return "a running cost that is not a QuadraticCost"
        if math.isfinite(cost.beta_weight):
            return "an uncertain beta"
        if math.isfinite(cost.alpha_weight) and (self.model.c != 0 or self.model.beta != 0):
            return "an uncertain alpha, unless c = 0 and beta = 0"
        if math.isfinite(cost.alpha_weight) and cost.has_alpha_bounds:
            return "alpha_bounds"
        if self.penalty.get_prior(GaussianPrior).has_known_parameter:
            return "an infinite weight in the prior"
        if not self._flow.gain:
            return "a time by which the filter has forgotten its prior"
        return None

    def require_supported(self) -> None:
        """Raise `UnsupportedError` if the problem has no exact solution."""
        if self.unsupported_feature:
            raise UnsupportedError(
                f"there is no exact solution with {self.unsupported_feature}. There is one if alpha and beta "
                "are both known (infinite weights), and one if c = 0 and beta = 0 is known: use "
                "against='direct' or against='fine'"
            )

    def compute_kappa(self, q: Array, R: Array) -> Array:
        """Compute κ at each state. It is infinite where no model leads to the state."""
        return self._compute_cost(self._find_cheapest_parameters(q, R))

    def compute_bound(self, phi: Phi, sign: float, q: Array, R: Array) -> float:
        """Compute `upper(φ)` for `sign = 1`, or `lower(φ)` for `sign = −1`.

        The states `(q, R)` must cover the set `κ ≤ cutoff`. Local searches start from the best of them.
        """
        from scipy.optimize import minimize

        aversion = Aversion(self.penalty.k, self.penalty.exponent)
        max_cost = aversion.get_max_cost(self.penalty.initial_cutoff)
        extents = GaussianExtents(
            min_mean=np.array([q.min() - np.ptp(q)]),
            max_mean=np.array([q.max() + np.ptp(q)]),
            min_deviation=np.array([math.sqrt(R.min()) / 2]),
            max_deviation=np.array([2 * math.sqrt(R.max())]),
        )
        polynomial = fit_piecewise_polynomial(phi, extents, squared=False)

        def evaluate_objective(parameters: Array) -> Array:
            expectations = compute_gaussian_expectations(polynomial, *self._compute_states(parameters))
            return sign * expectations - aversion.evaluate_penalty(self._compute_cost(parameters))

        candidates = self._find_cheapest_parameters(q, R)
        is_feasible = self._compute_cost(candidates) <= max_cost
        candidates = np.column_stack([np.zeros(_PARAMETER_COUNT), candidates[:, is_feasible]])
        values = evaluate_objective(candidates)
        # The searches run on scaled parameters and a scaled objective, both of order 1.
        units = np.abs(candidates).max(axis=1)
        value_scale = np.ptp(values) or 1.0

        def unscale(point: Array) -> Array:
            return (units * point)[:, None]

        best_value = values.max()
        for start in np.argsort(-values)[:_START_COUNT]:
            with np.errstate(all="ignore"):
                result = minimize(
                    lambda point: (values.max() - evaluate_objective(unscale(point))[0]) / value_scale,
                    candidates[:, start] / np.where(units > 0, units, 1),
                    method="SLSQP",
                    jac="3-point",
                    bounds=[(-_SEARCH_RADIUS, _SEARCH_RADIUS)] * _PARAMETER_COUNT,
                    constraints={
                        "type": "ineq",
                        "fun": lambda point: 1 - self._compute_cost(unscale(point)) / max_cost,
                    },
                    tol=1e-13,
                )
            optimum = unscale(result.x)
            if self._compute_cost(optimum)[0] <= max_cost * (1 + _FEASIBILITY_TOLERANCE):
                best_value = max(best_value, evaluate_objective(optimum)[0])
            elif start == values.argmax():
                raise SolverError("the exact solution's supremum did not converge: use against='direct'")
        return float(sign * best_value)

    @cached_property
    def _flow(self) -> FilterFlow:
        return FilterFlow.from_model(self.model, self.data, self.time)

    @cached_property
    def _prior_cost(self) -> PriorFunction:
        return self.penalty.get_prior(GaussianPrior).build_cost_function(self.model)

    @property
    def _log_scale_weight(self) -> float:
        """The weight of `s²` in the cost. It is infinite if α is known or no time has passed."""
        span = self.time - self.data.t[0]
        return self.penalty.get_running_cost(QuadraticCost).alpha_weight / span if span else math.inf

    def _compute_cost(self, parameters: Array) -> Array:
        """Compute the cost of each model. It is infinite for NaN parameters, which mean no model."""
        is_valid = ~np.isnan(parameters).any(axis=0)
        mean_change, log_variance_change, log_scale = parameters[:, is_valid]
        y = mean_change / np.sqrt(self.model.variance * np.exp(log_variance_change))
        cost = np.full(is_valid.shape, np.inf)
        cost[is_valid] = self._prior_cost(y, -log_variance_change)
        if math.isfinite(self._log_scale_weight):
            cost[is_valid] += self._log_scale_weight * log_scale**2
        return cost

    def _compute_states(self, parameters: Array) -> tuple[Array, Array]:
        """Compute the filter's mean and variance under each model."""
        flow = self._flow
        level = self.model.level
        mean_change, log_variance_change, log_scale = parameters
        variance_change = self.model.variance * np.expm1(log_variance_change)
        denominator = 1 + flow.information * variance_change
        mean = flow.mean + (flow.gain * mean_change + flow.mean_slope * variance_change) / denominator
        variance = flow.variance + flow.gain**2 * variance_change / denominator
        scale = np.exp(log_scale)
        return level + scale * (mean - level), scale**2 * variance

    def _invert_flow(self, q: Array, R: Array, log_scale: Array) -> Array:
        """Return the parameters with this `log_scale` that lead to each state, or NaN if there are none."""
        flow = self._flow
        level = self.model.level
        inverse_scale = np.exp(-log_scale)
        variance_offset = inverse_scale**2 * R - flow.variance
        denominator = flow.gain**2 - flow.information * variance_offset
        variance_change = variance_offset / np.where(denominator > 0, denominator, np.nan)
        variance_change = np.where(variance_change > -self.model.variance, variance_change, np.nan)
        mean_offset = level + inverse_scale * (q - level) - flow.mean
        mean_change = (
            mean_offset * (1 + flow.information * variance_change) - flow.mean_slope * variance_change
        ) / flow.gain
        return np.array([mean_change, np.log1p(variance_change / self.model.variance), log_scale])

    def _find_cheapest_parameters(self, q: Array, R: Array) -> Array:
        """Return the parameters of least cost that lead to each state, by a search over the log-scale."""
        log_scale = minimize_by_zooming(
            lambda log_scales: self._compute_cost(self._invert_flow(q, R, log_scales)),
            center=np.zeros(len(q)),
            half_width=math.sqrt(2 * self.penalty.initial_cutoff / self._log_scale_weight),
            sample_counts=_SCAN_SAMPLE_COUNTS,
        )
        return self._invert_flow(q, R, log_scale)
