"""Closed-form numerical Hamiltonians for a quadratic cost.

The Hamiltonian is `H(p) = max over (a, b) of f(a, b) · p − γ(a, b)`, for the velocity `f` and the slopes `p`.
The controls are scaled so that `γ = a² + 2 correlation a b + b²`. The axis `x` runs along a row, and `y`
across the rows. No function branches on the data, so that a loop over cells vectorises.
"""

import math
from typing import NamedTuple

from hjb.numerics.jit import inlined, single
from hjb.numerics.optimization import clip
from hjb.solvers.moving_grid.scheme.controls import (
    CellAxis,
    ControlBounds,
    compute_central_slope,
    compute_half_jump,
    compute_max_speed,
    compute_upwind_term,
    compute_velocity,
)

_MIN_DIVISOR = 1e-18


class ScaledCost(NamedTuple):
    """The quadratic cost of one step, in scaled controls."""

    correlation: float
    inverse_curvature: float  # 1 / (2 (1 − correlation²)): the diagonal of the inverse Hessian
    bounds: ControlBounds


class ControlCandidate(NamedTuple):
    """A pair of controls, and the value that it gives the upwind Hamiltonian."""

    value: float
    a: float
    b: float


@inlined
def find_optimal_control(
    x: CellAxis, y: CellAxis, slope_x: float, slope_y: float, cost: ScaledCost
) -> tuple[float, float]:
    """Return the controls within the bounds that maximise `f · p − γ` for `p = (slope_x, slope_y)`.

    The result is exact. With `a` unconstrained, the best `b` is the clipped unconstrained one. If `a` then
    violates a bound, the optimum lies on that bound.
    """
    bounds = cost.bounds
    half = single(0.5)
    gradient_a = x.per_a * slope_x + y.per_a * slope_y  # of `f · p`
    gradient_b = x.per_b * slope_x + y.per_b * slope_y
    b = clip(
        cost.inverse_curvature * (gradient_b - cost.correlation * gradient_a), bounds.b_low, bounds.b_high
    )
    a = clip(half * gradient_a - cost.correlation * b, bounds.a_low, bounds.a_high)
    return a, clip(half * gradient_b - cost.correlation * a, bounds.b_low, bounds.b_high)


@inlined
def evaluate_lax_friedrichs(
    x: CellAxis, y: CellAxis, cost: ScaledCost, is_monotone: bool
) -> tuple[float, float]:
    """Return the local Lax–Friedrichs Hamiltonian, `H(central slopes) − Σ speed · half jump`, and `Σ speed`.

    With `is_monotone`, each axis's speed is the maximum over all admissible controls. Otherwise it covers
    only the controls that are optimal for some slopes between the one-sided ones.
    """
    slope_x = compute_central_slope(x)
    slope_y = compute_central_slope(y)
    half_jump_x = compute_half_jump(x)
    half_jump_y = compute_half_jump(y)
    a, b = find_optimal_control(x, y, slope_x, slope_y, cost)
    velocity_x = compute_velocity(x, a, b)
    velocity_y = compute_velocity(y, a, b)
    if is_monotone:
        speed_x = compute_max_speed(x, cost.bounds)
        speed_y = compute_max_speed(y, cost.bounds)
    else:
        a_range, b_range = _estimate_control_range(x, y, a, b, cost)
        speed_x = abs(velocity_x) + abs(x.per_a) * a_range + abs(x.per_b) * b_range
        speed_y = abs(velocity_y) + abs(y.per_a) * a_range + abs(y.per_b) * b_range
    hamiltonian = velocity_x * slope_x + velocity_y * slope_y - _compute_control_cost(cost, a, b)
    return hamiltonian - speed_x * half_jump_x - speed_y * half_jump_y, speed_x + speed_y


@inlined
def evaluate_upwind(x: CellAxis, y: CellAxis, cost: ScaledCost, is_monotone: bool) -> tuple[float, float]:
    """Return the maximum over the controls of the upwind terms minus the cost, and the cell's total speed.

    The maximiser either is optimal for one of the four pairs of one-sided slopes, or makes one component
    of the velocity zero.
    """
    best = _optimize_for_slopes(x, y, x.backward, y.backward, cost)
    best = _select_better(best, _optimize_for_slopes(x, y, x.backward, y.forward, cost))
    best = _select_better(best, _optimize_for_slopes(x, y, x.forward, y.backward, cost))
    best = _select_better(best, _optimize_for_slopes(x, y, x.forward, y.forward, cost))
    stationary_in_x = _optimize_at_zero_velocity(x, y, cost)
    stationary_in_y = _optimize_at_zero_velocity(y, x, cost)
    best = _select_better(best, _select_better(stationary_in_x, stationary_in_y))
    if is_monotone:
        return best.value, compute_max_speed(x, cost.bounds) + compute_max_speed(y, cost.bounds)
    return best.value, abs(compute_velocity(x, best.a, best.b)) + abs(compute_velocity(y, best.a, best.b))


@inlined
def _compute_control_cost(cost: ScaledCost, a: float, b: float) -> float:
    return a * (a + single(2) * cost.correlation * b) + b * b


@inlined
def _estimate_control_range(
    x: CellAxis, y: CellAxis, a: float, b: float, cost: ScaledCost
) -> tuple[float, float]:
    """Estimate how far the optimal `a` and `b` move as the slopes vary between the one-sided ones.

    A control stays on a bound until its unconstrained optimum returns inside. That matters where the
    velocity is very sensitive to the control.
    """
    bounds = cost.bounds
    half = single(0.5)
    slope_x = compute_central_slope(x)
    slope_y = compute_central_slope(y)
    gradient_a_range = abs(x.per_a * compute_half_jump(x)) + abs(y.per_a * compute_half_jump(y))
    gradient_b_range = abs(x.per_b * compute_half_jump(x)) + abs(y.per_b * compute_half_jump(y))
    unconstrained_a = half * (x.per_a * slope_x + y.per_a * slope_y) - cost.correlation * b
    unconstrained_b = half * (x.per_b * slope_x + y.per_b * slope_y) - cost.correlation * a
    coupling = abs(cost.correlation)
    a_range = cost.inverse_curvature * (gradient_a_range + coupling * gradient_b_range) - abs(
        unconstrained_a - a
    )
    b_range = cost.inverse_curvature * (gradient_b_range + coupling * gradient_a_range) - abs(
        unconstrained_b - b
    )
    return (
        clip(a_range, single(0), bounds.a_high - bounds.a_low),
        clip(b_range, single(0), bounds.b_high - bounds.b_low),
    )


@inlined
def _evaluate_candidate(x: CellAxis, y: CellAxis, a: float, b: float, cost: ScaledCost) -> ControlCandidate:
    value = compute_upwind_term(x, a, b) + compute_upwind_term(y, a, b) - _compute_control_cost(cost, a, b)
    return ControlCandidate(value, a, b)


@inlined
def _select_better(first: ControlCandidate, second: ControlCandidate) -> ControlCandidate:
    """Return the candidate with the larger value. Selecting field by field compiles to vector blends."""
    is_second_better = second.value > first.value
    return ControlCandidate(
        second.value if is_second_better else first.value,
        second.a if is_second_better else first.a,
        second.b if is_second_better else first.b,
    )


@inlined
def _optimize_for_slopes(
    x: CellAxis, y: CellAxis, slope_x: float, slope_y: float, cost: ScaledCost
) -> ControlCandidate:
    a, b = find_optimal_control(x, y, slope_x, slope_y, cost)
    return _evaluate_candidate(x, y, a, b, cost)


@inlined
def _regularize_divisor(divisor: float) -> float:
    return divisor if abs(divisor) > single(_MIN_DIVISOR) else single(_MIN_DIVISOR)


@inlined
def _optimize_at_zero_velocity(stationary: CellAxis, moving: CellAxis, cost: ScaledCost) -> ControlCandidate:
    """Return the best candidate among the controls that make the velocity along `stationary` zero."""
    # Those controls form the line `(a, b) + step · (direction_a, direction_b)`.
    norm_squared = stationary.per_a * stationary.per_a + stationary.per_b * stationary.per_b
    inverse_norm = single(1) / math.sqrt(norm_squared + single(_MIN_DIVISOR))
    direction_a = _regularize_divisor(-stationary.per_b * inverse_norm)
    direction_b = _regularize_divisor(stationary.per_a * inverse_norm)
    a = -stationary.drift * inverse_norm * direction_b
    b = stationary.drift * inverse_norm * direction_a

    bounds = cost.bounds
    step_to_a_low = (bounds.a_low - a) / direction_a
    step_to_a_high = (bounds.a_high - a) / direction_a
    step_to_b_low = (bounds.b_low - b) / direction_b
    step_to_b_high = (bounds.b_high - b) / direction_b
    min_step = max(min(step_to_a_low, step_to_a_high), min(step_to_b_low, step_to_b_high))
    max_step = min(max(step_to_a_low, step_to_a_high), max(step_to_b_low, step_to_b_high))

    # Along the line the cost is a parabola and the other velocity is linear. So the optimum is the vertex
    # for one of the two slopes of `moving`, or the point where that velocity is zero too.
    velocity_per_step = moving.per_a * direction_a + moving.per_b * direction_b
    inverse_curvature = single(0.5) / _compute_control_cost(cost, direction_a, direction_b)
    min_cost_step = single(-2) * cost.correlation * (a * direction_b + b * direction_a) * inverse_curvature

    step = clip(min_cost_step + velocity_per_step * inverse_curvature * moving.backward, min_step, max_step)
    best = _evaluate_clipped(stationary, moving, a + step * direction_a, b + step * direction_b, cost)

    step = clip(min_cost_step + velocity_per_step * inverse_curvature * moving.forward, min_step, max_step)
    candidate = _evaluate_clipped(stationary, moving, a + step * direction_a, b + step * direction_b, cost)
    best = _select_better(best, candidate)

    step = clip(-compute_velocity(moving, a, b) / _regularize_divisor(velocity_per_step), min_step, max_step)
    candidate = _evaluate_clipped(stationary, moving, a + step * direction_a, b + step * direction_b, cost)
    return _select_better(best, candidate)


@inlined
def _evaluate_clipped(x: CellAxis, y: CellAxis, a: float, b: float, cost: ScaledCost) -> ControlCandidate:
    """Evaluate the controls after clipping them: the line of zero velocity may lie outside the bounds."""
    clipped_a = clip(a, cost.bounds.a_low, cost.bounds.a_high)
    clipped_b = clip(b, cost.bounds.b_low, cost.bounds.b_high)
    return _evaluate_candidate(x, y, clipped_a, clipped_b, cost)
