"""The cost model that chooses between refining a grid and optimising trajectories.

Work is counted in cell updates: one time step on a grid of `n × n` cells costs `n²`.
"""

import math

import numpy as np

from hjb.errors import SolverError
from hjb.solvers.moving_grid.protocol import KappaEquation
from hjb.solvers.problem import DEFAULT_TOLERANCE, ScalarProblem

# The work of optimising both bounds at one time: a fixed part, and a part for each step of the time window.
_TRAJECTORY_WORK = 45_000
_TRAJECTORY_WORK_PER_STEP = 100
_WINDOW_AGE = 10.0  # the length of that window, in memory times
_LEARNING_FACTOR = 4.0  # the most plausible model is optimised too
_CALLABLE_FACTOR = 10.0  # the optimiser calls Python at every iteration
# A converged grid also serves every later φ and κ, so it may cost several times as much.
_GRID_WORK_FACTOR = 4.0
_GUIDE_WORK_FACTOR = 5.0  # a guide may cost this multiple of the work of the trajectories
_MIN_WORK = 3_000_000  # of a whole solve
_WORK_EXPONENT = 2.75  # work grows as `n` to this power, which is 3 where the CFL condition sets every step
_FINAL_LEVEL_DIVISOR = 0.8  # the final grid may take the remaining budget divided by this


class GridWorkBudget:
    """The work that the grids of one time segment may still take."""

    def __init__(self, work: float) -> None:
        self.remaining = work
        self._cell_count = 1
        self._final_cell_count = 1
        self._level_work = 0.0

    @property
    def max_steps(self) -> float:
        """The steps that the current grid may take, and still leave enough for the final one."""
        final_work_ratio = (self._final_cell_count / self._cell_count) ** _WORK_EXPONENT
        divisor = 1 + final_work_ratio if final_work_ratio > 1 else _FINAL_LEVEL_DIVISOR
        return self.remaining / divisor / self._cell_count**2

    def begin_level(self, cell_count: int, required_cell_count: int) -> None:
        """Start a grid, or raise `SolverError` if the one that the tolerance requires is not affordable."""
        self._final_cell_count = max(cell_count, required_cell_count)
        if self._level_work * (self._final_cell_count / self._cell_count) ** _WORK_EXPONENT >= self.remaining:
            raise SolverError(f"a grid of {self._final_cell_count} cells a side would exceed the work budget")
        self._cell_count = cell_count
        self._level_work = 0.0

    def record_steps(self, step_count: int) -> None:
        """Charge the budget for steps on the current grid."""
        work = step_count * self._cell_count**2
        self._level_work += work
        self.remaining -= work


def allocate_grid_work(
    problem: ScalarProblem, equation: KappaEquation, first_node: int, last_node: int, segment_count: int
) -> float:
    """Return the work that grid refinement may take on one of `segment_count` segments."""
    work = _estimate_trajectory_work(problem, equation, first_node, last_node)
    # A smaller tolerance needs finer time meshes for the trajectories too.
    work *= max(math.sqrt(DEFAULT_TOLERANCE / problem.settings.effective_tolerance), 1.0)
    converges_slowly = _can_hold_beta_at_bound(problem, equation, first_node, last_node)
    work_factor = 1.0 if converges_slowly else _GRID_WORK_FACTOR
    return max(work_factor * work, _MIN_WORK / segment_count)


def allocate_guide_work(
    problem: ScalarProblem, equation: KappaEquation, first_node: int, last_node: int, segment_count: int
) -> float:
    """Return the work between two nodes after which a guide is abandoned as too slow."""
    work = _GUIDE_WORK_FACTOR * _estimate_trajectory_work(problem, equation, first_node, last_node)
    return max(work, _MIN_WORK / math.sqrt(segment_count))


def _estimate_trajectory_work(
    problem: ScalarProblem, equation: KappaEquation, first_node: int, last_node: int
) -> float:
    """Estimate the work of optimising both bounds at each node after `first_node`, up to `last_node`."""
    node_count = max(last_node - first_node, 1)
    age = float(equation.ages[last_node] - equation.ages[first_node])
    window_step_count = min(_WINDOW_AGE * node_count / max(age, 1e-300), last_node)
    work = node_count * (_TRAJECTORY_WORK + _TRAJECTORY_WORK_PER_STEP * window_step_count)
    if problem.penalty.learning:
        work *= _LEARNING_FACTOR
    if problem.penalty.has_callable:
        work *= _CALLABLE_FACTOR
    return work


def _can_hold_beta_at_bound(
    problem: ScalarProblem, equation: KappaEquation, first_node: int, last_node: int
) -> bool:
    """Return whether β can stay at its lower bound for a memory time, which makes κ nearly discontinuous."""
    cost = problem.penalty.running_cost.quadratic
    if cost is None or math.isinf(cost.beta_weight) or last_node == first_node:
        return False
    discretized_model = equation.discretized_model
    offsets = discretized_model.beta[first_node:last_node] - cost.beta_bounds[0]
    durations = np.diff(discretized_model.time_nodes[first_node : last_node + 1])
    total_cost = cost.reduced_beta_weight * offsets**2 @ durations
    age = equation.ages[last_node] - equation.ages[first_node]
    return bool(total_cost / max(age, 1.0) < problem.cutoff)
