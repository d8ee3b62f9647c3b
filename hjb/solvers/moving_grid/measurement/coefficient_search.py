"""Minimise, over the observation coefficient, the total cost of one state after an observation."""

import math

from hjb.numerics.jit import helper, inlined
from hjb.numerics.optimization import clip, find_parabola_vertex
from hjb.solvers.moving_grid.measurement.inverse_update import (
    EXTRAPOLATION_FRACTION,
    SourceRow,
    UpdateProblem,
    compute_total_cost,
    find_source_row,
)
from hjb.typing import Array

# The largest distance between consecutive source states of the scan, as a fraction of the grid's side.
_MAX_SOURCE_STEP = 3 / 32
_MAX_SUBSTEP_COUNT = 500
_END_SNAP_FACTOR = 1.01  # a substep that almost reaches the end of its interval is extended to it
_MAX_REFINED_COST = 2  # larger values hardly affect the set
_MAX_REFINEMENT_COUNT = 6
_CURVATURE_TOLERANCE = 3e-3  # below this second difference of the cost, a parabola is accurate


@helper
def minimize_over_coefficient(
    values: Array, problem: UpdateProblem, samples: list[SourceRow], target_precision: float, y: float
) -> float:
    """Return the least total cost of the state `y` on the target row with `target_precision`.

    `samples` are source rows for increasing coefficients. The scan subdivides the intervals between them
    wherever the source state crosses the grid, so that it cannot step over the set.
    """
    last_index = problem.cell_count - 1.0
    best_cost = math.inf
    best_coefficient = 0.0
    best_step = 0.0
    for index in range(1, len(samples)):
        current = samples[index - 1]
        end = samples[index]
        step = end.coefficient - current.coefficient
        for _ in range(_MAX_SUBSTEP_COUNT):
            if current.coefficient + _END_SNAP_FACTOR * step >= end.coefficient:
                trial = end
            else:
                trial = find_source_row(problem, current.coefficient + step, target_precision)
            step = trial.coefficient - current.coefficient
            current_column = _compute_source_column(current, y)
            trial_column = _compute_source_column(trial, y)
            crosses_grid = (
                min(current_column, trial_column) < (1 + EXTRAPOLATION_FRACTION) * last_index
                and max(current_column, trial_column) > -EXTRAPOLATION_FRACTION * last_index
            )
            if crosses_grid:
                if abs(trial_column - current_column) > _MAX_SOURCE_STEP * last_index:
                    step /= 2
                    continue
                cost = compute_total_cost(values, problem.observation, trial, trial_column, use_weno=False)
                if cost < best_cost:
                    best_cost = cost
                    best_coefficient = trial.coefficient
                    best_step = step
            if trial.coefficient == end.coefficient:
                break
            current = trial
            step *= 2
    if best_cost > problem.min_cost + _MAX_REFINED_COST:
        return best_cost
    return _refine_coefficient(values, problem, target_precision, y, best_coefficient, best_step)


@helper
def _refine_coefficient(
    values: Array, problem: UpdateProblem, target_precision: float, y: float, coefficient: float, step: float
) -> float:
    """Return the least total cost near `coefficient`, by successive parabolic interpolation."""
    best_cost = _evaluate_coefficient(values, problem, target_precision, y, coefficient)
    for _ in range(_MAX_REFINEMENT_COUNT):
        center = coefficient
        center_cost = best_cost
        lower_cost = _evaluate_coefficient(values, problem, target_precision, y, center - step)
        upper_cost = _evaluate_coefficient(values, problem, target_precision, y, center + step)
        if min(lower_cost, upper_cost) < best_cost:
            best_cost = min(lower_cost, upper_cost)
            coefficient = center + (step if upper_cost < lower_cost else -step)
        curvature = lower_cost + upper_cost - 2 * center_cost
        if 0 < curvature < math.inf:
            vertex = center + step * clip(
                find_parabola_vertex(lower_cost, center_cost, upper_cost), -2.0, 2.0
            )
            vertex_cost = _evaluate_coefficient(values, problem, target_precision, y, vertex)
            if vertex_cost < best_cost:
                best_cost = vertex_cost
                coefficient = vertex
            if curvature < _CURVATURE_TOLERANCE:
                break
        step /= 3
    return best_cost


@helper
def _evaluate_coefficient(
    values: Array, problem: UpdateProblem, target_precision: float, y: float, coefficient: float
) -> float:
    source = find_source_row(problem, coefficient, target_precision)
    column = _compute_source_column(source, y)
    return compute_total_cost(values, problem.observation, source, column, use_weno=True)


@inlined
def _compute_source_column(source: SourceRow, target_y: float) -> float:
    return (target_y - source.target_start) / source.target_spacing
