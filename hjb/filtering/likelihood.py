"""The exact Gaussian likelihood of samples or of a path, for constant parameters and `c = 1`."""

import math
from typing import NamedTuple

import numpy as np

from hjb.data.observations import ScalarObservations
from hjb.filtering.transition import compute_transition
from hjb.numerics.jit import inlined, kernel
from hjb.typing import Array

DIFFUSE_VARIANCE = 1e8  # of a diffuse initial distribution, for data that are scaled to unit variance
_DURATION_TOLERANCE = 1e-9  # relative; evenly spaced times differ by their rounding errors
_MAX_SERIES_EXPONENT = 1e-3  # for a smaller `|α · duration|` the closed form cancels


class ObservationSteps(NamedTuple):
    """Consecutive intervals, each with one noisy observation of the signal."""

    durations: Array
    values: Array  # NaN where nothing is observed
    is_averaged: bool  # whether a value observes the signal's mean over the interval, or else its final value


def extract_observation_steps(data: ScalarObservations) -> ObservationSteps:
    """Return the intervals between the values that are not missing. A first sample has a duration of 0."""
    rows = np.flatnonzero(~np.isnan(data.y))
    times = data.t[rows]
    _, values = data.pointwise_estimates
    if data.is_continuous:
        return ObservationSteps(np.diff(times), values[rows[:-1]], is_averaged=True)
    return ObservationSteps(np.diff(times, prepend=times[:1]), values[rows], is_averaged=False)


class _StepCoefficients(NamedTuple):
    """One step in state-space form, with correlated noises.

    X' = growth · X + drift + noise of variance `process_variance`
    value = loading · X + offset + noise of variance `value_variance`
    """

    growth: float
    drift: float
    process_variance: float
    loading: float
    offset: float
    value_variance: float
    covariance: float  # of the two noises


@inlined
def _compute_step_coefficients(
    alpha: float, beta: float, drift: float, noise_variance: float, duration: float, is_averaged: bool
) -> _StepCoefficients:
    transition = compute_transition(alpha, beta, duration)
    step_drift = drift * transition.integral_weight
    if is_averaged:
        x = alpha * duration
        loading = transition.integral_weight / duration
        # The drift's mean effect over the interval, over `drift · duration`: `(eˣ − 1 − x)/x²`.
        drift_fraction = 0.5 + x / 6 + x * x / 24 if abs(x) < _MAX_SERIES_EXPONENT else (loading - 1) / x
        offset = drift * duration * drift_fraction
        value_variance = (transition.integral_variance / duration + noise_variance) / duration
        covariance = transition.covariance / duration
    else:
        loading = transition.growth
        offset = step_drift
        value_variance = transition.variance + noise_variance
        covariance = transition.variance
    return _StepCoefficients(
        transition.growth, step_drift, transition.variance, loading, offset, value_variance, covariance
    )


@kernel
def compute_negative_log_likelihood(
    steps: ObservationSteps,
    alpha: float,
    beta: float,
    drift: float,
    noise_variance: float,
    is_stationary: bool,
) -> float:
    """Compute the negative log-likelihood of `steps` for the signal `dX = (alpha X + drift) dt + √beta dB`.

    Unlike the level, the drift stays finite as `alpha → 0`. With `is_stationary` the signal starts from its
    stationary distribution. Otherwise the start is diffuse, and the likelihood is conditional on the first
    value.
    """
    mean = -drift / alpha if is_stationary else 0.0
    variance = -beta / (2 * alpha) if is_stationary else DIFFUSE_VARIANCE
    is_counted = is_stationary
    total = 0.0
    variance_product = 1.0  # of `2π` times the innovation variances, so that one logarithm serves many steps
    last_duration = math.nan
    step = _StepCoefficients(0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    for i in range(len(steps.values)):
        duration = steps.durations[i]
        if not abs(duration - last_duration) <= _DURATION_TOLERANCE * duration:
            step = _compute_step_coefficients(alpha, beta, drift, noise_variance, duration, steps.is_averaged)
            last_duration = duration
        growth, step_drift, process_variance, loading, offset, value_variance, covariance = step
        if math.isnan(steps.values[i]):
            mean = growth * mean + step_drift
            variance = growth * growth * variance + process_variance
            continue
        innovation = steps.values[i] - loading * mean - offset
        innovation_variance = loading * loading * variance + value_variance
        cross_variance = growth * loading * variance + covariance
        mean = growth * mean + step_drift + cross_variance * innovation / innovation_variance
        # The posterior variance, expanded so that the squares of a diffuse variance do not cancel.
        variance_factor = (
            growth * growth * value_variance
            + loading * loading * process_variance
            - 2 * growth * loading * covariance
        )
        determinant = variance * variance_factor + process_variance * value_variance - covariance * covariance
        variance = max(determinant, 0.0) / innovation_variance
        if is_counted:
            total += innovation * innovation / innovation_variance
            variance_product = variance_product * 2 * math.pi * innovation_variance
            if not 1e-100 < variance_product < 1e100:
                total += math.log(variance_product)
                variance_product = 1.0
        is_counted = True
    return (total + math.log(variance_product)) / 2
