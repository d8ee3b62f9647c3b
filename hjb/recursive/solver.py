"""The retry policy of a price. Each kind of failure enlarges one parameter that the caller left open.

a supremum reaches the default cutoff           widen the cutoff, and plan again
a path's sublevel set is lost from its grid     double the cells
the BSDE diverges, or its bias is too large     double the steps
the standard error is too large                 triple the paths
"""

import math
from dataclasses import replace

import bsde
from hjb.errors import SolverError
from hjb.pde.status import SublevelSetLostError
from hjb.recursive.initial_grid import InitialCondition
from hjb.recursive.payoff import Side
from hjb.recursive.planning import (
    MAX_PATH_STEP_COUNT,
    choose_path_count,
    create_simulation,
    plan_simulation,
    reject_default_cutoff,
)
from hjb.recursive.request import ExecutionOptions, PriceRequest
from hjb.recursive.simulation_cache import SimulationCache
from hjb.recursive.training import TrainingResult, fit_bsde
from hjb.solvers.cutoff import retry_with_wider_cutoff

_MAX_RETRY_COUNT = 2  # with more cells or steps, at one cutoff
_PATH_GROWTH = 3
_MAX_GROWN_PATH_COUNT = 24_000
_MAX_TRUNCATION_PROBABILITY = 2e-3  # not zero, because the fitted Z is noisy far out in the tails

# Errors are relative to `TrainingResult.compute_scale`.
_TARGET_ERROR = 0.01  # above this, steps or paths are added; the scale is under the reference model
_MAX_ERROR = 0.02  # above this, the solve fails; the scale is the larger of that and the worst case's
_MAX_ERROR_PATH_COUNT = 1000  # with fewer paths than this, `_MAX_ERROR` grows as 1 / √paths
_ROUNDING_ERROR = 1e-9  # relative to the value


class PriceSolver:
    """Solves one request for either side. The second side reuses the simulation of the first.

    Attributes:
        request: What to solve.
        options: Where the work runs.
        initial_condition: κ at the start, for the cutoff that was last used.
    """

    def __init__(self, request: PriceRequest, options: ExecutionOptions) -> None:
        self.request = request
        self.options = options
        self.initial_condition = InitialCondition(request)
        self._simulation: SimulationCache | None = None

    def solve(self, side: Side) -> TrainingResult:
        """Return a fit whose errors are acceptable, or raise `SolverError`."""
        problem = self.request.problem
        if self._simulation is not None:
            problem = replace(problem, cutoff=self._simulation.simulator.problem.cutoff)
        return retry_with_wider_cutoff(problem, lambda widened: self._solve_at_cutoff(widened.cutoff, side))

    def release_executor(self) -> None:
        """Run later work on local threads. The caller may shut the executor down once it has a price."""
        self.options = replace(self.options, executor=None)

    def _solve_at_cutoff(self, cutoff: float, side: Side) -> TrainingResult:
        """Solve at one cutoff, and retry with more cells or more steps."""
        request = self.request
        simulation = self._simulation
        if simulation is None or simulation.simulator.problem.cutoff != cutoff:
            simulation = plan_simulation(request, self.initial_condition.build_problem(cutoff), side)
        retry_count = 0
        while True:
            self._simulation = simulation
            step_count = simulation.simulator.step_count
            cell_count = simulation.simulator.cell_count
            path_count = choose_path_count(request, step_count, cell_count)
            is_last_attempt = retry_count == _MAX_RETRY_COUNT
            try:
                return self._solve_on_simulation(simulation, side, path_count)
            except SublevelSetLostError:
                if request.problem.settings.grid or is_last_attempt:
                    raise
                cell_count *= 2
            except bsde.ConvergenceError as error:
                if request.steps or is_last_attempt:
                    raise SolverError(
                        f"the BSDE does not converge on {step_count} steps and {path_count} paths ({error}). "
                        "Raise steps and paths, or lower k, cutoff, time_scale or horizon"
                    ) from error
                step_count *= 2
            simulation = create_simulation(request, simulation.simulator.problem, step_count, cell_count)
            retry_count += 1

    def _solve_on_simulation(
        self, simulation: SimulationCache, side: Side, path_count: int
    ) -> TrainingResult:
        """Solve with fixed cells and steps, and retry with more paths while the standard error is large."""
        simulator = simulation.simulator
        max_path_count = self.request.paths or min(
            _MAX_GROWN_PATH_COUNT, MAX_PATH_STEP_COUNT / len(simulator.times)
        )
        while True:
            result = self._fit_side(simulation, side, path_count)
            if result.estimate_truncation_probability() > _MAX_TRUNCATION_PROBABILITY:
                reject_default_cutoff(self.request.problem)
            stderr = result.fit.solution.stderr
            target_error, max_stderr = _compute_error_limits(result)
            if not self.request.steps:
                bias = result.compute_bias()
                if abs(bias) > target_error + stderr:
                    raise bsde.ConvergenceError(f"the time step's bias is {bias:.2g}")
            # More paths also improve the fit, so the error can fall as fast as 1 / paths.
            is_reducible = stderr * path_count / max_path_count <= max_stderr
            can_add_paths = _PATH_GROWTH * path_count <= max_path_count
            if not (stderr > target_error and is_reducible and can_add_paths):
                _check_stderr(stderr, max_stderr, path_count, simulator.step_count)
                return result
            path_count *= _PATH_GROWTH

    def _fit_side(self, simulation: SimulationCache, side: Side, path_count: int) -> TrainingResult:
        return fit_bsde(
            simulation.simulator,
            simulation.get_surrogate(),
            side,
            # The fit outlives this call, so it must not hold the options, and with them the executor.
            lambda innovations: simulation.summarize_paths(innovations, self.options),
            path_count=path_count,
            seed=self.request.seed,
            device=self.options.device,
        )


def _compute_error_limits(result: TrainingResult) -> tuple[float, float]:
    """Return `_TARGET_ERROR` and `_MAX_ERROR` in the units of the price, each plus the price's resolution."""
    fit = result.fit
    resolution = _ROUNDING_ERROR * abs(fit.solution.y0) + fit.equation.simulator.estimate_resolution()
    reference_scale = result.compute_scale(result.sample.reference_density)
    worst_case_scale = result.compute_scale(result.sample.worst_density)
    target_error = _TARGET_ERROR * reference_scale + resolution
    max_error = _MAX_ERROR * max(reference_scale, worst_case_scale) + resolution
    return target_error, max_error


def _check_stderr(stderr: float, max_stderr: float, path_count: int, step_count: int) -> None:
    """Raise `SolverError` if `stderr` is too large. It suggests twice the estimated number of paths."""
    small_sample_factor = math.sqrt(max(_MAX_ERROR_PATH_COUNT / path_count, 1))
    if stderr > small_sample_factor * max_stderr:
        suggested_path_count = math.ceil(2 * path_count * (stderr / max_stderr) ** 2 / 100) * 100
        raise SolverError(
            f"the standard error is {stderr:.2g} on {path_count:,} paths of {step_count} steps, and it "
            f"should be under {max_stderr:.2g}. Raise paths to about {suggested_path_count:,}, raise steps, "
            "or lower k, cutoff, time_scale or horizon"
        )
