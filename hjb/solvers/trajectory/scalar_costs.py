"""A scalar penalty in the form that the trajectory optimiser takes. Costs are fractions of the budget.

A cost with a closed form becomes weights for the compiled filter. Any other is called from Python and
differentiated numerically.
"""

import math
from typing import NamedTuple

import numpy as np

from hjb.filtering.riccati import DiscretizedModel, compute_forgetting_rate
from hjb.models.costs import CallableCost, QuadraticCost
from hjb.models.penalty import Penalty
from hjb.models.priors import GaussianPrior, PriorFunction
from hjb.models.scalar import Model
from hjb.solvers.moving_grid.geometry.coordinate_map import MIN_SET_WIDTH
from hjb.solvers.moving_grid.initial_condition import estimate_support_radii
from hjb.solvers.moving_grid.running_cost import create_cost_schedule
from hjb.solvers.moving_grid.scheme.controls import CostTable
from hjb.solvers.trajectory.scalar_mesh import LIMITS
from hjb.solvers.trajectory.scalar_simulation import ALPHA, BETA, ScalarCostWeights
from hjb.typing import Array

# The offsets of two variables at five points: the center, then ahead and behind in each variable.
_STENCIL = np.array([[0.0, 1, -1, 0, 0], [0, 0, 0, 1, -1]])
_CENTER = 0
_AHEAD = slice(1, None, 2)
_BEHIND = slice(2, None, 2)
_DIFFERENCE_STEP = 1e-5  # of a typical offset
_MAX_LOG_PRECISION_SCALE = 3.0  # a weak prior is far from quadratic, so larger steps would only backtrack
_TABLE_CELL_COUNT = 8  # sets the resolution of a table of γ, which only gives scales and bounds here


class NumericalPrior(NamedTuple):
    """A κ₀ with no closed form, as a function of the offsets `(q − q₀)/√R₀` and `log(R₀/R)`."""

    function: PriorFunction
    scales: Array  # of the two offsets

    @np.errstate(all="ignore")
    def evaluate(self, offsets: Array) -> tuple[float, Array]:
        """Return the cost and its gradient."""
        steps = _DIFFERENCE_STEP * np.maximum(self.scales, MIN_SET_WIDTH)
        shift, log_precision = offsets[:, None] + steps[:, None] * _STENCIL
        values = self.function(shift * np.exp(log_precision / 2), log_precision)
        return float(values[_CENTER]), _compute_differences(values, steps)


class NumericalRunningCost(NamedTuple):
    """A user's γ. It keeps its value at `times[i]` throughout the `i`th segment of intervals."""

    cost: CallableCost
    times: Array
    reference: Array  # α and β at those times
    typical_offsets: Array  # of α and β, by segment
    budget: float

    @np.errstate(all="ignore")
    def evaluate(self, offsets: Array, segments: Array, durations: Array) -> tuple[float, Array]:
        """Return the cost and its gradient, given each step's offsets of α and β, segment and duration."""
        parameters = self.reference[:, segments] + offsets
        parameters[BETA] = np.maximum(parameters[BETA], 0)
        steps = _DIFFERENCE_STEP * self.typical_offsets[:, segments]
        alpha, beta = parameters[:, None] + steps[:, None] * _STENCIL[:, :, None]
        feasible_beta = np.maximum(beta, 0)
        values = np.empty(alpha.shape)
        starts = np.flatnonzero(np.diff(segments, prepend=-1)).tolist()
        for start, stop in zip(starts, [*starts[1:], len(segments)], strict=False):
            time = float(self.times[segments[start]])
            # Not `cost.evaluate`, whose checks would be repeated for every segment of every iteration.
            values[:, start:stop] = self.cost.function(
                time, alpha[:, start:stop], feasible_beta[:, start:stop]
            )
        values = np.where(np.isnan(values) | (beta < 0), np.inf, values) * (durations / self.budget)
        return float(values[_CENTER].sum()), _compute_differences(values, steps)


def _compute_differences(values: Array, steps: Array) -> Array:
    """Return central differences on the stencil, or one-sided ones beside an infinite cost."""
    if math.isfinite(values.sum()):
        return (values[_AHEAD] - values[_BEHIND]) / (2 * steps)
    sides = np.array([values[_AHEAD] - values[_CENTER], values[_CENTER] - values[_BEHIND]])
    is_finite = np.isfinite(sides)
    return np.where(is_finite, sides, 0).sum(axis=0) / (np.maximum(is_finite.sum(axis=0), 1) * steps)


class ScalarCosts:
    """The costs of a scalar model for one budget, and each control's scale and bounds.

    Attributes:
        weights: The costs that have a closed form.
        numerical_prior: The prior's cost, or `None` if it has a closed form.
        numerical_running_cost: The running cost, or `None` if it has a closed form.
        prior_scales: The offsets of the prior's mean and log precision that each spend about the budget.
        limits: A `LIMITS` record for each segment of intervals on which γ is constant.
        limit_indices: The segment of each interval.
    """

    def __init__(
        self,
        model: Model,
        penalty: Penalty,
        discretized: DiscretizedModel,
        noise_variance: float,
        budget: float,
    ) -> None:
        self.weights = ScalarCostWeights(
            gain_scale=math.sqrt(budget / penalty.c_weight / noise_variance),
            likelihood=penalty.learning / budget,
        )
        self.numerical_prior: NumericalPrior | None = None
        self.numerical_running_cost: NumericalRunningCost | None = None
        self._set_running_cost(model, penalty, discretized, budget)
        self._set_prior(model, penalty.get_prior(GaussianPrior), budget)

    def _set_prior(self, model: Model, prior: GaussianPrior, budget: float) -> None:
        closed_form = prior.get_weights(model.variance)
        if closed_form is None:
            function = prior.build_cost_function(model, budget, MIN_SET_WIDTH**-2)
            precision_down, precision_up, mean_down, mean_up = estimate_support_radii(function)
            scales = np.array([max(mean_down, mean_up), max(precision_down, precision_up)])
            scales[scales <= 2 * MIN_SET_WIDTH] = 0  # the value is known
            self.prior_scales = np.minimum(scales, [math.inf, _MAX_LOG_PRECISION_SCALE])
            self.numerical_prior = NumericalPrior(function, self.prior_scales)
            return
        weights = np.array([closed_form.mean, closed_form.log_variance]) / budget
        self.prior_scales = np.minimum(weights**-0.5, [math.inf, _MAX_LOG_PRECISION_SCALE])
        mean_weight, variance_weight = np.where(np.isinf(weights), 0.0, weights).tolist()
        self.weights = self.weights._replace(
            prior_mean=mean_weight,
            prior_variance=2 * variance_weight if closed_form.is_sample_likelihood else variance_weight,
            is_sample_prior=closed_form.is_sample_likelihood,
        )

    def _set_running_cost(
        self, model: Model, penalty: Penalty, discretized: DiscretizedModel, budget: float
    ) -> None:
        schedule = create_cost_schedule(penalty, model, discretized, budget)
        segment_ends = schedule.segment_ends[schedule.segment_ends > 0]
        interval_counts = np.diff(segment_ends, prepend=0)
        segment_starts = segment_ends - interval_counts
        step_costs = [schedule.get_step_cost(start, _TABLE_CELL_COUNT) for start in segment_starts.tolist()]
        self.limit_indices = np.repeat(np.arange(len(segment_ends)), interval_counts)
        self.limits = np.zeros(len(segment_ends), LIMITS)
        bound_names = ("alpha_lower", "alpha_upper", "beta_lower", "beta_upper")
        bounds = np.reshape([step_cost.bounds for step_cost in step_costs], (-1, len(bound_names)))
        for name, column in zip(bound_names, bounds.T, strict=True):
            self.limits[name] = column

        quadratic = penalty.running_cost.quadratic
        if quadratic is not None:
            self._set_quadratic_cost(quadratic, budget)
            return
        rate = compute_forgetting_rate(discretized)
        typical_offsets = np.zeros((2, len(segment_ends)))
        for segment, step_cost in enumerate(step_costs):
            typical_offsets[:, segment] = _find_typical_offsets(step_cost.table, rate)
        self.limits["alpha_scale"], self.limits["beta_scale"] = typical_offsets / math.sqrt(rate)
        typical_offsets[typical_offsets == 0] = 1  # a known parameter still needs a step for its differences
        times = (discretized.time_nodes[segment_starts] + discretized.time_nodes[segment_starts + 1]) / 2
        reference = np.array([model.sample_coefficient(name, times) for name in ("alpha", "beta")])
        self.numerical_running_cost = NumericalRunningCost(
            penalty.get_running_cost(CallableCost), times, reference, typical_offsets, budget
        )

    def _set_quadratic_cost(self, cost: QuadraticCost, budget: float) -> None:
        # With bounds on α, a shear would make the feasible controls a parallelogram and not a box.
        shear = 0.0 if cost.has_alpha_bounds else cost.cross_weight / cost.alpha_weight
        self.limits["alpha_scale"] = math.sqrt(budget / cost.alpha_weight)
        self.limits["beta_scale"] = math.sqrt(budget / (cost.beta_weight - shear * cost.cross_weight))
        weights = (cost.finite_weights / budget).tolist()
        self.weights = self.weights._replace(
            alpha=weights[ALPHA][ALPHA], beta=weights[BETA][BETA], cross=weights[ALPHA][BETA], shear=shear
        )


def _find_typical_offsets(table: CostTable, rate: float) -> tuple[float, float]:
    """Return the offsets of α alone and of β alone at which a parabola fitted to `table` costs `rate`."""
    alpha_offsets, beta_offsets, costs = table
    return (
        _find_typical_offset(alpha_offsets, costs[:, beta_offsets.searchsorted(0)], rate),
        _find_typical_offset(beta_offsets, costs[alpha_offsets.searchsorted(0)], rate),
    )


def _find_typical_offset(offsets: Array, costs: Array, rate: float) -> float:
    is_near = costs <= rate
    return float((np.abs(offsets[is_near]) / np.sqrt(np.maximum(costs[is_near] / rate, 0.1))).max(initial=0))
