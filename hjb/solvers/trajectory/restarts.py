"""Further starts for a supremum, chosen once some of its local optima are known.

Each `add_` function takes optima in order of merit, and returns them with any new ones, in that order.
"""

import math
from collections.abc import Sequence

import numpy as np

from hjb.numerics.optimization import select_distinct_candidates
from hjb.solvers.trajectory.control_problem import LocalOptimum, ModelSample
from hjb.solvers.trajectory.mesh_refinement import MeshHierarchy
from hjb.solvers.trajectory.objectives import (
    LOG_VARIANCE,
    TerminalPoint,
    TrajectoryObjective,
    evaluate_terminal_objective,
    select_best_points,
)
from hjb.solvers.trajectory.starts import SCREENING_TOLERANCE, SearchOptions, build_angular_directions
from hjb.solvers.trajectory.target_search import TargetSearch
from hjb.typing import Array

_LOW_VARIANCE_FRACTIONS = np.array([0.4, 0.6, 0.8, 0.95])  # of the set's extent in the log variance
_HIGH_VARIANCE_FRACTIONS = np.array([0.8])
_MIN_VARIANCE_OFFSET = 0.7  # in the log variance: nearer states are reached by the other starts
_VARIANCE_WEIGHT = 50.0
_FIXED_VARIANCE_ACCURACY = 1e-3
_MULTIMODAL_MARGIN = 0.3  # of merit, within which a second optimum suggests that there are more
_SHIFTS = (-1, 1, -2, 2, -4, -8)  # in observations
_MAX_SHIFT_ROUND_COUNT = 5
_MAX_SLACK_COST = 0.9  # an optimum that uses at most this fraction of the budget is restarted
_PEAK_RADIUS = 0.2  # of the set's size: a local optimum this close to a peak of the grid accounts for it
_MAX_VARIANCE_EXTENT = 2.0  # in the log variance: the linearised extent overstates a larger one
_PEAK_MARGIN = 0.1  # of the best increase: a peak of the grid this far behind is not a competitor
_DUPLICATE_RADIUS = 0.1  # of an optimum's distance from the center


def add_peak_optima(
    hierarchy: MeshHierarchy, objective: TrajectoryObjective, optima: list[LocalOptimum], peaks: Array
) -> list[LocalOptimum]:
    """Start from the cheapest path to each competing peak of the grid that no local optimum accounts for.

    Each row of `peaks` is a value, a mean and a variance.
    """
    best_value = evaluate_terminal_objective(objective, optima[0].point)
    threshold = best_value - _PEAK_MARGIN * (best_value - objective.baseline)
    search = None
    for value, mean, variance in peaks.tolist():
        if not value > threshold:
            continue
        log_variance = math.log(variance)
        if any(_is_near_peak(hierarchy, optimum.point, mean, log_variance) for optimum in optima):
            continue
        search = search or TargetSearch(hierarchy, SearchOptions(is_global=True))
        # A peak lies on the grid's approximation of the set's edge, which may be unreachable.
        starts = search.approach_state(np.array([mean, log_variance]))
        optima = _merge_optima(hierarchy, objective, optima, list(starts))
    return optima


def _is_near_peak(hierarchy: MeshHierarchy, point: TerminalPoint, mean: float, log_variance: float) -> bool:
    """Return whether `point` is close to the peak `(mean, log_variance)`, relative to the set's size."""
    center = hierarchy.center_point
    mean_scale = max(abs(mean - center.mean), hierarchy.mean_extent)
    variance_extent = min(hierarchy.log_variance_extent, _MAX_VARIANCE_EXTENT)
    variance_scale = max(abs(log_variance - center.log_variance), variance_extent)
    return (
        abs(mean - point.mean) <= _PEAK_RADIUS * mean_scale
        and abs(log_variance - point.log_variance) <= _PEAK_RADIUS * variance_scale
    )


def add_variance_optima(
    hierarchy: MeshHierarchy,
    objective: TrajectoryObjective,
    optima: list[LocalOptimum],
    options: SearchOptions,
) -> list[LocalOptimum]:
    """Optimise at several fixed variances first, so that a start stays on a narrow and distant branch."""
    problem = hierarchy.problem
    sample = hierarchy.sample_models()
    if sample is None:
        if not options.random_count:
            return optima
        rays = problem.scale_to_cost(build_angular_directions(hierarchy), 1.0, SCREENING_TOLERANCE)
        sample = ModelSample(rays.points, np.arange(len(rays.points)), rays.controls.__getitem__)
    best_of_group = select_best_points(objective, sample.points, sample.groups, len(sample.points))
    center = hierarchy.center_point.log_variance
    offsets = sample.points[best_of_group, LOG_VARIANCE] - center
    targets = np.concatenate(
        [offsets.min() * _LOW_VARIANCE_FRACTIONS, offsets.max() * _HIGH_VARIANCE_FRACTIONS]
    )
    starts = []
    for target in targets[np.abs(targets) > _MIN_VARIANCE_OFFSET].tolist():
        penalized = objective._replace(
            target_log_variance=center + target, variance_weight=_VARIANCE_WEIGHT / target**2
        )
        start = sample.get_controls(best_of_group[[np.abs(offsets - target).argmin()]])
        penalized_optima = problem.minimize(penalized, start, optima[0].duals[None], _FIXED_VARIANCE_ACCURACY)
        starts += [optimum.controls for optimum in penalized_optima]
    return _merge_optima(hierarchy, objective, optima, starts)


def add_shifted_optima(
    hierarchy: MeshHierarchy, objective: TrajectoryObjective, optima: list[LocalOptimum]
) -> list[LocalOptimum]:
    """Shift the best controls in time. Where there are many optima, they differ in when a change begins."""
    problem = hierarchy.problem
    observation_times = problem.time_nodes[problem.is_observed]
    nodes = observation_times if len(observation_times) > 1 else problem.time_nodes
    if len(optima) < 2 or len(nodes) < 2 or optima[1].merit > optima[0].merit + _MULTIMODAL_MARGIN:
        return optima
    spacing = (nodes[-1] - nodes[0]) / (len(nodes) - 1)
    for _ in range(_MAX_SHIFT_ROUND_COUNT):
        best = optima[0]
        starts = [problem.transfer_controls(problem, best.controls, shift * spacing) for shift in _SHIFTS]
        optima = _merge_optima(hierarchy, objective, optima, starts)
        if optima[0].merit > best.merit - hierarchy.accuracy:
            break
    return optima


def add_saturated_optima(
    hierarchy: MeshHierarchy, objective: TrajectoryObjective, optima: list[LocalOptimum]
) -> list[LocalOptimum]:
    """Restart from the full budget if the best optimum leaves some unspent: it may lie on a plateau."""
    if not optima or math.isfinite(objective.expectation.exponent) or optima[0].point.cost > _MAX_SLACK_COST:
        return optima
    problem = hierarchy.problem
    direction = optima[0].controls - problem.domain.center
    if not direction.any():
        return optima
    rays = problem.scale_to_cost(direction[None], 1.0, SCREENING_TOLERANCE)
    return _merge_optima(hierarchy, objective, optima, list(rays.controls))


def _merge_optima(
    hierarchy: MeshHierarchy,
    objective: TrajectoryObjective,
    optima: list[LocalOptimum],
    starts: Sequence[Array],
) -> list[LocalOptimum]:
    """Return `optima` together with the distinct new ones that `starts` lead to."""
    if not len(starts):
        return optima
    best = optima[0]  # it goes first, so that the starts that lead back to it end early
    duals = np.tile(best.duals, (len(starts) + 1, 1))
    new_optima = hierarchy.problem.minimize(
        objective, np.array([best.controls, *starts]), duals, hierarchy.optimizer_accuracy
    )
    candidates = optima[1:] + (new_optima or [best])
    (selected,) = select_distinct_candidates(
        values=np.array([[-optimum.merit for optimum in candidates]]),
        features=np.array([[optimum.controls for optimum in candidates]]),
        min_distance=np.array(
            [_DUPLICATE_RADIUS * math.sqrt(max(optimum.point.cost, 0.0)) for optimum in candidates]
        ),
        max_count=len(candidates),
    ).tolist()
    return [candidates[index] for index in selected if index >= 0]
