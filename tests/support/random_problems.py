"""Seeded random problems over wide parameter ranges, and an independent check of their bounds."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, minimize

import hjb

_CHECKED_INDEX = 6  # the observation at which `check_problem` searches
_PIECES_PER_INTERVAL = 2  # the searched α and β are constant on each piece between two observations
_INITIAL_CONTROL_COUNT = 2  # the prior's mean and its log variance
_MAX_INITIAL_CONTROL = 20
_DIFFERENCE_STEP = 1e-7
_FEASIBILITY_MARGIN = 1e-6  # as a fraction of the cutoff


def draw_problem(seed):
    """Return a random model, penalty and data.

    The weights span four decades, and the signal-to-noise ratio is between 0.01 and 100.
    """
    rng = np.random.default_rng(seed)

    def draw_log_uniform(low, high):
        return math.exp(rng.uniform(math.log(low), math.log(high)))

    spacing = draw_log_uniform(0.1, 1)
    times = np.cumsum(spacing * rng.uniform(0.5, 1.5, rng.integers(10, 40)))
    alpha = rng.choice([0.0, -draw_log_uniform(0.05, 2), draw_log_uniform(0.01, 0.1)], p=[0.3, 0.6, 0.1])
    beta = draw_log_uniform(0.3, 3)
    signal_to_noise = draw_log_uniform(0.01, 100)
    is_path = rng.random() < 0.4
    c = math.sqrt(signal_to_noise / beta) / spacing if is_path else 1.0
    model = hjb.Model(alpha, beta, c, mean=rng.normal(), variance=draw_log_uniform(0.1, 100))
    noise_options = {} if is_path else {"noise_variance": beta * spacing / signal_to_noise}
    data = hjb.simulate(model, times, seed=seed, **noise_options).data

    # α is known in one problem out of five, and β in another.
    weights = [draw_log_uniform(0.1, 1000), draw_log_uniform(0.1, 1000)]
    known_index = rng.integers(5)
    if known_index < len(weights):
        weights[known_index] = math.inf
    priors = (
        hjb.SamplePrior(draw_log_uniform(3, 300)),
        hjb.QuadraticPrior(draw_log_uniform(0.1, 1000), draw_log_uniform(0.1, 1000)),
    )
    exponent = rng.choice([math.inf, 1, 2, 5], p=[0.55, 0.1, 0.2, 0.15])
    prior = priors[rng.integers(len(priors))]
    penalty = hjb.Penalty(hjb.QuadraticCost(*weights), prior, k=rng.uniform(1, 5), exponent=exponent)
    return model, penalty, data


class _ControlledFilter:
    """The Kalman filter up to observation `index`, as a function of the deviations from `model`.

    A control vector holds the deviations of the prior's mean and log variance, then that of α on each piece,
    then that of β on each piece. The last two groups are scaled so that a norm of 1 costs `cutoff`.
    """

    def __init__(self, model, penalty, data, index, cutoff):
        self.model = model
        self.prior = penalty.initial
        self.data = data
        self.cutoff = cutoff
        self.is_path = isinstance(data, hjb.ObservedPath)
        self.durations = np.repeat(np.diff(data.t[: index + 1]) / _PIECES_PER_INTERVAL, _PIECES_PER_INTERVAL)
        weights = np.array([penalty.running.alpha_weight, penalty.running.beta_weight])
        self.control_scales = np.sqrt(cutoff / np.outer(weights, self.durations))  # (α or β, piece)

    def compute_control_bounds(self):
        """Return a box of controls that keeps β non-negative, and each piece's cost within the cutoff."""
        _, beta_scales = self.control_scales
        piece_count = len(self.durations)
        initial_limits = np.full(_INITIAL_CONTROL_COUNT, _MAX_INITIAL_CONTROL)
        min_beta_controls = np.maximum(-self.model.beta / beta_scales, -1)
        lower = np.concatenate([-initial_limits, np.full(piece_count, -1), min_beta_controls])
        upper = np.concatenate([initial_limits, np.ones(2 * piece_count)])
        return Bounds(lower, upper)

    def simulate(self, controls):
        """Return the filter's final mean and the total cost, for the control vector in each column."""
        mean, variance, initial_cost = self._compute_prior(*controls[:_INITIAL_CONTROL_COUNT])
        running_controls = controls[_INITIAL_CONTROL_COUNT:]
        cost = initial_cost + self.cutoff * (running_controls**2).sum(axis=0)
        piece_count = len(self.durations)
        deviations = self.control_scales[..., None] * running_controls.reshape(2, piece_count, -1)
        alpha_deviations, beta_deviations = deviations
        for piece in range(piece_count + 1):
            row, offset = divmod(piece, _PIECES_PER_INTERVAL)
            if not self.is_path and offset == 0:
                mean, variance = self._assimilate_sample(mean, variance, row)
            if piece < piece_count:
                alpha = self.model.alpha + alpha_deviations[piece]
                beta = np.maximum(self.model.beta + beta_deviations[piece], 0)
                mean, variance = self._propagate(mean, variance, alpha, beta, row, self.durations[piece])
        return mean, cost

    def _compute_prior(self, mean_control, log_variance_ratio):
        """Return the initial mean and variance, and their cost."""
        variance = self.model.variance * np.exp(log_variance_ratio)
        if isinstance(self.prior, hjb.SamplePrior):
            mean = self.model.mean + mean_control * np.sqrt(variance)
            cost = (
                self.prior.size / 2 * (mean_control**2 + np.expm1(-log_variance_ratio) + log_variance_ratio)
            )
        else:
            mean = self.model.mean + mean_control / math.sqrt(self.prior.mean_weight)
            cost = mean_control**2 + self.prior.log_variance_weight * log_variance_ratio**2
        return mean, variance, cost

    def _assimilate_sample(self, mean, variance, row):
        gain = variance / (variance + self.data.noise_variance)
        return mean + gain * (self.data.y[row] - mean), gain * self.data.noise_variance

    def _propagate(self, mean, variance, alpha, beta, row, duration):
        """Solve the Kalman–Bucy equations in closed form over one piece of the interval after `row`."""
        data = self.data
        if self.is_path:
            information_rate = self.model.c**2 / data.noise_variance
            path_slope = (data.y[row + 1] - data.y[row]) / (data.t[row + 1] - data.t[row])
            information_input = self.model.c * path_slope / data.noise_variance
        else:
            information_rate = 0.0
            information_input = 0.0
        rate = np.sqrt(alpha**2 + beta * information_rate) + 1e-12  # the offset avoids 0 / 0
        angle = rate * duration
        sinh_over_rate = np.sinh(angle) / rate
        # The variance is `numerator / denominator`, where both solve linear equations.
        initial_slope = alpha * variance + beta
        numerator = variance * np.cosh(angle) + initial_slope * sinh_over_rate
        numerator_integral = variance * sinh_over_rate + initial_slope * 2 * (np.sinh(angle / 2) / rate) ** 2
        denominator = np.cosh(angle) + (information_rate * variance - alpha) * sinh_over_rate
        return (mean + information_input * numerator_integral) / denominator, numerator / denominator


class _Evaluation(NamedTuple):
    """The objective and the constraint at one control vector."""

    objective: float
    objective_gradient: np.ndarray
    slack: float  # 1 − cost / cutoff
    slack_gradient: np.ndarray


def search_bound(model, penalty, data, index, sign, cutoff, start_count):
    """Estimate `upper(sign · x)` at observation `index`, by SciPy's SLSQP from `start_count` random starts.

    The search shares no code with `hjb`. It returns the value of a model whose cost is within `cutoff`, so
    the true bound is at least as large.
    """
    controlled_filter = _ControlledFilter(model, penalty, data, index, cutoff)

    @lru_cache(1)  # SLSQP requests the objective, the constraint and its gradient separately at each point
    def evaluate_buffer(buffer):
        controls = np.frombuffer(buffer)
        # Column 0 is unperturbed, and each later column perturbs one control.
        perturbations = _DIFFERENCE_STEP * np.eye(len(controls), len(controls) + 1, 1)
        means, costs = controlled_filter.simulate(controls[:, None] + perturbations)
        aversion_penalties = 0 if math.isinf(penalty.exponent) else (costs / penalty.k) ** penalty.exponent
        objectives = sign * means - aversion_penalties
        slacks = 1 - costs / cutoff
        return _Evaluation(
            objective=objectives[0],
            objective_gradient=(objectives[1:] - objectives[0]) / _DIFFERENCE_STEP,
            slack=slacks[0],
            slack_gradient=(slacks[1:] - slacks[0]) / _DIFFERENCE_STEP,
        )

    def evaluate_controls(controls):
        return evaluate_buffer(controls.tobytes())

    def compute_loss_and_gradient(controls):
        evaluation = evaluate_controls(controls)
        return -evaluation.objective, -evaluation.objective_gradient

    cost_constraint = {
        "type": "ineq",
        "fun": lambda controls: evaluate_controls(controls).slack - _FEASIBILITY_MARGIN,
        "jac": lambda controls: evaluate_controls(controls).slack_gradient,
    }
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        bounds = controlled_filter.compute_control_bounds()
        control_count = len(bounds.lb)
        (reference_mean,), _ = controlled_filter.simulate(np.zeros((control_count, 1)))
        best_objective = sign * reference_mean
        for _ in range(start_count):
            start = rng.uniform() * rng.standard_normal(control_count) / math.sqrt(control_count)
            optimum = minimize(
                compute_loss_and_gradient,
                np.clip(start, bounds.lb, bounds.ub),
                jac=True,
                method="SLSQP",
                bounds=bounds,
                constraints=cost_constraint,
                tol=1e-8,
            )
            evaluation = evaluate_controls(optimum.x)
            if evaluation.slack >= 0:
                best_objective = max(best_objective, evaluation.objective)
    return best_objective


def check_problem(seed, start_count):
    """Solve a random problem, and return the result and the shortfalls of its lower and upper bound.

    A shortfall is the distance by which `search_bound` widens the band at one time, as a fraction of the
    band's width. If `start_count` is 0, there is no search and the list is empty.
    """
    model, penalty, data = draw_problem(seed)
    result = hjb.solve(model, penalty, data, track={"signal": hjb.identity})
    if start_count == 0:
        return result, []
    lower, upper = result.tracked["signal"]
    widths = upper - lower
    width = max(widths[_CHECKED_INDEX], widths.mean())
    shortfalls = []
    for sign, bound in ((-1, lower), (1, upper)):
        searched_bound = search_bound(model, penalty, data, _CHECKED_INDEX, sign, result.cutoff, start_count)
        shortfalls.append((searched_bound - sign * bound[_CHECKED_INDEX]) / width)
    return result, shortfalls
