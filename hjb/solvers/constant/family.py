"""The filters of all constant models within the cutoff, as a `Family`."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hjb.expectations.family import KappaTable, unpack_gaussian_state
from hjb.expectations.gaussian_moments import PiecewisePolynomial, compute_gaussian_expectations
from hjb.expectations.objective import ANSWER
from hjb.expectations.payoffs import Phi
from hjb.expectations.piecewise_polynomial import GaussianExtents, fit_piecewise_polynomial
from hjb.numerics.chunking import iterate_chunks
from hjb.numerics.optimization import select_distinct_candidates
from hjb.solvers.constant.filter_table import MEAN, VARIANCE, compute_table_positions
from hjb.solvers.constant.multistart import UNUSED_PHI, ParameterSearch
from hjb.solvers.constant.objectives import (
    EXPECTATION,
    SQUARED_EXPECTATION,
    TARGET_STATE,
    create_local_problems,
    evaluate_sample,
)
from hjb.solvers.constant.parameter_space import BETA
from hjb.solvers.constant.sampling import ParameterSample
from hjb.solvers.constant.search_region import SearchRegion, compute_parameter_columns
from hjb.typing import Array

# The search for a supremum.
_START_MARGIN = 0.06  # times the start count and the reward's range: the largest deficit of a start
_SMALL_BETA = 0.5  # in β's coordinate
_DEVIATION_MARGIN = 1.5  # the factor by which φ's approximation extends beyond the sampled deviations

# The search for κ. Costs are normalised, and distances are whitened.
_STATES_PER_CHUNK = 256
_MAX_SEARCH_COST = 1.1  # above 1, so that a state on the boundary is an interior solution
_SCREENING_PENALTY = 10.0
_MIN_START_DISTANCE = 0.15
_INITIAL_PENALTY = 30.0
_PENALTY_GROWTH = 4
_MAX_MULTIPLIER_UPDATES = 9
_MAX_DISTANCE = 1e-4
_MAX_COST_CORRECTION = 1e-3
_MAX_PENALIZED_COST = 2.2  # a start that exceeds this cannot reach its target within the cutoff


@dataclass(frozen=True, eq=False)
class ConstantFamily:
    """A `Family` whose suprema and κ are found by local searches that start from `sample`.

    `mean` and `variance` are the reference filter's. A supremum uses up to `max_start_count` starts.
    """

    search: ParameterSearch
    region: SearchRegion
    sample: ParameterSample
    mean: Array
    variance: Array
    max_start_count: int

    is_local = False
    guide = None

    @property
    def cutoff(self) -> float:
        """The cost up to which κ is known."""
        return self.search.table.space.cutoff

    def select_times(self, indices: Array | list[int]) -> ConstantFamily:
        """Return the family at the times with these indices."""
        return ConstantFamily(
            self.search.select_times(indices),
            self.region,
            ParameterSample(*(array[indices] for array in self.sample)),
            self.mean[indices],
            self.variance[indices],
            self.max_start_count,
        )

    def build_functional(self, phi: Phi, squared: bool = False) -> ConstantFunctional:
        """Return `E φ`, or `E (φ − origin)²`, with φ approximated somewhat beyond the sampled filters."""
        means = np.column_stack([self.sample.outputs[..., MEAN], self.mean])
        deviations = np.sqrt(np.column_stack([self.sample.outputs[..., VARIANCE], self.variance]))
        mean_margin = np.ptp(means, axis=1) / 2
        max_deviation = _DEVIATION_MARGIN * deviations.max(axis=1)
        extents = GaussianExtents(
            min_mean=means.min(axis=1) - mean_margin,
            max_mean=means.max(axis=1) + mean_margin,
            min_deviation=np.maximum(deviations.min(axis=1) / _DEVIATION_MARGIN, 1e-4 * max_deviation),
            max_deviation=max_deviation,
        )
        return ConstantFunctional(
            self, phi, squared, extents, fit_piecewise_polynomial(phi, extents, squared)
        )

    def find_plausible_state(self) -> dict[str, Array]:
        """Return the filter and the parameters of the cheapest model at each time."""
        state = {"mean": self.mean, "variance": self.variance}
        if self.search.table.space.learning:
            state = {"mean": self.sample.outputs[:, 0, MEAN], "variance": self.sample.outputs[:, 0, VARIANCE]}
        return state | self._compute_parameters(self.sample.points[:, 0])

    def tabulate_kappa(self) -> ConstantFamily:
        """Return `self`: κ has no cheaper form."""
        return self

    def build_table(self) -> KappaTable:
        """Return the sampled models. "kappa" is a model's own cost: another may reach its state for less."""
        points, indices = np.unique(self.sample.points[0], axis=0, return_index=True)
        mean, variance, costs = self.sample.outputs[0, indices].T
        columns = {"q": mean, "R": variance, "kappa": np.maximum(costs, 0) * self.cutoff}
        return KappaTable(columns | self._compute_parameters(points))

    def evaluate_kappa(self, *state: Array) -> Array:
        """Return κ at the first time, given vectors of means and variances."""
        mean, variance = unpack_gaussian_state(state)
        costs = np.where(np.isnan(mean) | np.isnan(variance), np.nan, np.inf)
        valid = np.flatnonzero(np.isfinite(mean) & np.isfinite(variance) & (variance > 0))
        for chunk in iterate_chunks(len(valid), _STATES_PER_CHUNK):
            indices = valid[chunk]
            costs[indices] = self._find_min_costs(np.column_stack([mean[indices], np.log(variance[indices])]))
        return np.where(costs > 1, np.inf, np.maximum(costs, 0) * self.cutoff)

    def maximize_globally(self, problems: Array, polynomial: PiecewisePolynomial) -> Array:
        """Search from the best distinct models of the sample. Return the best solved copy of each problem."""
        rewards, values = self._evaluate_sample(problems, polynomial)
        reward_ranges = np.ptp(rewards, axis=1)
        problems["accuracy"] = 1e-8 * reward_ranges + 1e-14 * np.abs(values.max(axis=1)) + 1e-300
        starts = self._select_starts(problems["time_index"], values, reward_ranges)
        is_used = starts >= 0
        runs = problems[np.nonzero(is_used)[0]]
        points = self.sample.points[runs["time_index"], starts[is_used]]
        self.search.solve_problems(runs, points, self.sample.bases, polynomial)

        optimal_values = np.full(is_used.shape, -np.inf)
        optimal_values[is_used] = runs["value"]
        run_indices = np.cumsum(is_used).reshape(is_used.shape) - 1
        best_runs = runs[run_indices[np.arange(len(problems)), optimal_values.argmax(axis=1)]]
        self.search.check_convergence(best_runs)
        return best_runs

    def _select_starts(self, time_indices: Array, values: Array, reward_ranges: Array) -> Array:
        """Return a row of indices into the sample for each row of its `values`, padded with −1."""
        start_count = self.max_start_count
        thresholds = values.max(axis=1) - _START_MARGIN * start_count * reward_ranges
        competitive_values = np.where(values < thresholds[:, None], -np.inf, values)
        features = self._compute_features()[time_indices]
        starts = select_distinct_candidates(competitive_values, features, 1.0 / start_count, start_count)
        # Maxima near β = 0 are sharp, so the best model there is a start whatever its rank.
        small_beta_values = np.where(self.sample.points[time_indices, :, BETA] < _SMALL_BETA, values, -np.inf)
        extra_starts = small_beta_values.argmax(axis=1)
        is_needed = (small_beta_values.max(axis=1) > -np.inf) & (starts != extra_starts[:, None]).all(axis=1)
        return np.column_stack([starts, np.where(is_needed, extra_starts, -1)])

    def _find_min_costs(self, targets: Array) -> Array:
        """Return the least normalised cost at the first time of each row `(q, log R)` of `targets`.

        This is an augmented Lagrangian method in scaled form: the multiplier is a shift of the target.
        """
        whitening = self._compute_whitening()
        problems = create_local_problems(
            np.zeros(len(targets), int), TARGET_STATE, exponent=1.0, limit=_MAX_SEARCH_COST, accuracy=1e-9
        )
        _set_targets(problems, targets, whitening * _SCREENING_PENALTY**0.5)
        _, values = self._evaluate_sample(problems, UNUSED_PHI)
        features = self._compute_features()[problems["time_index"]]
        starts = select_distinct_candidates(values, features, _MIN_START_DISTANCE, 2 * self.max_start_count)

        target_indices = np.nonzero(starts >= 0)[0]
        runs = problems[target_indices]
        points = self.sample.points[0, starts[starts >= 0]]
        shifts = np.zeros((len(runs), 2))
        penalty_parameter = _INITIAL_PENALTY
        min_costs = np.full(len(targets), np.inf)
        for _ in range(_MAX_MULTIPLIER_UPDATES):
            _set_targets(runs, targets[target_indices] + shifts, whitening * penalty_parameter**0.5)
            self.search.solve_problems(runs, points, self.sample.bases)
            costs = runs["normalized_cost"]
            residuals = targets[target_indices] - np.column_stack([runs["mean"], np.log(runs["variance"])])
            shifts = shifts + residuals
            whitened_residuals = residuals @ whitening.T
            distances = np.linalg.norm(whitened_residuals, axis=1)
            # The multiplier is κ's gradient, so this is the first-order cost of removing the residual.
            corrections = 2 * penalty_parameter * (shifts @ whitening.T * whitened_residuals).sum(axis=1)
            is_converged = (distances < _MAX_DISTANCE) & (np.abs(corrections) < _MAX_COST_CORRECTION)
            np.minimum.at(min_costs, target_indices[is_converged], (costs + corrections)[is_converged])

            is_active = ~is_converged & (costs + penalty_parameter * distances**2 < _MAX_PENALIZED_COST)
            runs = runs[is_active]
            points = points[is_active]
            target_indices = target_indices[is_active]
            shifts = shifts[is_active] / _PENALTY_GROWTH
            penalty_parameter *= _PENALTY_GROWTH
        return min_costs

    def _compute_whitening(self) -> Array:
        """Return an upper triangular map under which the first time's `(q, log R)` has a range of about 1."""
        mean = self.sample.outputs[0, :, MEAN]
        variance = self.sample.outputs[0, :, VARIANCE]
        covariance = np.cov(mean, np.log(np.maximum(variance, 1e-3 * variance[0])))
        # The set can be a curve or a point.
        covariance += np.diag(1e-6 * np.diag(covariance) + 1e-10 * np.array([variance[0], 1]))
        return np.linalg.cholesky(np.linalg.inv(covariance)).T / 2

    def _evaluate_sample(self, problems: Array, polynomial: PiecewisePolynomial) -> tuple[Array, Array]:
        """Return the reward and the objective, by problem and sampled model."""
        rewards, values = np.empty((2, len(problems), self.sample.outputs.shape[1]))
        evaluate_sample(polynomial, problems, self.sample.outputs, rewards, values)
        return rewards, values

    def _compute_features(self) -> Array:
        """Return coordinates that distinguish local maxima, scaled to the sample's range at each time."""
        outputs = self.sample.outputs
        positions = compute_table_positions(self.sample.points)
        features = np.dstack([positions, outputs[..., MEAN], np.sqrt(outputs[..., VARIANCE])])
        return (features - features[:, :1]) / (np.ptp(features, axis=1, keepdims=True) + 1e-300)

    def _compute_parameters(self, points: Array) -> dict[str, Array]:
        return compute_parameter_columns(self.search.table.space, self.region, points)


def _set_targets(problems: Array, targets: Array, whitening: Array) -> None:
    problems["target_mean"] = targets[:, 0]
    problems["target_log_variance"] = targets[:, 1]
    problems["whitening_mean"] = whitening[0, 0]
    problems["whitening_cross"] = whitening[0, 1]
    problems["whitening_log_variance"] = whitening[1, 1]


class ConstantFunctional(NamedTuple):
    """A `Functional` on a `ConstantFamily`. `polynomial` approximates φ for the Gaussians in `extents`."""

    family: ConstantFamily
    phi: Phi
    squared: bool
    extents: GaussianExtents
    polynomial: PiecewisePolynomial

    def compute_classical_expectation(self) -> Array:
        """Return `E φ` under the reference filter, at each time."""
        return compute_gaussian_expectations(self.polynomial, self.family.mean, self.family.variance)

    def find_suprema(self, queries: Array) -> Array:
        """Return the `ANSWER` to each `QUERY`. If a maximiser lies beyond `extents`, they are widened."""
        time_indices = queries["time_index"]
        problems = create_local_problems(time_indices, SQUARED_EXPECTATION if self.squared else EXPECTATION)
        for name in ("weight", "origin", "k", "exponent", "limit"):
            problems[name] = queries[name]
        problems["min_variance"] = 1e-6 * self.family.sample.outputs[time_indices, :, VARIANCE].max(axis=1)
        optima = self.family.maximize_globally(problems, self.polynomial)
        mean = optima["mean"].copy()
        variance = optima["variance"].copy()

        extents = _widen_extents(self.extents, time_indices, mean, np.sqrt(variance))
        if extents is not self.extents:
            polynomial = fit_piecewise_polynomial(self.phi, extents, self.squared)
            return self._replace(extents=extents, polynomial=polynomial).find_suprema(queries)
        answers = np.empty(len(queries), ANSWER)
        for name in ("value", "normalized_cost", "mean", "variance"):
            answers[name] = optima[name]
        answers["expectation"] = (
            compute_gaussian_expectations(self.polynomial, mean, variance) - queries["origin"]
        )
        return answers


def _widen_extents(
    extents: GaussianExtents, time_indices: Array, mean: Array, deviation: Array
) -> GaussianExtents:
    """Return `extents` itself if it contains these Gaussians, and else a copy that does so with a margin."""
    min_mean = extents.min_mean[time_indices]
    max_mean = extents.max_mean[time_indices]
    if not ((mean < min_mean) | (mean > max_mean) | (deviation > extents.max_deviation[time_indices])).any():
        return extents
    widened = GaussianExtents(*(array.copy() for array in extents))
    np.minimum.at(widened.min_mean, time_indices, mean - (max_mean - min_mean))
    np.maximum.at(widened.max_mean, time_indices, mean + (max_mean - min_mean))
    np.maximum.at(widened.max_deviation, time_indices, 2 * deviation)
    return widened
