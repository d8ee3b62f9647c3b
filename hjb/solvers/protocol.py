"""The interface between a solver and the rest of the package.

A solver package describes itself with a `Solver` record, and `hjb.solvers.registry` lists those records.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from typing import Any, Protocol

from bsde._support.schema import Schema
from hjb.expectations.family import Family
from hjb.solvers.problem import FilterProblem
from hjb.solvers.solution import SolverOutput, Statistic
from hjb.typing import Array


class Capability(Flag):
    """Something that a solver may support: an option of the problem, or a later operation on it."""

    # Options, which the penalty and the settings request.
    LEARNING = auto()
    UNCERTAIN_C = auto()
    CALLABLE_RUNNING_COST = auto()
    CALLABLE_PRIOR = auto()
    QUADRATIC_METHOD = auto()
    DIRECT_METHOD = auto()
    PARAMETER_BOUNDS = auto()
    FIXED_BOX = auto()
    CONSTANT_COST = auto()
    CHAIN_COSTS = auto()
    FIXED_GRID = auto()
    SCHEME_CHOICE = auto()
    FIRST_ORDER = auto()
    # Operations.
    DRIVER = auto()
    RECURSIVE = auto()
    FORECAST = auto()
    WORST_CASE = auto()
    DIRECT_BOUND = auto()
    ONLINE = auto()
    VIEW = auto()
    KAPPA_TABLE = auto()  # κ is cheap enough at many states to draw
    VALUE_GRID = auto()  # `Family.tabulate_kappa` returns a `GridFamily`

    @property
    def description(self) -> str:
        """The name of a single capability in an error message."""
        return _DESCRIPTIONS[self]


_DESCRIPTIONS = {
    Capability.LEARNING: "Penalty(learning=True)",
    Capability.UNCERTAIN_C: "Penalty(c_weight=…)",
    Capability.CALLABLE_RUNNING_COST: "a function as the running cost",
    Capability.CALLABLE_PRIOR: "a function as the prior's cost",
    Capability.QUADRATIC_METHOD: "method='quadratic'",
    Capability.DIRECT_METHOD: "method='direct'",
    Capability.PARAMETER_BOUNDS: "alpha_bounds or beta_bounds",
    Capability.FIXED_BOX: "solve_on_box",
    Capability.CONSTANT_COST: "a ConstantCost",
    Capability.CHAIN_COSTS: "a RateCost or an OddsPrior",
    Capability.FIXED_GRID: "grid=",
    Capability.SCHEME_CHOICE: "a choice of scheme, order or courant",
    Capability.FIRST_ORDER: "order=1",
    Capability.DRIVER: "the driver g(z)",
    Capability.RECURSIVE: "the recursive expectation",
    Capability.FORECAST: "a forecast",
    Capability.WORST_CASE: "worst_case",
    Capability.DIRECT_BOUND: "direct_bound or direct_kappa",
    Capability.ONLINE: "online use",
    Capability.VIEW: "with_view",
    Capability.KAPPA_TABLE: "a grid or a figure of κ",
    Capability.VALUE_GRID: "a grid of κ over (q, R)",
}

NO_CAPABILITIES = Capability(0)
# What the solvers for a scalar model with time-varying parameters have in common.
SCALAR_CAPABILITIES = (
    Capability.CALLABLE_PRIOR
    | Capability.PARAMETER_BOUNDS
    | Capability.DRIVER
    | Capability.FORECAST
    | Capability.WORST_CASE
    | Capability.DIRECT_BOUND
    | Capability.KAPPA_TABLE
    | Capability.VALUE_GRID
)


class SolveFunction(Protocol):
    """Computes κ at `times`, and each of `statistics` at all of them. `progress` allows a progress bar."""

    def __call__(
        self, problem: FilterProblem, times: Array, statistics: Sequence[Statistic], progress: bool, /
    ) -> SolverOutput: ...


@dataclass(frozen=True, kw_only=True)
class Solver:
    """One entry of the solver registry.

    Attributes:
        name: What selects this solver, in the user's terms. It completes the error message
            "… is not supported together with {name}".
        model_type: The class of model that it solves for.
        capabilities: Every option and operation that it supports.
        solve: The solver's entry point.
        selected_by: The options that a problem must request to reach this solver. A model type's default
            solver has none.
        prepare: Adjusts a validated problem once, before any solve.
        restore_family: Rebuilds a family that is optimised on demand, and so is not saved, from the
            problem, the time and the family's guide. Other solvers leave it out.
        schemas: How the solver's own classes are saved.
    """

    name: str
    model_type: type
    capabilities: Capability
    solve: SolveFunction
    selected_by: Capability = NO_CAPABILITIES
    prepare: Callable[[FilterProblem], FilterProblem] | None = None
    restore_family: Callable[[FilterProblem, float, Any], Family] | None = None
    schemas: tuple[Schema, ...] = ()
