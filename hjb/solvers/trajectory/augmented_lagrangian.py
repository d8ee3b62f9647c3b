"""The local optimiser: an augmented Lagrangian method around projected L-BFGS.

It needs two functions of a filter, `simulate` and its adjoint `compute_gradient`. `build_optimizer` binds
them, so one source serves both compiled filters and those that call Python code.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from hjb.numerics.optimization import propose_secant_step
from hjb.solvers.trajectory.lbfgs import (
    ControlDomain,
    LbfgsWorkspace,
    accept_trial,
    complete_pair,
    compute_direction,
    is_dominated,
    move_within_bounds,
    predict_change,
)
from hjb.solvers.trajectory.objectives import (
    EXPECTATION,
    POINT_SIZE,
    TARGET_STATE,
    Duals,
    TerminalPoint,
    TrajectoryObjective,
    differentiate_lagrangian,
    evaluate_lagrangian,
    update_multipliers,
)
from hjb.typing import Array

DUAL_COUNT = len(Duals._fields)
FIRST_MULTIPLIER, SECOND_MULTIPLIER, PENALTY_PARAMETER = range(DUAL_COUNT)  # the columns of an array of duals

_MAX_ITERATIONS = 3000
_MAX_BACKTRACKS = 25
_ARMIJO_FRACTION = 1e-4
_PENALTY_GROWTH = 4.0
_MAX_PENALTY_PARAMETER = 1e10
_FIRST_STEP = 0.15  # a longer one can leave the start's basin of attraction
_STEP_GROWTH = 1.4
_TOLERANCE_GROWTH = 3.0  # for the conservative decrease, with each successive small quasi-Newton step
_BASIN_RADIUS = 0.15  # an iterate this close to a better optimum is taken to converge to it
_SUBOPTIMAL_ACCURACY = 0.01  # of the distance behind the best merit: enough to rule a start out
_MAX_EXCESS_COST = 0.5  # over the best so far, at which a search for a target is abandoned
_MAX_SECANT_ITERATIONS = 100
_MAX_RAY_GROWTH = 8
_BISECTION_PERIOD = 4  # iterations of the secant method, of which the last always bisects


class StartBatch(NamedTuple):
    """A row for each start, which `minimize` overwrites with its local optimum.

    The merit is infinite if the start is infeasible or converges to an earlier row.
    """

    controls: Array
    duals: Array
    merits: Array
    points: Array
    is_converged: Array


class Optimizer(NamedTuple):
    """The two functions that `build_optimizer` defines."""

    minimize: Callable[..., None]
    scale_to_cost: Callable[..., None]


def build_optimizer(
    simulate: Callable[[Any, Array], TerminalPoint],
    compute_gradient: Callable[[Any, TerminalPoint, Array, Array], None],
    jit: Callable[[Any], Any],
) -> Optimizer:
    """Return the optimiser for one type of filter.

    Args:
        simulate: `simulate(problem, controls)` returns the terminal point.
        compute_gradient: `compute_gradient(problem, weights, gradient, curvature)` sets `gradient` to that of
            the weighted sum of the last simulated point, and `curvature` to a non-negative diagonal
            preconditioner.
        jit: The decorator that compiles the loops, or the identity if the two functions are not compiled.
    """

    @jit
    def search_line(
        problem: Any,
        domain: ControlDomain,
        workspace: LbfgsWorkspace,
        objective: TrajectoryObjective,
        duals: Duals,
        controls: Array,
        lagrangian: float,
        length: float,
    ) -> tuple[float, TerminalPoint]:
        """Backtrack until `workspace.trial` meets the Armijo condition. Return its Lagrangian and its point.

        On failure, return NaN and the point of `controls`.
        """
        for _ in range(_MAX_BACKTRACKS):
            move_within_bounds(domain, controls, workspace.direction, length, workspace.trial)
            slope = predict_change(workspace, controls)
            if not slope < 0:  # the projection removed the descent
                length /= 4
                continue
            point = simulate(problem, workspace.trial)
            value = evaluate_lagrangian(objective, point, duals)
            if value < lagrangian + _ARMIJO_FRACTION * slope:
                return value, point
            if -slope < 1e-14 * (1 + abs(lagrangian)):
                break
            parabola_minimizer = -slope / (2 * (value - lagrangian - slope))
            length *= min(max(parabola_minimizer, 0.1), 0.5)
        return math.nan, simulate(problem, controls)

    @jit
    def minimize_row(
        problem: Any,
        domain: ControlDomain,
        workspace: LbfgsWorkspace,
        objective: TrajectoryObjective,
        batch: StartBatch,
        row: int,
        accuracy: float,
        best_merit: float,
    ) -> None:
        """Optimise one row of `batch`. Each iteration either takes a step or updates the duals."""
        controls = batch.controls[row]
        duals = Duals(
            batch.duals[row, FIRST_MULTIPLIER],
            batch.duals[row, SECOND_MULTIPLIER],
            batch.duals[row, PENALTY_PARAMETER],
        )
        point = simulate(problem, controls)
        lagrangian = evaluate_lagrangian(objective, point, duals)
        unit_step = min(max(point.cost, 1e-20), 1.0) if objective.kind == EXPECTATION else 1.0
        max_step = _FIRST_STEP * math.sqrt(unit_step)
        squared_basin_radius = _BASIN_RADIUS**2 * unit_step
        previous_violation = math.inf
        duality_gap = 0.0
        pair_count = 0
        small_step_count = 0
        has_moved = False
        is_stalled = False
        for _ in range(_MAX_ITERATIONS if lagrangian < math.inf else 0):
            weights = differentiate_lagrangian(objective, point, duals)
            compute_gradient(problem, weights, workspace.gradient, workspace.curvature)
            if has_moved:
                pair_count = complete_pair(workspace, pair_count)
            decrease, conservative_decrease, norm = compute_direction(
                workspace, domain, controls, pair_count, unit_step, weights.cost
            )

            # Test for convergence.
            first, second = update_multipliers(objective, point, duals)
            multiplier_change = math.hypot(first - duals.first_multiplier, second - duals.second_multiplier)
            violation = multiplier_change / duals.penalty_parameter
            duality_gap = duals.penalty_parameter * violation * violation / 2
            tolerance = max(accuracy, _SUBOPTIMAL_ACCURACY * (lagrangian - best_merit))
            # One small quasi-Newton step can come from a poor Hessian, but several in a row rarely do.
            small_step_count = small_step_count + 1 if decrease <= tolerance else 0
            tolerance_factor = _TOLERANCE_GROWTH ** (small_step_count - 1) if small_step_count else 0.0
            is_minimized = is_stalled or conservative_decrease <= tolerance_factor * tolerance
            # At the edge of the reachable set the gap is small, but the multipliers diverge.
            is_contracting = violation <= previous_violation / 2 or duality_gap <= 1e-4 * tolerance
            if (
                is_minimized
                and duality_gap <= tolerance
                and (is_contracting or objective.kind != TARGET_STATE)
            ):
                duals = Duals(first, second, duals.penalty_parameter)
                batch.is_converged[row] = True
                break

            # Abandon a start that cannot give a new optimum.
            is_duplicate = is_dominated(
                controls, lagrangian + duality_gap, batch.controls, batch.merits[:row], squared_basin_radius
            )
            is_too_costly = is_minimized and lagrangian > min(
                objective.max_cost, best_merit + _MAX_EXCESS_COST
            )
            if is_duplicate or (is_too_costly and objective.kind == TARGET_STATE):
                lagrangian = math.inf
                break

            # Update the duals once the violation dominates what a step could still gain.
            if is_minimized or (has_moved and max(decrease, conservative_decrease / 100) < 0.1 * duality_gap):
                growth = 1.0 if violation <= previous_violation / 3 else _PENALTY_GROWTH
                duals = Duals(first, second, growth * duals.penalty_parameter)
                if duals.penalty_parameter > _MAX_PENALTY_PARAMETER:
                    lagrangian = math.inf
                    break
                lagrangian = evaluate_lagrangian(objective, point, duals)
                previous_violation = violation
                small_step_count = 0
                has_moved = False
                is_stalled = False
                continue

            length = min(max_step / norm, 1.0)
            if length < 1:
                max_step *= _STEP_GROWTH
            value, point = search_line(
                problem, domain, workspace, objective, duals, controls, lagrangian, length
            )
            has_moved = not math.isnan(value)
            if has_moved:
                accept_trial(workspace, controls, pair_count)
                lagrangian = value
            else:  # try again without the L-BFGS pairs, unless there were none
                is_stalled = pair_count == 0
                pair_count = 0
        batch.merits[row] = lagrangian + duality_gap
        for field in range(POINT_SIZE):
            batch.points[row, field] = point[field]
        for field in range(DUAL_COUNT):
            batch.duals[row, field] = duals[field]

    @jit
    def minimize(
        problem: Any,
        domain: ControlDomain,
        workspace: LbfgsWorkspace,
        objective: TrajectoryObjective,
        batch: StartBatch,
        accuracy: float,
    ) -> None:
        """Optimise each row of `batch`, until the merit of the best one is within `accuracy`."""
        best_merit = math.inf
        for row in range(len(batch.merits)):
            minimize_row(problem, domain, workspace, objective, batch, row, accuracy, best_merit)
            if batch.is_converged[row]:
                best_merit = min(best_merit, batch.merits[row])

    @jit
    def scale_to_cost(
        problem: Any,
        domain: ControlDomain,
        directions: Array,
        target_cost: float,
        tolerance: float,
        controls: Array,
        points: Array,
    ) -> None:
        """On each ray from the center, find the controls that cost `target_cost`, and their terminal point.

        The method is a safeguarded secant on the radius `√cost`. The controls cost up to the fraction
        `tolerance` less and never more. A ray that ends on the bounds can cost much less.
        """
        target_radius = math.sqrt(target_cost * (1 - tolerance / 2))
        for row in range(len(directions)):
            lower_length = 0.0
            upper_length = math.inf
            length = target_radius
            previous_length = 0.0
            previous_radius = 0.0
            for iteration in range(_MAX_SECANT_ITERATIONS):
                move_within_bounds(domain, domain.center, directions[row], length, controls[row])
                point = simulate(problem, controls[row])
                cost = point.cost if math.isfinite(point.mean + point.log_variance + point.cost) else math.inf
                radius = math.sqrt(max(cost, 0.0))
                if cost <= target_cost:
                    lower_length = length
                    is_saturated = radius == previous_radius and upper_length == math.inf and iteration > 0
                    if cost >= target_cost * (1 - tolerance) or is_saturated:
                        break
                else:
                    upper_length = length

                secant_length = math.nan
                if math.isfinite(radius + previous_radius):
                    secant_length = propose_secant_step(
                        length, radius, previous_length, previous_radius, target_radius
                    )
                previous_length = length
                previous_radius = radius
                max_length = _MAX_RAY_GROWTH * length
                must_bisect = (iteration + 1) % _BISECTION_PERIOD == 0
                if lower_length < secant_length < min(upper_length, max_length) and not must_bisect:
                    length = secant_length
                else:
                    length = min((lower_length + upper_length) / 2, max_length)

                is_bracket_closed = upper_length - lower_length <= 1e-3 * tolerance * lower_length
                if is_bracket_closed or iteration == _MAX_SECANT_ITERATIONS - 1:
                    move_within_bounds(domain, domain.center, directions[row], lower_length, controls[row])
                    point = simulate(problem, controls[row])
                    break
            for field in range(POINT_SIZE):
                points[row, field] = point[field]

    return Optimizer(minimize, scale_to_cost)
