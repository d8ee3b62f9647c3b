"""The loops that enlarge a run until it is accurate enough.

From the outermost to the innermost, they increase the number of time steps, the substeps of a `Diffusion`,
the training paths, and the paths of the correction.
"""

from dataclasses import dataclass, replace

import numpy as np

from bsde.errors import ConvergenceError, InaccurateFitError, UnstableSchemeError
from bsde.events.rare_events import TailSampling
from bsde.forward.diffusion import SUBSTEP_COUNTS, Diffusion
from bsde.forward.paths import PathState
from bsde.forward.simulated import Simulated
from bsde.method import SchemeSettings
from bsde.planning.accuracy import AccuracyTarget, RunResult
from bsde.planning.budget import DEFAULT_WORK, MAX_STEP_COUNT, PATH_COUNT_MULTIPLE, WorkBudget
from bsde.planning.grids import GridBuilder, StepDensity
from bsde.planning.markov_run import DiffusionRun, MarkovRun
from bsde.planning.run import GridRun, RunSettings
from bsde.planning.simulated_run import SimulatedRun
from bsde.problem import Problem
from bsde.scheme.estimate import InitialValueEstimate
from bsde.scheme.sweep import SweepFit
from bsde.typing import Array

PILOT_STEP_COUNT = 16
MIN_PILOT_PATH_COUNT = 256
MAX_PILOT_PATH_COUNT = 2000
PILOT_WORK = DEFAULT_WORK / 16
MAX_PILOT_WORK = DEFAULT_WORK / 4  # an unstable pilot that costs more is not retried

DEFAULT_STEP_COUNT = 48
MAX_RETRY_STEP_COUNT = 128  # a run that fails on this many steps is not retried
STEP_SAFETY_FACTOR = 1.5  # multiplies the time error from which the next number of steps is estimated
SUBSTEP_REFINEMENT_FACTOR = 4

INITIAL_PATH_COUNT = 4000
MAX_PATH_GROWTH_FACTOR = 8  # in one stage, because a few paths can overstate the variance
MIN_DEFAULT_WORK = DEFAULT_WORK / 5  # spent even if Y₀ needs less, because more paths improve Z₀


@dataclass(frozen=True)
class RunPlanner:
    """Chooses the sizes that the caller left open, and runs the scheme with them.

    Attributes:
        problem: The problem, with its detected breakpoints and any substep length.
        scheme: The method, the regressor and θ.
        budget: The cost model and its limits.
        accuracy: The errors that are acceptable.
        path_count: The caller's number of paths, or None.
        rng: The source of the random numbers of all runs.
        grids: Builds time grids that resolve the problem's events.
        tails: How the tails of W are sampled.
        training_states: The paths of a `Simulated` process on the caller's grid, if they exist already.
    """

    problem: Problem
    scheme: SchemeSettings
    budget: WorkBudget
    accuracy: AccuracyTarget
    path_count: int | None
    rng: np.random.Generator
    grids: GridBuilder
    tails: TailSampling
    training_states: list[PathState] | None = None

    def run_on_grid(self, times: Array) -> RunResult:
        """Run on the fixed grid `times`."""
        step_count = len(times) - 1
        has_tolerance = self.accuracy.tolerance is not None
        path_count = self.path_count or self.budget.choose_path_count(step_count)
        if not self.scheme.method.correction:
            fit = self._start_run(times, path_count, training_path_count=path_count).fit
            return RunResult(fit, InitialValueEstimate.from_uncorrected_fit(fit, path_count))
        if has_tolerance and step_count == 1:
            raise ConvergenceError("one step gives no estimate of its bias: with a tolerance, use steps >= 2")
        result = self._refine_substeps(times, path_count, guide=None)
        if has_tolerance and self.accuracy.has_coarse_grid(result):
            raise self._build_time_error(result, "Use more steps")
        return result

    def run_on_adaptive_grid(self, grid_shape: str | None) -> RunResult:
        """Choose a grid from a pilot run, and refine it until the run is stable and accurate enough.

        Unless the caller gave a `grid_shape`, a Markov process gets more steps where the pilot's errors are.
        """
        is_adapted = grid_shape is None and self.problem.markov_process is not None
        grid_shape = grid_shape or ("graded" if is_adapted else "uniform")
        pilot = self._run_pilot(grid_shape)
        pair_errors = np.max(pilot.estimate.local_bias.T / self.accuracy.compute_error_target(pilot), axis=1)
        # Without adaptation the steps still follow the pilot's, which are dense at short events.
        order = float(pilot.estimate.order.min())
        density = StepDensity.from_errors(pilot.fit.times, is_adapted * pair_errors, order)
        planner = replace(self, budget=self.budget.with_finite_differences(pilot.fit))
        return planner._refine_steps(pilot, grid_shape, density)

    def _run_pilot(self, grid_shape: str) -> RunResult:
        """Return a small run with no regressor, on the first grid on which it is stable."""
        planner = replace(self, scheme=replace(self.scheme, regressor=None))
        step_count = self.budget.choose_step_count(PILOT_STEP_COUNT)
        affordable_path_count = PILOT_WORK / self.budget.estimate_work(step_count, 1)
        path_count = int(np.clip(affordable_path_count, MIN_PILOT_PATH_COUNT, MAX_PILOT_PATH_COUNT))
        while True:
            times = self.grids.build_times(grid_shape, step_count)
            try:
                run = planner._start_run(times, path_count, training_path_count=path_count)
                return _extend_run(run, path_count)
            except UnstableSchemeError:
                is_too_costly = self.budget.estimate_work(step_count, path_count) > MAX_PILOT_WORK
                if step_count >= MAX_RETRY_STEP_COUNT or is_too_costly:
                    raise
            step_count *= 2
            path_count = 3 * path_count // 2

    def _refine_steps(self, pilot: RunResult, grid_shape: str, density: StepDensity) -> RunResult:
        """Run on finer and finer grids, each guided by the latest result, until one is accurate enough."""
        step_count = self._choose_initial_step_count(pilot)
        max_refit_step_count = min(4 * step_count, MAX_RETRY_STEP_COUNT)
        result = pilot
        while True:
            # A coarser run's variance is only a rough forecast, and must not cause a very large fit.
            path_count = self.path_count or min(
                self._choose_path_count(result, step_count), 16 * self.budget.choose_path_count(step_count)
            )
            times = self.grids.build_times(grid_shape, step_count, density)
            try:
                result = self._refine_substeps(times, path_count, guide=result.fit)
            except UnstableSchemeError:
                if step_count >= MAX_RETRY_STEP_COUNT:
                    raise
                step_count *= 2
                continue
            except InaccurateFitError:  # a loose tolerance can give steps long enough to add to the remainder
                if self.accuracy.tolerance is None or step_count >= max_refit_step_count:
                    raise
                step_count *= 2
                continue
            if not self.accuracy.has_coarse_grid(result):
                return result
            step_count = self._choose_next_step_count(result)

    def _refine_substeps(self, times: Array, expected_path_count: int, guide: SweepFit | None) -> RunResult:
        """Run on one grid, and shorten the substeps of a `Diffusion` until their bias is acceptable."""
        result = self._refine_fit(times, expected_path_count, guide)
        forward = self.problem.forward
        min_substep = self.problem.horizon / (SUBSTEP_REFINEMENT_FACTOR * SUBSTEP_COUNTS[-1])
        while self.accuracy.has_coarse_substeps(result):
            assert isinstance(forward, Diffusion), "only a Diffusion has substeps"
            max_substep = min(forward.max_substep, np.diff(times).max()) / SUBSTEP_REFINEMENT_FACTOR
            if max_substep < min_substep:
                advice = "Use a larger tolerance, or simulate the process yourself with bsde.Simulated"
                raise self.accuracy.build_error(
                    "the forward process's bias", result.estimate.forward_bias, advice
                )
            forward = forward.with_max_substep(max_substep)
            problem = replace(self.problem, forward=forward)
            planner = replace(self, problem=problem, budget=replace(self.budget, problem=problem))
            result = planner._refine_fit(times, expected_path_count, guide)
        return result

    def _refine_fit(self, times: Array, expected_path_count: int, guide: SweepFit | None) -> RunResult:
        """Run on one grid, and fit once more on up to four times the paths if the fit is inaccurate."""
        step_count = len(times) - 1
        is_automatic = self.path_count is None
        training_path_count = self.budget.choose_training_path_count(
            step_count, expected_path_count, is_automatic=is_automatic
        )
        try:
            return self._refine_paths(self._start_run(times, expected_path_count, training_path_count, guide))
        except InaccurateFitError:
            # The training paths grow as the square root of this argument, so 16 gives 4 times as many.
            larger_count = self.budget.choose_training_path_count(
                step_count, 16 * expected_path_count, is_automatic=is_automatic
            )
            if not is_automatic or larger_count < 2 * training_path_count:
                raise
        return self._refine_paths(self._start_run(times, expected_path_count, larger_count, guide))

    def _refine_paths(self, run: GridRun) -> RunResult:
        """Add paths to the correction until they suffice, or until the substeps are found to be too long."""
        result = _extend_run(run, self.path_count or INITIAL_PATH_COUNT)
        while not self.accuracy.has_coarse_substeps(result):
            required_count = self.path_count or self._choose_path_count(result, result.step_count)
            if required_count <= result.estimate.path_count:
                # If the caller chose the paths and gave no tolerance, `stderr` just reports the outcome.
                if self.path_count is None or self.accuracy.tolerance is not None:
                    self.accuracy.require_accurate_fit(result)
                    self.accuracy.require_small_stderr(result)
                break
            self.budget.require_work_limit(result.step_count, required_count, ConvergenceError)
            self.accuracy.require_accurate_fit(result)
            result = _extend_run(
                run, min(required_count, MAX_PATH_GROWTH_FACTOR * result.estimate.path_count)
            )
        return result

    def _start_run(
        self, times: Array, expected_path_count: int, training_path_count: int, guide: SweepFit | None = None
    ) -> GridRun:
        """Check the limits on memory and work, and fit the scheme."""
        self.budget.require_memory(len(times) - 1, training_path_count)
        self.budget.require_work_limit(len(times) - 1, expected_path_count)
        driver_error = 0.0 if self.grids.events is None else self.grids.events.estimate_driver_error(times)
        settings = RunSettings(
            self.problem, self.scheme, times, training_path_count, self.rng, self.tails, driver_error
        )
        match self.problem.forward:
            case Simulated() as forward:
                return SimulatedRun(settings, forward, self.training_states)
            case Diffusion() as forward:
                return DiffusionRun(settings, forward, guide)
            case forward:
                return MarkovRun(settings, forward, guide)

    def _choose_initial_step_count(self, pilot: RunResult) -> int:
        time_error = self.accuracy.measure_time_error(pilot) + pilot.estimate.bias_stderr
        required_count = self.accuracy.estimate_step_count(pilot, time_error)
        stable_count = pilot.step_count
        if self.accuracy.tolerance is None:
            return max(self.budget.choose_step_count(max(required_count, DEFAULT_STEP_COUNT)), stable_count)
        # The pilot's bias is noisy, so only a full run can justify a very large number of steps.
        return int(np.clip(required_count, stable_count, 4 * stable_count))

    def _choose_next_step_count(self, result: RunResult) -> int:
        """Return the number of steps to try after a run whose grid was too coarse."""
        if self.accuracy.tolerance is None:
            step_count = 2 * result.step_count
        else:
            safety_factor = STEP_SAFETY_FACTOR ** min(result.estimate.order.min(), 1)
            time_error = safety_factor * self.accuracy.measure_time_error(result)
            step_count = self.accuracy.estimate_step_count(result, time_error)
        if step_count > MAX_STEP_COUNT:
            advice = f"That needs over {MAX_STEP_COUNT} steps: use a larger tolerance, or a shorter horizon"
            raise self._build_time_error(result, advice)
        return step_count

    def _choose_path_count(self, result: RunResult, step_count: int) -> int:
        """Return the number of paths for the correction on `step_count` steps, given an earlier `result`."""
        path_count = self.accuracy.estimate_path_count(result, step_count)
        if self.accuracy.tolerance is None:
            min_path_count = MIN_DEFAULT_WORK / self.budget.estimate_work(step_count, 1)
            path_count = np.clip(path_count, min_path_count, self.budget.choose_path_count(step_count))
        return max(PATH_COUNT_MULTIPLE * int(np.ceil(path_count / PATH_COUNT_MULTIPLE)), INITIAL_PATH_COUNT)

    def _build_time_error(self, result: RunResult, advice: str) -> ConvergenceError:
        time_error = self.accuracy.measure_time_error(result)
        return self.accuracy.build_error("the time step's bias", time_error, advice)


def _extend_run(run: GridRun, path_count: int) -> RunResult:
    """Extend the correction of `run` to `path_count` paths, and check that its linearisation is valid."""
    result = RunResult(run.fit, run.extend_paths(path_count))
    result.require_valid_linearization()
    return result
