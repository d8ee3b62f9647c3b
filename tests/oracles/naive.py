"""Slow and simple reference implementations, which share no code with the package."""

from itertools import pairwise

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import minimize
from scipy.special import exprel


def evaluate_coefficient(coefficient, t):
    return float(coefficient(t)) if callable(coefficient) else coefficient


def integrate_filter_equations(model, data, mean=None, variance=None):
    """Solve the Kalman–Bucy equations with an adaptive ODE solver. Returns a row `(q, R)` for each time."""
    is_path = hasattr(data, "slopes")

    def compute_rates(t, state, slope):
        q, variance = state
        alpha = evaluate_coefficient(model.alpha, t)
        beta = evaluate_coefficient(model.beta, t)
        c = evaluate_coefficient(model.c, t) * is_path
        gain = c * variance / data.noise_variance
        mean_rate = alpha * (q - model.level) + gain * (slope - c * q)
        return mean_rate, beta + 2 * alpha * variance - gain * c * variance

    q = model.mean if mean is None else mean
    variance = model.variance if variance is None else variance
    rows = []
    for i, t in enumerate(data.t):
        if i:
            span = (data.t[i - 1], t)
            slope = (data.y[i] - data.y[i - 1]) / (t - data.t[i - 1]) if is_path else 0
            options = {"method": "DOP853", "rtol": 1e-11, "atol": 1e-13}
            q, variance = solve_ivp(compute_rates, span, [q, variance], args=(slope,), **options).y[:, -1]
        if not is_path and not np.isnan(data.y[i]):
            c = evaluate_coefficient(model.c, t)
            gain = c * variance / (c * c * variance + data.noise_variance)
            q = q + gain * (data.y[i] - c * q)
            variance = variance * (1 - gain * c)
        rows.append((q, variance))
    return np.array(rows)


def maximize_over_models(
    model, samples, gamma, prior, expectation, k, exponent, bounds=((None, None), (0, None)), substep_count=8
):
    """Return `sup {expectation(q, R) − (cost/k)^exponent}` at the last sample, for `c = 1` and level 0.

    The parameters are constant on each of `substep_count` steps between two samples.
    """
    times = np.concatenate(
        [np.linspace(start, end, substep_count + 1)[:-1] for start, end in pairwise(samples.t)]
    )
    durations = np.diff(np.append(times, samples.t[-1]))
    midpoints = times + durations / 2
    scales = np.sqrt(durations)

    def evaluate_objective(x):
        """Each column of `x` is a model: the prior's mean and log-variance, then the scaled α and β."""
        q = x[0]
        variance = np.exp(x[1])
        alpha, beta = np.split(x[2:] / np.tile(scales, 2)[:, None], 2)
        steps = zip(durations, midpoints, alpha, beta, strict=True)
        cost = prior(q, variance) + sum(duration * gamma(t, a, b) for duration, t, a, b in steps)
        for n in range(len(durations) + 1):
            if n % substep_count == 0:
                gain = variance / (variance + samples.noise_variance)
                q = q + gain * (samples.y[n // substep_count] - q)
                variance = variance * (1 - gain)
            if n < len(durations):
                growth = np.exp(alpha[n] * durations[n])
                sinh_ratio = np.sinc(1j * alpha[n] * durations[n] / np.pi).real  # sinh(x)/x
                q = q * growth
                variance = variance * growth**2 + beta[n] * durations[n] * growth * sinh_ratio
        return (np.maximum(cost, 0) / k) ** exponent - expectation(q, variance)

    def evaluate_with_gradient(x):
        shifts = 1e-6 * np.eye(len(x))
        values = evaluate_objective(x[:, None] + np.hstack([shifts, -shifts, 0 * shifts[:, :1]]))
        return values[-1], (values[: len(x)] - values[len(x) : -1]) / 2e-6

    reference = np.concatenate(
        [[model.mean, np.log(model.variance)], model.alpha * scales, model.beta * scales]
    )
    scaled_bounds = [(None, None)] * 2
    scaled_bounds += [[bound and bound * scale for bound in pair] for pair in bounds for scale in scales]
    starts = reference + 0.02 * np.random.default_rng(0).standard_normal((3, len(reference)))
    options = {"ftol": 1e-13, "gtol": 1e-8}
    return -min(
        minimize(evaluate_with_gradient, start, jac=True, bounds=scaled_bounds, options=options).fun
        for start in starts
    )


def run_constant_filters(data, level, alpha, beta, noise, c, q, variance):
    """Return the last mean, the last variance and the negative log-likelihood of many constant models."""
    state = np.array(np.broadcast_arrays(q, variance, 0 * (alpha + beta + noise + c)), float)

    def compute_rates(state, slope):
        q, variance, _ = state
        gain = c * variance / noise
        mean_rate = alpha * (q - level) + gain * (slope - c * q)
        variance_rate = beta + 2 * alpha * variance - gain * c * variance
        likelihood_rate = (c * c * (q * q + variance) / 2 - c * q * slope) / noise
        return np.array([mean_rate, variance_rate, likelihood_rate])

    if hasattr(data, "slopes"):  # one classical Runge–Kutta step for each interval
        for h, slope in zip(np.diff(data.t), np.diff(data.y) / np.diff(data.t), strict=True):
            k1 = compute_rates(state, slope)
            k2 = compute_rates(state + h / 2 * k1, slope)
            k3 = compute_rates(state + h / 2 * k2, slope)
            k4 = compute_rates(state + h * k3, slope)
            state = state + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return state
    q, variance, negative_log_likelihood = state
    for h, y in zip(np.diff(data.t, prepend=data.t[0]), data.y, strict=True):
        growth = np.exp(alpha * h)
        q = level + growth * (q - level)
        variance = growth**2 * variance + beta * h * exprel(2 * alpha * h)
        if not np.isnan(y):
            innovation = y - c * q
            innovation_variance = c * c * variance + noise
            increment = (innovation**2 / innovation_variance + np.log(2 * np.pi * innovation_variance)) / 2
            negative_log_likelihood = negative_log_likelihood + increment
            q = q + c * variance * innovation / innovation_variance
            variance = variance * noise / innovation_variance
    return np.array([q, variance, negative_log_likelihood])


class ConstantModelSearch:
    """Differential evolution over `(α, √β, log H, c, q₀, log R₀)`, for a penalty with a `SamplePrior`."""

    def __init__(self, model, penalty, data, population_size=300, generation_count=100):
        self.model = model
        self.penalty = penalty
        self.data = data
        self.generation_count = generation_count
        self.rng = np.random.default_rng(0)
        cost = penalty.running
        weights = {"alpha": cost.alpha_weight, "beta": cost.beta_weight, "noise": cost.noise_weight}
        weights |= {
            "c": cost.c_weight,
            "prior_mean": penalty.initial.size,
            "prior_variance": penalty.initial.size,
        }
        self.weights = {name: weight if np.isfinite(weight) else 0.0 for name, weight in weights.items()}
        log_noise, log_variance = np.log([data.noise_variance, model.variance])
        reference = np.vstack([model.alpha, model.beta**0.5, log_noise, model.c, model.mean, log_variance])
        is_free = np.isfinite(list(weights.values()))
        deviations = is_free[:, None] * self.rng.uniform(0, 1, population_size)
        self.population = reference + deviations * self.rng.standard_normal((len(weights), population_size))
        self.min_cost = 0.0
        if penalty.learning:
            self.min_cost = -self.maximize(lambda q, variance, cost: -cost)

    def evaluate_models(self, population):
        """Return the last mean, the last variance and the cost above the minimum, for each column."""
        model = self.model
        alpha, sqrt_beta, log_noise, c, prior_mean, log_prior_variance = population
        beta = sqrt_beta**2
        offsets = {
            "alpha": alpha - model.alpha,
            "beta": beta - model.beta,
            "noise": log_noise - np.log(self.data.noise_variance),
            "c": c - model.c,
        }
        cost = sum(self.weights[name] * offset**2 for name, offset in offsets.items())
        for (first, second), weight in self.penalty.running.cross_weights:
            cost = cost + 2 * weight * offsets[first] * offsets[second]
        prior_variance = np.exp(log_prior_variance)
        ratio = model.variance / prior_variance
        divergence = (prior_mean - model.mean) ** 2 / prior_variance + ratio - 1 - np.log(ratio)
        cost = cost + self.weights["prior_mean"] / 2 * divergence
        mean, variance, negative_log_likelihood = run_constant_filters(
            self.data, model.level, alpha, beta, np.exp(log_noise), c, prior_mean, prior_variance
        )
        cost = cost + self.penalty.learning * negative_log_likelihood - self.min_cost
        return mean, variance, np.where(c * model.c > 0, cost, np.inf)

    def maximize(self, objective):
        """Return the maximum of `objective(q, R, cost)`."""

        def compute_scores(population):
            with np.errstate(all="ignore"):
                return np.nan_to_num(objective(*self.evaluate_models(population)), nan=-np.inf)

        population = self.population
        size = population.shape[1]
        scores = compute_scores(population)
        for generation in range(self.generation_count):
            # Each member moves towards one of an elite that shrinks from a third of the population to two.
            elite_count = size * (self.generation_count - generation) // self.generation_count // 3 + 2
            elite = np.argsort(-scores)[self.rng.integers(elite_count, size=size)]
            first, second = self.rng.integers(size, size=(2, size))
            directions = population[:, elite] - population + population[:, first] - population[:, second]
            trials = population + self.rng.uniform(0.2, 1, size) * directions
            trial_scores = compute_scores(trials)
            is_better = trial_scores > scores
            population = np.where(is_better, trials, population)
            scores = np.where(is_better, trial_scores, scores)
        return scores.max()

    def compute_upper(self, expectation):
        """Return `sup {expectation(q, R) − (cost/k)^exponent}` within the cutoff."""
        k = self.penalty.k
        exponent = self.penalty.exponent
        cutoff = self.penalty.cutoff or k

        def evaluate_objective(q, variance, cost):
            aversion_penalty = 0 if np.isinf(exponent) else (np.maximum(cost, 0) / k) ** exponent
            return np.where(cost <= cutoff, expectation(q, variance) - aversion_penalty, -1e6 - cost)

        return self.maximize(evaluate_objective)
