"""Update κ as observations arrive, at a cost for each that does not grow with their number.

The last two grids of a batch solve are integrated further, and their difference keeps the error estimate up
to date. When that estimate exceeds the tolerance, and every few memory times, the recent past is solved again
under full error control. Once such a solve turns to trajectory refinement, only its guide is integrated
further.
"""

import math
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from hjb.errors import SolverError
from hjb.expectations.family import Family
from hjb.filtering.riccati import count_memory_times
from hjb.models.priors import SamplePrior
from hjb.solvers.equation_factory import create_equation, create_equation_on, discretize_problem
from hjb.solvers.hybrid.cutoff_margin import get_initial_margin, is_margin_sufficient
from hjb.solvers.hybrid.error_estimation import estimate_grid_difference, summarize_grids
from hjb.solvers.hybrid.grid_refinement import WARMUP_AGE, SegmentSolution
from hjb.solvers.hybrid.guide import count_max_guide_steps, create_guide_equation, restart_guide
from hjb.solvers.hybrid.solver import solve_segments
from hjb.solvers.moving_grid.family import GridFamily
from hjb.solvers.moving_grid.protocol import Checkpoint, KappaEquation
from hjb.solvers.moving_grid.restart import transfer_checkpoint
from hjb.solvers.moving_grid.value_grids import ValueGrids
from hjb.solvers.problem import MIN_TOLERANCE, ScalarProblem
from hjb.solvers.trajectory.family import ERROR_FRACTION
from hjb.solvers.trajectory.solver import TrajectorySource

_MIN_TRAJECTORY_AGE = 200.0  # the memory times of past data that trajectory refinement keeps, at least
_TOLERANCE_FRACTION = 0.6  # for a new solve, so that the next observation seldom needs a finer grid


class FilterSnapshot(NamedTuple):
    """κ after the observation at index `row`, which is `age` memory times from the start."""

    row: int
    age: float
    error: float
    family: Family


class _TrajectoryOrigin(NamedTuple):
    """The reference filter after the observation at index `row`, at which a problem can start."""

    row: int
    age: float
    mean: float
    variance: float


class IncrementalSolution(NamedTuple):
    """The immutable state of an online filter.

    Attributes:
        latest: κ after the last observation.
        checkpoints: The integrations to continue. The first gives the answer. Under error control a coarser
            grid follows, and with learning a wider margin. A guide is alone, or absent if it has failed.
        batch_solution: The batch solve from which the checkpoints come.
        restart: Where the last batch solve started. None is the prior.
        next_restart: Where batch solves will start, once it is `WARMUP_AGE` old. None is the prior.
        trajectory_origins: Up to two origins, `_MIN_TRAJECTORY_AGE` apart. The older of two is in use.
    """

    latest: FilterSnapshot
    checkpoints: list[Checkpoint]
    batch_solution: SegmentSolution
    restart: FilterSnapshot | None
    next_restart: FilterSnapshot | None
    trajectory_origins: tuple[_TrajectoryOrigin, ...]

    def is_next_restart_older_than(self, age: float) -> bool:
        """Return whether `next_restart` is more than `age` memory times before `latest`."""
        return self.latest.age > (self.next_restart.age if self.next_restart else 0) + age


def update_solution(problem: ScalarProblem, previous: IncrementalSolution | None) -> IncrementalSolution:
    """Return the solution after the last observation of `problem`, whose data extend those of `previous`."""
    solution = None
    if previous is not None and previous.batch_solution.is_guide:
        solution = _advance_guide(problem, previous)
    elif previous is not None:
        solution = _advance_grids(problem, previous)
    if solution is None:
        solution = _solve_recent_past(problem, previous)
    return _update_trajectory_origins(solution)


def _advance_grids(problem: ScalarProblem, previous: IncrementalSolution) -> IncrementalSolution | None:
    """Continue on the same grids. Return None if a batch solve is due, or the grids no longer suffice."""
    settings = problem.settings
    if settings.has_error_control and previous.is_next_restart_older_than(2 * WARMUP_AGE):
        return None
    recent = _continue_problem(problem, previous.latest)
    equation = create_equation(recent, recent.data.t[-1:])
    age = previous.latest.age + float(equation.ages[-1])
    max_steps = math.inf
    if settings.refines_trajectories:
        max_steps = count_max_guide_steps(recent, equation, 0, _get_last_node(equation))
    all_grids = []
    checkpoints = []
    for checkpoint in previous.checkpoints:
        if checkpoint.cost_scale != equation.cost_scale:
            margin = checkpoint.cost_scale - recent.cutoff
            equation = create_equation_on(recent, equation.discretized_model, margin)
        try:
            grids, end = _advance_to_end(equation, transfer_checkpoint(equation, checkpoint), max_steps)
        except SolverError:
            return None
        all_grids.append(grids)
        checkpoints.append(end)
    error = (
        _verify_grids(problem, previous.batch_solution, all_grids) if settings.has_error_control else math.nan
    )
    if error is None:
        return None
    latest = FilterSnapshot(len(problem.data.t) - 1, age, error, GridFamily(all_grids[0]))
    return previous._replace(latest=latest, checkpoints=checkpoints)


def _verify_grids(
    problem: ScalarProblem, batch_solution: SegmentSolution, all_grids: list[ValueGrids]
) -> float | None:
    """Repeat the batch solve's acceptance tests. Return the estimated error, or None if a test fails."""
    assert batch_solution.estimate is not None
    tolerance = problem.settings.effective_tolerance
    max_band_width = batch_solution.max_band_width
    fine, coarse, *wider = (summarize_grids(grids, problem.aversion) for grids in all_grids)
    difference = estimate_grid_difference(coarse, fine, problem.aversion, max_band_width)
    estimate = batch_solution.estimate._replace(difference=difference)
    if not estimate.is_within(tolerance):
        return None
    if wider and not is_margin_sufficient(problem, fine, wider[0], tolerance, max_band_width):
        return None
    return estimate.error


def _advance_guide(problem: ScalarProblem, previous: IncrementalSolution) -> IncrementalSolution:
    """Continue the guide alone. If it fails, it is restarted at the next update."""
    recent = _slice_problem(problem, _get_origin(previous.latest))
    equation = create_equation(recent, recent.data.t[-1:])
    max_steps = count_max_guide_steps(recent, equation, 0, _get_last_node(equation))
    if previous.checkpoints:
        (checkpoint,) = previous.checkpoints
        equation = create_guide_equation(recent, equation, checkpoint.cost_scale - recent.cutoff)
        start = transfer_checkpoint(equation, checkpoint)
    else:
        equation = create_guide_equation(recent, equation, get_initial_margin(recent))
        start = restart_guide(equation, 0)
    try:
        grids, end = _advance_to_end(equation, start, max_steps)
    except SolverError:
        guide = None
        checkpoints = []
    else:
        guide = GridFamily(grids)
        checkpoints = [end]
    latest = FilterSnapshot(
        row=len(problem.data.t) - 1,
        age=previous.latest.age + float(equation.ages[-1]),
        error=ERROR_FRACTION * problem.settings.effective_tolerance,
        family=_create_trajectory_source(problem, previous).create_family(np.zeros(1, int), guide),
    )
    return previous._replace(latest=latest, checkpoints=checkpoints)


def _solve_recent_past(problem: ScalarProblem, previous: IncrementalSolution | None) -> IncrementalSolution:
    """Run a batch solve from a snapshot that is old enough for its error to have decayed."""
    restart = previous.restart if previous else None
    next_restart = previous.next_restart if previous else None
    if previous and previous.is_next_restart_older_than(WARMUP_AGE):
        restart = next_restart
        next_restart = previous.latest
    recent = _continue_problem(problem, restart) if restart else problem
    times = problem.data.t[-1:]
    settings = problem.settings
    source = _create_trajectory_source(problem, previous) if settings.refines_trajectories else None
    if settings.has_error_control:
        tighter_tolerance = max(_TOLERANCE_FRACTION * settings.effective_tolerance, MIN_TOLERANCE)
        tighter = replace(recent, settings=replace(settings, tolerance=tighter_tolerance))
        try:
            output, solution = solve_segments(tighter, times, source)
        except SolverError:
            output, solution = solve_segments(recent, times, source)
    else:
        output, solution = solve_segments(recent, times, source)

    age = (restart.age if restart else 0) + float(count_memory_times(discretize_problem(recent, times))[-1])
    latest = FilterSnapshot(len(problem.data.t) - 1, age, solution.error, output.history.get_family(0))
    origins = previous.trajectory_origins if previous else ()
    return IncrementalSolution(latest, _list_checkpoints(solution), solution, restart, next_restart, origins)


def _list_checkpoints(solution: SegmentSolution) -> list[Checkpoint]:
    """Return the ends of a batch solve's grids, in the order of `IncrementalSolution.checkpoints`."""
    if solution.is_guide:
        return [solution.grid.end] if solution.grid else []
    finest_cell_counts = sorted(solution.ends, reverse=True)[:2]
    checkpoints = [solution.ends[cell_count] for cell_count in finest_cell_counts]
    if solution.verification and solution.verification.grid:
        checkpoints.append(solution.verification.grid.end)
    return checkpoints


def _get_last_node(equation: KappaEquation) -> int:
    return len(equation.discretized_model.time_nodes) - 1


def _advance_to_end(
    equation: KappaEquation, start: Checkpoint, max_steps: float
) -> tuple[ValueGrids, Checkpoint]:
    """Integrate to the equation's last node, in at most `max_steps` further steps."""
    last_node = _get_last_node(equation)
    return equation.advance(start, np.array([last_node]), last_node, None, start.state.step_count + max_steps)


def _get_origin(snapshot: FilterSnapshot) -> _TrajectoryOrigin:
    family = snapshot.family
    return _TrajectoryOrigin(snapshot.row, snapshot.age, float(family.mean[0]), float(family.variance[0]))


def _update_trajectory_origins(solution: IncrementalSolution) -> IncrementalSolution:
    """Add the latest snapshot as an origin, if the newest one is old enough."""
    origins = solution.trajectory_origins
    newest_age = origins[-1].age if origins else 0.0
    if solution.latest.age < newest_age + _MIN_TRAJECTORY_AGE:
        return solution
    return solution._replace(trajectory_origins=(*origins[-1:], _get_origin(solution.latest)))


def _create_trajectory_source(
    problem: ScalarProblem, previous: IncrementalSolution | None
) -> TrajectorySource:
    """Return the source of trajectories to the last observation. They start long before it."""
    if previous and len(previous.trajectory_origins) > 1:
        problem = _slice_problem(problem, previous.trajectory_origins[0])
    return TrajectorySource(problem, problem.data.t[-1:])


def _slice_problem(problem: ScalarProblem, origin: _TrajectoryOrigin) -> ScalarProblem:
    """Return the problem that starts at `origin`, with the filter's state there known exactly."""
    return replace(
        problem,
        model=replace(problem.model, mean=origin.mean, variance=origin.variance),
        penalty=replace(problem.penalty, initial=SamplePrior(math.inf)),
        data=problem.data.slice_from(origin.row),
    )


def _continue_problem(problem: ScalarProblem, snapshot: FilterSnapshot) -> ScalarProblem:
    """Return the problem that starts from a snapshot's κ."""
    grid_family = cast(GridFamily, snapshot.family)  # after a guide, no problem is continued
    return replace(_slice_problem(problem, _get_origin(snapshot)), initial_grid=grid_family.grids)
