"""Time integration of a chain's κ, in subintervals so short that one fixed grid contains the sublevel set.

Two rates set the time scales. The forgetting rate is the largest total reference flux into a regime, and its
inverse is the filter's memory time. The decay rate is the largest rate at which a regime loses unnormalised
probability, by jumps and by the data.
"""

import math
from collections.abc import Iterator

import numpy as np

from hjb.errors import SolverError
from hjb.filtering.wonham import SERIES_TERM_COUNT, RegimeLikelihoods
from hjb.models.markov_chain import Chain
from hjb.pde.integrator import CartesianIntegrator
from hjb.pde.schemes import Scheme
from hjb.pde.status import SublevelSetLostError
from hjb.solvers.regimes.hamiltonian import MAX_LOG_ODDS, PARAMETER_COUNT, PARAMETERS, evaluate_hamiltonian
from hjb.solvers.regimes.log_odds_grid import (
    CEILING,
    LEVEL,
    LogOddsGrid,
    UnitGrid,
    refit_grid,
    subtract_reference_value,
)
from hjb.typing import Array

# The sublevel set's radius is its largest |z|∞ on the `UnitGrid`. Its relative size is its linear extent,
# divided by that after the last fit. If the radius rises above a threshold or the relative size falls below
# one, the grid is fitted again (`_REFIT_*`) or the subinterval is rejected (`_REJECTION_*`).
_REFIT_RADIUS = 0.76
_REFIT_RELATIVE_SIZE = 0.85
_REJECTION_RADIUS = 0.86
_REJECTION_RELATIVE_SIZE = 0.68

# The length of a subinterval, in memory times, and the factors that adapt it.
_INITIAL_LENGTH = 0.5
_MIN_LENGTH = 1e-30
_MAX_LENGTH = 4.0
_GROWTH_FACTOR = 1.5
_GROWTH_FACTOR_AFTER_REFIT = 1.1
_SHRINKAGE_FACTOR = 2.5

# Both limits relax as the grid is refined, so the error control measures their effect.
#     max_flux = _MAX_FLUX_FACTOR * cell_count * (forgetting_rate + decay_rate + 1 / duration)
#     max_step = _MAX_STEP_FACTOR / (cell_count * (forgetting_rate + decay_rate))
_MAX_FLUX_FACTOR = 0.5
_MAX_STEP_FACTOR = 8.0  # keeps the steps short enough to resolve the changing fluxes


class LogOddsIntegrator:
    """The integrator of κ along the data.

    Args:
        chain: The reference model.
        weights: The cost's weight for each jump rate, divided by the cutoff. At least one must be finite.
        unit_grid: The computational grid.
        initial_grid: κ at the first time node.
        scheme: The discretisation.
    """

    _grid: LogOddsGrid
    _fitted_cell_count: int  # the cells in the sublevel set, when the grid was last fitted
    _log_odds_spread: float  # the largest |δ_i − δ_j| in the set, at that time

    def __init__(
        self, chain: Chain, weights: Array, unit_grid: UnitGrid, initial_grid: LogOddsGrid, scheme: Scheme
    ) -> None:
        self._rates = chain.rates
        self._regime_count = len(chain.levels)
        self._unit_grid = unit_grid
        self._subinterval_length = _INITIAL_LENGTH
        self._integrator = CartesianIntegrator(
            evaluate_hamiltonian,
            unit_grid.axes,
            scheme,
            parameters=np.zeros(PARAMETER_COUNT),
            ceiling=CEILING,
            level=LEVEL,
            is_confined=True,
        )
        self._parameters = self._integrator.parameters.view(PARAMETERS)[0]  # shares its memory
        self._parameters["regime_count"] = self._regime_count
        self._set_matrix("rates", chain.rates)
        self._set_matrix("weights", np.where(np.isfinite(weights), weights, 0.0))
        self._set_fitted_grid(initial_grid)

    def iterate_grids(
        self, likelihoods: RegimeLikelihoods, log_probabilities: Array
    ) -> Iterator[LogOddsGrid]:
        """Yield κ at each time node. `log_probabilities` holds `log p*` by node and regime."""
        yield self._grid
        for node, duration in enumerate(np.diff(likelihoods.time_nodes)):
            try:
                self._integrate_interval(log_probabilities[node], likelihoods.growth_rates[node], duration)
            except SolverError as error:
                raise SublevelSetLostError(f"by t = {likelihoods.time_nodes[node + 1]:g} {error}") from error
            yield self._grid

    def _integrate_interval(self, log_probabilities: Array, growth_rates: Array, duration: float) -> None:
        """Advance κ between two time nodes, from the reference filter `log_probabilities` at the first."""
        rates = self._rates
        diagonal = growth_rates - rates.sum(axis=1)
        decay_rate = -diagonal.min()
        log_probabilities = self._floor_probabilities(log_probabilities, min(duration, 1 / decay_rate))
        remaining = duration
        while remaining > 0:
            log_odds = log_probabilities[:, None] - log_probabilities
            fluxes = rates * np.exp(np.where(rates > 0, log_odds, 0.0))
            forgetting_rate = fluxes.sum(axis=0).max()
            total_rate = forgetting_rate + decay_rate + 1 / duration
            self._set_matrix("fluxes", fluxes)
            self._parameters["max_flux"] = _MAX_FLUX_FACTOR * self._unit_grid.cell_count * total_rate
            # Adding the decay rate makes every term of the series non-negative, and cancels in the odds.
            series = self._set_growth_series(fluxes + np.diag(diagonal + decay_rate))
            elapsed = self._integrate_subinterval(remaining, forgetting_rate, decay_rate)
            log_probabilities = log_probabilities + np.log(elapsed ** np.arange(SERIES_TERM_COUNT) @ series)
            remaining -= elapsed

    def _floor_probabilities(self, log_probabilities: Array, horizon: float) -> Array:
        """Bound each probability below by a small fraction of its regime's inflow over `horizon`.

        A precise observation can leave log-odds in the thousands, and their relaxation would take a
        proportional number of steps. The floor falls as the grid is refined, so error control covers it.
        """
        negligible_fraction = self._unit_grid.cell_count**-2.0 * math.exp(-self._log_odds_spread)
        with np.errstate(divide="ignore"):
            log_inflows = np.log(self._rates * (horizon * negligible_fraction))
        for _ in range(self._regime_count - 1):  # a regime may be several jumps away
            floor = (log_probabilities[:, None] + log_inflows).max(axis=0)
            log_probabilities = np.maximum(log_probabilities, floor)
        return log_probabilities

    def _set_growth_series(self, generator: Array) -> Array:
        """Store the Taylor coefficients of `1ᵀ exp(t generator)` for the Hamiltonian, and return them."""
        series = self._parameters["growth_series"][:, : self._regime_count]
        series[0] = 1
        for power in range(1, SERIES_TERM_COUNT):
            series[power] = series[power - 1] @ generator / power
        return series

    def _integrate_subinterval(self, remaining: float, forgetting_rate: float, decay_rate: float) -> float:
        """Advance by `remaining / n` for an integer `n` that keeps the set on the grid. Return that time."""
        max_step = _MAX_STEP_FACTOR / (self._unit_grid.cell_count * (forgetting_rate + decay_rate))
        while self._subinterval_length > _MIN_LENGTH:
            subintervals_per_time = max(forgetting_rate / self._subinterval_length, decay_rate)
            duration = remaining / math.ceil(remaining * subintervals_per_time)
            if self._try_subinterval(duration, max_step):
                return duration
            rejected_length = min(self._subinterval_length, duration * forgetting_rate)
            self._subinterval_length = rejected_length / _SHRINKAGE_FACTOR
        raise SolverError("the sublevel set changes faster than the grid can follow")

    def _try_subinterval(self, duration: float, max_step: float) -> bool:
        """Advance by `duration` and return True, or change nothing if the grid would lose the set."""
        values = self._grid.values.copy()
        try:
            self._integrator.advance(values, 0.0, duration, max_step)
        except SublevelSetLostError:
            return False
        grid = subtract_reference_value(self._grid._replace(values=values), self._unit_grid)
        is_in_set = grid.values <= LEVEL
        radius = self._unit_grid.max_norms[is_in_set].max(initial=0)
        relative_size = (is_in_set.sum() / self._fitted_cell_count) ** (1 / values.ndim)
        if radius > _REJECTION_RADIUS or relative_size < _REJECTION_RELATIVE_SIZE:
            return False
        if radius > _REFIT_RADIUS or relative_size < _REFIT_RELATIVE_SIZE:
            self._set_fitted_grid(refit_grid(grid, self._unit_grid))
            growth_factor = _GROWTH_FACTOR_AFTER_REFIT
        else:
            self._grid = grid
            growth_factor = _GROWTH_FACTOR
        self._subinterval_length = min(growth_factor * self._subinterval_length, _MAX_LENGTH)
        return True

    def _set_fitted_grid(self, grid: LogOddsGrid) -> None:
        """Continue from a grid that has a new affine map, and pass that map to the Hamiltonian."""
        is_in_set = grid.values <= LEVEL
        self._grid = grid
        self._fitted_cell_count = max(int(is_in_set.sum()), 1)
        deltas = grid.center + self._unit_grid.points[is_in_set] @ grid.basis.T
        deltas = np.pad(deltas, ((0, 0), (1, 0)))  # δ_0 = 0
        self._log_odds_spread = np.ptp(deltas, axis=1).max(initial=0)
        if self._log_odds_spread > MAX_LOG_ODDS / 2:
            raise SolverError(f"the odds are uncertain by a factor of over exp({MAX_LOG_ODDS / 2:g})")
        regimes = slice(1, self._regime_count)
        axes = slice(0, 2) if self._regime_count == 3 else slice(1, 2)  # a single axis is `y`
        self._parameters["affine_map"][regimes, axes] = grid.basis
        self._parameters["affine_map"][regimes, -1] = grid.center
        self._parameters["slope_map"][regimes, axes] = np.linalg.inv(grid.basis).T

    def _set_matrix(self, field: str, matrix: Array) -> None:
        self._parameters[field][: self._regime_count, : self._regime_count] = matrix
