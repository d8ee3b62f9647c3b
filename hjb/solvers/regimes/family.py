"""The `Family` of a chain: κ as a penalty over the probabilities of its regimes."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hjb.expectations.family import KappaTable
from hjb.expectations.objective import ANSWER
from hjb.expectations.payoffs import Phi
from hjb.numerics.chunking import iterate_chunks
from hjb.pde.ghost_cells import GHOST_WIDTH
from hjb.pde.grid_interpolation import GridInterpolant
from hjb.solvers.regimes.indicator import Regime
from hjb.solvers.regimes.log_odds_grid import UnitGrid
from hjb.solvers.regimes.suprema import maximize_on_grids
from hjb.typing import Array

_CELLS_PER_CHUNK = 4_000_000


@dataclass(frozen=True, eq=False)
class RegimeFamily:
    """κ on a grid of log-odds at each of a sequence of times. It implements `Family`.

    Each cell has coordinates `z` in the box `|z|∞ ≤ 1` (see `UnitGrid`). Its log-odds against regime 0,
    minus those of the reference filter, are `(δ_1, …) = affine_map @ (z, 1)`, and `δ_0 = 0`. Its
    probabilities are proportional to `exp(δ) @ mixing_matrix`, so `δ = 0` is the reference filter.

    The methods that return κ itself use only the first time. Call `select_times` to choose another.

    Attributes:
        values: The normalised cost `κ / cutoff` by time, row and column, with ghost cells. A chain with two
            regimes has a single row.
        affine_maps: A matrix for each time, with a row for each regime except regime 0, a column for each
            coordinate of `z`, and the offset in the last column.
        mixing_matrices: A square matrix for each time. If the jump rates are uncertain, it is diagonal and
            holds the reference filter's probabilities. If they are known, δ is the log-odds at the initial
            time, and entry `[i, j]` is the reference filter's joint probability of starting in regime `i`
            and being in regime `j` now.
        levels: The value of the signal in each regime.
        cutoff: The cost up to which κ is known.
    """

    values: Array
    affine_maps: Array
    mixing_matrices: Array
    levels: Array
    cutoff: float

    @property
    def probabilities(self) -> Array:
        """The reference filter's probabilities, by time and regime."""
        return self.mixing_matrices.sum(axis=1)

    @property
    def mean(self) -> Array:
        """The signal's mean under the reference filter, at each time."""
        return self.probabilities @ self.levels

    @property
    def variance(self) -> Array:
        """The signal's variance under the reference filter, at each time."""
        return (self.probabilities * (self.levels - self.mean[:, None]) ** 2).sum(axis=1)

    @property
    def is_local(self) -> bool:
        """Whether suprema may be only local maxima: False, because the search scans the whole grid."""
        return False

    @property
    def guide(self) -> None:
        """The coarse solution that guides a trajectory optimisation: None, because a chain uses none."""
        return None

    def select_times(self, indices: Array | list[int]) -> RegimeFamily:
        """Return the family at the times with these indices."""
        return replace(
            self,
            values=self.values[indices],
            affine_maps=self.affine_maps[indices],
            mixing_matrices=self.mixing_matrices[indices],
        )

    def build_functional(self, phi: Phi, squared: bool = False) -> RegimeFunctional:
        """Return the functional for `phi`, which is a `Regime` or a function of the signal's level.

        With `squared`, its suprema are of `E (φ − origin)²` instead of `E (φ − origin)`.
        """
        regime_count = len(self.levels)
        if isinstance(phi, Regime):
            if phi.number >= regime_count:
                raise ValueError(
                    f"this chain has the regimes 0 to {regime_count - 1}, and no regime {phi.number}"
                )
            return RegimeFunctional(self, np.eye(regime_count)[phi.number], squared)
        if not callable(phi):
            raise ValueError(f"phi must be a function of the level, or hjb.regime(number), not {phi!r}")
        phi_values = np.asarray(phi(self.levels.copy()), float)
        if phi_values.shape not in ((), (regime_count,)) or not np.isfinite(phi_values).all():
            raise ValueError(
                f"phi must give a finite number at each of the levels {self.levels}, not {phi_values}"
            )
        return RegimeFunctional(self, np.full(regime_count, phi_values), squared)

    def find_plausible_state(self) -> dict[str, Array]:
        """Return the mean, variance and probabilities at the minimum of κ, which is the reference filter."""
        return {"mean": self.mean, "variance": self.variance} | _create_probability_columns(
            self.probabilities
        )

    def evaluate_kappa(self, *state: Array) -> Array:
        """Return κ at the first time, or infinity where it exceeds the cutoff.

        `state` holds a vector of probabilities for each regime except regime 0.
        """
        if len(state) != len(self.levels) - 1:
            expected = (
                "probability of regime 1" if len(self.levels) == 2 else "probabilities of regimes 1 and 2"
            )
            raise ValueError(f"kappa takes the {expected} for this chain")
        probabilities = np.column_stack([1 - sum(state), *state])
        with np.errstate(all="ignore"):
            try:
                # Solve `weights @ mixing_matrix = probabilities`, so that `weights ∝ exp(δ)`.
                log_weights = np.log(np.linalg.solve(self.mixing_matrices[0].T, probabilities.T).T)
            except np.linalg.LinAlgError:  # the sublevel set lies on a line, or is a point
                log_weights = np.full(probabilities.shape, np.nan)
            kappa = self.interpolate_normalized_cost(log_weights[:, 1:] - log_weights[:, :1]) * self.cutoff
        # κ is exactly zero at the reference filter, whatever the error of the grid.
        is_reference = np.isclose(probabilities, self.probabilities[0], rtol=1e-14, atol=0).all(axis=1)
        kappa[is_reference] = 0
        kappa = np.where(kappa <= self.cutoff, kappa, np.inf)
        return np.where(np.isnan(probabilities).any(axis=1), np.nan, kappa)

    def tabulate_kappa(self) -> RegimeFamily:
        """Return this family, whose κ is already on a grid."""
        return self

    def build_table(self) -> KappaTable:
        """Return the probabilities and κ of the cells with `κ ≤ cutoff` at the first time."""
        deltas, costs = self.list_feasible_cells()
        deltas = np.pad(deltas, ((0, 0), (1, 0)))  # δ_0 = 0
        weights = np.exp(deltas - deltas.max(axis=1, keepdims=True)) @ self.mixing_matrices[0]
        columns = _create_probability_columns(weights / weights.sum(axis=1, keepdims=True))
        return KappaTable(
            columns | {"kappa": costs * self.cutoff},
            coordinate_names=tuple(columns)[1:],
            axis_labels=tuple(Regime(number).label for number in range(1, len(self.levels))),
        )

    def list_feasible_cells(self) -> tuple[Array, Array]:
        """Return δ and the normalised cost of each cell with `κ ≤ cutoff` at the first time."""
        values, unit_grid = self._get_first_grid()
        affine_map = self.affine_maps[0]
        is_feasible = values <= 1
        deltas = unit_grid.points[is_feasible] @ affine_map[:, :-1].T + affine_map[:, -1]
        return deltas, np.maximum(values[is_feasible], 0)

    def interpolate_normalized_cost(self, deltas: Array) -> Array:
        """Return the normalised cost at the first time, for each row of `deltas`."""
        values, unit_grid = self._get_first_grid()
        affine_map = self.affine_maps[0]
        coordinates = np.linalg.inv(affine_map[:, :-1]) @ (deltas - affine_map[:, -1]).T
        return np.maximum(GridInterpolant(values, unit_grid.axes)(*coordinates), 0)

    def _get_first_grid(self) -> tuple[Array, UnitGrid]:
        """Return the values at the first time, without their ghost cells, and their unit grid."""
        padded = self.values[0]
        interior = slice(GHOST_WIDTH, -GHOST_WIDTH)
        values = padded[0, interior] if len(padded) == 1 else padded[interior, interior]
        return values.astype(float), UnitGrid(len(self.levels), len(values))


def _create_probability_columns(probabilities: Array) -> dict[str, Array]:
    """Return a table column named `regime_<number>` for each column of `probabilities`."""
    return {f"regime_{number}": column for number, column in enumerate(probabilities.T)}


class RegimeFunctional(NamedTuple):
    """The `Functional` of a `RegimeFamily`, for the φ whose value in regime `j` is `phi_values[j]`."""

    family: RegimeFamily
    phi_values: Array
    squared: bool

    def compute_classical_expectation(self) -> Array:
        """Return `E φ` under the reference filter, at each time."""
        return self.family.probabilities @ self.phi_values

    def find_suprema(self, queries: Array) -> Array:
        """Maximise `weight * E (φ − origin) − ρ(κ)` for each `QUERY` record, and return `ANSWER` records.

        If `squared` is true, `φ − origin` is squared in the objective.
        """
        family = self.family
        centered_phi = self.phi_values - queries["origin"][:, None]
        payoffs = queries["weight"][:, None] * (centered_phi**2 if self.squared else centered_phi)
        answers = np.empty(len(queries), ANSWER)
        probabilities = np.empty(payoffs.shape)
        for chunk in iterate_chunks(len(queries), _CELLS_PER_CHUNK // family.values[0].size):
            maximize_on_grids(
                family.values,
                family.affine_maps,
                family.mixing_matrices,
                queries[chunk],
                payoffs[chunk],
                answers[chunk],
                probabilities[chunk],
            )
        mean = probabilities @ family.levels
        answers["mean"] = mean
        answers["variance"] = (probabilities * (family.levels - mean[:, None]) ** 2).sum(axis=1)
        answers["expectation"] = (probabilities * centered_phi).sum(axis=1)
        return answers
