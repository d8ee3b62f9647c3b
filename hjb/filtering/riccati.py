"""The scalar Kalman–Bucy equations, solved exactly over intervals with constant coefficients.

The filter's distribution is `N(q, R)`, with `q` measured from the model's level. In the information form
`m = q/R`, `P = 1/R` it follows

    m' = −m (α + β P) + information_input        P' = −β P² − 2 α P + information

For a path with noise variance `H`, `information = c²/H` and `information_input = c (dY/dt − c level)/H`.
Both are zero between samples. A sample `y` adds `c²/H` to `P` and `c (y − c level)/H` to `m`.
"""

import math
from typing import NamedTuple

import numpy as np

from hjb.numerics.jit import helper, inlined, kernel
from hjb.typing import Array


class Gaussian(NamedTuple):
    """The filter's distribution. The mean is measured from the model's level."""

    mean: float
    variance: float


class IntervalCoefficients(NamedTuple):
    """The coefficients of the equations for `m` and `P` on one interval."""

    alpha: float
    beta: float
    information: float
    information_input: float


class DiscretizedModel(NamedTuple):
    """A model and its data as constant coefficients between time nodes, and an observation at each node.

    For a vector model, each number becomes a vector or a matrix.
    """

    time_nodes: Array
    # For each interval, as in `IntervalCoefficients`.
    alpha: Array
    beta: Array
    information: Array
    information_input: Array
    # For each node, the increments of `P` and of `m`. Both are zero where there is no observation.
    observation_information: Array
    observation_input: Array
    # For each node, the reference filter after its observation.
    mean: Array
    variance: Array


@inlined
def get_interval_coefficients(discretized: DiscretizedModel, node: int) -> IntervalCoefficients:
    """Return the coefficients on the interval that starts at `node`."""
    return IntervalCoefficients(
        discretized.alpha[node],
        discretized.beta[node],
        discretized.information[node],
        discretized.information_input[node],
    )


@inlined
def replace_observations(
    discretized: DiscretizedModel, information_input: Array, mean: Array
) -> DiscretizedModel:
    """Return the discretised model for another observed path. No other field depends on the path's values."""
    return DiscretizedModel(
        discretized.time_nodes,
        discretized.alpha,
        discretized.beta,
        discretized.information,
        information_input,
        discretized.observation_information,
        discretized.observation_input,
        mean,
        discretized.variance,
    )


@helper
def propagate_gaussian(gaussian: Gaussian, coefficients: IntervalCoefficients, duration: float) -> Gaussian:
    """Return the filter's distribution after `duration`.

    `P = N/D` turns the Riccati equation into `D' = α D + β N`, `N' = information D − α N` and
    `(m D)' = information_input D`, whose eigenvalues are `±rate`. Every term below is scaled by
    `e^{−rate · duration}`, so that none overflows, and no sum cancels.
    """
    alpha, beta, information, information_input = coefficients
    rate = math.sqrt(alpha * alpha + beta * information)
    decay = math.exp(-rate * duration)
    decay_integral = duration if rate * duration < 1e-100 else -math.expm1(-rate * duration) / rate
    # `rate ± α`. Their product is `β · information`, which gives the smaller without cancellation.
    larger = rate + abs(alpha)
    smaller = beta * information / larger if larger > 0 else 0.0
    rate_plus_alpha = larger if alpha > 0 else smaller
    rate_minus_alpha = smaller if alpha > 0 else larger

    scaled_sinh = 0.5 * decay_integral * (1 + decay)
    variance_growth = rate_plus_alpha * gaussian.variance + beta
    denominator = gaussian.variance * decay * decay + variance_growth * scaled_sinh
    numerator = decay * decay + (rate_minus_alpha + information * gaussian.variance) * scaled_sinh
    denominator_integral = decay_integral * (
        gaussian.variance * decay + 0.5 * variance_growth * decay_integral
    )
    return Gaussian(
        (gaussian.mean * decay + information_input * denominator_integral) / numerator,
        denominator / numerator,
    )


@inlined
def apply_measurement_update(gaussian: Gaussian, information: float, information_input: float) -> Gaussian:
    """Return the distribution after an observation that adds the arguments to `P` and to `m`."""
    precision_ratio = 1 + information * gaussian.variance
    return Gaussian(
        (gaussian.mean + information_input * gaussian.variance) / precision_ratio,
        gaussian.variance / precision_ratio,
    )


@kernel
def run_filter(discretized: DiscretizedModel, prior: Gaussian) -> None:
    """Run the filter from `prior`, and write it to `discretized.mean` and `discretized.variance`."""
    gaussian = prior
    for node in range(len(discretized.time_nodes)):
        if node > 0:
            duration = discretized.time_nodes[node] - discretized.time_nodes[node - 1]
            gaussian = propagate_gaussian(
                gaussian, get_interval_coefficients(discretized, node - 1), duration
            )
        gaussian = apply_measurement_update(
            gaussian, discretized.observation_information[node], discretized.observation_input[node]
        )
        discretized.mean[node] = gaussian.mean
        discretized.variance[node] = gaussian.variance


@kernel
def predict_at_node(discretized: DiscretizedModel, node: int) -> tuple[float, float]:
    """Return the reference filter's mean and variance just before the observation at a `node` above 0."""
    previous = Gaussian(discretized.mean[node - 1], discretized.variance[node - 1])
    duration = discretized.time_nodes[node] - discretized.time_nodes[node - 1]
    predicted = propagate_gaussian(previous, get_interval_coefficients(discretized, node - 1), duration)
    return predicted.mean, predicted.variance


def count_memory_times(discretized: DiscretizedModel) -> Array:
    """Return the number of the reference filter's memory times (time constants) up to each node."""
    rates = np.sqrt(discretized.alpha**2 + discretized.beta * discretized.information)
    kalman_gains = discretized.observation_information * discretized.variance
    increments = rates * np.diff(discretized.time_nodes) + kalman_gains[1:]
    return np.cumulative_sum(increments, include_initial=True)


def compute_forgetting_rate(discretized: DiscretizedModel) -> float:
    """Return the mean number of memory times per unit time, counting at least one over the whole span."""
    span = float(discretized.time_nodes[-1] - discretized.time_nodes[0])
    return float(1 + count_memory_times(discretized)[-1]) / span if span else 1.0
