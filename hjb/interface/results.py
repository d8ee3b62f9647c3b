"""κ over time: the results of `solve` and of `bands`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hjb.data.times import build_time_frame, convert_dates_to_years, resolve_output_times, snap_times
from hjb.expectations.bounds import Estimator
from hjb.expectations.payoffs import Phi, identity
from hjb.interface.expectations import RobustExpectations
from hjb.interface.state import State, solve_state
from hjb.interface.worst_case import Side, WorstCase
from hjb.solvers.history import LOCAL_DESCRIPTION
from hjb.solvers.problem import FilterProblem
from hjb.solvers.registry import run_solver
from hjb.solvers.solution import SolverOutput, Statistic
from hjb.typing import Array
from hjb.validation import validate_number

if TYPE_CHECKING:
    from pandas import DataFrame

BANDS_FUNCTION_NAME = "phi"  # the name under which `bands` tracks its own function


class Band(NamedTuple):
    """The lower and upper expectation of one function over time.

    Attributes:
        lower: The lower expectation at each output time.
        upper: The upper expectation at each output time.
    """

    lower: Array
    upper: Array


def tabulate_bands(bands: Mapping[str, Band]) -> dict[str, Array]:
    """Return the columns `name_lower` and `name_upper` for each named band."""
    columns = {}
    for name, band in bands.items():
        columns[f"{name}_lower"] = band.lower
        columns[f"{name}_upper"] = band.upper
    return columns


@dataclass(frozen=True, eq=False, repr=False)
class Result(RobustExpectations[Array]):
    """κ at each output time. Its expectations are those of `State`, as arrays over `times`.

    `solve` and `solve_on_box` return one.

    Attributes:
        times: The output times, in the data's unit. For dates they are decimal years.
        problem: The validated input of the solve. For internal use.
        output: The solver's representation of κ. For internal use.
        tracked_functions: The functions that were passed as `track`, by name.
    """

    times: Array
    problem: FilterProblem
    output: SolverOutput
    tracked_functions: Mapping[str, Phi]

    @property
    def mean(self) -> Array:
        """The reference filter's mean at each time."""
        return self.output.history.mean

    @property
    def variance(self) -> Array:
        """The reference filter's variance at each time."""
        return self.output.history.variance

    @property
    def error(self) -> float:
        """The estimated error, as `tolerance` measures it. NaN where there is no error control."""
        return self.output.error

    @property
    def cells(self) -> int:
        """The number of cells along each side of the finest grid, or 0 if there is no grid."""
        return self.output.history.cell_count

    @property
    def cutoff(self) -> float:
        """The largest κ over which suprema are taken."""
        return self.problem.cutoff

    @property
    def local(self) -> bool:
        """Whether the bounds at any of `times` are local optima, whose band can only be too narrow."""
        return self.output.history.is_local

    @cached_property
    def plausible(self) -> dict[str, Array]:
        """The state at which κ is zero, as in `State.plausible`, with an array over `times` for each name."""
        blocks = [family.find_plausible_state() for _, family in self.output.history.iterate_blocks()]
        return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}

    @property
    def tracked(self) -> dict[str, Band]:
        """The band of each function in `track`, by name."""
        return {name: Band(self.lower(phi), self.upper(phi)) for name, phi in self.tracked_functions.items()}

    @property
    def step_count(self) -> int:
        """The number of time steps taken on the final moving grids.

        :meta private:
        """
        return self.output.history.step_count

    def at(self, time: Any) -> State:
        """Return the state at one time.

        A time that is not among `times` is solved for, from the start of the data.

        Args:
            time: A time or a date within the span of the data.

        Returns:
            The state at `time`, which includes any observation at that time.

        Raises:
            ValueError: If `time` is outside the data. Use `State.forecast` for a later time.
        """
        time = validate_number("time", convert_dates_to_years(self.data, "time", time))
        snapped_time = snap_times(np.array([time]), self.times)[0]
        index = int(np.searchsorted(self.times, snapped_time))
        if index < len(self.times) and self.times[index] == snapped_time:
            return State(float(snapped_time), self.error, self.problem, self.output.history.get_family(index))
        return solve_state(self.problem, resolve_output_times(self.data, time)[0])

    def worst_case(self, phi: Phi | str = identity, side: Side = "upper") -> WorstCase:
        """Find the model that attains a bound at the last time. For another time, use `at(time).worst_case`.

        Args:
            phi: A vectorised function of the signal, or the name of a tracked one.
            side: "upper" or "lower".

        Returns:
            The model, with the values that the ordinary filter gives for it.

        Raises:
            UnsupportedError: For a `Chain` or a `ConstantCost`.
            CutoffError: If the supremum reaches a default cutoff.
            SolverError: If no model is found within three tolerances of an error-controlled bound.
        """
        return self.at(self.times[-1]).worst_case(self._resolve_function(phi), side)

    def to_frame(self, phi: Phi | str = identity, *, minimax: bool = False) -> DataFrame:
        """Tabulate the band of φ over time.

        Args:
            phi: A vectorised function of the signal, or the name of a tracked one.
            minimax: Whether to add a column with the minimax estimate of φ.

        Returns:
            A row for each time. The columns are `time`, `filter` (the classical expectation of φ), `lower`,
            `upper`, `minimax` if requested, and the reference filter's `variance`. The tracked bands follow,
            and with learning the most plausible state. Data with dates add a column `date`.

        Raises:
            CutoffError: If a supremum reaches a default cutoff.
        """
        table = {
            "time": self.times,
            "filter": self.mean if phi is identity else self.classical(phi),
            "lower": self.lower(phi),
            "upper": self.upper(phi),
        }
        if minimax:
            table["minimax"] = self.minimax(phi)
        table["variance"] = self.variance
        table |= tabulate_bands(self.tracked)
        if self.penalty.learning:
            table |= {f"plausible_{name}": values for name, values in self.plausible.items()}
        return build_time_frame(table, self.data)

    def describe_solver(self) -> str:
        """Return a phrase, to follow "solved", that gives the method and its error.

        :meta private:
        """
        method = self.problem.settings.method
        if method == "quadratic":
            return "by the quadratic approximation, whose error is not estimated"
        if method == "direct":
            return f"by direct optimisation, cutoff {self.cutoff:.3g}: {LOCAL_DESCRIPTION}"
        preposition = "on" if self.cells or self.local else "among"
        error = "error not estimated" if math.isnan(self.error) else f"estimated error {self.error:.1e}"
        caveat = f"; where no grid could follow κ, {LOCAL_DESCRIPTION}" if self.local else ""
        return f"{preposition} {self.output.history.description}, cutoff {self.cutoff:.3g}, {error}{caveat}"

    def _resolve_function(self, phi: Phi | str) -> Phi:
        if not isinstance(phi, str):
            return phi
        if phi not in self.tracked_functions:
            raise ValueError(f"{phi!r} is not among the tracked functions, {list(self.tracked_functions)}")
        return self.tracked_functions[phi]

    def _compute_statistic(self, estimator: Estimator, phi: Phi | str) -> Array:
        phi = self._resolve_function(phi)
        output = self.output
        for recorded, values in zip(output.statistics, output.statistic_values, strict=True):
            if recorded.estimator is estimator and (recorded.phi is phi or recorded.phi == phi):
                return values.copy()
        statistics = [Statistic(estimator, phi)]
        output = SolverOutput.from_history(self.problem, self.times, output.history, output.error, statistics)
        return output.statistic_values[0]

    def _reuse_kappa(self, problem: FilterProblem) -> Result:
        # The recorded statistics depend on the aversion, so they are dropped.
        output = SolverOutput.from_history(problem, self.times, self.output.history, self.error, ())
        return replace(self, problem=problem, output=output)

    def _solve_again(self, problem: FilterProblem) -> Result:
        return replace(self, problem=problem, output=run_solver(problem, self.times))

    def __repr__(self) -> str:
        error = "" if math.isnan(self.error) else f", error {self.error:.1e}"
        return (
            f"Result({len(self.times)} times from {self.times[0]:g} to {self.times[-1]:g}, "
            f"cutoff {self.cutoff:g}, {self.output.history.description}{error})"
        )


class Bands(NamedTuple):
    """The estimates of one function over time, as `bands` returns them.

    Attributes:
        table: Arrays over time, by name: `time`, `filter` (the classical expectation), `lower`, `upper`,
            `minimax`, the reference filter's `variance`, and `name_lower` and `name_upper` for each
            tracked function.
        result: The result from which they come.
    """

    table: dict[str, Array]
    result: Result

    @property
    def phi(self) -> Phi:
        """The function whose estimates these are."""
        return self.result.tracked_functions[BANDS_FUNCTION_NAME]

    def to_frame(self) -> DataFrame:
        """Convert `table` to a data frame.

        Returns:
            A row for each time. Data with dates add a column `date`.
        """
        return build_time_frame(self.table, self.result.data)

    def __repr__(self) -> str:
        return f"Bands(table of {', '.join(self.table)}; {self.result!r})"
