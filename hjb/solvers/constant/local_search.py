"""Compiled searches among constant models: along a ray to a given cost, and to a local maximum.

The maximiser is a trust-region Newton method with finite differences. Once the limit on the cost is active,
it steps along the boundary and projects back onto it. All costs here are normalised by the cutoff.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from hjb.expectations.gaussian_moments import PiecewisePolynomial
from hjb.numerics.jit import borrowed, helper, inlined, kernel
from hjb.numerics.optimization import propose_secant_step
from hjb.solvers.constant.filter_table import (
    COST,
    OUTPUT_FIELD_COUNT,
    EvaluationTime,
    EvaluationTimes,
    FilterOutput,
    FilterTable,
    evaluate_model,
    get_evaluation_time,
)
from hjb.solvers.constant.objectives import (
    BLOCKED,
    CONVERGED,
    DIFFERENCE_STEP,
    RUNNING,
    differentiate_local_objective,
    evaluate_local_objective,
)
from hjb.solvers.constant.parameter_space import BETA, COORDINATE_COUNT
from hjb.solvers.constant.trust_region import (
    QuadraticModel,
    TrustRegionWorkspace,
    allocate_trust_region_workspace,
    compute_trust_region_step,
)
from hjb.typing import Array

_MAX_RAY_LENGTH = 1e3  # in multiples of the ray's direction
_MAX_SECANT_ITERATIONS = 60
_RAY_TOLERANCE = 0.02  # of the cost that a sampling ray has to add
_BOUNDARY_TOLERANCE = 1e-7  # a cost this close below the limit is on the boundary
_MAX_PROJECTION_ITERATIONS = 10
_MAX_TRIAL_COUNT = 40  # trust-region steps from one point
_MAX_RADIUS = 2.0


class SearchWorkspace(NamedTuple):
    """Scratch space for `maximize_locally`. Derivatives are along the rows of the search's basis."""

    trial_point: Array
    intermediate_point: Array
    direction: Array
    gradients: Array  # by field of `FilterOutput`
    hessians: Array
    objective: QuadraticModel
    trust_region: TrustRegionWorkspace


def allocate_search_workspace() -> SearchWorkspace:
    """Return an uninitialised workspace."""
    size = COORDINATE_COUNT
    return SearchWorkspace(
        trial_point=np.empty(size),
        intermediate_point=np.empty(size),
        direction=np.empty(size),
        gradients=np.empty((OUTPUT_FIELD_COUNT, size)),
        hessians=np.empty((OUTPUT_FIELD_COUNT, size, size)),
        objective=QuadraticModel(np.empty(size), np.empty((size, size))),
        trust_region=allocate_trust_region_workspace(size),
    )


@inlined
def _copy_point(point: Array, out: Array) -> None:
    for i in range(COORDINATE_COUNT):
        out[i] = point[i]


@helper
def _evaluate_on_ray(
    table: FilterTable, time: EvaluationTime, origin: Array, direction: Array, step: float, out: Array
) -> FilterOutput:
    """Set `out` to `origin + step · direction`, and evaluate that model."""
    for i in range(COORDINATE_COUNT):
        out[i] = origin[i] + step * direction[i]
    return evaluate_model(table, time, out)


@helper
def _find_level_crossing(
    table: FilterTable,
    time: EvaluationTime,
    origin: Array,
    origin_cost: float,
    direction: Array,
    target_cost: float,
    tolerance: float,
    out: Array,
) -> FilterOutput:
    """Solve `cost(origin + step · direction) = target_cost` by a safeguarded secant method.

    `origin_cost` is below `target_cost`, and the result is at most `tolerance` below it. Writes the point to
    `out`. If the cost becomes infinite before `target_cost`, returns the last feasible point.
    """
    lower_step = 0.0
    upper_step = math.inf
    step = 1.0
    previous_step = 0.0
    # The secant works on the square root of the cost, which is nearly linear along a ray.
    base_cost = min(origin_cost, 0.0)
    target_root = math.sqrt(target_cost - tolerance / 2 - base_cost)
    previous_root = math.sqrt(origin_cost - base_cost)
    for _ in range(_MAX_SECANT_ITERATIONS):
        output = _evaluate_on_ray(table, time, origin, direction, step, out)
        if target_cost - tolerance <= output.normalized_cost <= target_cost:
            return output
        if output.normalized_cost < target_cost:
            lower_step = step
        else:
            upper_step = step
        if upper_step - lower_step < 1e-3 * tolerance * lower_step or lower_step > _MAX_RAY_LENGTH:
            break
        root = math.sqrt(max(output.normalized_cost - base_cost, 0.0))
        secant_step = propose_secant_step(step, root, previous_step, previous_root, target_root)
        previous_step = step
        previous_root = root
        max_step = 2 * step
        if lower_step < secant_step < min(upper_step, max_step) and root < 4 * target_root:
            step = secant_step
        else:
            step = min((lower_step + upper_step) / 2, max_step)
    return _evaluate_on_ray(table, time, origin, direction, lower_step, out)


@kernel
def evaluate_points(
    table: FilterTable,
    times: EvaluationTimes,
    time_indices: Array,
    points: Array,
    directions: Array,
    outputs: Array,
) -> None:
    """Set each row of `outputs` to the `FilterOutput` of that row of `points`.

    Unless `directions` is empty, each point first moves along its direction to the cutoff, and `outputs`
    must hold the cost at its origin. The two modes share one kernel, so that the filter is compiled once.
    """
    table, times, points, directions = borrowed((table, times, points, directions))
    origin = np.empty(COORDINATE_COUNT)
    for row in range(len(points)):
        time = get_evaluation_time(times, time_indices[row])
        point = points[row]
        if len(directions):
            _copy_point(point, origin)
            origin_cost = outputs[row, COST]
            tolerance = _RAY_TOLERANCE * (1 - origin_cost)
            output = _find_level_crossing(
                table, time, origin, origin_cost, directions[row], 1.0, tolerance, point
            )
        else:
            output = evaluate_model(table, time, point)
        for field in range(OUTPUT_FIELD_COUNT):
            outputs[row, field] = output[field]


@helper
def _differentiate_output(
    table: FilterTable,
    time: EvaluationTime,
    point: Array,
    center: FilterOutput,
    basis: Array,
    workspace: SearchWorkspace,
) -> bool:
    """Set the workspace's `gradients` and `hessians` at `point`, whose output is `center`.

    Returns False if a point of the stencil has an infinite cost.
    """
    gradients = workspace.gradients
    hessians = workspace.hessians
    ahead_point = workspace.trial_point
    other_point = workspace.intermediate_point
    for i in range(len(basis)):
        ahead = _evaluate_on_ray(table, time, point, basis[i], DIFFERENCE_STEP, ahead_point)
        behind = _evaluate_on_ray(table, time, point, basis[i], -DIFFERENCE_STEP, other_point)
        for field in range(OUTPUT_FIELD_COUNT):
            gradients[field, i] = (ahead[field] - behind[field]) / (2 * DIFFERENCE_STEP)
            hessians[field, i, i] = (ahead[field] - 2 * center[field] + behind[field]) / DIFFERENCE_STEP**2
        for j in range(i):
            corner = _evaluate_on_ray(table, time, ahead_point, basis[j], DIFFERENCE_STEP, other_point)
            if ahead.normalized_cost + corner.normalized_cost == math.inf:
                return False
            for field in range(OUTPUT_FIELD_COUNT):
                slope_ahead = (corner[field] - ahead[field]) / DIFFERENCE_STEP
                mixed = (slope_ahead - gradients[field, j]) / DIFFERENCE_STEP - hessians[field, j, j] / 2
                hessians[field, i, j] = mixed
                hessians[field, j, i] = mixed
        if ahead.normalized_cost + behind.normalized_cost == math.inf:
            return False
    return True


@helper
def _combine_basis(weights: Array, basis: Array, out: Array) -> float:
    """Set `out` to the weighted sum of the rows of `basis`, and return the squared norm of the weights."""
    squared_norm = 0.0
    for i in range(COORDINATE_COUNT):
        out[i] = 0.0
    for row in range(len(basis)):
        squared_norm += weights[row] ** 2
        for i in range(COORDINATE_COUNT):
            out[i] += weights[row] * basis[row, i]
    return squared_norm


@helper
def _take_interior_step(
    table: FilterTable,
    time: EvaluationTime,
    point: Array,
    cost: float,
    limit: float,
    workspace: SearchWorkspace,
) -> FilterOutput:
    """Set the trial point to `point + direction`, or to where that step crosses the boundary."""
    direction = workspace.direction
    trial_point = workspace.trial_point
    output = _evaluate_on_ray(table, time, point, direction, 1.0, trial_point)
    if limit < output.normalized_cost < math.inf and cost < limit - _BOUNDARY_TOLERANCE:
        return _find_level_crossing(
            table, time, point, cost, direction, limit, _BOUNDARY_TOLERANCE, trial_point
        )
    return output


@helper
def _take_boundary_step(
    table: FilterTable,
    time: EvaluationTime,
    point: Array,
    limit: float,
    basis: Array,
    workspace: SearchWorkspace,
) -> FilterOutput:
    """Set the trial point to `point + direction`, moved back to the boundary along the cost's gradient."""
    direction = workspace.direction
    origin = workspace.intermediate_point
    output = _evaluate_on_ray(table, time, point, direction, 1.0, origin)
    slope = _combine_basis(workspace.gradients[COST], basis, direction)
    step = 0.0
    for _ in range(_MAX_PROJECTION_ITERATIONS):
        previous_cost = output.normalized_cost
        correction = (limit - _BOUNDARY_TOLERANCE / 2 - previous_cost) / slope
        step += correction
        output = _evaluate_on_ray(table, time, origin, direction, step, workspace.trial_point)
        slope = (output.normalized_cost - previous_cost) / correction
        if limit - _BOUNDARY_TOLERANCE <= output.normalized_cost <= limit or not slope > 0:
            break
    return output


@inlined
def _update_radius(radius: float, increase: float, predicted_increase: float) -> float:
    if increase > predicted_increase / 2:
        return min(2 * radius, _MAX_RADIUS)
    return radius / 2 if increase > 0 else radius / 4


@inlined
def _store_output(problem: Any, output: FilterOutput) -> None:
    problem["mean"] = output.mean
    problem["variance"] = output.variance
    problem["normalized_cost"] = output.normalized_cost


@helper
def _run_iteration(
    table: FilterTable,
    time: EvaluationTime,
    polynomial: PiecewisePolynomial,
    problem: Any,
    point: Array,
    basis: Array,
    workspace: SearchWorkspace,
) -> None:
    """Move `point` by one step that increases the objective, or else set the problem's final status."""
    current = FilterOutput(problem["mean"], problem["variance"], problem["normalized_cost"])
    limit = problem["limit"]
    point[BETA] = abs(point[BETA])
    if not _differentiate_output(table, time, point, current, basis, workspace):
        problem["status"] = BLOCKED
        return
    differentiate_local_objective(
        polynomial, problem, current, basis, workspace.gradients, workspace.hessians, workspace.objective
    )
    constraint = QuadraticModel(workspace.gradients[COST], workspace.hessians[COST])
    is_on_boundary = current.normalized_cost >= limit - 2 * _BOUNDARY_TOLERANCE
    for _ in range(_MAX_TRIAL_COUNT):
        predicted_increase, is_active = compute_trust_region_step(
            workspace.objective,
            constraint,
            len(basis),
            is_on_boundary,
            problem["radius"],
            problem["accuracy"],
            workspace.trust_region,
        )
        if not predicted_increase > problem["accuracy"]:
            break
        _combine_basis(workspace.trust_region.step, basis, workspace.direction)
        if is_active:
            trial = _take_boundary_step(table, time, point, limit, basis, workspace)
        else:
            trial = _take_interior_step(table, time, point, current.normalized_cost, limit, workspace)
        value = -math.inf
        if trial.normalized_cost <= limit and trial.normalized_cost < math.inf:
            value = evaluate_local_objective(polynomial, problem, trial, workspace.trial_point)
        increase = value - problem["value"]
        problem["radius"] = _update_radius(problem["radius"], increase, predicted_increase)
        if increase > 0:
            problem["value"] = value
            _store_output(problem, trial)
            _copy_point(workspace.trial_point, point)
            return
    problem["status"] = CONVERGED


@kernel
def maximize_locally(
    table: FilterTable,
    times: EvaluationTimes,
    polynomial: PiecewisePolynomial,
    problems: Array,
    points: Array,
    bases: Array,
    iteration_count: int,
    workspace: SearchWorkspace,
    cost_hessians: Array,
) -> None:
    """Advance each running `LOCAL_PROBLEM`, and its row of `points`, by up to `iteration_count` steps.

    The search at time `i` moves in the span of the rows of `bases[i]`. Each of `cost_hessians` is set to the
    Hessian of the cost in that basis, at the problem's last iterate.
    """
    table, polynomial, points, bases, workspace = borrowed((table, polynomial, points, bases, workspace))
    workspace.hessians.fill(0.0)  # a blocked search leaves some entries unset
    for row in range(len(problems)):
        problem = problems[row]
        if problem["status"] != RUNNING:
            continue
        point = points[row]
        time = get_evaluation_time(times, problem["time_index"])
        output = evaluate_model(table, time, point)
        _store_output(problem, output)
        if output.normalized_cost == math.inf:
            problem["value"] = -math.inf
            problem["status"] = BLOCKED
            continue
        problem["value"] = evaluate_local_objective(polynomial, problem, output, point)
        for _ in range(iteration_count):
            if problem["status"] != RUNNING:
                break
            _run_iteration(table, time, polynomial, problem, point, bases[problem["time_index"]], workspace)
        for i in range(cost_hessians.shape[1]):
            for j in range(cost_hessians.shape[1]):
                cost_hessians[row, i, j] = workspace.hessians[COST, i, j]
