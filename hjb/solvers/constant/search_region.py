"""Choose the scales of the coordinates, and of the searches in them, for a penalty and a span of time."""

import math
from typing import Any, NamedTuple

import numpy as np

from hjb.filtering.likelihood import ObservationSteps
from hjb.models.costs import ConstantCost
from hjb.models.priors import ClosedFormPrior
from hjb.solvers.constant.parameter_space import (
    ALPHA,
    BETA,
    COORDINATE_COUNT,
    GAIN,
    NOISE,
    PRIOR_MEAN,
    PRIOR_VARIANCE,
    ConstantParameters,
    ParameterSpace,
    decode_points,
    encode_parameters,
)
from hjb.solvers.problem import ScalarProblem
from hjb.typing import Array

_FORGETTING_RATE_FRACTION = 0.3  # `alpha_scale` over the slowest rate at which a model's filter forgets
_MIN_SCALE = 1e-9  # a coordinate that can move less than this is treated as known

# A model beyond one of these limits is taken to lie at infinity.
_MAX_ALPHA_PER_STEP = 1e3
_MAX_ROOT_BETA_PER_STEP = 1e6
_MAX_LOG_NOISE_RATIO = 14
_MAX_LOG_GAIN_RATIO = 7

# Starts for the cheapest model that each differ from the reference model in one coordinate.
_AXIS_STARTS = (
    (NOISE, -3),
    (NOISE, 3),
    (GAIN, -1.5),
    (GAIN, 1.5),
    (PRIOR_MEAN, -2),
    (PRIOR_MEAN, 2),
    (PRIOR_VARIANCE, 4),
)


class SearchRegion(NamedTuple):
    """The origin and scale of the searches. The arrays have an entry for each coordinate."""

    center: Array  # the reference model
    scales: Array  # roughly how far the penalty lets each coordinate move: zero if it is known
    divergence_limits: Array  # the set is unbounded if a model within the cutoff exceeds any of these
    mean_step_duration: float

    @property
    def basis(self) -> Array:
        """A row for each free coordinate: a step of its scale along it."""
        return np.diag(self.scales)[self.scales > 0]


def build_search_region(
    problem: ScalarProblem, steps: ObservationSteps, step_count: int, forecast_duration: float
) -> tuple[ParameterSpace, SearchRegion]:
    """Return the coordinates and the region for times up to `forecast_duration` after `step_count` steps."""
    model: Any = problem.model  # whose coefficients are numbers
    penalty = problem.penalty
    cost = penalty.get_running_cost(ConstantCost)
    prior = penalty.get_prior(ClosedFormPrior).get_weights(model.variance)
    prior_weights = np.array([prior.mean, prior.log_variance])
    reference = ConstantParameters(
        model.alpha, model.beta, problem.data.known_noise_variance, model.c, model.mean, model.variance
    )
    max_offsets = cost.compute_max_offsets(problem.cutoff)
    duration = float(steps.durations[:step_count].sum()) or forecast_duration or 1.0
    step_duration = duration / max(step_count, 1)
    information_rate = (
        reference.c**2 / reference.noise_variance / (1.0 if steps.is_averaged else step_duration)
    )

    # No filter varies with α on a scale finer than the slowest rate at which any model's filter forgets.
    # With learning, the likelihood varies on the scale of the whole duration.
    alpha_scale = 1 / duration
    if not penalty.learning:
        min_alpha = max(abs(reference.alpha) - max_offsets[ALPHA], 0)
        min_beta = max(reference.beta - max_offsets[BETA], 0)
        min_forgetting_rate = math.hypot(min_alpha, math.sqrt(min_beta * information_rate))
        alpha_scale = max(
            alpha_scale, min(_FORGETTING_RATE_FRACTION * min_forgetting_rate, 1 / step_duration)
        )

    prior_mean_weight, prior_variance_weight = np.nan_to_num(prior_weights, posinf=0).tolist()
    space = ParameterSpace(
        reference=reference,
        level=model.level,
        alpha_scale=alpha_scale,
        beta_scale=alpha_scale * alpha_scale / information_rate,
        weights=tuple(map(tuple, cost.finite_weights.tolist())),
        is_sample_prior=prior.is_sample_likelihood,
        prior_mean_weight=prior_mean_weight,
        prior_variance_weight=prior_variance_weight,
        learning=bool(penalty.learning),
        cutoff=float(problem.cutoff),
    )
    center = encode_parameters(space, reference)
    scales = _compute_scales(space, center, max_offsets, prior_weights)
    limits = _compute_divergence_limits(center, max_offsets, alpha_scale * step_duration)
    return space, SearchRegion(center, scales, limits, step_duration)


def _compute_scales(space: ParameterSpace, center: Array, max_offsets: Array, prior_weights: Array) -> Array:
    """Return how far the cutoff lets each coordinate move, up to 1 for the logarithmic ones."""
    reference = space.reference
    extremes = [
        reference._replace(
            alpha=reference.alpha + sign * max_offsets[ALPHA],
            beta=max(reference.beta + sign * max_offsets[BETA], 0),
        )
        for sign in (-1, 1)
    ]
    scales = np.abs([encode_parameters(space, extreme) - center for extreme in extremes]).max(axis=0)
    scales[NOISE] = max_offsets[NOISE]
    scales[GAIN] = max_offsets[GAIN] / abs(reference.c)
    scales[PRIOR_MEAN:] = np.sqrt(space.cutoff / prior_weights)
    scales = np.where(np.arange(COORDINATE_COUNT) == PRIOR_MEAN, scales, np.minimum(scales, 1))
    scales[scales < _MIN_SCALE] = 0
    return scales


def _compute_divergence_limits(center: Array, max_offsets: Array, scale_per_step: float) -> Array:
    """Return `SearchRegion.divergence_limits`. `scale_per_step` is `alpha_scale` times the mean step."""
    limits = np.full(COORDINATE_COUNT, math.inf)
    if not math.isfinite(max_offsets[ALPHA]):
        limits[ALPHA] = math.asinh(_MAX_ALPHA_PER_STEP / scale_per_step)
    if not math.isfinite(max_offsets[BETA]):
        limits[BETA] = center[BETA] + math.asinh(_MAX_ROOT_BETA_PER_STEP / scale_per_step)
    if not math.isfinite(max_offsets[NOISE]):
        limits[NOISE] = _MAX_LOG_NOISE_RATIO
    limits[GAIN] = _MAX_LOG_GAIN_RATIO  # a finite weight can still let c reach zero
    return limits


def compute_parameter_columns(space: ParameterSpace, region: SearchRegion, points: Array) -> dict[str, Array]:
    """Return the parameters of the rows of `points`, by name. A known parameter has no rounding error."""
    parameters = np.empty(points.shape)
    decode_points(space, np.ascontiguousarray(points), parameters)
    parameters = np.where(points == region.center, space.reference, parameters)
    return dict(zip(ConstantParameters._fields, parameters.T, strict=True))


def build_mode_starts(space: ParameterSpace, region: SearchRegion) -> Array:
    """Return rows of points from which to search for the local minima of the cost.

    They are the reference model, a grid of slow and fast α and of small and large β, and `_AXIS_STARTS`.
    """
    fastest = math.asinh(1 / (space.alpha_scale * region.mean_step_duration))  # one e-folding in each step
    grid_starts = np.tile(region.center, (9, 1))
    grid_starts[:, ALPHA] = np.repeat([-fastest, -fastest / 2, 0.3], 3)
    grid_starts[:, BETA] = np.tile([0.5, fastest / 2 + 0.5, fastest + 1.5], 3)
    axis_starts = np.tile(region.center, (len(_AXIS_STARTS), 1))
    for start, (coordinate, value) in zip(axis_starts, _AXIS_STARTS, strict=True):
        start[coordinate] = value
    axis_starts[:, PRIOR_VARIANCE] *= region.scales[PRIOR_VARIANCE]
    starts = np.vstack([region.center, grid_starts, axis_starts])
    return np.unique(np.where(region.scales > 0, starts, region.center), axis=0)
