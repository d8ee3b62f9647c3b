"""The list of solvers: which one a problem goes to, and whether it supports what is requested."""

import math
from collections.abc import Sequence
from typing import Any

from bsde._support.schema import Schema
from hjb.errors import UnsupportedError
from hjb.models.penalty import Penalty
from hjb.solvers.constant.solver import CONSTANT_SOLVER
from hjb.solvers.fixed_grid.solver import FIXED_GRID_SOLVER
from hjb.solvers.hybrid.solver import HYBRID_SOLVER, QUADRATIC_SOLVER
from hjb.solvers.problem import FilterProblem, Settings
from hjb.solvers.protocol import NO_CAPABILITIES, Capability, Solver
from hjb.solvers.regimes.solver import REGIME_SOLVER
from hjb.solvers.solution import SolverOutput, Statistic
from hjb.solvers.trajectory.solver import DIRECT_SOLVER, VECTOR_SOLVER
from hjb.typing import Array
from hjb.validation import validate_instance

GPU_OPTION = "device='cuda'"

# A problem goes to the first solver whose `model_type` and `selected_by` it matches.
SOLVERS = [
    CONSTANT_SOLVER,
    FIXED_GRID_SOLVER,
    QUADRATIC_SOLVER,
    DIRECT_SOLVER,
    HYBRID_SOLVER,
    VECTOR_SOLVER,
    REGIME_SOLVER,
]

# For an option, the operations that it rules out with any solver.
_EXCLUDED_OPERATIONS = {
    Capability.LEARNING: Capability.RECURSIVE,
    Capability.UNCERTAIN_C: Capability.RECURSIVE | Capability.DRIVER,
}
_GPU_OPTIONS = Capability.CALLABLE_PRIOR | Capability.PARAMETER_BOUNDS | Capability.FIXED_GRID
# What to use in place of an unsupported operation.
_ALTERNATIVES = {
    Capability.DIRECT_BOUND: "hjb.solve with times=",
    Capability.KAPPA_TABLE: "state.kappa(q, R) at chosen states, or state.to_frame()",
    Capability.VALUE_GRID: "state.kappa or state.to_frame()",
}


def register_solver(solver: Solver) -> None:
    """Add a solver, which takes precedence over those that are already listed."""
    SOLVERS.insert(0, solver)


def list_schemas() -> list[Schema]:
    """Return the schemas of the classes that the registered solvers save, each once."""
    schemas = {id(schema): schema for solver in SOLVERS for schema in solver.schemas}
    return list(schemas.values())


def create_problem(
    model: Any, penalty: Penalty, data: Any, settings: Settings, *operations: Capability
) -> FilterProblem:
    """Validate the input of a solve, and return it as a problem.

    Args:
        operations: What will later be done with the problem, so that an unsupported one fails at once.

    Raises:
        ValueError: If an argument has the wrong type, or `data` does not suit `model`.
        UnsupportedError: If the problem's solver lacks a requested option or one of `operations`.
    """
    validate_instance("penalty", penalty, Penalty, "an hjb.Penalty")
    problem = FilterProblem(model, penalty, data, settings, penalty.initial_cutoff)
    solver = select_solver(problem)
    require_capabilities(problem, *operations)
    model.validate_data(data)
    options = _detect_options(problem)
    if Capability.UNCERTAIN_C in options and data.is_continuous:
        raise UnsupportedError(
            f"{Capability.UNCERTAIN_C.description} needs samples. On a continuous path a c that varies "
            "freely makes the problem ill-posed: it can follow the path's noise, and so move the filter "
            "anywhere at almost no cost"
        )
    require_capabilities(problem, *options)
    return solver.prepare(problem) if solver.prepare else problem


def select_solver(problem: FilterProblem) -> Solver:
    """Return the solver of `problem`. Raises `ValueError` if no solver takes its model."""
    options = _detect_options(problem)
    for solver in SOLVERS:
        if isinstance(problem.model, solver.model_type) and solver.selected_by in options:
            return solver
    raise ValueError(
        f"model must be an hjb.Model, or another type of model, not {type(problem.model).__name__}"
    )


def run_solver(
    problem: FilterProblem, times: Array, statistics: Sequence[Statistic] = (), progress: bool = False
) -> SolverOutput:
    """Compute κ at `times`, and each of `statistics` at all of them."""
    return select_solver(problem).solve(problem, times, statistics, progress)


def require_capabilities(problem: FilterProblem, *capabilities: Capability) -> None:
    """Raise `UnsupportedError` unless each of `capabilities` is available for `problem`."""
    solver = select_solver(problem)
    options = _detect_options(problem)
    for capability in capabilities:
        if capability not in solver.capabilities:
            raise _create_unsupported_error(capability, solver.name)
        for option, excluded in _EXCLUDED_OPERATIONS.items():
            if option in options and capability in excluded:
                raise _create_unsupported_error(capability, option.description)


def require_gpu_support(problem: FilterProblem) -> None:
    """Raise `UnsupportedError` if `problem` requests an option that the CUDA kernel lacks."""
    for option in _detect_options(problem):
        if option not in _GPU_OPTIONS:
            raise _create_unsupported_error(option, GPU_OPTION)


def _create_unsupported_error(capability: Capability, conflict: str) -> UnsupportedError:
    message = f"{capability.description} is not supported together with {conflict}"
    if capability in _ALTERNATIVES:
        message += f": use {_ALTERNATIVES[capability]}"
    return UnsupportedError(message)


def _detect_options(problem: FilterProblem) -> Capability:
    """Return the options that the problem's penalty and settings request."""
    penalty = problem.penalty
    running_cost = penalty.running_cost
    settings = problem.settings
    requests = (
        (Capability.LEARNING, penalty.learning),
        (Capability.UNCERTAIN_C, math.isfinite(penalty.c_weight)),
        (Capability.CALLABLE_RUNNING_COST, running_cost.is_callable),
        (Capability.CALLABLE_PRIOR, penalty.prior.is_callable),
        (Capability.QUADRATIC_METHOD, settings.method == "quadratic"),
        (Capability.DIRECT_METHOD, settings.method == "direct"),
        (Capability.PARAMETER_BOUNDS, running_cost.is_bounded),
        (Capability.FIXED_BOX, settings.box is not None),
        (Capability.CONSTANT_COST, running_cost.is_constant),
        (Capability.CHAIN_COSTS, running_cost.is_for_chain or penalty.prior.is_for_chain),
        (Capability.FIXED_GRID, settings.grid is not None),
        (Capability.SCHEME_CHOICE, not settings.has_default_scheme),
        (Capability.FIRST_ORDER, settings.is_monotone),
    )
    options = NO_CAPABILITIES
    for option, is_requested in requests:
        if is_requested:
            options |= option
    return options
