"""The default solver: refine the grid where it converges quickly, and refine trajectories elsewhere.

Each time segment gives the grid a work budget, in proportion to what trajectory refinement would cost there.
If no grid meets the tolerance within that budget, a coarse guide is integrated instead, and each bound is
optimised from the local maxima that it shows. With a fixed grid, at first order, or with the quadratic
method, there is no trajectory refinement.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from hjb.errors import CutoffError, SolverError
from hjb.models.scalar import Model
from hjb.numerics.progress import show_progress
from hjb.solvers.equation_factory import create_equation, lower_default_cutoff
from hjb.solvers.hybrid.cutoff_margin import MarginRefiner, get_initial_margin
from hjb.solvers.hybrid.grid_refinement import GridRefiner, SegmentRefiner, SegmentSolution
from hjb.solvers.hybrid.guide import (
    GUIDE_CELL_COUNT,
    count_max_guide_steps,
    create_guide_equation,
    restart_guide,
)
from hjb.solvers.hybrid.history import GridlessSegment, GridSegment, HybridHistory, ProgressCallback
from hjb.solvers.hybrid.schema import GRID_SCHEMAS
from hjb.solvers.hybrid.work import GridWorkBudget, allocate_grid_work
from hjb.solvers.moving_grid.equation import GridEquation
from hjb.solvers.moving_grid.errors import MarginError
from hjb.solvers.moving_grid.initial_condition import allows_zero_variance
from hjb.solvers.moving_grid.protocol import Checkpoint
from hjb.solvers.problem import ScalarProblem
from hjb.solvers.protocol import SCALAR_CAPABILITIES, Capability, Solver
from hjb.solvers.solution import SolverOutput, Statistic, compute_statistics
from hjb.solvers.trajectory.family import ERROR_FRACTION
from hjb.solvers.trajectory.solver import TrajectorySource, create_trajectory_family
from hjb.typing import Array

_MIN_SEGMENT_AGE = 6.0  # memory times
_MAX_SEGMENT_COUNT = 500
_MAX_GUIDE_MARGIN = 16.0
# Multiplies the budget after a segment that stayed within its own, so that one expensive segment does not
# force a switch to the guide.
_OVERRUN_FACTOR = 4.0
# The work of the two coarsest grids of error control on two segments, divided by the guide's on one.
_RETRY_WORK_FACTOR = 16.0


def solve_on_grids(
    problem: ScalarProblem, times: Array, statistics: Sequence[Statistic], progress: bool
) -> SolverOutput:
    """Compute κ at `times`, and record `statistics` on the way."""
    # A problem that continues from a grid lacks the earlier data that trajectories need.
    can_refine = problem.settings.refines_trajectories and problem.initial_grid is None
    source = TrajectorySource(problem, times) if can_refine else None
    output, _ = solve_segments(problem, times, source, statistics, progress)
    return output


def solve_segments(
    problem: ScalarProblem,
    times: Array,
    source: TrajectorySource | None,
    statistics: Sequence[Statistic] = (),
    progress: bool = False,
) -> tuple[SolverOutput, SegmentSolution]:
    """Solve each time segment in turn, and return the output and the last segment's solution.

    `source` supplies the trajectories at `times`. Without it, grid refinement has no work limit.
    """
    equation = create_equation(problem, times)
    discretized_model = equation.discretized_model
    nodes = np.searchsorted(discretized_model.time_nodes, times)
    mean = discretized_model.mean[nodes] + problem.model.level
    history = HybridHistory(mean, discretized_model.variance[nodes], source)
    values = np.empty((len(statistics), len(times)))
    segments = (
        _split_into_segments(equation.ages[nodes]) if problem.settings.has_error_control else [slice(None)]
    )
    errors = []
    solution = None
    with show_progress(progress, "solving for κ", int(nodes[-1])) as report:
        refiner: SegmentRefiner
        if problem.penalty.learning:
            refiner = MarginRefiner(problem, discretized_model, statistics, report)
        else:
            refiner = GridRefiner(problem, equation, statistics, report)
        selector = None
        if source is not None:
            grid_equation = cast(GridEquation, equation)  # the quadratic method has no trajectories
            selector = _MethodSelector(problem, grid_equation, refiner, report, len(segments), source)

        for segment_index, rows in enumerate(segments):
            if selector is not None:
                solution = selector.solve_segment(solution, nodes[rows], values[:, rows])
            else:
                solution = refiner.solve_segment(
                    solution, nodes[rows], values[:, rows], GridWorkBudget(math.inf)
                )
            history.append(solution.grid or GridlessSegment(len(nodes[rows])), solution.is_guide)
            errors.append(solution.error)
            if solution.is_guide and statistics:
                for block, family in history.iterate_segment(segment_index):
                    values[:, block] = compute_statistics(problem, times[block], family, statistics)
                    report(int(nodes[block][-1]))
    assert solution is not None
    return SolverOutput(history, max(errors), statistics, values), solution


def _split_into_segments(ages: Array) -> list[slice]:
    """Split the output times, given their ages in memory times. Only the last segment may be short."""
    min_length = max(_MIN_SEGMENT_AGE, ages[-1] / _MAX_SEGMENT_COUNT)
    segments = []
    start = 0
    start_age = 0.0
    while start < len(ages):
        stop = min(int(np.searchsorted(ages, start_age + min_length)) + 1, len(ages))
        segments.append(slice(start, stop))
        start = stop
        start_age = ages[stop - 1]
    return segments


@dataclass
class _Backoff:
    """Exponential backoff: each consecutive failure about doubles the number of attempts to skip."""

    skip_count: int = 0
    next_skip_count: int = 0

    def request_attempt(self) -> bool:
        """Count one opportunity, and return whether to use it."""
        self.skip_count -= 1
        return self.skip_count < 0

    def record_outcome(self, *, succeeded: bool) -> None:
        self.skip_count = 0 if succeeded else self.next_skip_count
        self.next_skip_count = 0 if succeeded else 2 * self.next_skip_count + 1


class _MethodSelector:
    """Solves consecutive segments, each on a converged grid if that is affordable, and else on a guide."""

    def __init__(
        self,
        problem: ScalarProblem,
        equation: GridEquation,
        refiner: SegmentRefiner,
        report: ProgressCallback,
        segment_count: int,
        source: TrajectorySource,
    ) -> None:
        self._problem = problem
        self._equation = equation
        self._guide_equation = equation
        self._refiner = refiner
        self._report = report
        self._segment_count = segment_count
        self._trajectory_error = ERROR_FRACTION * source.problem.settings.effective_tolerance
        self._last_node = 0  # of the previous segment
        self._may_overrun = False
        self._guide_work_per_node = 0.0
        self._grid_backoff = _Backoff()
        self._guide_backoff = _Backoff()
        # A grid can converge only from a correct κ: not from a restarted guide, nor from a truncated prior.
        is_prior_truncated = callable(equation.initial) and allows_zero_variance(equation.initial)
        self._is_start_exact = not is_prior_truncated

    def solve_segment(self, previous: SegmentSolution | None, nodes: Array, out: Array) -> SegmentSolution:
        """Solve the segment that follows `previous`. Only a converged grid writes its statistics to `out`."""
        first_node = self._last_node
        self._last_node = int(nodes[-1])
        solution = self._try_grid_refinement(previous, first_node, nodes, out)
        if solution is not None:
            return solution
        guide = self._try_guide(previous, first_node, nodes)
        if guide is not None:
            guide_work = guide.step_count * GUIDE_CELL_COUNT**2
            self._guide_work_per_node = guide_work / max(self._last_node - first_node, 1)
        max_band_width = previous.max_band_width if previous else 0.0
        return SegmentSolution(guide, self._trajectory_error, {}, max_band_width, is_guide=True)

    def _try_grid_refinement(
        self, previous: SegmentSolution | None, first_node: int, nodes: Array, out: Array
    ) -> SegmentSolution | None:
        """Return the solution on a converged grid, or None if there is none within the work budget."""
        last_node = int(nodes[-1])
        allocation = allocate_grid_work(
            self._problem, self._equation, first_node, last_node, self._segment_count
        )
        max_work = allocation * (_OVERRUN_FACTOR if self._may_overrun else 1.0)
        self._may_overrun = False
        is_affordable = max_work > _RETRY_WORK_FACTOR * self._guide_work_per_node * (last_node - first_node)
        if not (self._is_start_exact and is_affordable and self._grid_backoff.request_attempt()):
            return None
        budget = GridWorkBudget(max_work)
        try:
            solution = self._refiner.solve_segment(previous, nodes, out, budget)
        except CutoffError:
            raise
        except SolverError:
            self._grid_backoff.record_outcome(succeeded=False)
            return None
        self._grid_backoff.record_outcome(succeeded=True)
        self._guide_work_per_node = 0.0
        self._may_overrun = max_work - budget.remaining <= allocation
        return solution

    def _try_guide(
        self, previous: SegmentSolution | None, first_node: int, nodes: Array
    ) -> GridSegment | None:
        """Return a guide that continues the previous grid, or else a restarted one, or else None."""
        if not self._guide_backoff.request_attempt():
            return None
        can_continue = previous is None or previous.grid is not None
        guide = None
        if can_continue:
            start = previous.grid.end if previous and previous.grid else None
            guide = self._integrate_guide(start, first_node, nodes)
        self._is_start_exact = guide is not None
        if guide is None:
            # Restart late enough to pass whatever made the guide fail, if the output times allow that.
            ages = self._equation.ages
            restart_node = max(int(ages.searchsorted(ages[nodes[0]] - _MIN_SEGMENT_AGE)) - 1, first_node)
            if restart_node > first_node or not can_continue:
                guide = self._integrate_guide(
                    restart_guide(self._equation, restart_node), restart_node, nodes
                )
        self._guide_backoff.record_outcome(succeeded=guide is not None)
        return guide

    def _integrate_guide(self, start: Checkpoint | None, first_node: int, nodes: Array) -> GridSegment | None:
        """Integrate a guide from `start`, or from the prior. Return None if it fails or is too slow."""
        problem = self._problem
        max_steps = count_max_guide_steps(
            problem, self._equation, first_node, int(nodes[-1]), self._segment_count
        )
        margin = get_initial_margin(problem)
        if start is not None:
            margin = max(margin, start.cost_scale - problem.cutoff)
        while True:
            equation = create_guide_equation(problem, self._guide_equation, margin)
            self._guide_equation = equation
            try:
                if start is None:
                    origin = equation.create_initial_checkpoint(GUIDE_CELL_COUNT)
                else:
                    origin = equation.regrid_checkpoint(start, GUIDE_CELL_COUNT)
                guide = GridSegment(equation, origin, nodes, max_steps)
                for _ in guide.iterate_blocks(self._report):  # the iteration integrates each block
                    pass
            except MarginError:
                margin *= 2
                if margin > _MAX_GUIDE_MARGIN:
                    return None
            except SolverError:
                return None
            else:
                return guide


_EQUATION_CAPABILITIES = (
    SCALAR_CAPABILITIES | Capability.CALLABLE_RUNNING_COST | Capability.ONLINE | Capability.RECURSIVE
)
HYBRID_SOLVER = Solver(
    name="an hjb.Model",
    model_type=Model,
    capabilities=(
        _EQUATION_CAPABILITIES
        | Capability.LEARNING
        | Capability.UNCERTAIN_C
        | Capability.FIXED_GRID
        | Capability.SCHEME_CHOICE
        | Capability.FIRST_ORDER
    ),
    solve=solve_on_grids,
    prepare=lower_default_cutoff,
    restore_family=create_trajectory_family,
    schemas=GRID_SCHEMAS,
)
# The quadratic approximation presents itself as a small fixed grid, so it shares this solver's loop.
QUADRATIC_SOLVER = Solver(
    name=Capability.QUADRATIC_METHOD.description,
    model_type=Model,
    selected_by=Capability.QUADRATIC_METHOD,
    capabilities=_EQUATION_CAPABILITIES | Capability.QUADRATIC_METHOD,
    solve=solve_on_grids,
    prepare=lower_default_cutoff,
)
