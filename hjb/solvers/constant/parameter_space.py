"""The coordinates of a constant model, and its cost before any data.

With `*` for the reference model, the six coordinates are `asinh(α/alpha_scale)`, `asinh √(β/beta_scale)`,
`log(H/H*)`, `log(c/c*)`, the shift of the prior's mean in standard deviations, and `log(R₀/R₀*)`.
They are unconstrained: β is an even function of its coordinate, so it is never negative.
`H` is the observation noise variance, `R₀` the prior variance, and `GAIN` indexes the coordinate of `c`.
"""

import math
from typing import NamedTuple

import numpy as np

from hjb.numerics.jit import inlined, kernel
from hjb.typing import Array

COORDINATE_COUNT = 6
ALPHA, BETA, NOISE, GAIN, PRIOR_MEAN, PRIOR_VARIANCE = range(COORDINATE_COUNT)
_PARAMETER_COUNT = PRIOR_MEAN  # the coordinates that a `ConstantCost` weights


class ConstantParameters(NamedTuple):
    """The parameters of one model. The field names are the keys of a result's `plausible`."""

    alpha: float
    beta: float
    noise_variance: float
    c: float
    prior_mean: float
    prior_variance: float


class ParameterSpace(NamedTuple):
    """The scales of the coordinates, and the weights of the cost. A known parameter has zero weights."""

    reference: ConstantParameters
    level: float
    alpha_scale: float
    beta_scale: float
    weights: tuple[tuple[float, ...], ...]  # the quadratic form in the offsets of α, β, log H and c
    is_sample_prior: bool  # if so, the mean's shift is in the model's prior deviations, not the reference's
    prior_mean_weight: float
    prior_variance_weight: float
    learning: bool
    cutoff: float


def encode_parameters(space: ParameterSpace, parameters: ConstantParameters) -> Array:
    """Return the coordinates of a model."""
    reference = space.reference
    deviation = np.sqrt(parameters.prior_variance if space.is_sample_prior else reference.prior_variance)
    return np.array(
        [
            np.arcsinh(parameters.alpha / space.alpha_scale),
            np.arcsinh(np.sqrt(parameters.beta / space.beta_scale)),
            np.log(parameters.noise_variance / reference.noise_variance),
            np.log(parameters.c / reference.c),
            (parameters.prior_mean - reference.prior_mean) / deviation,
            np.log(parameters.prior_variance / reference.prior_variance),
        ]
    )


@inlined
def decode_point(space: ParameterSpace, point: Array) -> ConstantParameters:
    """Return the parameters of the model whose coordinates are `point`."""
    reference = space.reference
    deviation_ratio = math.exp(point[PRIOR_VARIANCE] / 2)
    shift = point[PRIOR_MEAN] * math.sqrt(reference.prior_variance)
    if space.is_sample_prior:
        shift *= deviation_ratio
    return ConstantParameters(
        space.alpha_scale * math.sinh(point[ALPHA]),
        space.beta_scale * math.sinh(point[BETA]) ** 2,
        reference.noise_variance * math.exp(point[NOISE]),
        reference.c * math.exp(point[GAIN]),
        reference.prior_mean + shift,
        reference.prior_variance * deviation_ratio * deviation_ratio,
    )


@kernel
def decode_points(space: ParameterSpace, points: Array, out: Array) -> None:
    """Set each row of `out` to the parameters of that row of `points`."""
    for row in range(len(points)):
        parameters = decode_point(space, points[row])
        for column in range(COORDINATE_COUNT):
            out[row, column] = parameters[column]


@inlined
def evaluate_parameter_cost(space: ParameterSpace, parameters: ConstantParameters, point: Array) -> float:
    """Return the cost of the prior plus the `ConstantCost`, for the `parameters` of `point`."""
    reference = space.reference
    offsets = (
        parameters.alpha - reference.alpha,
        parameters.beta - reference.beta,
        point[NOISE],
        parameters.c - reference.c,
    )
    log_ratio = point[PRIOR_VARIANCE]
    variance_term = 2 * (math.expm1(-log_ratio) + log_ratio) if space.is_sample_prior else log_ratio**2
    cost = space.prior_mean_weight * point[PRIOR_MEAN] ** 2 + space.prior_variance_weight * variance_term
    for i in range(_PARAMETER_COUNT):
        for j in range(_PARAMETER_COUNT):
            cost += space.weights[i][j] * offsets[i] * offsets[j]
    return cost
