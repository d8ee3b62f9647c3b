"""Objectives of the terminal point, and their augmented Lagrangians."""

import math
from typing import NamedTuple

import numpy as np

from hjb.expectations.gaussian_moments import PiecewisePolynomial
from hjb.expectations.objective import (
    Objective,
    differentiate_aversion_penalty,
    evaluate_aversion_penalty,
    evaluate_weighted_moment,
)
from hjb.expectations.payoffs import identity
from hjb.numerics.jit import borrowed, helper, inlined, kernel
from hjb.typing import Array

type Pair = tuple[float, float]

EXPECTATION, TARGET_STATE, MIN_COST = range(3)
_DIFFERENCE_STEP = 1e-4  # standard deviations
_MERIT_FACTOR = math.sqrt(2)  # makes the multiplier of the budget about 1
_MAX_LOG_VARIANCE = 600  # beyond which the variance is about to overflow or underflow
_RAY_SAMPLE_COUNT = 80
_RAY_RATIO = 0.8  # between the distances of successive samples from the center
_RAY_COST_RATIO = 0.64  # `_RAY_RATIO²`, since the cost is about quadratic along a ray


class TerminalPoint(NamedTuple):
    """The filter at the output time, and the cost over the budget. Gradients in it have the same type."""

    mean: float
    log_variance: float
    cost: float


# An array of terminal points has these fields along its last axis.
POINT_SIZE = len(TerminalPoint._fields)
MEAN, LOG_VARIANCE, COST = range(POINT_SIZE)
STATE = slice(COST)  # the mean and the log variance


class TrajectoryObjective(NamedTuple):
    """One of three problems, selected by `kind`.

    `EXPECTATION`: maximise `expectation`, with φ = `polynomial`, subject to `cost ≤ 1`.
    `TARGET_STATE`: minimise the cost subject to the terminal mean and log variance being the target's.
    `MIN_COST`: minimise the cost.
    """

    kind: int
    expectation: Objective = Objective()  # its `k` is a fraction of the budget
    polynomial: PiecewisePolynomial = identity.to_piecewise_polynomial(1.0)
    baseline: float = 0.0  # the value at the cheapest model
    scale: float = 1.0  # the typical increase over `baseline`
    target_mean: float = 0.0
    target_log_variance: float = 0.0
    whitening: tuple[Pair, Pair] = ((1.0, 0.0), (0.0, 1.0))  # a matrix for the residual from the target
    variance_weight: float = 0.0  # on the squared distance of an `EXPECTATION`'s log variance from the target
    max_cost: float = math.inf  # a target that costs more is abandoned


class Duals(NamedTuple):
    """The multipliers of up to two constraints, and the weight of their squared violation.

    An `EXPECTATION` has one constraint, the budget. A `TARGET_STATE` has its two whitened residuals.
    """

    first_multiplier: float
    second_multiplier: float
    penalty_parameter: float


@inlined
def load_point(points: Array, row: int) -> TerminalPoint:
    """Return one row of an array of terminal points."""
    return TerminalPoint(points[row, MEAN], points[row, LOG_VARIANCE], points[row, COST])


@helper
def _evaluate_moment(objective: TrajectoryObjective, mean: float, deviation: float) -> float:
    """Not inlined, so that the finite differences share one copy of the integration."""
    return evaluate_weighted_moment(objective.expectation, objective.polynomial, mean, deviation)


@kernel
def evaluate_terminal_objective(objective: TrajectoryObjective, point: TerminalPoint) -> float:
    """Return the value of an `EXPECTATION` objective."""
    expectation = objective.expectation
    moment = _evaluate_moment(objective, point.mean, math.exp(point.log_variance / 2))
    return moment - evaluate_aversion_penalty(point.cost, expectation.k, expectation.exponent)


@kernel
def differentiate_terminal_objective(objective: TrajectoryObjective, point: TerminalPoint) -> TerminalPoint:
    """Return the gradient of `evaluate_terminal_objective` in the point."""
    mean, log_variance, cost = point
    deviation = math.exp(log_variance / 2)
    step = max(_DIFFERENCE_STEP * deviation, 1e-9 * abs(mean))
    right = mean + step
    left = mean - step
    factor = math.exp(_DIFFERENCE_STEP / 2)
    mean_change = _evaluate_moment(objective, right, deviation)
    mean_change -= _evaluate_moment(objective, left, deviation)
    variance_change = _evaluate_moment(objective, mean, deviation * factor)
    variance_change -= _evaluate_moment(objective, mean, deviation / factor)
    expectation = objective.expectation
    _, penalty_slope, _ = differentiate_aversion_penalty(cost, expectation.k, expectation.exponent)
    return TerminalPoint(
        mean_change / (right - left), variance_change / (2 * _DIFFERENCE_STEP), -penalty_slope
    )


@kernel
def select_best_points(objective: TrajectoryObjective, points: Array, groups: Array, count: int) -> Array:
    """Return the index of the best of `points` in each of up to `count` groups. `groups` is sorted.

    Up to half of the groups are local maxima among their neighbours, because each is a different branch.
    """
    objective = borrowed(objective)
    values = np.empty(len(points))
    for index in range(len(points)):
        point = load_point(points, index)
        values[index] = (
            evaluate_terminal_objective(objective, point) if objective.kind == EXPECTATION else -point.cost
        )

    best_of_group = np.zeros(len(values), np.int64)
    group_count = 0
    for index in range(len(values)):
        if index == 0 or groups[index] != groups[index - 1]:
            group_count += 1
            best_of_group[group_count - 1] = index
        elif values[index] > values[best_of_group[group_count - 1]]:
            best_of_group[group_count - 1] = index

    selected = np.zeros(min(count, group_count), np.int64)
    is_selected = np.zeros(group_count, np.bool_)
    for rank in range(len(selected)):
        best_group = -1
        is_best_peak = False
        for group in range(group_count):
            if is_selected[group]:
                continue
            value = values[best_of_group[group]]
            previous_value = values[best_of_group[max(group - 1, 0)]]
            next_value = values[best_of_group[min(group + 1, group_count - 1)]]
            is_peak = value >= max(previous_value, next_value) and 2 * rank < count
            if best_group < 0 or (is_peak, value) > (is_best_peak, values[best_of_group[best_group]]):
                best_group = group
                is_best_peak = is_peak
        is_selected[best_group] = True
        selected[rank] = best_of_group[best_group]
    return selected


@kernel
def scan_rays(objective: TrajectoryObjective, center: TerminalPoint, points: Array, values: Array) -> float:
    """Set `values` to the objective at `points`, and return an estimate of the cost of the maximiser.

    The estimate interpolates linearly between `center` and each point, so it runs no filter.
    """
    objective, points = borrowed((objective, points))
    sample_count = 0 if objective.expectation.exponent == math.inf else _RAY_SAMPLE_COUNT
    best_value = -math.inf
    best_cost = 1.0
    for index in range(len(points)):
        point = load_point(points, index)
        value = evaluate_terminal_objective(objective, point)
        values[index] = value
        for _ in range(sample_count):
            inner_point = TerminalPoint(
                center.mean + _RAY_RATIO * (point.mean - center.mean),
                center.log_variance + _RAY_RATIO * (point.log_variance - center.log_variance),
                _RAY_COST_RATIO * point.cost,
            )
            inner_value = evaluate_terminal_objective(objective, inner_point)
            if inner_value <= value and value > -math.inf:
                break
            value = inner_value
            point = inner_point
        if value > best_value:
            best_value = value
            best_cost = point.cost
    return best_cost


@kernel
def convert_to_merit(objective: TrajectoryObjective, value: float) -> float:
    """Return the merit, which is minimised. Without `asinh`, an exponential φ would dominate any penalty."""
    return -_MERIT_FACTOR * math.asinh((value - objective.baseline) / objective.scale)


@inlined
def _compute_radius(point: TerminalPoint) -> float:
    """The budget constrains `√cost`, which is nearly linear along rays from the cheapest model."""
    return math.sqrt(max(point.cost, 1e-300))


@kernel
def update_multipliers(objective: TrajectoryObjective, point: TerminalPoint, duals: Duals) -> Pair:
    """Return the first-order estimate of the two multipliers at `point`."""
    if objective.kind == MIN_COST:
        return 0.0, 0.0
    if objective.kind == EXPECTATION:
        return max(duals.first_multiplier + duals.penalty_parameter * (_compute_radius(point) - 1), 0.0), 0.0
    first_row, second_row = objective.whitening
    mean_residual = duals.penalty_parameter * (point.mean - objective.target_mean)
    variance_residual = duals.penalty_parameter * (point.log_variance - objective.target_log_variance)
    return (
        duals.first_multiplier
        + first_row[MEAN] * mean_residual
        + first_row[LOG_VARIANCE] * variance_residual,
        duals.second_multiplier
        + second_row[MEAN] * mean_residual
        + second_row[LOG_VARIANCE] * variance_residual,
    )


@kernel
def evaluate_lagrangian(objective: TrajectoryObjective, point: TerminalPoint, duals: Duals) -> float:
    """Return the augmented Lagrangian, or infinity if the filter overflowed."""
    if not (math.isfinite(point.mean + point.cost) and abs(point.log_variance) < _MAX_LOG_VARIANCE):
        return math.inf
    # The constraints add the increase of the squared multipliers, over twice the penalty parameter.
    first, second = update_multipliers(objective, point, duals)
    increase = (first - duals.first_multiplier) * (first + duals.first_multiplier)
    increase += (second - duals.second_multiplier) * (second + duals.second_multiplier)
    merit = point.cost
    if objective.kind == EXPECTATION:
        merit = convert_to_merit(objective, evaluate_terminal_objective(objective, point))
        merit += objective.variance_weight * (point.log_variance - objective.target_log_variance) ** 2
    lagrangian = merit + increase / (2 * duals.penalty_parameter)
    return lagrangian if math.isfinite(lagrangian) else math.inf


@kernel
def differentiate_lagrangian(
    objective: TrajectoryObjective, point: TerminalPoint, duals: Duals
) -> TerminalPoint:
    """Return the gradient of `evaluate_lagrangian` in the point."""
    first, second = update_multipliers(objective, point, duals)
    if objective.kind != EXPECTATION:
        first_row, second_row = objective.whitening
        return TerminalPoint(
            first * first_row[MEAN] + second * second_row[MEAN],
            first * first_row[LOG_VARIANCE] + second * second_row[LOG_VARIANCE],
            1.0,
        )
    increase = evaluate_terminal_objective(objective, point) - objective.baseline
    merit_slope = -_MERIT_FACTOR / math.hypot(objective.scale, increase)
    gradient = differentiate_terminal_objective(objective, point)
    variance_residual = point.log_variance - objective.target_log_variance
    return TerminalPoint(
        merit_slope * gradient.mean,
        merit_slope * gradient.log_variance + 2 * objective.variance_weight * variance_residual,
        merit_slope * gradient.cost + first / (2 * _compute_radius(point)),
    )
