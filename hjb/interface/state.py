"""κ at one time."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike

from hjb.data.times import convert_dates_to_years
from hjb.errors import UnsupportedError
from hjb.expectations.bounds import Estimator, compute_legendre_transform
from hjb.expectations.family import Family, KappaTable
from hjb.expectations.payoffs import Phi, identity
from hjb.interface.expectations import RobustExpectations
from hjb.interface.worst_case import Side, WorstCase, find_worst_case
from hjb.models.scalar import Model
from hjb.solvers.cutoff import check_cutoff
from hjb.solvers.history import LOCAL_DESCRIPTION
from hjb.solvers.problem import FilterProblem
from hjb.solvers.protocol import Capability
from hjb.solvers.registry import require_capabilities, run_solver, select_solver
from hjb.solvers.solution import Statistic, compute_statistics
from hjb.validation import validate_number, validate_numeric

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class State(RobustExpectations[float]):
    """κ at one time, and the robust expectations that it gives.

    `Result.at`, `State.forecast` and `Online.update` return one.

    Attributes:
        time: The time, in the data's unit. For dates it is a decimal year.
        error: The estimated error, as `tolerance` measures it. NaN where there is no error control.
        problem: The validated input of the solve. For internal use.
        family: The solver's representation of κ. For internal use.
    """

    time: float
    error: float
    problem: FilterProblem
    family: Family

    @property
    def mean(self) -> float:
        """The reference filter's mean, `q*`."""
        return float(self.family.mean[0])

    @property
    def variance(self) -> float:
        """The reference filter's variance, `R*`."""
        return float(self.family.variance[0])

    @property
    def cutoff(self) -> float:
        """The largest κ over which suprema are taken."""
        return self.family.cutoff

    @property
    def local(self) -> bool:
        """Whether bounds are local optima. A band can then only be too narrow, and κ only too high."""
        return self.family.is_local

    @property
    def plausible(self) -> dict[str, Any]:
        """The state at which κ is zero: its "mean" and "variance", and any constant parameters.

        It differs from the reference filter only with learning.
        """
        return {name: values[0] for name, values in self.family.find_plausible_state().items()}

    def kappa(self, q: ArrayLike, R: ArrayLike | None = None) -> Any:
        """Return κ: the least cost of a model whose filter is `N(q, R)`.

        Args:
            q: Means. For a `Chain`, probabilities of regime 1.
            R: Variances, which broadcast with `q`. For a `Chain` of three regimes, probabilities of
                regime 2; for one of two regimes, leave it out.

        Returns:
            κ, in the broadcast shape. It is infinite beyond the cutoff and where `R ≤ 0`.

        Raises:
            ValueError: If the arguments are not numeric, or their number does not suit the model.
        """
        arguments = [validate_numeric("q", q)]
        if R is not None:
            arguments.append(validate_numeric("R", R))
        coordinates = np.broadcast_arrays(*(np.asarray(argument, float) for argument in arguments))
        values = self.family.evaluate_kappa(*(coordinate.flatten() for coordinate in coordinates))
        return values.reshape(coordinates[0].shape)[()]

    def driver(self, z: ArrayLike) -> Any:
        """Return the BSDE driver `g(z) = sup {z c (q − q*) − ρ(κ) / time_scale}`.

        `c` is the observation coefficient, scaled to unit noise.

        Args:
            z: A number or an array.

        Returns:
            `g(z)`, in the shape of `z`.

        Raises:
            ValueError: If `z` is not finite.
            UnsupportedError: If the model is not a `Model`, or the penalty has a `ConstantCost` or a
                `c_weight`.
            CutoffError: If a supremum reaches a default cutoff.
        """
        problem = self.problem
        z = np.asarray(validate_numeric("z", z), float)
        require_capabilities(problem, Capability.DRIVER)
        if not np.isfinite(z).all():
            raise ValueError(f"z must be finite, not {z[~np.isfinite(z)].flat[0]}")
        times = np.array([self.time])
        c = self.model.sample_coefficient("c", times)[0] / math.sqrt(self.data.noise_rate)
        time_scale = self.penalty.time_scale
        bound = compute_legendre_transform(self.family, z.ravel() * c * time_scale, problem.aversion)
        check_cutoff(problem, bound.is_truncated, np.array(self.time))
        return (bound.value / time_scale).reshape(z.shape)[()]

    def worst_case(self, phi: Phi = identity, side: Side = "upper") -> WorstCase:
        """Find the prior and the parameter paths that attain `upper(phi)` or `lower(phi)`.

        Args:
            phi: A vectorised function of the signal.
            side: "upper" or "lower".

        Returns:
            The model, with the values that the ordinary filter gives for it.

        Raises:
            UnsupportedError: For a `Chain` or a `ConstantCost`.
            CutoffError: If the supremum reaches a default cutoff.
            SolverError: If no model is found within three tolerances of an error-controlled bound.
        """
        has_error_control = not math.isnan(self.error)
        return find_worst_case(
            self.problem, self.time, self.family, phi, side, has_error_control=has_error_control
        )

    def forecast(self, time: Any) -> State:
        """Return the state at a later time, given only the data up to this one.

        It solves again from the start of the data.

        Args:
            time: A time or a date, which may be after the last observation.

        Returns:
            The state at `time`.

        Raises:
            ValueError: If `time` is before this state's time.
        """
        require_capabilities(self.problem, Capability.FORECAST)
        time = validate_number("time", convert_dates_to_years(self.data, "time", time), at_least=self.time)
        return solve_state(replace(self.problem, until=min(self.time, self.problem.until)), time)

    def to_frame(self) -> DataFrame:
        """Tabulate filter states that cover the set `κ ≤ cutoff`.

        Returns:
            A row for each state, with its coordinates and a column "kappa".
        """
        from pandas import DataFrame

        frame = DataFrame({name: column.ravel() for name, column in self.get_table().items()})
        return frame[frame["kappa"] <= self.cutoff].reset_index(drop=True)

    def get_table(self) -> KappaTable:
        """Return the states of `to_frame` in the solver's own layout, with some beyond the cutoff.

        :meta private:
        """
        return self.family.build_table()

    def tabulate(self) -> Family:
        """Return the family in a form whose κ is cheap at many states: optimised values are put on a grid.

        :meta private:
        """
        require_capabilities(self.problem, Capability.KAPPA_TABLE)
        return self.family.tabulate_kappa()

    @property
    def surface(self) -> Any:
        """κ as the `ValueGrids` of a moving grid over `(q, R)`.

        :meta private:
        """
        require_capabilities(self.problem, Capability.KAPPA_TABLE, Capability.VALUE_GRID)
        return cast(Any, self.family.tabulate_kappa()).grids

    def convert_to_w(self, q: Any, R: Any) -> tuple[Any, Any]:
        """Return the coordinates `w = (q/R − ∫c dY, 1/R)`, with the level subtracted and unit noise.

        :meta private:
        """
        model = self.model
        if not isinstance(model, Model):
            raise UnsupportedError(f"w is defined for an hjb.Model, and not for a {type(model).__name__}")
        discretized = model.discretize(self.data, np.array([self.time]), self.problem.until)
        path_integral = discretized.information_input @ np.diff(discretized.time_nodes)
        observation_integral = path_integral + discretized.observation_input.sum()
        return (q - model.level) / R - observation_integral, 1 / R

    def get_stored_family(self) -> tuple[Family | None, Family | None]:
        """Return what a file holds of κ: the family, or None if it is optimised on demand, and its guide.

        :meta private:
        """
        family = self.family
        is_optimized = family.is_local or family.guide is not None
        if is_optimized and select_solver(self.problem).restore_family is not None:
            return None, family.guide
        return family, None

    @classmethod
    def restore(
        cls, time: float, error: float, problem: FilterProblem, family: Family | None, guide: Family | None
    ) -> State:
        """Rebuild a state from the output of `get_stored_family`.

        :meta private:
        """
        if family is None:
            solver = select_solver(problem)
            if solver.restore_family is None:
                raise ValueError(f"a saved state for {solver.name} must include its κ")
            family = solver.restore_family(problem, time, guide)
        return cls(time, error, problem, family)

    def _compute_statistic(self, estimator: Estimator, phi: Phi) -> float:
        times = np.array([self.time])
        return compute_statistics(self.problem, times, self.family, [Statistic(estimator, phi)]).item()

    def _reuse_kappa(self, problem: FilterProblem) -> State:
        return replace(self, problem=problem)

    def _solve_again(self, problem: FilterProblem) -> State:
        return solve_state(problem, self.time)

    def __repr__(self) -> str:
        caveat = f", {LOCAL_DESCRIPTION}" if self.local else ""
        return f"State(time={self.time:g}, mean={self.mean:.6g}, variance={self.variance:.6g}{caveat})"


def solve_state(problem: FilterProblem, time: float) -> State:
    """Solve `problem` for a single output time."""
    time = float(time)
    output = run_solver(problem, np.array([time]))
    return State(time, output.error, problem, output.history.get_family(0))
