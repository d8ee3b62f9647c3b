"""One step of the scalar filter with its derivatives, and the adjoint of an observation.

The cost of a step is the negative log-likelihood of the data on it, up to a term that no model changes.
"""

import math
from typing import NamedTuple

import numpy as np

from hjb.filtering.riccati import Gaussian, IntervalCoefficients
from hjb.numerics.jit import helper, inlined

_TERM_COUNT = 24
_INVERSE_FACTORIALS = np.array([1 / math.factorial(n) for n in range(2 * _TERM_COUNT + 4)])
_MAX_EXPONENT = 4.0  # e-foldings in one series: more would lose digits to cancellation
_MAX_SUBSTEP_COUNT = 1000


class StepGradient(NamedTuple):
    """Derivatives in the state at the start of a step, and in the coefficients on it."""

    mean: float
    variance: float
    alpha: float
    beta: float


class DifferentiatedStep(NamedTuple):
    """The state after a step and its cost, each with its gradient."""

    mean: float
    variance: float
    cost: float
    mean_gradient: StepGradient
    variance_gradient: StepGradient
    cost_gradient: StepGradient


class _Series(NamedTuple):
    """`S = ∫cosh(√z t)`, `T = ∫S` and `U = ∫T` over a step, and their derivatives in `z`."""

    s: float
    t: float
    u: float
    s_z: float
    t_z: float
    u_z: float


@inlined
def _predict_step(state: Gaussian, alpha: float, beta: float, duration: float) -> DifferentiatedStep:
    """Return a step of length `h` without observations.

    With `y = 2αh`, it is `q' = q e^{αh}` and `R' = R e^{2αh} + β h (e^y − 1)/y`.
    """
    growth = math.exp(alpha * duration) if alpha else 1.0
    squared_growth = growth * growth
    y = 2 * alpha * duration
    if abs(y) < 0.01:  # the closed form would cancel
        ratio = 1 + y * (1 / 2 + y * (1 / 6 + y * (1 / 24 + y * (1 / 120 + y / 720))))
        ratio_derivative = 1 / 2 + y * (1 / 3 + y * (1 / 8 + y / 30))
    else:
        ratio = (squared_growth - 1) / y
        ratio_derivative = (squared_growth - ratio) / y
    mean = state.mean * growth
    inherited = state.variance * squared_growth
    variance_alpha = 2 * duration * (inherited + beta * duration * ratio_derivative)
    return DifferentiatedStep(
        mean,
        inherited + beta * duration * ratio,
        0.0,
        StepGradient(growth, 0.0, duration * mean, 0.0),
        StepGradient(0.0, squared_growth, variance_alpha, duration * ratio),
        StepGradient(0.0, 0.0, 0.0, 0.0),
    )


@inlined
def _sum_series(z: float, h: float) -> _Series:
    """Sum the power series over a step of length `h`. The closed forms would cancel on a short step."""
    x = z * h * h
    t = _INVERSE_FACTORIALS[2]
    u = _INVERSE_FACTORIALS[3]
    t_x = 0.0
    u_x = 0.0
    power = 1.0
    for n in range(1, _TERM_COUNT):
        t_term = power * _INVERSE_FACTORIALS[2 * n + 2]
        u_term = power * _INVERSE_FACTORIALS[2 * n + 3]
        t += x * t_term
        u += x * u_term
        t_x += n * t_term
        u_x += n * u_term
        power *= x
        if x * t_term < 1e-11:
            break
    cube = h * h * h
    return _Series(
        h + x * h * u, h * h * t, cube * u, cube * (u + x * u_x), cube * h * t_x, cube * h * h * u_x
    )


@inlined
def _integrate_likelihood(
    state: Gaussian, interval: IntervalCoefficients, h: float, series: _Series, n: float, n_z: float
) -> tuple[float, StepGradient]:
    """Return `∫ I/2 · ((q − x̄)² + R) dt` along a step in closed form, and its gradient.

    `I` is the information, `x̄ = information_input/I`, and `n` is the `N` of `_filter_path`. With `e = q − x̄`,
    `g = α x̄` and the decay rate `l = I R − α` at the start, `∫ I R = log N + αh` and
    `∫ (q − x̄)² = (e² S + 2 e g T + g² W)/N − g² V`, where `W = S³ + l T (S² + T)` and `V = U + hT + zUT`.
    """
    alpha, beta, information, information_input = interval
    s, t, u, s_z, t_z, u_z = series
    z = alpha * alpha + beta * information
    observed_level = information_input / information
    e = state.mean - observed_level
    g = alpha * observed_level
    decay_rate = information * state.variance - alpha
    w = s * s * s + decay_rate * t * (s * s + t)
    w_z = 3 * s * s * s_z + decay_rate * (t_z * (s * s + 2 * t) + 2 * t * s * s_z)
    v = u + h * t + z * u * t
    v_z = u_z + h * t_z + u * t + z * (u_z * t + u * t_z)
    quotient = (e * e * s + 2 * e * g * t + g * g * w) / n
    numerator_z = e * e * s_z + 2 * e * g * t_z + g * g * w_z

    cost = (math.log(n) + alpha * h + information * (quotient - g * g * v)) / 2
    cost_g = information * ((e * t + g * w) / n - g * v)
    cost_decay_rate = (s + information * (g * g * t * (s * s + t) - quotient * s)) / (2 * n)
    cost_z = (n_z + information * (numerator_z - quotient * n_z)) / (2 * n) - information * g * g * v_z / 2
    return cost, StepGradient(
        information * (e * s + g * t) / n,
        information * cost_decay_rate,
        h / 2 - cost_decay_rate + cost_g * observed_level + 2 * alpha * cost_z,
        information * cost_z,
    )


@inlined
def _filter_path(
    state: Gaussian, interval: IntervalCoefficients, h: float, learning: bool
) -> DifferentiatedStep:
    """Return a short step along an observed path: `R' = D/N` and `q' = (q + information_input · M)/N`.

    With `z = α² + β I` and `C = cosh √z h`: `N = C + (I R − α) S`, `D = R C + (α R + β) S` and
    `M = R S + (α R + β) T`. A suffix `_z` marks a derivative in `z`.
    """
    alpha, beta, information, information_input = interval
    z = alpha * alpha + beta * information
    series = _sum_series(z, h)
    s, t, _, s_z, t_z, _ = series
    cosh = 1 + z * t
    decay_rate = information * state.variance - alpha
    diffusion = alpha * state.variance + beta
    n = cosh + decay_rate * s
    n_z = h * s / 2 + decay_rate * s_z
    inverse = 1 / n
    mean = (state.mean + information_input * (state.variance * s + diffusion * t)) * inverse
    variance = (state.variance * cosh + diffusion * s) * inverse
    mean_z = (information_input * (state.variance * s_z + diffusion * t_z) - mean * n_z) * inverse
    variance_z = (state.variance * h * s / 2 + diffusion * s_z - variance * n_z) * inverse
    cost = 0.0
    cost_gradient = StepGradient(0.0, 0.0, 0.0, 0.0)
    if learning:
        cost, cost_gradient = _integrate_likelihood(state, interval, h, series, n, n_z)
    mean_gradient = StepGradient(
        inverse,
        (information_input * (s + alpha * t) - mean * information * s) * inverse,
        (information_input * state.variance * t + mean * s) * inverse + 2 * alpha * mean_z,
        information_input * t * inverse + information * mean_z,
    )
    variance_gradient = StepGradient(
        0.0,
        inverse * inverse,
        (state.variance + variance) * s * inverse + 2 * alpha * variance_z,
        s * inverse + information * variance_z,
    )
    return DifferentiatedStep(mean, variance, cost, mean_gradient, variance_gradient, cost_gradient)


@inlined
def apply_adjoint(transition: DifferentiatedStep, mean: float, variance: float, cost: float) -> StepGradient:
    """Return the gradient of the sum of the step's outputs, weighted by `mean`, `variance` and `cost`."""
    mean_gradient = transition.mean_gradient
    variance_gradient = transition.variance_gradient  # the variance does not depend on the initial mean
    cost_gradient = transition.cost_gradient
    return StepGradient(
        mean * mean_gradient.mean + cost * cost_gradient.mean,
        mean * mean_gradient.variance + variance * variance_gradient.variance + cost * cost_gradient.variance,
        mean * mean_gradient.alpha + variance * variance_gradient.alpha + cost * cost_gradient.alpha,
        mean * mean_gradient.beta + variance * variance_gradient.beta + cost * cost_gradient.beta,
    )


@inlined
def _chain_gradients(earlier: DifferentiatedStep, later: StepGradient, cost_weight: float) -> StepGradient:
    """Return the gradient over two substeps of an output whose gradient over the second is `later`."""
    chained = apply_adjoint(earlier, later.mean, later.variance, cost_weight)
    return StepGradient(
        chained.mean, chained.variance, chained.alpha + later.alpha, chained.beta + later.beta
    )


@helper
def _filter_in_substeps(
    state: Gaussian, interval: IntervalCoefficients, h: float, count: int, learning: bool
) -> DifferentiatedStep:
    total = _predict_step(state, 0.0, 0.0, 0.0)  # the identity
    for _ in range(count):
        substep = _filter_path(Gaussian(total.mean, total.variance), interval, h / count, learning)
        total = DifferentiatedStep(
            substep.mean,
            substep.variance,
            total.cost + substep.cost,
            _chain_gradients(total, substep.mean_gradient, 0.0),
            _chain_gradients(total, substep.variance_gradient, 0.0),
            _chain_gradients(total, substep.cost_gradient, 1.0),
        )
    return total


@inlined
def differentiate_step(
    state: Gaussian, interval: IntervalCoefficients, duration: float, learning: bool
) -> DifferentiatedStep:
    """Return the exact filter over a step with constant coefficients. It is NaN if the step is too stiff."""
    if interval.information == 0:
        return _predict_step(state, interval.alpha, interval.beta, duration)
    squared_exponent = (interval.alpha**2 + interval.beta * interval.information) * duration**2
    if squared_exponent <= _MAX_EXPONENT**2:
        return _filter_path(state, interval, duration, learning)
    count = math.sqrt(squared_exponent) / _MAX_EXPONENT
    if not count <= _MAX_SUBSTEP_COUNT:
        return _predict_step(Gaussian(math.nan, math.nan), 0.0, 0.0, 0.0)
    return _filter_in_substeps(state, interval, duration, math.ceil(count), learning)


@inlined
def compute_observation_cost(state: Gaussian, level: float, gain: float, value: float) -> float:
    """Return the negative log-likelihood of observing `value = gain · X + N(0, 1)`."""
    innovation = value - gain * (state.mean + level)
    innovation_variance = 1 + gain * gain * state.variance
    return (math.log(innovation_variance) + innovation * innovation / innovation_variance) / 2


@inlined
def apply_observation_adjoint(
    state: Gaussian, level: float, gain: float, value: float, weights: tuple[float, float, float]
) -> tuple[float, float, float]:
    """Return the derivatives in the mean and variance before an observation, and in its `gain`.

    `weights` are those of the mean and variance after it, and of its cost.
    """
    mean_weight, variance_weight, cost_weight = weights
    signal = state.mean + level
    prior_weight = 1 / (1 + gain * gain * state.variance)  # the inverse innovation variance
    residual = (value - gain * signal) * prior_weight
    kalman_gain = gain * state.variance * prior_weight
    innovation_weight = cost_weight * (prior_weight - residual * residual) / 2
    return (
        mean_weight * prior_weight - cost_weight * gain * residual,
        prior_weight * (variance_weight * prior_weight + mean_weight * gain * residual)
        + innovation_weight * gain**2,
        mean_weight * (state.variance * residual * (2 * prior_weight - 1) - kalman_gain * signal)
        + 2 * state.variance * (gain * innovation_weight - variance_weight * prior_weight * kalman_gain)
        - cost_weight * residual * signal,
    )
