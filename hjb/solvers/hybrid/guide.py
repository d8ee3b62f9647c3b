"""The guide: one coarse grid, with no error control, whose local maxima are the optimiser's starts."""

import math
from dataclasses import replace
from typing import cast

from hjb.solvers.equation_factory import create_equation_on
from hjb.solvers.hybrid.work import allocate_guide_work
from hjb.solvers.moving_grid.equation import GridEquation
from hjb.solvers.moving_grid.initial_condition import build_initial_values
from hjb.solvers.moving_grid.protocol import Checkpoint, KappaEquation
from hjb.solvers.moving_grid.restart import create_checkpoint
from hjb.solvers.problem import ScalarProblem
from hjb.typing import Array

GUIDE_CELL_COUNT = 24


def count_max_guide_steps(
    problem: ScalarProblem, equation: KappaEquation, first_node: int, last_node: int, segment_count: int = 1
) -> float:
    """Return the number of steps between two nodes after which a guide is abandoned as too slow."""
    return allocate_guide_work(problem, equation, first_node, last_node, segment_count) / GUIDE_CELL_COUNT**2


def create_guide_equation(problem: ScalarProblem, equation: KappaEquation, margin: float) -> GridEquation:
    """Return `equation` with semi-Lagrangian steps allowed, and with `margin` above the cutoff."""
    if not math.isclose(equation.cost_scale, problem.cutoff + margin):
        equation = create_equation_on(problem, equation.discretized_model, margin)
    grid_equation = cast(GridEquation, equation)  # the quadratic method has no guide
    return grid_equation if grid_equation.semi_lagrangian else replace(grid_equation, semi_lagrangian=True)


def restart_guide(equation: GridEquation, node: int) -> Checkpoint:
    """Return an arbitrary κ at `node`, for a guide that has failed. Its error decays like a prior's."""
    values, coordinate_map = build_initial_values(
        _evaluate_restart_cost, GUIDE_CELL_COUNT, equation.scheme.order, equation.dtype
    )
    return create_checkpoint(equation, values, coordinate_map, node)


def _evaluate_restart_cost(y: Array, v: Array) -> Array:
    """Return a cost whose sublevel set is the disc of radius 1/2 about the reference filter."""
    return 4 * (y * y + v * v)
