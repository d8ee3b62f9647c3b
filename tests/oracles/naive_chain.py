"""A chain's filter by matrix powers, and its bounds by direct optimisation. They share no code with hjb."""

import numpy as np
from scipy.optimize import brentq, minimize

SUBSTEP_COUNT = 256  # for each matrix exponential
COMPLEX_STEP = 1e-30


def compute_likelihood_terms(chain, data):
    """Return the growth rate of each regime's likelihood on each interval, and its factor at each time."""
    levels = chain.levels
    time_count = len(data.t)
    if hasattr(data, "counts"):
        return np.tile(-levels, (time_count - 1, 1)), levels ** data.counts[:, None]
    if hasattr(data, "slopes"):
        slopes = (np.diff(data.y) / np.diff(data.t))[:, None]
        return (levels * slopes - levels**2 / 2) / data.noise_variance, np.ones((time_count, len(levels)))
    factors = np.exp(-((data.y[:, None] - levels) ** 2) / (2 * data.noise_variance))
    return np.zeros((time_count - 1, len(levels))), np.nan_to_num(factors, nan=1.0)


def compute_final_probabilities(chain, data, rates, initial_probabilities):
    """Return each model's filter at the last time.

    `rates[model, piece]` is a rate matrix, on equal pieces of each interval. It may be complex.
    """
    growth_rates, factors = compute_likelihood_terms(chain, data)
    piece_count = rates.shape[1] // len(growth_rates)  # in each interval
    identity = np.eye(len(chain.levels))
    durations = np.repeat(np.diff(data.t) / piece_count, piece_count)
    diagonal = np.repeat(growth_rates, piece_count, axis=0) - rates.sum(axis=-1)
    step = (rates + diagonal[..., None] * identity) * durations[:, None, None] / SUBSTEP_COUNT
    taylor_series = identity + step @ (identity + step @ (identity + step @ (identity + step / 4) / 3) / 2)
    transitions = np.linalg.matrix_power(taylor_series, SUBSTEP_COUNT)
    probabilities = initial_probabilities * factors[0]
    for piece in range(len(durations)):
        probabilities = np.einsum("mi,mij->mj", probabilities, transitions[:, piece])
        if (piece + 1) % piece_count == 0:
            probabilities = probabilities * factors[(piece + 1) // piece_count]
        probabilities = probabilities / probabilities.sum(axis=1, keepdims=True)
    return probabilities


def maximize_over_rates(chain, penalty, data, payoffs, piece_count=4):
    """Return `sup {payoffs · p − ρ(cost)}` at the last time, over piecewise constant rates and the prior."""
    regime_count = len(chain.levels)
    weights = penalty.running.weight * np.ones((regime_count, regime_count))
    is_uncertain = (chain.rates > 0) & np.isfinite(weights)
    durations = np.repeat(np.diff(data.t) / piece_count, piece_count)
    scales = np.sqrt(durations[:, None] * weights[is_uncertain])

    def evaluate_models(x):
        """Return the expectation and the cost of each row of `x`: scaled log-odds, then scaled log-rates."""
        prior_variables = x[:, :regime_count]
        initial_probabilities = chain.probabilities * np.exp(
            prior_variables / np.sqrt(penalty.initial.weight)
        )
        r = np.exp(x[:, regime_count:].reshape(len(x), *scales.shape) / scales)
        rates = np.tile(chain.rates + 0j, (len(x), len(durations), 1, 1))
        rates[:, :, is_uncertain] *= r
        running_cost = (scales**2 * (r - 1) ** 2 / np.where(r.real < 1, r, 1)).sum(axis=(1, 2))
        prior_cost = ((prior_variables[:, :, None] - prior_variables[:, None, :]) ** 2).sum(axis=(1, 2)) / 2
        expectation = compute_final_probabilities(chain, data, rates, initial_probabilities) @ payoffs
        return expectation, running_cost + prior_cost

    def differentiate(x):
        """Return the expectation and the cost, each with its gradient from a complex step."""
        outputs = evaluate_models(x + COMPLEX_STEP * 1j * np.eye(len(x)))
        return [(output[0].real, output.imag / COMPLEX_STEP) for output in outputs]

    (_, initial_gradient), _ = differentiate(np.zeros(regime_count + scales.size))
    unit = np.linalg.norm(initial_gradient)
    max_cost = penalty.k if np.isinf(penalty.exponent) else penalty.initial_cutoff

    def evaluate_loss(x):
        (expectation, expectation_gradient), (cost, cost_gradient) = differentiate(x)
        if np.isinf(penalty.exponent):
            return -expectation / unit, -expectation_gradient / unit
        ratio = cost / penalty.k
        aversion_derivative = penalty.exponent * ratio ** (penalty.exponent - 1) / penalty.k
        gradient = aversion_derivative * cost_gradient - expectation_gradient
        return (ratio**penalty.exponent - expectation) / unit, gradient / unit

    def compute_slack(x):
        _, costs = evaluate_models(x[None] + 0j)
        return max_cost - costs[0].real

    def differentiate_slack(x):
        _, (_, cost_gradient) = differentiate(x)
        return -cost_gradient

    constraint = {"type": "ineq", "fun": compute_slack, "jac": differentiate_slack}
    start = initial_gradient / unit / 2
    x = minimize(evaluate_loss, start, jac=True, method="SLSQP", constraints=constraint, tol=1e-9).x
    if compute_slack(x) < 0:  # the search may end just outside the constraint
        x = brentq(lambda fraction: compute_slack(fraction * x), 0, 1) * x
    loss, _ = evaluate_loss(x)
    return -loss * unit
