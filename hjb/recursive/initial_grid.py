"""κ at the start of a price, as a grid from which the simulated paths continue."""

import math
from dataclasses import replace
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from hjb.interface.state import State, solve_state
from hjb.recursive.request import PriceRequest
from hjb.solvers.moving_grid.family import GridFamily
from hjb.solvers.moving_grid.value_grids import ValueGrids
from hjb.solvers.problem import ScalarProblem, Settings
from hjb.typing import Array

_CELL_COUNTS = (40, 56, 80)
_TOLERANCE = 1e-3  # on `InitialGrid.error`
_MIN_BAND_WIDTH = 1e-2  # in standard deviations: a grid widens a sublevel set that is much narrower


class InitialGrid(NamedTuple):
    """A grid of κ, and the largest error of its bounds on the signal, as a fraction of the band's width."""

    grid: ValueGrids
    error: float


@runtime_checkable
class _SupportsTabulation(Protocol):
    """A family that computes κ pointwise, and so can tabulate it at any resolution."""

    def get_grid_family(self, cell_count: int) -> GridFamily: ...


class InitialCondition:
    """Builds the problem from the start to the horizon for any cutoff.

    Attributes:
        state: The state after past data, with the method and the cutoff of the last `build_problem`. It is
            None if the price starts from the model's prior.
        error: The error of that state's `InitialGrid`.
    """

    def __init__(self, request: PriceRequest) -> None:
        self._problem = request.problem
        self.state = request.start
        self.error = 0.0

    def build_problem(self, cutoff: float) -> ScalarProblem:
        """Return the problem at `cutoff`. The past is solved again if it had another method or cutoff."""
        problem = replace(self._problem, cutoff=cutoff)
        if self.state is None:
            return problem
        past = self.state.problem
        method = problem.settings.method
        if past.settings.method != method:
            past = replace(past, settings=Settings(method=method))
        if past is not self.state.problem or cutoff != self.state.cutoff:
            self.state = solve_state(replace(past, cutoff=cutoff), self.state.time)
        grid, self.error = tabulate_start(self.state)
        return replace(problem, initial_grid=grid)


def tabulate_start(start: State) -> InitialGrid:
    """Return the state's own grid, or else the coarsest table of its κ that reproduces its band.

    The band is the lower and the upper expectation of the signal. If no table meets `_TOLERANCE`, the most
    accurate one is returned.
    """
    family = start.family
    if not isinstance(family, _SupportsTabulation):
        return InitialGrid(start.surface, 0.0)
    constrained = start.with_aversion(min(start.problem.penalty.k, start.cutoff), math.inf)
    expected_band = _compute_band(constrained)
    width = max(np.ptp(expected_band), _MIN_BAND_WIDTH * math.sqrt(constrained.variance))
    candidates = []
    for cell_count in _CELL_COUNTS:
        table = family.get_grid_family(cell_count)
        band = _compute_band(replace(constrained, family=table))
        error = float(np.abs(band - expected_band).max() / width)
        candidates.append(InitialGrid(table.grids, error))
        if error <= _TOLERANCE:
            break
    return min(candidates, key=lambda candidate: candidate.error)


def _compute_band(state: State) -> Array:
    return np.array([state.lower(), state.upper()])
