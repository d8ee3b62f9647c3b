"""Exact simulation of a scalar signal and its observations."""

import math
from typing import Any

import numpy as np

from hjb.data.observations import ObservedPath, Samples, ScalarObservations
from hjb.filtering.coefficients import CoefficientSampler, PiecewiseCoefficients
from hjb.filtering.riccati import Gaussian
from hjb.filtering.transition import compute_transition
from hjb.numerics.jit import kernel
from hjb.typing import Array
from hjb.validation import validate_positive


def simulate_scalar_series(
    coefficients: PiecewiseCoefficients,
    sample: CoefficientSampler,
    level: float,
    prior: Gaussian,
    times: Array,
    rng: np.random.Generator,
    noise_variance: Any,
) -> tuple[Array, ScalarObservations]:
    """Return the signal at `times`, with samples of it, or with a path if `noise_variance` is `None`.

    The nodes of `coefficients` include `times`, and `sample` evaluates `c` at them.
    """
    durations = np.diff(coefficients.time_nodes)
    centered_signal = np.empty(len(durations) + 1)
    integrals = np.empty(len(durations))
    centered_signal[0] = prior.mean + math.sqrt(prior.variance) * rng.standard_normal()
    normals = rng.standard_normal((len(durations), 2))
    _simulate_signal(coefficients.alpha, coefficients.beta, durations, normals, centered_signal, integrals)
    require_finite_signal(centered_signal)

    indices = np.searchsorted(coefficients.time_nodes, times)
    signal = centered_signal[indices] + level
    if noise_variance is not None:
        return signal, draw_samples(times, sample("c", times) * signal, noise_variance, rng)
    noise = np.sqrt(durations) * rng.standard_normal(len(durations))
    increments = coefficients.c * (integrals + level * durations) + noise
    return signal, ObservedPath(times, np.cumulative_sum(increments, include_initial=True)[indices])


def draw_samples(times: Array, means: Array, noise_variance: Any, rng: np.random.Generator) -> Samples:
    """Add independent Gaussian noise to `means`."""
    variance = validate_positive("noise_variance", noise_variance)
    return Samples(times, means + math.sqrt(variance) * rng.standard_normal(len(times)), variance)


def require_finite_signal(signal: Array) -> None:
    """Raise if a simulated signal has overflowed."""
    if not np.isfinite(signal).all():
        raise ValueError("the signal overflows: alpha is too large for this span of time")


@kernel
def _simulate_signal(
    alpha: Array, beta: Array, durations: Array, normals: Array, signal: Array, integrals: Array
) -> None:
    """From `signal[0]`, write the signal after each interval and its integral over the interval.

    `normals` has a row of two independent standard normal variates for each interval.
    """
    for i in range(len(durations)):
        transition = compute_transition(alpha[i], beta[i], durations[i])
        # The Cholesky factor of the covariance of the next signal and the integral.
        deviation = math.sqrt(transition.variance)
        loading = transition.covariance / deviation if deviation > 0 else 0.0
        residual_deviation = math.sqrt(max(transition.integral_variance - loading * loading, 0.0))
        signal[i + 1] = transition.growth * signal[i] + deviation * normals[i, 0]
        integrals[i] = (
            transition.integral_weight * signal[i]
            + loading * normals[i, 0]
            + residual_deviation * normals[i, 1]
        )
