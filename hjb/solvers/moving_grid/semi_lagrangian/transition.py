"""The filter's exact flow over an unobserved interval under constant controls, and the cost of the controls.

For a duration `Δ` and `A = a Δ`, the flow is `q' = q e^A` and `R' = R e^{2A} + b Δ (e^{2A} − 1) / 2A`,
where a prime marks the end of the step. Below, `a` and `b` are scaled controls: `a − α` and `b − β`, each
divided by its largest value at unit cost.

Controls that vary within the step also change `R'`. So `b` is the constant with the same effect on `R'`: the
sum of the control's average, to which the bounds apply, and a term from the variation. That term has its own
quadratic cost (from the controllability Gramian), which makes the total exact to second order.
"""

import math
from typing import NamedTuple

from hjb.filtering.riccati import Gaussian, IntervalCoefficients, propagate_gaussian
from hjb.numerics.jit import helper, inlined
from hjb.numerics.optimization import clip
from hjb.solvers.moving_grid.geometry.coordinate_map import MIN_SET_WIDTH
from hjb.solvers.moving_grid.scheme.controls import ControlBounds, CostWeights
from hjb.solvers.moving_grid.scheme.dynamics import MAX_SCALED_CONTROL

# Limits on |α| Δ and |a − α| Δ. Within them the cost of a transition is accurate to a few percent.
_MAX_REFERENCE_EXPONENT = 0.5
_MAX_CONTROL_EXPONENT = 0.35


class Variation(NamedTuple):
    """How much the unscaled controls can vary about their averages at unit cost."""

    a_scale: float
    b_scale: float
    correlation: float
    min_scale: float  # of the effect on `b`: with α and β known, the set must keep a width in `v`


class ControlCost(NamedTuple):
    """The cost `a² + (noise_weight · (b − correlation · a))²`, and what replaces it beyond the bounds."""

    correlation: float
    noise_weight: float
    average_variance: float  # the part of `1 / noise_weight²` that comes from the average of `b`
    bounds: ControlBounds
    # Only variation takes `b` beyond a bound, at the cost `(weight · distance)²`.
    low_weight: float
    high_weight: float


class TransitionStep(NamedTuple):
    """One time step: the reference filter at both ends, the scales of the controls, and their cost."""

    start: Gaussian
    end: Gaussian
    interval: IntervalCoefficients
    duration: float
    a_scale: float
    b_scale: float
    cost: ControlCost
    variation: Variation


class FlowCoefficients(NamedTuple):
    """The coefficients of the flow for one value of `a`."""

    exponent: float  # A
    growth: float  # e^A
    mean_shift: float  # `q' − q*'` for a state that starts at `q*`
    noise_gain: float  # ∂R' / ∂β


@helper
def compute_max_duration(
    interval: IntervalCoefficients, weights: CostWeights, bounds: ControlBounds
) -> float:
    """Return the longest step that a `TransitionStep` describes accurately."""
    cost_limit = (_MAX_CONTROL_EXPONENT / _compute_scale(weights.a_weight, weights.correlation)) ** 2
    bound_limit = _MAX_CONTROL_EXPONENT / max(abs(bounds.a_low), abs(bounds.a_high))
    return min(_MAX_REFERENCE_EXPONENT / abs(interval.alpha), max(cost_limit, bound_limit))


@helper
def build_transition(
    start: Gaussian,
    interval: IntervalCoefficients,
    duration: float,
    weights: CostWeights,
    bounds: ControlBounds,
) -> TransitionStep:
    """Return the transition over `duration`, for a running cost with these `weights` and `bounds`."""
    end = propagate_gaussian(start, interval, duration)
    exponent = interval.alpha * duration
    a_scale = _compute_scale(weights.a_weight * duration, weights.correlation)
    average_b_scale = _compute_scale(weights.b_weight * duration, weights.correlation)
    variation = Variation(
        min(a_scale, (bounds.a_high - bounds.a_low) / 2),
        min(average_b_scale, (bounds.b_high - bounds.b_low) / 2),
        -weights.correlation,
        MIN_SET_WIDTH * end.variance / duration,
    )
    b_scale = math.sqrt(
        average_b_scale**2 + _compute_squared_variation(variation, exponent, interval.beta * duration, 1.0)
    )
    scaled_bounds = ControlBounds(
        _scale_bound(bounds.a_low, a_scale),
        _scale_bound(bounds.a_high, a_scale),
        _scale_bound(bounds.b_low, b_scale),
        _scale_bound(bounds.b_high, b_scale),
    )
    lowest_noise = (interval.beta + scaled_bounds.b_low * b_scale) * duration
    highest_noise = (interval.beta + scaled_bounds.b_high * b_scale) * duration
    correlation = variation.correlation * average_b_scale / b_scale
    cost = ControlCost(
        correlation,
        1 / math.sqrt(1 - correlation**2),
        max((average_b_scale / b_scale) ** 2 * (1 - weights.correlation**2), 1e-12),
        scaled_bounds,
        b_scale / math.sqrt(_compute_squared_variation(variation, exponent, lowest_noise, 0.0)),
        b_scale / math.sqrt(_compute_squared_variation(variation, exponent, highest_noise, 0.0)),
    )
    return TransitionStep(start, end, interval, duration, a_scale, b_scale, cost, variation)


@inlined
def _compute_scale(weight: float, correlation: float) -> float:
    """Return the largest value of a control at unit cost."""
    return 1 / math.sqrt(weight * (1 - correlation * correlation))


@inlined
def _scale_bound(bound: float, scale: float) -> float:
    return clip(bound / scale, -MAX_SCALED_CONTROL, MAX_SCALED_CONTROL) if scale > 0 else 0.0


@inlined
def _compute_squared_variation(
    variation: Variation, exponent: float, noise: float, b_fraction: float
) -> float:
    """Return the squared effect on the unscaled `b` of a variation of unit cost within the step.

    It is linearised at `A = exponent` and `b Δ = noise`. The control `b` itself varies by `b_fraction` of
    what its cost allows.
    """
    from_a = max(noise, 0.0) * variation.a_scale
    from_b = exponent * variation.b_scale * b_fraction
    time_variance = 1 / 3 - exponent * exponent / 45  # two terms of the series of (A coth A − 1) / A²
    combined = from_a * from_a - 2 * variation.correlation * from_a * from_b + from_b * from_b
    return time_variance * combined + variation.min_scale**2


@inlined
def compute_control_cost(transition: TransitionStep, a: float, b: float) -> float:
    """Return the cost of the controls. Unlike `ControlCost`, it evaluates the variation at `a` and `b`."""
    cost = transition.cost
    residual = b - cost.correlation * a
    exponent = (transition.interval.alpha + transition.a_scale * a) * transition.duration
    noise = (transition.interval.beta + transition.b_scale * b) * transition.duration
    # `b` varies by about `exponent · residual`, unless a bound prevents that.
    slack = max(min(b - cost.bounds.b_low, cost.bounds.b_high - b), 0.0)
    b_fraction = min(slack / (abs(exponent * residual) + 1e-12), 1.0)
    variance = (
        _compute_squared_variation(transition.variation, exponent, noise, b_fraction) / transition.b_scale**2
    )
    inverse_total = 1 / (cost.average_variance + variance)
    total = a * a + residual * residual * inverse_total
    average = cost.correlation * a + residual * cost.average_variance * inverse_total
    bound = clip(average, cost.bounds.b_low, cost.bounds.b_high)
    if bound == average:
        return total
    return compute_constant_cost(cost, a, bound) + (b - bound) ** 2 / variance


@inlined
def compute_constant_cost(cost: ControlCost, a: float, average_b: float) -> float:
    """Return the cost of constant controls."""
    return a * a + (average_b - cost.correlation * a) ** 2 / cost.average_variance


@helper
def compute_flow(transition: TransitionStep, a: float) -> FlowCoefficients:
    """Return the coefficients of the flow under the scaled control `a`."""
    exponent_change = transition.a_scale * a * transition.duration
    exponent = transition.interval.alpha * transition.duration + exponent_change
    increase = math.expm1(exponent)
    noise_gain = transition.duration * (increase * (2 + increase) / (2 * exponent) if exponent != 0 else 1.0)
    return FlowCoefficients(
        exponent, 1 + increase, transition.end.mean * math.expm1(exponent_change), noise_gain
    )


@inlined
def propagate_variance(
    transition: TransitionStep, flow: FlowCoefficients, variance: float, b: float
) -> float:
    """Return `R'` for `R = variance`, under `flow` and the scaled control `b`."""
    noise_rate = max(transition.interval.beta + transition.b_scale * b, 0.0)
    return variance * flow.growth * flow.growth + noise_rate * flow.noise_gain
