"""Normalised filters, with `c = 1` and unit noise, from which every other constant model's filter follows.

Such a filter depends only on α and on the signal-to-noise ratio `β c²/H`. Its mean is linear in the data and
in the prior's mean. So it carries three means: that of the actual data and prior ("data"), the response to a
unit prior mean with no data ("prior"), and the response to data that are all ones ("ones").
"""

import math
from typing import NamedTuple

from hjb.filtering.likelihood import ObservationSteps
from hjb.filtering.riccati import Gaussian, IntervalCoefficients, apply_measurement_update, propagate_gaussian
from hjb.filtering.transition import compute_transition
from hjb.numerics.jit import helper, inlined, kernel
from hjb.solvers.constant.parameter_space import ConstantParameters, ParameterSpace

_DURATION_TOLERANCE = 1e-10  # relative: steps this similar share one transition
_MIN_PRODUCT = 1e-100  # of inverse innovation variances, before it is moved into the sum of logarithms


class NormalizedFilter(NamedTuple):
    """The three means, their common variance, and the sums from which the likelihood follows.

    Each of the last six fields sums the product of two means' innovations over the innovation variance.
    """

    data_mean: float
    prior_response: float
    ones_response: float
    variance: float
    log_determinant: float  # the sum of the logarithms of the innovation variances
    data_data: float
    data_prior: float
    data_ones: float
    prior_prior: float
    prior_ones: float
    ones_ones: float


FIELD_COUNT = len(NormalizedFilter._fields)


@kernel
def create_initial_filter(space: ParameterSpace) -> NormalizedFilter:
    """Return the state before any data, which is the reference model's prior in normalised units."""
    reference = space.reference
    gain = reference.c / math.sqrt(reference.noise_variance)
    mean = gain * (reference.prior_mean - space.level)
    variance = gain**2 * reference.prior_variance
    return NormalizedFilter(mean, 1.0, 0.0, variance, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)


@inlined
def _update_state(
    state: NormalizedFilter, growth: float, gain: float, value: float, variance: float, log_increment: float
) -> NormalizedFilter:
    """Map each mean to `growth · mean + gain · (its own data's value)`, and set the variance."""
    return NormalizedFilter(
        growth * state.data_mean + gain * value,
        growth * state.prior_response,
        growth * state.ones_response + gain,
        variance,
        state.log_determinant + log_increment,
        state.data_data,
        state.data_prior,
        state.data_ones,
        state.prior_prior,
        state.prior_ones,
        state.ones_ones,
    )


@inlined
def _add_innovations(
    state: NormalizedFilter, weight: float, data: float, prior: float, ones: float
) -> NormalizedFilter:
    """Add `weight` times each product of the three innovations `data`, `prior` and `ones` to its sum."""
    return NormalizedFilter(
        state.data_mean,
        state.prior_response,
        state.ones_response,
        state.variance,
        state.log_determinant,
        state.data_data + weight * data * data,
        state.data_prior + weight * data * prior,
        state.data_ones + weight * data * ones,
        state.prior_prior + weight * prior * prior,
        state.prior_ones + weight * prior * ones,
        state.ones_ones + weight * ones * ones,
    )


@helper
def _filter_path_step(
    state: NormalizedFilter, alpha: float, ratio: float, slope: float, duration: float
) -> NormalizedFilter:
    """Filter a linear piece of a path, and add `∫ (slope − q)² dt` and `∫ R dt` in closed form.

    With `λ² = α² + ratio`, `N'' = λ² N`, `N(0) = 1` and `N'(0) = R − α`, the innovation is
    `(slope − q₀ − α slope ∫N)/N`.
    """
    rate = max(math.sqrt(alpha * alpha + ratio), 1e-100)
    decay = -math.expm1(-rate * duration)  # 1 − e^{−λt}
    half_tanh = decay / (rate * (2 - decay))  # tanh(λt/2)/λ
    damped_sinh = decay * (2 - decay) / (2 * rate)  # e^{−λt} sinh(λt)/λ
    weight = 1 / ((1 / half_tanh + rate * rate * half_tanh) / 2 + state.variance - alpha)  # ∫ 1/N²
    slope_factor = 1 - alpha * half_tanh
    state = _add_innovations(
        state,
        weight,
        slope * slope_factor - state.data_mean,
        -state.prior_response,
        slope_factor - state.ones_response,
    )
    # The part of the squared innovation that no initial mean can remove.
    residual_weight = (alpha / rate) ** 2 * (duration - 2 * half_tanh)
    state = _add_innovations(state, residual_weight, slope, 0.0, 1.0)
    unit_response = propagate_gaussian(
        Gaussian(0.0, state.variance), IntervalCoefficients(alpha, ratio, 1.0, 1.0), duration
    )
    growth = (1 - decay) * weight / damped_sinh
    log_increment = math.log(damped_sinh / weight) + (rate + alpha) * duration
    return _update_state(state, growth, unit_response.mean, slope, unit_response.variance, log_increment)


@helper
def run_normalized_filter(
    state: NormalizedFilter, alpha: float, ratio: float, steps: ObservationSteps, start: int, stop: int
) -> NormalizedFilter:
    """Return the filter after the steps `start:stop`, for the signal-to-noise ratio `ratio`."""
    growth = 1.0
    added_variance = 0.0
    transition_duration = math.nan
    product = 1.0  # of inverse innovation variances, so that one logarithm serves many steps
    for index in range(start, stop):
        duration = steps.durations[index]
        value = steps.values[index]
        if steps.is_averaged and not math.isnan(value):
            state = _filter_path_step(state, alpha, ratio, value, duration)
            continue
        if not abs(duration - transition_duration) <= _DURATION_TOLERANCE * duration:
            transition = compute_transition(alpha, ratio, duration)
            transition_duration = duration
            growth = transition.growth
            added_variance = transition.variance
        state = _update_state(state, growth, 0.0, 0.0, growth * growth * state.variance + added_variance, 0.0)
        if not math.isnan(value):
            # The weight that the update leaves on the prior mean is the inverse innovation variance.
            prior_weight, variance = apply_measurement_update(Gaussian(1.0, state.variance), 1.0, 0.0)
            state = _add_innovations(
                state, prior_weight, value - state.data_mean, -state.prior_response, 1 - state.ones_response
            )
            log_increment = 0.0
            product *= prior_weight
            if product < _MIN_PRODUCT:
                log_increment = -math.log(product)
                product = 1.0
            state = _update_state(state, prior_weight, variance, value, variance, log_increment)
    return _update_state(state, 1.0, 0.0, 0.0, state.variance, -math.log(product))


@inlined
def denormalize_filter(
    space: ParameterSpace, state: NormalizedFilter, parameters: ConstantParameters, step_count: int
) -> tuple[float, float, float]:
    """Return a model's mean (measured from the level), variance and negative log-likelihood.

    `state` is its normalised filter after `step_count` steps, from the reference model's prior. A different
    prior variance is treated as a Gaussian uncertainty, perhaps of negative variance, in the prior's mean.
    The negative log-likelihood is returned as zero without learning.
    """
    reference = space.reference
    noise_deviation = math.sqrt(reference.noise_variance)
    gain = parameters.c / noise_deviation
    reference_gain = reference.c / noise_deviation
    noise_ratio = parameters.noise_variance / reference.noise_variance

    # How the normalised prior mean, data and prior variance differ from the reference model's.
    prior_shift = gain * (parameters.prior_mean - space.level)
    prior_shift -= reference_gain * (reference.prior_mean - space.level)
    data_shift = (reference_gain - gain) * space.level
    extra_variance = gain * gain * parameters.prior_variance / noise_ratio
    extra_variance -= reference_gain * reference_gain * reference.prior_variance

    # Half of the derivative of the sum of squared innovations in the prior's mean.
    score = state.data_prior + prior_shift * state.prior_prior + data_shift * state.prior_ones
    determinant = 1 + state.prior_prior * extra_variance
    smoothed_shift = prior_shift - extra_variance * score / determinant
    mean = state.data_mean + state.prior_response * smoothed_shift + state.ones_response * data_shift
    inherited_variance = state.prior_response * state.prior_response * extra_variance / determinant
    variance = noise_ratio * (state.variance + inherited_variance)

    negative_log_likelihood = 0.0
    if space.learning:
        squares = state.data_data + prior_shift * (state.data_prior + score)
        squares -= extra_variance * score * score / determinant
        squares += data_shift * (
            2 * state.data_ones + prior_shift * state.prior_ones + data_shift * state.ones_ones
        )
        logarithms = step_count * math.log(noise_ratio) + state.log_determinant + math.log(determinant)
        negative_log_likelihood = (logarithms + squares / noise_ratio) / 2
    return mean / gain, variance / (gain * gain), negative_log_likelihood
