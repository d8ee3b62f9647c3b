"""The entry point of the chain's solver, which refines the grid until two solutions agree."""

import math
from collections.abc import Iterator, Sequence
from itertools import repeat

import numpy as np

from hjb.errors import SolverError, UnsupportedError
from hjb.models.markov_chain import Chain, OddsPrior, RateCost
from hjb.numerics.progress import show_progress
from hjb.numerics.refinement import (
    Convergence,
    Difference,
    ResolutionController,
    ResolutionLimits,
    refine_until_converged,
)
from hjb.pde.ghost_cells import GHOST_WIDTH
from hjb.pde.status import SublevelSetLostError
from hjb.solvers.history import InMemoryHistory
from hjb.solvers.problem import FilterProblem
from hjb.solvers.protocol import Capability, Solver
from hjb.solvers.regimes.error_estimation import BandedSolution, compute_bands, compute_differences
from hjb.solvers.regimes.family import RegimeFamily
from hjb.solvers.regimes.integrator import LogOddsIntegrator
from hjb.solvers.regimes.log_odds_grid import LogOddsGrid, UnitGrid, create_initial_grid
from hjb.solvers.regimes.schema import REGIME_SCHEMAS
from hjb.solvers.solution import SolverOutput, Statistic
from hjb.typing import Array

MAX_STORED_BYTES = 2_000_000_000
MAX_TIME_SCALE_COUNT = 1_000_000  # the integral over time of the decay rate, which `integrator` defines
_STORED_DTYPE = np.float32
_LIMITS_BY_REGIME_COUNT = {
    2: ResolutionLimits(initial=48, maximum=2048, convergence_rate=2.5),
    3: ResolutionLimits(initial=32, maximum=256, convergence_rate=2.5, max_growth=1.3),
}
_ADVICE = "raise the penalty's weights, or lower k or the cutoff"


def solve_chain(
    problem: FilterProblem[Chain], times: Array, statistics: Sequence[Statistic], progress: bool
) -> SolverOutput:
    """Solve for a chain's κ: on `problem.settings.grid` cells, or else with error control."""
    equation = _ChainEquation(problem, times, progress)
    cell_count = problem.settings.grid
    if cell_count:
        family = equation.solve(cell_count)
        error = math.nan
    else:
        convergence = _refine_grid(equation, problem, times)
        family = convergence.fine.family
        cell_count = convergence.fine_resolution
        error = convergence.estimate.error
    shape = " × ".join([str(cell_count)] * (len(family.levels) - 1))
    history = InMemoryHistory(family, cell_count, f"{shape} cells of log-odds")
    return SolverOutput.from_history(problem, times, history, error, statistics)


def _refine_grid(
    equation: _ChainEquation, problem: FilterProblem[Chain], times: Array
) -> Convergence[BandedSolution]:
    def solve_at(cell_count: int) -> BandedSolution:
        return compute_bands(equation.solve(cell_count), problem.aversion)

    def estimate_difference(coarse: BandedSolution, fine: BandedSolution) -> Difference:
        differences = compute_differences(coarse, fine, problem.aversion)
        return Difference(differences.max(), times[differences.argmax()])

    limits = _LIMITS_BY_REGIME_COUNT[len(problem.model.levels)]
    controller = ResolutionController(problem.settings.effective_tolerance, limits, _ADVICE)
    try:
        return refine_until_converged(solve_at, estimate_difference, controller, skip_on=SublevelSetLostError)
    except SublevelSetLostError as error:
        raise SolverError(f"{error}: {_ADVICE}") from error


class _ChainEquation:
    """A chain's problem with its reference filter, which all grids share."""

    def __init__(self, problem: FilterProblem[Chain], times: Array, progress: bool) -> None:
        chain = problem.model
        penalty = problem.penalty
        if not (penalty.running_cost.is_for_chain and penalty.prior.is_for_chain):
            raise UnsupportedError("an hjb.Chain needs Penalty(hjb.RateCost(…), hjb.OddsPrior(…))")
        self._problem = problem
        self._progress = progress
        self._prior = penalty.get_prior(OddsPrior)
        self._weights = penalty.get_running_cost(RateCost).get_weights(chain) / problem.cutoff
        self._likelihoods = chain.compute_likelihoods(problem.data, times, problem.until)
        self._output_nodes = np.searchsorted(self._likelihoods.time_nodes, times)
        self._has_uncertain_rates = bool(np.isfinite(self._weights).any())
        if self._has_uncertain_rates:
            self._check_time_scale_count()
            initial_probabilities = chain.probabilities[None]
        else:
            # κ stays on the prior's grid, and the filters started in each regime form its mixing matrix.
            initial_probabilities = np.diag(chain.probabilities)
        # By node, row of `initial_probabilities` and regime.
        self._log_probabilities = chain.compute_log_probabilities(self._likelihoods, initial_probabilities)

    def solve(self, cell_count: int) -> RegimeFamily:
        """Return κ at the output times, on a grid of `cell_count` cells along each axis."""
        chain = self._problem.model
        regime_count = len(chain.levels)
        axis_count = regime_count - 1
        time_count = len(self._output_nodes)
        padded_length = cell_count + 2 * GHOST_WIDTH
        max_time_count = MAX_STORED_BYTES // (np.dtype(_STORED_DTYPE).itemsize * padded_length**axis_count)
        if time_count > max_time_count:
            raise ValueError(
                f"κ can be stored at {max_time_count:,} times on this grid, not {time_count:,}: "
                "choose times=…"
            )
        values = np.empty((time_count, padded_length if axis_count == 2 else 1, padded_length), _STORED_DTYPE)
        affine_maps = np.empty((time_count, axis_count, regime_count))
        mixing_matrices = np.exp(self._log_probabilities[self._output_nodes])
        if self._has_uncertain_rates:
            mixing_matrices = mixing_matrices * np.eye(regime_count)

        nearest_cells = np.clip(np.arange(padded_length) - GHOST_WIDTH, 0, cell_count - 1)
        padding_indices = np.ix_(*[nearest_cells] * axis_count)  # ghost cells repeat the edge
        grids = self._iterate_grids(UnitGrid(regime_count, cell_count))
        index = 0
        with show_progress(
            self._progress, f"{cell_count} cells", len(self._log_probabilities)
        ) as report_progress:
            for node, grid in enumerate(grids):
                if node == self._output_nodes[index]:
                    values[index] = grid.values[padding_indices]
                    affine_maps[index, :, :-1] = grid.basis
                    affine_maps[index, :, -1] = grid.center
                    index += 1
                report_progress(node)
        return RegimeFamily(values, affine_maps, mixing_matrices, chain.levels, self._problem.cutoff)

    def _iterate_grids(self, unit_grid: UnitGrid) -> Iterator[LogOddsGrid]:
        """Return an iterator over κ at each time node."""
        problem = self._problem
        initial_grid = create_initial_grid(problem.model, self._prior, problem.cutoff, unit_grid)
        if not self._has_uncertain_rates:
            return repeat(initial_grid, len(self._log_probabilities))
        scheme = problem.settings.parsed_scheme
        integrator = LogOddsIntegrator(problem.model, self._weights, unit_grid, initial_grid, scheme)
        return integrator.iterate_grids(self._likelihoods, self._log_probabilities[:, 0])

    def _check_time_scale_count(self) -> None:
        """Raise `ValueError` if the filter changes so fast that the integration would not finish."""
        exit_rates = self._problem.model.rates.sum(axis=1)
        decay_rates = (exit_rates - self._likelihoods.growth_rates).max(axis=1)
        time_scale_count = np.diff(self._likelihoods.time_nodes) @ decay_rates
        if time_scale_count > MAX_TIME_SCALE_COUNT:
            raise ValueError(
                f"the data span {time_scale_count:.3g} time scales of the filter, and the limit is "
                f"{MAX_TIME_SCALE_COUNT:,}: check the rates, levels and noise against the unit of time"
            )


REGIME_SOLVER = Solver(
    name="an hjb.Chain",
    model_type=Chain,
    capabilities=(
        Capability.CHAIN_COSTS
        | Capability.FIXED_GRID
        | Capability.SCHEME_CHOICE
        | Capability.FORECAST
        | Capability.KAPPA_TABLE
    ),
    solve=solve_chain,
    schemas=REGIME_SCHEMAS,
)
