"""Build the time discretisation and the equation for κ of a problem with a scalar model.

A memory time is the time constant of the reference filter. An age is a number of memory times.
"""

from dataclasses import replace

import numpy as np

from hjb.filtering.riccati import DiscretizedModel, count_memory_times
from hjb.models.costs import CallableCost
from hjb.solvers.moving_grid.equation import create_grid_equation
from hjb.solvers.moving_grid.initial_condition import (
    allows_zero_variance,
    build_prior_cost,
    evaluate_at_barrier,
)
from hjb.solvers.moving_grid.protocol import KappaEquation
from hjb.solvers.moving_grid.running_cost import refine_nodes_for_cost
from hjb.solvers.problem import ScalarProblem, Settings
from hjb.solvers.quadratic.ellipse import PARABOLOID_CELL_COUNT
from hjb.solvers.quadratic.equation import create_quadratic_equation
from hjb.typing import Array

MAX_MEMORY_TIMES = 10_000_000
# Time nodes per memory time. In float32, shorter steps would change κ by little more than rounding.
_MAX_FLOAT32_NODE_DENSITY = 50_000


def discretize_problem(problem: ScalarProblem, times: Array) -> DiscretizedModel:
    """Discretise the model up to the last of `times`.

    The time nodes include `times`, and resolve the time dependence of a callable running cost.
    """
    model = problem.model
    discretized_model = model.discretize(problem.data, times, problem.until)
    node_count = len(discretized_model.time_nodes)
    if not problem.penalty.running_cost.is_callable or node_count == 1:
        return discretized_model
    running_cost = problem.penalty.get_running_cost(CallableCost)
    time_nodes = refine_nodes_for_cost(running_cost, model, discretized_model, problem.cutoff)
    if len(time_nodes) > node_count:
        return model.discretize(problem.data, time_nodes, problem.until)
    return discretized_model


def create_equation(problem: ScalarProblem, times: Array) -> KappaEquation:
    """Return the equation from the start of the data to the last of `times`, which are among its nodes."""
    discretized_model = discretize_problem(problem, times)
    age = count_memory_times(discretized_model)[-1]
    if age > MAX_MEMORY_TIMES:
        raise ValueError(
            f"the data span {age:.3g} memory times of the filter, and the limit is "
            f"{MAX_MEMORY_TIMES:,}: check alpha, beta and c against the unit of time"
        )
    return create_equation_on(problem, discretized_model)


def create_equation_on(
    problem: ScalarProblem, discretized_model: DiscretizedModel, margin: float = 0.0
) -> KappaEquation:
    """Return the equation on a given discretisation, which computes κ up to `problem.cutoff + margin`.

    It is a `GridEquation` unless the method is "quadratic".
    """
    settings = problem.settings
    if settings.method == "quadratic":
        return create_quadratic_equation(
            problem.model,
            problem.penalty,
            discretized_model,
            cutoff=problem.cutoff,
            origin=problem.initial_grid,
        )
    max_float32_node_count = _MAX_FLOAT32_NODE_DENSITY * (1 + count_memory_times(discretized_model)[-1])
    is_dense = len(discretized_model.time_nodes) > max_float32_node_count
    return create_grid_equation(
        problem.model,
        problem.penalty,
        problem.data,
        discretized_model,
        settings.parsed_scheme,
        cutoff=problem.cutoff,
        margin=margin,
        until=problem.until,
        origin=problem.initial_grid,
        dtype=np.float64 if is_dense else settings.dtype,
    )


def get_fixed_cell_count(settings: Settings) -> int | None:
    """Return the number of cells along a side of the equation's grid, or None if error control chooses it."""
    return PARABOLOID_CELL_COUNT if settings.method == "quadratic" else settings.grid


def lower_default_cutoff(problem: ScalarProblem) -> ScalarProblem:
    """Lower a default cutoff below the limit of a callable prior's cost as `R → 0`, if that exceeds `k`.

    The set `κ ≤ cutoff` is then bounded. Like any default cutoff, this one is widened if a supremum
    reaches it.
    """
    penalty = problem.penalty
    if penalty.cutoff is not None or not penalty.prior.is_callable:
        return problem
    prior_cost = build_prior_cost(problem.model, penalty, problem.cutoff)
    if not allows_zero_variance(prior_cost):
        return problem
    cutoff = problem.cutoff * evaluate_at_barrier(prior_cost)
    return replace(problem, cutoff=cutoff) if cutoff > penalty.k else problem
