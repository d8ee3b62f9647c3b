"""A supremum as the best of the local optima from many starts."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hjb.expectations.gaussian_moments import PiecewisePolynomial
from hjb.solvers.trajectory.augmented_lagrangian import FIRST_MULTIPLIER
from hjb.solvers.trajectory.control_problem import LocalOptimum
from hjb.solvers.trajectory.mesh_refinement import MeshHierarchy, create_convergence_error, require_converged
from hjb.solvers.trajectory.objectives import (
    COST,
    TerminalPoint,
    TrajectoryObjective,
    convert_to_merit,
    differentiate_terminal_objective,
    evaluate_terminal_objective,
    scan_rays,
    select_best_points,
)
from hjb.solvers.trajectory.restarts import (
    add_peak_optima,
    add_saturated_optima,
    add_shifted_optima,
    add_variance_optima,
)
from hjb.solvers.trajectory.starts import (
    ANGLE_COUNT,
    SCREENING_TOLERANCE,
    SearchOptions,
    build_global_directions,
    normalize_vector,
)
from hjb.typing import Array

type PhiApproximator = Callable[[Array], PiecewisePolynomial]

_BUDGET_MULTIPLIER = 0.5  # a larger one draws a start inwards, and out of its basin of attraction
_BUDGET_PENALTY = 12.0  # the initial penalty parameter of the augmented Lagrangian
_SAMPLED_START_COUNT = 6
_GRID_RESOLUTION = 1e-3  # standard deviations of the reference filter
_RESCALING_FRACTION = 0.6  # of the rays' cost: if the maximiser seems to cost less, they are traced again
_FEASIBILITY_ACCURACY_FACTORS = (1e-2, 1e-4, 1e-6)


class Supremum(NamedTuple):
    """The `value` that `solution` attains, and the local `optima` on the coarsest mesh."""

    objective: TrajectoryObjective
    value: float
    solution: LocalOptimum
    optima: list[LocalOptimum]
    peak_value: float  # the highest value that the grid found, or −∞


def find_supremum(
    hierarchy: MeshHierarchy,
    objective: TrajectoryObjective,
    approximate_phi: PhiApproximator,
    options: SearchOptions,
    previous_optima: Sequence[LocalOptimum] = (),
    peaks: Array | None = None,
) -> Supremum:
    """Maximise an `EXPECTATION` objective over the models within the budget.

    Args:
        hierarchy: The control problems.
        objective: Its `polynomial`, `baseline` and `scale` are set here.
        approximate_phi: Returns an approximation of φ that is valid at the given terminal points, and the
            same object for as long as that suffices.
        options: The starts to add.
        previous_optima: Warm starts, from another time or objective.
        peaks: Rows of the value, mean and variance at the local maxima that a grid found.
    """
    starts = _StartCollector(hierarchy, objective, approximate_phi)
    starts.add_previous_optima(previous_optima)
    # The sample covers the set more cheaply than rays do, so only random starts still need them.
    has_sample = options.is_global and starts.add_sampled_models(
        _SAMPLED_START_COUNT + options.random_count // 3
    )
    needs_global_rays = options.is_global and (options.random_count > 0 or not has_sample)
    may_be_interior = options.is_global and math.isfinite(objective.expectation.exponent)
    if needs_global_rays or may_be_interior or not starts.max_increase > 0:
        starts.add_rays(options if needs_global_rays else None)
    objective = starts.build_objective()
    optima = hierarchy.problem.minimize(objective, *starts.to_arrays(), hierarchy.optimizer_accuracy)

    if options.is_global and optima and (peaks is None or options.random_count):
        optima = add_variance_optima(hierarchy, objective, optima, options)
    if options.is_global:
        optima = add_shifted_optima(hierarchy, objective, optima)
    peak_value = -math.inf
    if peaks is not None and optima:
        # A grid thickens a degenerate set, so a peak this close to the center is an artefact.
        peak_values = peaks[:, 0]
        is_resolved = peak_values > objective.baseline + _GRID_RESOLUTION * starts.value_per_deviation
        peak_value = max(peak_values[is_resolved].tolist(), default=-math.inf)
        peaks = peaks[is_resolved]
        optima = add_peak_optima(hierarchy, objective, optima, peaks)
    optima = add_saturated_optima(hierarchy, objective, optima)

    solution = require_converged(hierarchy.refine_best_optimum(objective, optima))
    value, solution = _make_feasible(hierarchy, objective, solution)
    if approximate_phi(np.array([solution.point])) is not objective.polynomial:
        return find_supremum(hierarchy, objective, approximate_phi, options, optima, peaks)
    return Supremum(objective, value, solution, optima, peak_value)


class _StartCollector:
    """Collects starts, and from their values the scale of the objective.

    Attributes:
        max_increase: The most by which a start so far exceeds the value at the center.
        value_per_deviation: The objective's change at the center if the mean moves by a standard deviation.
    """

    def __init__(
        self, hierarchy: MeshHierarchy, objective: TrajectoryObjective, approximate_phi: PhiApproximator
    ) -> None:
        self._hierarchy = hierarchy
        self._problem = hierarchy.problem
        self._objective = objective
        self._is_constraint = math.isinf(objective.expectation.exponent)
        self._approximate_phi = approximate_phi
        self._center = TerminalPoint(hierarchy.center_point.mean, hierarchy.center_point.log_variance, 0.0)
        self._deviation = math.exp(self._center.log_variance / 2)
        self._update_polynomial(np.array([self._center]))
        self._baseline = evaluate_terminal_objective(self._objective, self._center)
        self._gradient = differentiate_terminal_objective(self._objective, self._center)
        self._controls: list[Array] = []
        self._multipliers: list[float] = []
        self._max_decrease = 0.0
        self.max_increase = 0.0
        self.value_per_deviation = abs(self._gradient.mean) * self._deviation

    def add_previous_optima(self, optima: Sequence[LocalOptimum]) -> None:
        """Add warm starts, with their multipliers."""
        controls = [self._problem.transfer_controls(optimum.problem, optimum.controls) for optimum in optima]
        self._controls += controls
        self._multipliers += [optimum.duals[FIRST_MULTIPLIER] for optimum in optima]
        if controls:
            self._update_max_increase(controls[0])

    def add_sampled_models(self, count: int) -> bool:
        """Add the best models of the filter's global search, and return whether it has one."""
        sample = self._hierarchy.sample_models()
        if sample is None:
            return False
        self._update_polynomial(sample.points)
        controls = sample.get_controls(
            select_best_points(self._objective, sample.points, sample.groups, count)
        )
        self._add_cold_starts(controls)
        self._update_max_increase(controls[0])
        return True

    def add_rays(self, options: SearchOptions | None) -> None:
        """Add the linearised optimum, and with `options` the angular, boundary and random starts."""
        weights = normalize_vector(
            np.array([self._gradient.mean * self._deviation, self._gradient.log_variance])
        )
        steepest = self._problem.adjust_directions(normalize_vector(weights @ self._hierarchy.jacobian)[None])
        cost = 1.0
        while True:  # with a finite exponent, the maximiser can cost much less than the budget
            blocks = build_global_directions(self._hierarchy, cost, options) if options else []
            rays = self._problem.scale_to_cost(np.concatenate([steepest, *blocks]), cost, SCREENING_TOLERANCE)
            self._update_polynomial(rays.points)
            values = np.empty(len(rays.points))
            best_cost = scan_rays(self._objective, self._center, rays.points, values)
            if not 1e-20 < best_cost < _RESCALING_FRACTION * rays.points[:, COST].max():
                break
            cost = best_cost
        increases = values - self._baseline
        self.max_increase = max(self.max_increase, float(increases.max()))
        self._max_decrease = -float(increases.min()) if self._is_constraint else 0.0
        # An angular start that lowers the objective is on the wrong side of the set.
        angular = slice(len(steepest), len(steepest) + ANGLE_COUNT)
        is_useful = np.ones(len(increases), bool)
        is_useful[angular] = increases[angular] > 0
        order = np.argsort(-increases)
        self._add_cold_starts(rays.controls[order[is_useful[order]]])

    def build_objective(self) -> TrajectoryObjective:
        """Return the objective with its baseline and its scale, which is at most the band's width."""
        magnitude = (
            abs(self._baseline) + abs(self._gradient.mean * self._center.mean) + self.value_per_deviation
        )
        min_scale = 1e-14 * magnitude / self._hierarchy.optimizer_accuracy + 1e-290  # because of rounding
        scale = self.max_increase if self.max_increase > min_scale else max(self._max_decrease, min_scale)
        return self._objective._replace(baseline=self._baseline, scale=scale)

    def to_arrays(self) -> tuple[Array, Array]:
        """Return the rows of controls and of duals."""
        duals = [(multiplier, 0.0, _BUDGET_PENALTY) for multiplier in self._multipliers]
        return np.array(self._controls), np.array(duals)

    def _update_polynomial(self, points: Array) -> None:
        """Make the objective's approximation of φ valid at `points`."""
        polynomial = self._approximate_phi(points)
        if polynomial is not self._objective.polynomial:
            self._objective = self._objective._replace(polynomial=polynomial)

    def _add_cold_starts(self, controls: Array) -> None:
        self._controls.extend(controls)
        self._multipliers += [_BUDGET_MULTIPLIER if self._is_constraint else 0.0] * len(controls)

    def _update_max_increase(self, controls: Array) -> None:
        point = self._problem.simulate(controls)
        if point.cost <= 1 + SCREENING_TOLERANCE and math.isfinite(point.mean + point.log_variance):
            self._update_polynomial(np.array([point]))
            increase = evaluate_terminal_objective(self._objective, point) - self._baseline
            self.max_increase = max(self.max_increase, increase)


def _make_feasible(
    hierarchy: MeshHierarchy, objective: TrajectoryObjective, optimum: LocalOptimum
) -> tuple[float, LocalOptimum]:
    """Remove any remaining excess over the budget. Return the value, and the optimum that attains it.

    If that loses too much of the value, the optimisation is repeated more accurately.
    """
    remaining_factors = list(_FEASIBILITY_ACCURACY_FACTORS)
    while True:
        value, feasible = _project_onto_budget(objective, optimum)
        if convert_to_merit(objective, value) <= optimum.merit + hierarchy.accuracy / 4:
            return value, feasible
        if not remaining_factors:
            raise create_convergence_error()
        accuracy_factor = remaining_factors.pop(0)
        optimum = require_converged(
            hierarchy.reoptimize(optimum.problem, objective, optimum, accuracy_factor)
        )


def _project_onto_budget(objective: TrajectoryObjective, optimum: LocalOptimum) -> tuple[float, LocalOptimum]:
    """Return `(value, optimum)` for the best feasible of `optimum` and its rescaling to the full budget."""
    problem = optimum.problem
    domain = problem.domain
    candidates = [optimum] if optimum.point.cost <= 1 else []
    if optimum.duals[FIRST_MULTIPLIER] > 0 or not candidates:
        is_on_bound = (optimum.controls == domain.lower) | (optimum.controls == domain.upper)
        direction = (optimum.controls - domain.center) * (1 + is_on_bound)  # these stay on their bounds
        controls, points = problem.scale_to_cost(direction[None], 1.0, tolerance=1e-9)
        candidates.append(optimum._replace(controls=controls[0], point=TerminalPoint(*points[0].tolist())))
    values = [evaluate_terminal_objective(objective, candidate.point) for candidate in candidates]
    value = max(values)
    return value, candidates[values.index(value)]
