"""Numerical maximisation of the likelihood, and its curvature at the maximum.

The data are standardised: their values have zero mean and unit variance, and their mean spacing is 1.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hjb.filtering.likelihood import ObservationSteps, compute_negative_log_likelihood
from hjb.typing import Array

_MAX_DECAY_RATE = 8.0  # the largest `−alpha` tried: a faster signal is indistinguishable from white noise
_MIN_LOG_DECAY_RATE = -25.0
_MAX_GROWTH_EXPONENT = 100  # the largest `alpha` tried, times the span of the data
_MAX_VARIANCE_COORDINATE = 20
_SIGNAL_FRACTIONS = (1e-4, 1e-2, 0.2, 0.8)  # of the variance of the differences, at the starting points
_START_DECAY_RATE_COUNT = 6
_START_COUNT = 3
_LONG_SERIES_LENGTH = 5000  # from which only the best starting point is used
_LIKELIHOOD_TOLERANCE = 1e-6  # a variance is zero if setting it to zero loses less log-likelihood than this
_RELATIVE_STEP = 1e-3  # of the finite differences for the information


class FitParameters(NamedTuple):
    """Values of the parameters. Among the fixed ones, NaN marks a parameter that is to be fitted."""

    alpha: float
    beta: float
    level: float
    noise_variance: float


def evaluate_negative_log_likelihood(
    steps: ObservationSteps, parameters: FitParameters, is_stationary: bool | None = None
) -> float:
    """Return the negative log-likelihood. By default the start is stationary if `alpha < 0`, else diffuse."""
    if is_stationary is None:
        is_stationary = parameters.alpha < 0
    drift = -parameters.alpha * parameters.level
    return compute_negative_log_likelihood(
        steps, parameters.alpha, parameters.beta, drift, parameters.noise_variance, bool(is_stationary)
    )


def maximize_likelihood(steps: ObservationSteps, fixed: FitParameters) -> FitParameters:
    """Return the maximum-likelihood parameters, or raise if the signal's or the noise's variance is zero."""
    # The stationary and the diffuse likelihood are not comparable, so the diffuse one decides the sign of α.
    best = _search_parameters(steps, fixed, is_stationary=fixed.alpha < 0)
    if math.isnan(fixed.alpha) and best.alpha < 0:
        best = _search_parameters(steps, fixed, is_stationary=True)
    threshold = evaluate_negative_log_likelihood(steps, best) + _LIKELIHOOD_TOLERANCE

    def is_as_likely(parameters: FitParameters) -> bool:
        return evaluate_negative_log_likelihood(steps, parameters) <= threshold

    is_beta_zero = math.isnan(fixed.beta) and is_as_likely(best._replace(beta=0.0))
    is_white_noise = math.isnan(fixed.alpha) and best.alpha < -0.9 * _MAX_DECAY_RATE
    if is_beta_zero or is_white_noise:
        raise ValueError(
            "the observations are consistent with pure noise about a level or a smooth trend, so there is no "
            "random signal to fit (the likelihood is highest at beta = 0). To filter them anyway, give alpha "
            "and beta"
        )
    if math.isnan(fixed.noise_variance) and is_as_likely(best._replace(noise_variance=0.0)):
        raise ValueError(
            "the series has no noise to filter: the likelihood is highest at noise_variance = 0, so each "
            "observation is the signal itself. To filter it anyway, give noise_variance"
        )
    return best


@dataclass(frozen=True)
class _SearchSpace:
    """Coordinates for the free parameters in which the likelihood is well conditioned.

    `asinh` acts as a logarithm on large values, but lets a variance reach zero and α change sign.
    With a diffuse start the third coordinate is the total drift, since the level diverges as `α → 0`.
    """

    fixed: FitParameters
    is_stationary: bool
    step_count: int

    @cached_property
    def is_free(self) -> Array:
        return np.isnan(self.fixed)

    @property
    def bounds(self) -> Array:
        """The lower and upper bound of each free coordinate."""
        if self.is_stationary:
            alpha_bounds = (_MIN_LOG_DECAY_RATE, math.log(_MAX_DECAY_RATE))
        else:
            alpha_bounds = (-math.asinh(_MAX_DECAY_RATE * self.step_count), math.asinh(_MAX_GROWTH_EXPONENT))
        variance_bounds = (0, _MAX_VARIANCE_COORDINATE)
        return np.array([alpha_bounds, variance_bounds, (-np.inf, np.inf), variance_bounds])[self.is_free]

    def encode_start(self, decay_rate: float, beta: float, noise_variance: float) -> tuple[float, ...]:
        """Return the free coordinates of a model with `alpha = −decay_rate` and a level of 0."""
        alpha_coordinate = (
            math.log(decay_rate) if self.is_stationary else math.asinh(-decay_rate * self.step_count)
        )
        coordinates = np.array(
            [alpha_coordinate, _encode_variance(beta), 0, _encode_variance(noise_variance)]
        )
        return tuple(coordinates[self.is_free])

    def decode(self, free_coordinates: Array) -> FitParameters:
        """Return the parameters at these free coordinates."""
        is_free = self.is_free
        coordinates = np.zeros(len(is_free))
        coordinates[is_free] = free_coordinates
        alpha_coordinate, beta_coordinate, level_coordinate, noise_coordinate = coordinates.tolist()
        if not math.isnan(self.fixed.alpha):
            alpha = self.fixed.alpha
        elif self.is_stationary:
            alpha = -math.exp(alpha_coordinate)
        else:
            alpha = math.sinh(alpha_coordinate) / self.step_count
        level = (
            level_coordinate
            if self.is_stationary
            else -level_coordinate / self.step_count / (alpha or 1e-300)
        )
        decoded = (alpha, _decode_variance(beta_coordinate), level, _decode_variance(noise_coordinate))
        return FitParameters(*np.where(is_free, decoded, self.fixed).tolist())


def _encode_variance(variance: float) -> float:
    """Return a coordinate that is linear in the deviation below 1e-3, and logarithmic above."""
    return math.asinh(1e3 * variance**0.5)


def _decode_variance(coordinate: float) -> float:
    return math.sinh(coordinate) ** 2 * 1e-6


def _search_parameters(steps: ObservationSteps, fixed: FitParameters, is_stationary: bool) -> FitParameters:
    """Maximise the likelihood by L-BFGS-B, from the best few points of a coarse grid."""
    from scipy.optimize import minimize

    step_count = len(steps.values)
    space = _SearchSpace(fixed, is_stationary, step_count)
    if not space.is_free.any():
        return fixed

    def evaluate_objective(coordinates: Array) -> float:
        value = evaluate_negative_log_likelihood(steps, space.decode(coordinates), is_stationary)
        return value / step_count if math.isfinite(value) else 1e100

    # For a random walk, the differences have the variance `beta + 2 noise_variance`.
    difference_variance = float(np.nanvar(np.diff(steps.values[~np.isnan(steps.values)]))) or 1.0
    candidates = {
        space.encode_start(
            decay_rate, fraction * difference_variance, (1 - fraction) * difference_variance / 2
        )
        for decay_rate in np.geomspace(1 / step_count, 1, _START_DECAY_RATE_COUNT)
        for fraction in _SIGNAL_FRACTIONS
    }
    # The inner sort breaks ties reproducibly.
    starts = sorted(sorted(candidates), key=lambda start: evaluate_objective(np.array(start)))
    start_count = _START_COUNT if step_count < _LONG_SERIES_LENGTH else 1
    options = {"ftol": 1e-16 * max(step_count, 100), "gtol": 1e-8}  # `ftol` is the rounding error of the sum
    results = [
        minimize(
            evaluate_objective, start, method="L-BFGS-B", jac="3-point", bounds=space.bounds, options=options
        )
        for start in starts[:start_count]
    ]
    return space.decode(min(results, key=lambda result: result.fun).x)


def compute_observed_information(steps: ObservationSteps, best: FitParameters, is_free: Array) -> Array:
    """Compute the Hessian of the negative log-likelihood, with zeros for the fixed parameters."""
    center = np.array(best)
    min_scales = np.array(FitParameters(alpha=0, beta=0, level=1, noise_variance=0))  # the level may be 0
    step_sizes = _RELATIVE_STEP * (np.abs(center) + min_scales)

    def evaluate_shifted(shift: Array) -> float:
        parameters = FitParameters(*(center + shift).tolist())
        return evaluate_negative_log_likelihood(steps, parameters, is_stationary=best.alpha < 0)

    differences = _compute_second_differences(evaluate_shifted, np.diag(step_sizes)[is_free])
    if is_free.any() and not (np.isfinite(differences).all() and np.linalg.eigvalsh(differences).min() > 0):
        names = ", ".join(itertools.compress(best._fields, is_free))
        raise ValueError(f"the data do not identify {names} jointly: give one of them")
    information = np.zeros((len(center), len(center)))
    information[np.ix_(is_free, is_free)] = differences / np.outer(step_sizes[is_free], step_sizes[is_free])
    return information


def _compute_second_differences(function: Callable[[Array], float], shifts: Array) -> Array:
    """Compute central second differences of `function` at zero, along each pair of rows of `shifts`."""
    differences = np.empty((len(shifts), len(shifts)))
    for (i, first), (j, second) in itertools.combinations_with_replacement(enumerate(shifts), 2):
        difference = (
            function(first + second)
            - function(first - second)
            - function(second - first)
            + function(-first - second)
        ) / 4
        differences[i, j] = difference
        differences[j, i] = difference
    return differences
