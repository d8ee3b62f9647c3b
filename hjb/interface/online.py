"""A robust filter that takes observations as they arrive."""

from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from hjb.data.buffer import ObservationBuffer
from hjb.data.observations import ObservedPath, Samples, ScalarObservations
from hjb.errors import UnsupportedError
from hjb.interface.results import Result
from hjb.interface.solve import solve
from hjb.interface.state import State
from hjb.models.penalty import Penalty
from hjb.models.scalar import Model
from hjb.solvers.hybrid.incremental import IncrementalSolution, update_solution
from hjb.solvers.problem import Settings
from hjb.solvers.protocol import Capability
from hjb.solvers.registry import create_problem

_RESULT_OPTIONS = frozenset({"times", "track", "progress"})


class _OnlineState(NamedTuple):
    """All that an update changes. It is replaced in one assignment, so that an update is atomic."""

    buffer: ObservationBuffer
    solution: IncrementalSolution | None


class Online:
    """A robust filter that is fed by `update`, at a cost for each observation that does not grow with time.

    Args:
        model: The reference model.
        penalty: The cost of every other model.
        noise_variance: The variance of the observation noise, as in `Samples` or `ObservedPath`.
        kind: "samples" for discrete observations, or "path" for the values of a cumulative path.
        **settings: `scheme`, `order`, `tolerance`, `grid`, `method` and `courant`, as in `solve`.

    Raises:
        ValueError: If an argument is invalid.
        UnsupportedError: For a `VectorModel`, a `Chain`, a `ConstantCost` or `method="direct"`.
    """

    def __init__(
        self,
        model: Model,
        penalty: Penalty,
        noise_variance: float,
        *,
        kind: Literal["samples", "path"] = "samples",
        **settings: Any,
    ) -> None:
        if kind not in ("samples", "path"):
            raise ValueError(f"kind must be 'samples' or 'path', not {kind!r}")
        misplaced_options = sorted(settings.keys() & _RESULT_OPTIONS)
        if misplaced_options:
            raise UnsupportedError(
                f"{misplaced_options[0]}= is not supported by Online: pass it to online.result()"
            )
        data_type = Samples if kind == "samples" else ObservedPath
        empty_data = data_type([0.0], [np.nan], noise_variance)
        self._problem = create_problem(model, penalty, empty_data, Settings(**settings), Capability.ONLINE)
        self._settings = settings
        self._state = _OnlineState(ObservationBuffer(empty_data), None)

    @property
    def data(self) -> ScalarObservations:
        """All the observations so far."""
        return self._state.buffer.data

    def update(self, t: Any, y: Any = None) -> State:
        """Assimilate the next observation, or several.

        If this raises, or is interrupted, the filter is unchanged.

        Args:
            t: A time or a date, or an increasing sequence of them, after the last one. Alternatively a
                pandas series, whose index gives the times.
            y: The observed values, with NaN for a missing one. Leave it out if `t` is a series.

        Returns:
            The state at the last of the times.

        Raises:
            ValueError: If the times do not increase, or a value is invalid.
            SolverError: If the tolerance cannot be met, or a fixed grid cannot follow κ.
        """
        previous_buffer, previous_solution = self._state
        buffer = previous_buffer.append(t, y)
        problem = replace(self._problem, data=buffer.data)
        if buffer.calendar != previous_buffer.calendar:  # the earlier dates now map to other times
            previous_solution = None
        solution = update_solution(problem, previous_solution)
        # A path is interpolated across a missing value, so the next value will revise this interval.
        is_final = not buffer.data.has_pending_interval
        self._state = _OnlineState(buffer, solution if is_final else previous_solution)
        return State(float(buffer.data.t[-1]), solution.latest.error, problem, solution.latest.family)

    def result(self, **options: Any) -> Result:
        """Run a batch solve on all the observations so far.

        Args:
            **options: `times`, `track` and `progress`, as in `solve`.

        Returns:
            The result that `solve` gives with this filter's settings.

        Raises:
            ValueError: If there are no observations yet, or an option is invalid.
            SolverError: As in `solve`.
        """
        return solve(self._problem.model, self._problem.penalty, self.data, **self._settings, **options)

    def __repr__(self) -> str:
        return f"Online({self.data!r})" if self._state.buffer.count else "Online(no data yet)"
