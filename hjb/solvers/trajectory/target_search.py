"""The cheapest parameter paths that take the filter to a given state: a mean and a log variance."""

import math

import numpy as np

from hjb.solvers.trajectory.control_problem import LocalOptimum
from hjb.solvers.trajectory.mesh_refinement import MeshHierarchy, require_converged
from hjb.solvers.trajectory.objectives import STATE, TARGET_STATE, Duals, TrajectoryObjective
from hjb.solvers.trajectory.starts import SCREENING_TOLERANCE, SearchOptions, build_global_directions
from hjb.typing import Array

_INITIAL_DUALS = Duals(0.0, 0.0, penalty_parameter=20.0)
_COARSE_COST_FACTOR = 1.3  # by which the cost on the coarsest mesh may exceed the refined cost

# The rough search of `approach_state`.
_APPROACH_START_COUNT = 4
_APPROACH_RESULT_COUNT = 2
_APPROACH_MAX_COST = 4.0
_APPROACH_ACCURACY = 3e-2


class TargetSearch:
    """Finds the cheapest paths to given states. It keeps a sample of the set from which to start."""

    def __init__(self, hierarchy: MeshHierarchy, options: SearchOptions) -> None:
        self._hierarchy = hierarchy
        self._problem = hierarchy.problem
        directions = np.concatenate(build_global_directions(hierarchy, 1.0, options))
        self._rays = self._problem.scale_to_cost(directions, 1.0, SCREENING_TOLERANCE)
        self._center = np.array(hierarchy.center_point)[STATE]
        offsets = self._rays.points[:, STATE] - self._center
        self._whitening = _compute_whitening(offsets, math.exp(hierarchy.center_point.log_variance / 2))
        self._whitened_offsets = offsets @ self._whitening.T
        self._sample = hierarchy.sample_models()
        self._previous: LocalOptimum | None = None

    def approach_state(self, state: Array) -> Array:
        """Return rows of controls that come close to `state` at a low cost."""
        starts = self._select_starts(state, _APPROACH_START_COUNT)
        optima = self._minimize(self._build_objective(state, _APPROACH_MAX_COST), starts, _APPROACH_ACCURACY)
        if not optima:
            return starts[:_APPROACH_RESULT_COUNT]
        return np.array([optimum.controls for optimum in optima[:_APPROACH_RESULT_COUNT]])

    def find_min_cost(
        self, state: Array, max_cost: float, start_count: int, max_refined_cost: float
    ) -> float:
        """Return the least normalised cost that reaches `state`, or infinity if that exceeds `max_cost`.

        A cost above `max_refined_cost` is that on the coarsest mesh, and is not compared with `max_cost`.
        """
        objective = self._build_objective(state, _COARSE_COST_FACTOR * max_cost)
        starts = self._select_starts(state, start_count)
        if self._previous:
            starts = np.concatenate([starts, [self._previous.controls]])
        optima = self._minimize(objective, starts, self._hierarchy.optimizer_accuracy)
        optima = [optimum for optimum in optima if optimum.is_converged]
        if not optima:
            return math.inf
        self._previous = optima[0]
        if optima[0].merit > max_refined_cost:
            return optima[0].merit
        best = self._hierarchy.refine_best_optimum(objective, optima)
        if best is None or best.merit > max_cost:
            return math.inf
        return max(require_converged(best).merit, 0.0)

    @np.errstate(all="ignore")  # a state may be arbitrarily far away
    def _select_starts(self, state: Array, count: int) -> Array:
        """Return the sampled models that end closest to `state`, and models on the rays that pass closest."""
        target = self._whitening @ (state - self._center)
        offsets = self._whitened_offsets
        fractions = np.clip(offsets @ target / ((offsets**2).sum(axis=1) + 1e-300), 0, 1)
        distances = np.linalg.norm(fractions[:, None] * offsets - target, axis=1)
        nearest = np.argsort(distances)[:count]
        center = self._problem.domain.center
        starts = center + fractions[nearest, None] * (self._rays.controls[nearest] - center)
        if self._sample is None:
            return starts
        distances = np.linalg.norm((self._sample.points[:, STATE] - state) @ self._whitening.T, axis=1)
        return np.concatenate([self._sample.get_controls(np.argsort(distances)[:count]), starts[:-1]])

    def _build_objective(self, state: Array, max_cost: float) -> TrajectoryObjective:
        mean, log_variance = state.tolist()
        first_row, second_row = map(tuple, self._whitening.tolist())
        return TrajectoryObjective(
            TARGET_STATE,
            target_mean=mean,
            target_log_variance=log_variance,
            whitening=(first_row, second_row),
            max_cost=max_cost,
        )

    def _minimize(self, objective: TrajectoryObjective, starts: Array, accuracy: float) -> list[LocalOptimum]:
        return self._problem.minimize(objective, starts, np.tile(_INITIAL_DUALS, (len(starts), 1)), accuracy)


def _compute_whitening(offsets: Array, deviation: float) -> Array:
    """Return a matrix that maps `offsets`, states on the set's boundary, to about the unit circle."""
    # A degenerate set is given the thickness that rounding errors need.
    units = np.abs(offsets).max(axis=0) + 1e-8 * np.array([deviation, 1.0])
    variances, axes = np.linalg.eigh(2 * (offsets / units).T @ (offsets / units) / len(offsets))
    return (axes / np.sqrt(np.maximum(variances, 1e-6))).T / units
