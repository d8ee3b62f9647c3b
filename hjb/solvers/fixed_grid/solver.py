"""The solver behind `hjb.solve_on_box`, and its record in the solver registry.

The box is a fixed rectangle in the coordinates `w = (w₁, w₂)`, which the package's docstring defines.
"""

import math
from collections.abc import Sequence

import numpy as np

from hjb.models.scalar import Model
from hjb.pde.axes import Axis
from hjb.solvers.equation_factory import lower_default_cutoff
from hjb.solvers.fixed_grid.equation import FixedGridEquation
from hjb.solvers.history import InMemoryHistory
from hjb.solvers.moving_grid.family import GridFamily
from hjb.solvers.moving_grid.initial_condition import build_prior_cost
from hjb.solvers.moving_grid.running_cost import create_cost_schedule
from hjb.solvers.problem import ScalarProblem
from hjb.solvers.protocol import SCALAR_CAPABILITIES, Capability, Solver
from hjb.solvers.solution import SolverOutput, Statistic
from hjb.typing import Array


def solve_on_fixed_grid(
    problem: ScalarProblem, times: Array, statistics: Sequence[Statistic], progress: bool
) -> SolverOutput:
    """Solve for κ on `settings.box`, with `settings.grid` cells along each axis and no error control.

    The output's error estimate is therefore NaN. `progress` is part of the `Solver` interface, and is unused.
    """
    model = problem.model
    settings = problem.settings
    cutoff = problem.cutoff
    cell_count = settings.grid
    if settings.box is None or cell_count is None:
        raise ValueError("the fixed-box solver needs both settings.box and settings.grid")
    # κ is infinite beyond an "exploding" side.
    w1_axis, w2_axis = (Axis(low, high, cell_count, "exploding") for low, high in settings.box)
    discretized_model = model.discretize(problem.data, times, problem.until)
    equation = FixedGridEquation(
        model,
        discretized_model,
        build_prior_cost(model, problem.penalty, cutoff),
        create_cost_schedule(problem.penalty, model, discretized_model, cutoff),
        w1_axis,
        w2_axis,
        cutoff,
    )
    value_grids = equation.solve(settings.parsed_scheme, np.searchsorted(discretized_model.time_nodes, times))
    description = f"a fixed box of {cell_count} × {cell_count} cells, no error control"
    history = InMemoryHistory(GridFamily(value_grids), cell_count, description)
    return SolverOutput.from_history(problem, times, history, math.nan, statistics)


FIXED_GRID_SOLVER = Solver(
    name=Capability.FIXED_BOX.description,
    model_type=Model,
    selected_by=Capability.FIXED_BOX,
    capabilities=(
        SCALAR_CAPABILITIES
        | Capability.FIXED_BOX
        | Capability.FIXED_GRID
        | Capability.SCHEME_CHOICE
        | Capability.FIRST_ORDER
    ),
    solve=solve_on_fixed_grid,
    prepare=lower_default_cutoff,
)
