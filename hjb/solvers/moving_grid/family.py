"""The `Family` of Gaussians whose κ is stored on grids."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hjb.expectations.family import KappaTable, unpack_gaussian_state
from hjb.expectations.gaussian_moments import PiecewisePolynomial, compute_gaussian_expectations
from hjb.expectations.objective import ANSWER, Aversion, build_queries
from hjb.expectations.payoffs import Payoff, Phi, identity
from hjb.expectations.piecewise_polynomial import GaussianExtents, fit_piecewise_polynomial
from hjb.numerics.chunking import iterate_chunks
from hjb.pde.ghost_cells import GHOST_WIDTH
from hjb.solvers.moving_grid.geometry.coordinate_map import LOWEST_V_INDEX
from hjb.solvers.moving_grid.suprema import MAX_PEAK_COUNT, PEAK_FIELD_COUNT, compute_suprema
from hjb.solvers.moving_grid.value_grids import (
    ValueGrids,
    compute_extents,
    fill_cell_gaussians,
    fill_minimizers,
    interpolate_kappa,
)
from hjb.typing import Array

_QUERIES_PER_CHUNK = 256


class GridFunctional(NamedTuple):
    """The `Functional` of φ = `polynomial` on grids of κ."""

    grids: ValueGrids
    polynomial: PiecewisePolynomial
    squared: bool

    def compute_classical_expectation(self) -> Array:
        """Return `E φ` under the reference filter, at each time."""
        return compute_gaussian_expectations(self.polynomial, self.grids.mean, self.grids.variance)

    def find_suprema(self, queries: Array) -> Array:
        """Return the `ANSWER` to each `QUERY`."""
        answers, _ = self.find_peaks(queries)
        return answers

    def find_peaks(self, queries: Array) -> tuple[Array, Array]:
        """Return the `ANSWER` to each `QUERY`, and its local maxima.

        The maxima are indexed by query, by peak, and by (value, mean, variance). Unused entries are −∞.
        """
        answers = np.empty(len(queries), ANSWER)
        peaks = np.full((len(queries), MAX_PEAK_COUNT, PEAK_FIELD_COUNT), -np.inf)
        for chunk in iterate_chunks(len(queries), _QUERIES_PER_CHUNK):
            compute_suprema(
                self.grids, self.polynomial, self.squared, queries[chunk], answers[chunk], peaks[chunk]
            )
        return answers, peaks


@dataclass(frozen=True, eq=False)
class GridFamily:
    """A `Family` whose state is `(q, R)`, and whose κ is interpolated from `grids`."""

    grids: ValueGrids

    @property
    def mean(self) -> Array:
        """The signal's mean under the reference filter, at each time."""
        return self.grids.mean

    @property
    def variance(self) -> Array:
        """The signal's variance under the reference filter, at each time."""
        return self.grids.variance

    @property
    def cutoff(self) -> float:
        """The cost up to which κ is known."""
        return self.grids.cutoff

    @property
    def is_local(self) -> bool:
        """False, because each supremum searches the whole grid."""
        return False

    @property
    def guide(self) -> None:
        """None, because no trajectories are optimised."""
        return None

    def select_times(self, indices: Array | list[int]) -> GridFamily:
        """Return the family at the times with these indices."""
        return GridFamily(self.grids.select_times(indices))

    def build_functional(self, phi: Phi, squared: bool = False) -> GridFunctional:
        """Return `E φ` as a function on this family, or `E (φ − origin)²` if `squared`."""
        return GridFunctional(self.grids, build_polynomial(phi, self.grids, squared), squared)

    def find_plausible_state(self) -> dict[str, Array]:
        """Return the mean and the variance at which κ is zero, at each time."""
        mean, variance = np.empty((2, len(self.mean)))
        fill_minimizers(self.grids, mean, variance)
        return {"mean": mean, "variance": variance}

    def evaluate_kappa(self, *state: Array) -> Array:
        """Return κ at the first time, for a vector of means and a vector of variances."""
        mean, variance = unpack_gaussian_state(state)
        return interpolate_kappa(self.grids, 0, mean, variance)

    def tabulate_kappa(self) -> GridFamily:
        """Return this family, whose κ is already cheap to evaluate."""
        return self

    def build_table(self) -> KappaTable:
        """Return the cells of the first grid, as square arrays."""
        values = self.grids.values[0, GHOST_WIDTH:-GHOST_WIDTH, GHOST_WIDTH:-GHOST_WIDTH].astype(float)
        mean, variance = np.empty((2, *values.shape))
        fill_cell_gaussians(self.grids, 0, mean, variance)
        kappa = np.maximum(values, 0) * self.cutoff
        return KappaTable({"q": mean, "R": variance, "kappa": kappa}, is_mesh=True)


def build_polynomial(phi: Phi, grids: ValueGrids, squared: bool = False) -> PiecewisePolynomial:
    """Return a piecewise polynomial whose expectation, or that of its square, matches φ's on `grids`."""
    if isinstance(phi, Payoff):  # its form is exact, and needs only the largest standard deviation
        max_variances = grids.variance * np.exp(-grids.coordinate_maps[:, LOWEST_V_INDEX])
        return phi.to_piecewise_polynomial(float(np.sqrt(max_variances).max()))
    return fit_piecewise_polynomial(phi, GaussianExtents(*compute_extents(grids)), squared)


def maximize_over_grids(
    grids: ValueGrids,
    polynomial: PiecewisePolynomial,
    aversion: Aversion,
    time_indices: Array,
    weight: Array | float,
    origin: Array | float = 0.0,
    limit: Array | float = math.inf,
) -> Array:
    """Return the `ANSWER` to `sup {weight · E[φ − origin] − ρ(κ)}` over `κ ≤ limit`, at each time index."""
    queries = build_queries(grids.cutoff, aversion, time_indices, weight, origin, limit)
    return GridFunctional(grids, polynomial, squared=False).find_suprema(queries)


def compute_mean_deviations(grids: ValueGrids, costs: Array) -> Array:
    """Return the largest `q − q*` and `q* − q` on each set `{κ ≤ cost}`, by grid, side and cost."""
    grid_count = len(grids.mean)
    mesh = np.meshgrid(np.arange(grid_count), [1, -1], costs, indexing="ij")
    indices, signs, limits = (axis.ravel() for axis in mesh)
    constraint = Aversion(grids.cutoff, math.inf)
    polynomial = identity.to_piecewise_polynomial(1.0)
    answers = maximize_over_grids(grids, polynomial, constraint, indices, signs, grids.mean[indices], limits)
    return answers["value"].reshape(grid_count, 2, len(costs))
