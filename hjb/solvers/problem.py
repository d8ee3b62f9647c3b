"""The input of a solver: the model, its penalty, the data and the numerical settings."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from hjb.data.base import Observations
from hjb.data.observations import ScalarObservations
from hjb.expectations.objective import Aversion
from hjb.models.base import SignalModel
from hjb.models.penalty import Penalty
from hjb.models.scalar import Model
from hjb.pde.schemes import DEFAULT_ORDER, DEFAULT_SCHEME_NAME, Order, Scheme, SchemeName, parse_scheme
from hjb.validation import validate_count, validate_number, validate_number_field

type MethodName = Literal["grid", "quadratic", "direct"]
type Box = tuple[tuple[float, float], tuple[float, float]]

MIN_CELL_COUNT = 8
MAX_CELL_COUNT = 2048
MIN_TOLERANCE = 1e-7
MIN_FLOAT32_TOLERANCE = 1e-4  # a smaller tolerance needs double precision
DEFAULT_TOLERANCE = 1e-3
_DEFAULT_MONOTONE_TOLERANCE = 3e-2
_MIN_COURANT_FRACTION = 1e-3
_MIN_FLOAT64_CELL_COUNT = 128  # at this size and above, float32 rounding is comparable to the order-5 error


@dataclass(frozen=True)
class Settings:
    """The numerical settings, as `hjb.solve` documents them.

    `grid` is a number of cells along each side, and `courant` a fraction of the default time step. `box` is
    the fixed domain of `solve_on_box` in `w = (q/R − ∫c dY, 1/R)`, which replaces the moving grid.
    """

    scheme: SchemeName = DEFAULT_SCHEME_NAME
    order: int = DEFAULT_ORDER
    tolerance: float | None = None
    grid: int | None = None
    method: MethodName = "grid"
    courant: float = 1.0
    box: Box | None = None

    def __post_init__(self) -> None:
        parse_scheme(self.scheme, self.order)
        if self.tolerance is not None:
            validate_number("tolerance", self.tolerance, at_least=MIN_TOLERANCE)
        if self.grid is not None:
            validate_count("grid", self.grid, MIN_CELL_COUNT, MAX_CELL_COUNT)
        if validate_number_field(self, "courant", at_least=_MIN_COURANT_FRACTION) > 1:
            raise ValueError(
                f"courant is a fraction of the default time step, so at most 1, not {self.courant:g}"
            )
        if self.method not in ("grid", "quadratic", "direct"):
            raise ValueError(f"method must be 'grid', 'quadratic' or 'direct', not {self.method!r}")
        if self.method == "quadratic" and (self.tolerance or self.grid):
            raise ValueError(
                "the quadratic method has no grid and no error control: leave out grid and tolerance"
            )

    @property
    def parsed_scheme(self) -> Scheme:
        """`scheme`, `order` and `courant`, in the form that kernels take."""
        return parse_scheme(self.scheme, self.order, self.courant)

    @property
    def has_default_scheme(self) -> bool:
        """Whether `scheme`, `order` and `courant` all have their default values."""
        return self.scheme == DEFAULT_SCHEME_NAME and self.order == DEFAULT_ORDER and self.courant == 1

    @property
    def is_monotone(self) -> bool:
        """Whether the scheme is the monotone, first-order one."""
        return Order(self.order).is_monotone

    @property
    def has_error_control(self) -> bool:
        """Whether the resolution of a grid is chosen by an error estimate."""
        return self.method == "grid" and self.grid is None

    @property
    def refines_trajectories(self) -> bool:
        """Whether bounds may be optimised over the parameter paths where the grid converges slowly."""
        return self.has_error_control and not self.is_monotone

    @property
    def effective_tolerance(self) -> float:
        """`tolerance`, or its default for this order."""
        return self.tolerance or (_DEFAULT_MONOTONE_TOLERANCE if self.is_monotone else DEFAULT_TOLERANCE)

    @property
    def dtype(self) -> type:
        """The type of the grid values: float32, which is twice as fast, unless its rounding would matter."""
        is_fine_grid = not self.is_monotone and (self.grid or 0) >= _MIN_FLOAT64_CELL_COUNT
        return np.float64 if is_fine_grid or self.effective_tolerance < MIN_FLOAT32_TOLERANCE else np.float32


@dataclass(frozen=True, eq=False)
class FilterProblem[ModelType: SignalModel = Any, DataType: Observations = Any]:
    """The problem of computing κ, the least cost of a model that leads to each filter state.

    `hjb.solvers.registry.create_problem` validates the input and creates one.

    Attributes:
        cutoff: The largest κ to compute. If `penalty.cutoff` is None, this is a default that
            `hjb.solvers.cutoff` may widen.
        until: Observations after this time are ignored, so that later output times are forecasts.
        initial_grid: κ at the first time, in the solver's own representation. It replaces the prior's cost
            in a problem that continues an earlier one.
    """

    model: ModelType
    penalty: Penalty
    data: DataType
    settings: Settings
    cutoff: float
    until: float = math.inf
    initial_grid: Any = None

    @property
    def aversion(self) -> Aversion:
        """The parameters of the aversion penalty `ρ(κ) = (κ/k)^exponent`."""
        return Aversion(float(self.penalty.k), float(self.penalty.exponent))


type ScalarProblem = FilterProblem[Model, ScalarObservations]
