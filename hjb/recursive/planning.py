"""The choice of the numbers of cells, steps and paths for a price, from a few trial paths."""

import math
from typing import NamedTuple

import numpy as np

from hjb.errors import CutoffError
from hjb.numerics.refinement import Difference, SequenceController, refine_until_converged
from hjb.pde.status import SublevelSetLostError
from hjb.recursive.path_simulation import PathBatch, PathSimulator
from hjb.recursive.payoff import Side
from hjb.recursive.request import PriceRequest
from hjb.recursive.simulation_cache import SimulationCache
from hjb.recursive.time_grid import MIN_STEP_COUNT, TimeGridBuilder
from hjb.solvers.equation_factory import get_fixed_cell_count
from hjb.solvers.problem import ScalarProblem
from hjb.typing import Array

MAX_STEP_COUNT = 2000
MAX_PATH_STEP_COUNT = 20_000_000  # steps times paths

# The default number of paths is inversely proportional to the cost of a path, within these limits.
_MIN_DEFAULT_PATH_COUNT = 3000
_MAX_DEFAULT_PATH_COUNT = 8000
_QUADRATIC_PATH_COUNT = 1500  # the quadratic method's time goes into the regressions, not into κ

_TRIAL_PATH_COUNT = 12
_CELL_COUNTS = (24, 32, 48, 64, 96, 128)
_GRID_TOLERANCE = 2e-3  # on the mean relative error of the extents, to which the driver is proportional
_GRID_CONVERGENCE_RATE = 2

_MAX_WEIGHT_ERROR = 1.5  # as `Surrogate.estimate_weight_error` measures it
_MAX_STEP_FACTOR = 4  # the largest factor by which that error may increase the number of steps


class _TrialPaths(NamedTuple):
    """A simulator, and the extents (step, path, 2, radius) along its trial paths."""

    simulator: PathSimulator
    extents: Array


def plan_simulation(request: PriceRequest, problem: ScalarProblem, side: Side) -> SimulationCache:
    """Return a simulation of `problem` with enough cells and steps. Those in `request` are used as given.

    Raises:
        CutoffError: If a default cutoff truncates the payoff's expectation on a trial path.
        SolverError: If no grid resolves κ on the trial paths.
        ValueError: If the numbers of steps and paths exceed the limits.
    """
    step_count = request.steps or TimeGridBuilder(problem).default_step_count
    cell_count, trial = _choose_cell_count(request, problem, side, step_count)
    if request.steps:
        return create_simulation(request, problem, step_count, cell_count)
    step_count = max(step_count, _count_drift_steps(trial))
    return _limit_weight_error(request, create_simulation(request, problem, step_count, cell_count))


def create_simulation(
    request: PriceRequest, problem: ScalarProblem, step_count: int, cell_count: int
) -> SimulationCache:
    """Return a simulation of this size, or raise `ValueError` if it exceeds the limits."""
    path_count = choose_path_count(request, step_count, cell_count)
    if step_count > MAX_STEP_COUNT or step_count * path_count > MAX_PATH_STEP_COUNT:
        raise ValueError(
            f"the price needs {step_count:,} steps on {path_count:,} paths, and the limits are "
            f"{MAX_STEP_COUNT:,} steps and {MAX_PATH_STEP_COUNT:,} over all paths: shorten the horizon, or "
            "lower k or paths"
        )
    simulator = PathSimulator.from_step_count(problem, request.payoff, step_count, cell_count)
    return SimulationCache(simulator, request.seed)


def choose_path_count(request: PriceRequest, step_count: int, cell_count: int) -> int:
    """Return the requested number of paths, or else the default for a simulation of this size."""
    if request.paths:
        return request.paths
    if request.problem.settings.method == "quadratic":
        return _QUADRATIC_PATH_COUNT
    relative_cost = step_count / MIN_STEP_COUNT * max(cell_count / _CELL_COUNTS[0], 1) ** 2
    return int(max(_MIN_DEFAULT_PATH_COUNT, round(_MAX_DEFAULT_PATH_COUNT / relative_cost, -2)))


def reject_default_cutoff(problem: ScalarProblem) -> None:
    """Raise `CutoffError` for a truncated supremum, unless the user set the cutoff. The solver widens it."""
    if problem.penalty.cutoff is None:
        raise CutoffError("a supremum on the simulated paths reaches the default cutoff")


def _choose_cell_count(
    request: PriceRequest, problem: ScalarProblem, side: Side, step_count: int
) -> tuple[int, _TrialPaths]:
    """Return the smallest cell count that meets the tolerance, and the trial paths of the finest grid."""

    def simulate_trial_paths(cell_count: int) -> _TrialPaths:
        simulator = create_simulation(request, problem, step_count, cell_count).simulator
        rng = np.random.default_rng(0)
        deviations = np.sqrt(np.diff(simulator.times))
        innovations = rng.standard_normal((step_count, _TRIAL_PATH_COUNT)) * deviations[:, None]
        summary = PathBatch(simulator, _TRIAL_PATH_COUNT, rng).advance(innovations)
        if summary.is_truncated[..., side].any():
            reject_default_cutoff(problem)
        return _TrialPaths(simulator, summary.extents)

    fixed_cell_count = get_fixed_cell_count(problem.settings)
    if fixed_cell_count:
        return fixed_cell_count, simulate_trial_paths(fixed_cell_count)
    failure_message = (
        f"κ on the simulated paths is not resolved by {_CELL_COUNTS[-1]} × {_CELL_COUNTS[-1]} cells: raise "
        "the penalty's weights, lower k or the cutoff, or accept a coarser answer by fixing grid"
    )
    controller = SequenceController(_CELL_COUNTS, _GRID_TOLERANCE, failure_message, _GRID_CONVERGENCE_RATE)
    result = refine_until_converged(
        simulate_trial_paths, _compare_extents, controller, skip_on=SublevelSetLostError
    )
    # κ is solved on this grid for every path, so the coarser one is used if it also meets the tolerance.
    coarse_error = result.estimate.error + result.estimate.difference
    cell_count = result.coarse_resolution if coarse_error <= _GRID_TOLERANCE else result.fine_resolution
    return cell_count, result.fine


def _compare_extents(coarse: _TrialPaths, fine: _TrialPaths) -> Difference:
    """Return the mean over the radii of the relative mean absolute difference in the extents."""
    other_axes = (0, 1, 2)
    differences = np.abs(fine.extents - coarse.extents).mean(axis=other_axes)
    return Difference((differences / fine.extents.mean(axis=other_axes)).mean())


def _count_drift_steps(trial: _TrialPaths) -> int:
    """Return an even number of steps of at least 4 ∫ θ² dt, where θ is a typical worst-case drift.

    A step must be short compared with 1 / θ², the time in which the drift outweighs the noise.
    """
    simulator = trial.simulator
    middle_radius = len(simulator.driver.radii) // 2
    drifts = simulator.gains[1:, None] * trial.extents[..., middle_radius].mean(axis=1)
    squared_drift_integral = np.mean(drifts**2, axis=1) @ np.diff(simulator.times)
    return 2 * math.ceil(2 * squared_drift_integral)


def _limit_weight_error(request: PriceRequest, simulation: SimulationCache) -> SimulationCache:
    """Add steps until the scheme's weights are close to the density of the sampled worst case."""
    simulator = simulation.simulator
    factor = min(simulation.get_surrogate().estimate_weight_error() / _MAX_WEIGHT_ERROR, _MAX_STEP_FACTOR)
    path_count = choose_path_count(request, simulator.step_count, simulator.cell_count)
    max_step_count = min(MAX_STEP_COUNT, MAX_PATH_STEP_COUNT // path_count)
    step_count = 2 * int(min(factor * simulator.step_count, max_step_count) / 2)
    if step_count <= simulator.step_count:
        return simulation
    return create_simulation(request, simulator.problem, step_count, simulator.cell_count)
