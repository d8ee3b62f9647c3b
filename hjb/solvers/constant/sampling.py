"""A sample of models that covers the set `κ ≤ cutoff` at each time. Every search for a bound starts from it.

The sample holds the local minima of the cost (its modes), points on rays from them to the cutoff, models with
β at or near zero, and with learning the extremes of each parameter. All costs are normalised by the cutoff.
"""

import math
from typing import NamedTuple

import numpy as np

from hjb.errors import SolverError
from hjb.models.costs import ConstantCost
from hjb.numerics.optimization import select_distinct_candidates
from hjb.solvers.constant.filter_table import COST, OUTPUT_FIELD_COUNT
from hjb.solvers.constant.multistart import ParameterSearch
from hjb.solvers.constant.objectives import BLOCKED, COORDINATE, MIN_COST, create_local_problems, get_outputs
from hjb.solvers.constant.parameter_space import BETA, COORDINATE_COUNT, GAIN, NOISE, PRIOR_MEAN
from hjb.solvers.constant.search_region import SearchRegion
from hjb.typing import Array

_MAX_MODE_COUNT = 3
_MIN_MODE_DISTANCE = 0.05  # in the region's scales
_MIN_START_BETA = 0.3  # of β's scale. The cost is stationary at β = 0, so a search could not leave it.
_MISSED_MODE_COST = -1e-4  # a sampled model below this lies in the basin of a cheaper mode
_MAX_RAY_ORIGIN_COST = 0.95  # a costlier mode has too small a neighbourhood to sample
_OVERFLOW_COST = 0.9  # a ray of exact filters that ends below this was stopped by overflow
_MIN_CURVATURE = 1 / 9  # keeps each basis vector within three scales, where the cost is flat
_GOLDEN_RATIO_CONJUGATE = (math.sqrt(5) - 1) / 2  # the fractional parts of its multiples are evenly spread
_IS_NOT_BETA = np.arange(COORDINATE_COUNT) != BETA


class ParameterSample(NamedTuple):
    """Arrays by time, and then by model. Model 0 is the cheapest."""

    points: Array
    outputs: Array  # the fields of a `FilterOutput`, along the last axis
    bases: Array  # by time: rows of steps that would each reach the cutoff, if the cost were quadratic


class _PartialSample(NamedTuple):
    """Models at some of the times."""

    time_indices: Array
    points: Array
    outputs: Array


def find_modes(search: ParameterSearch, region: SearchRegion, starts: Array, margin: float) -> Array:
    """Return the cheapest distinct local minima of the cost that `starts` lead to.

    Args:
        search: The models and the times.
        region: The scales of the coordinates.
        starts: Points by time and start. NaN marks an unused entry.
        margin: The cost beyond the cutoff up to which a minimum is kept. It is not normalised.

    Returns:
        Points by time and rank, with NaN where there are too few.
    """
    time_count = len(starts)
    space = search.table.space
    if not space.learning:
        return np.tile(region.center, (time_count, 1, 1))
    is_used = ~np.isnan(starts[..., 0])
    points = starts[is_used]
    if region.scales[BETA]:
        points[:, BETA] = np.maximum(points[:, BETA], _MIN_START_BETA * region.scales[BETA])
    problems, _ = _minimize_cost(search, region, np.nonzero(is_used)[0], points, can_leave_table=False)
    minima = np.full(starts.shape, np.nan)
    minima[is_used] = points
    costs = np.full(is_used.shape, np.inf)
    costs[is_used] = problems["normalized_cost"]

    max_costs = costs.min(axis=1, keepdims=True) + 1 + margin / space.cutoff
    values = np.where(costs <= max_costs, -costs, -np.inf)
    features = minima / np.where(region.scales > 0, region.scales, 1)
    selected = select_distinct_candidates(values, features, _MIN_MODE_DISTANCE, _MAX_MODE_COUNT)
    # Where every start lies outside the table, keep the first, from which exact filters can continue.
    selected[:, 0] = np.where(selected[:, 0] < 0, is_used.argmax(axis=1), selected[:, 0])
    return np.where(selected[..., None] >= 0, minima[np.arange(time_count)[:, None], selected], np.nan)


def sample_models(
    search: ParameterSearch, region: SearchRegion, starts: Array, ray_count: int
) -> tuple[ParameterSearch, ParameterSample]:
    """Return `search` with its costs measured from their minimum at each time, and the sample.

    `starts` are those of `find_modes`.
    """
    modes = find_modes(search, region, starts, margin=0.0)
    while True:
        shifted_search, sample = _sample_around_modes(search, region, modes, ray_count)
        cheapest = np.arange(len(modes)), sample.outputs[..., COST].argmin(axis=1)
        is_missed = sample.outputs[cheapest][:, COST] < _MISSED_MODE_COST
        if not is_missed.any():
            return shifted_search, sample
        new_modes = np.where(is_missed[:, None], sample.points[cheapest], np.nan)
        modes = np.concatenate([modes, new_modes[:, None]], axis=1)


def _minimize_cost(
    search: ParameterSearch,
    region: SearchRegion,
    time_indices: Array,
    points: Array,
    *,
    can_leave_table: bool,
) -> tuple[Array, Array]:
    """Move `points` to local minima of the cost. Return the solved problems, and the cost's Hessians."""
    problems = create_local_problems(time_indices, MIN_COST, exponent=1.0, limit=math.inf, accuracy=1e-9)
    bases = np.tile(region.basis, (len(search.times), 1, 1))
    hessians = search.solve_problems(problems, points, bases, can_leave_table=can_leave_table)
    points[:, BETA] = np.abs(points[:, BETA])
    return problems, hessians


def _sample_around_modes(
    search: ParameterSearch, region: SearchRegion, modes: Array, ray_count: int
) -> tuple[ParameterSearch, ParameterSample]:
    is_mode = ~np.isnan(modes[..., 0])
    time_indices = np.arange(len(modes))
    mode_times = np.nonzero(is_mode)[0]
    points = modes[is_mode]
    problems, hessians = _minimize_cost(search, region, mode_times, points, can_leave_table=True)
    costs = problems["normalized_cost"]  # a view
    order = np.lexsort((costs, mode_times))
    first_ranks = np.searchsorted(mode_times, time_indices)
    cheapest = order[first_ranks]
    _check_bounded(search, region, time_indices, points[cheapest, None])
    search.check_convergence(problems[cheapest])
    search = search.with_cost_offsets(costs[cheapest])
    costs -= costs[cheapest][mode_times]
    bases = _build_bases(region, hessians[cheapest])

    # The rays at each time start from its modes in turn.
    ray_modes = order[first_ranks[:, None] + np.arange(ray_count) % is_mode.sum(axis=1)[:, None]]
    ray_modes = np.where(costs[ray_modes] < _MAX_RAY_ORIGIN_COST, ray_modes, cheapest[:, None])
    origins = _PartialSample(time_indices, points[ray_modes], get_outputs(problems)[ray_modes])
    sample = ParameterSample(
        origins.points[:, :_MAX_MODE_COUNT].copy(), origins.outputs[:, :_MAX_MODE_COUNT].copy(), bases
    )
    if len(region.basis):
        sample = _extend_sample(sample, *_sample_rays(search, region, origins, bases))
    if region.scales[BETA]:
        sample = _extend_sample(sample, *_sample_near_zero_beta(search, region, sample, ray_count // 2))
    if search.table.space.learning and region.scales[:PRIOR_MEAN].any():
        sample = _extend_sample(sample, _find_coordinate_extrema(search, region, sample))
    return search, sample


def _evaluate_models(search: ParameterSearch, time_indices: Array, points: Array) -> _PartialSample:
    """Evaluate `points`, which have the shape (entry of `time_indices`, model, coordinate)."""
    outputs = search.evaluate_points(
        np.repeat(time_indices, points.shape[1]), points.reshape(-1, COORDINATE_COUNT)
    )
    return _PartialSample(time_indices, points, outputs.reshape(len(time_indices), -1, OUTPUT_FIELD_COUNT))


def _sample_rays(
    search: ParameterSearch, region: SearchRegion, origins: _PartialSample, bases: Array
) -> tuple[_PartialSample, _PartialSample]:
    """Return the point at which a ray from each of `origins` reaches the cutoff, and a point within each."""
    ray_count = origins.points.shape[1]
    ray_times = np.repeat(origins.time_indices, ray_count)
    directions, fractions = _draw_directions(bases.shape[1], ray_count)
    points, outputs = search.trace_rays(
        ray_times,
        origins.points.reshape(-1, COORDINATE_COUNT),
        origins.outputs.reshape(-1, OUTPUT_FIELD_COUNT),
        (directions @ bases).reshape(-1, COORDINATE_COUNT),
    )
    ends = _PartialSample(
        origins.time_indices, points.reshape(origins.points.shape), outputs.reshape(origins.outputs.shape)
    )
    _check_bounded(search, region, ends.time_indices, ends.points)
    search.check_overflow(ray_times, outputs[:, COST] < _OVERFLOW_COST)
    interior_points = origins.points + fractions[:, None] * (ends.points - origins.points)
    return ends, _evaluate_models(search, origins.time_indices, interior_points)


def _sample_near_zero_beta(
    search: ParameterSearch, region: SearchRegion, sample: ParameterSample, ray_count: int
) -> list[_PartialSample]:
    """Return models on and near the face β = 0, at the times when it is within the cutoff.

    They fill little of the set's volume, but forget so slowly that their filters differ widely.
    """
    face = region._replace(scales=region.scales * _IS_NOT_BETA)
    all_times = np.arange(len(sample.points))
    centers = sample.points[all_times, sample.points[..., BETA].argmin(axis=1)] * _IS_NOT_BETA
    problems, hessians = _minimize_cost(search, face, all_times, centers, can_leave_table=False)
    time_indices = np.flatnonzero((problems["normalized_cost"] < 1 - 1e-6) & (problems["status"] != BLOCKED))
    if not len(time_indices):
        return []
    origins = _evaluate_models(
        search, time_indices, np.repeat(centers[time_indices, None], ray_count, axis=1)
    )
    parts = [origins]
    dimension = len(face.basis)
    if dimension:
        ends, interior = _sample_rays(search, region, origins, _build_bases(face, hessians[time_indices]))
        # Rays 0 and `dimension` go opposite ways along the first basis vector, which is mainly α.
        forward_end = ends.points[:, 0, None]
        backward_end = ends.points[:, dimension, None]
        chord = forward_end + np.linspace(0, 1, 2 * ray_count)[:, None] * (backward_end - forward_end)
        parts = [ends, interior, _evaluate_models(search, time_indices, chord)]
    nearby_points = np.concatenate([parts[0].points, parts[-1].points], axis=1)
    fractions = np.arange(nearby_points.shape[1]) * _GOLDEN_RATIO_CONJUGATE % 1
    nearby_points[..., BETA] = sample.points[time_indices, :1, BETA] * fractions
    return [*parts, _evaluate_models(search, time_indices, nearby_points)]


def _find_coordinate_extrema(
    search: ParameterSearch, region: SearchRegion, sample: ParameterSample
) -> _PartialSample:
    """Return the extremes of each free parameter. With learning the set is curved, so rays can miss them."""
    free_coordinates = np.flatnonzero(region.scales[:PRIOR_MEAN])
    time_count = len(sample.points)
    coordinates = np.tile(free_coordinates, 2)
    weights = np.outer([-1, 1], 1 / region.scales[free_coordinates]).ravel()
    problem_times = np.repeat(np.arange(time_count), len(weights))
    problems = create_local_problems(
        problem_times,
        COORDINATE,
        coordinate=np.tile(coordinates, time_count),
        weight=np.tile(weights, time_count),
        accuracy=1e-3,
    )
    starts = (sample.points[..., coordinates] * weights).argmax(axis=1)
    points = sample.points[problem_times, starts.ravel()]
    search.solve_problems(problems, points, sample.bases)
    extrema = _PartialSample(
        np.arange(time_count),
        points.reshape(time_count, -1, COORDINATE_COUNT),
        get_outputs(problems).reshape(time_count, -1, OUTPUT_FIELD_COUNT),
    )
    _check_bounded(search, region, extrema.time_indices, extrema.points)
    return extrema


def _extend_sample(sample: ParameterSample, *parts: _PartialSample) -> ParameterSample:
    """Append the models of `parts`. The cheapest model replaces any that is absent or beyond the cutoff."""

    def pad_with_cheapest(existing: Array, part: _PartialSample, added: Array) -> Array:
        padded = np.repeat(existing[:, :1], added.shape[1], axis=1)
        is_inside = part.outputs[..., COST, None] <= 1
        padded[part.time_indices] = np.where(is_inside, added, existing[part.time_indices, :1])
        return padded

    points = [sample.points, *(pad_with_cheapest(sample.points, part, part.points) for part in parts)]
    outputs = [sample.outputs, *(pad_with_cheapest(sample.outputs, part, part.outputs) for part in parts)]
    all_points = np.concatenate(points, axis=1)
    all_points[..., BETA] = np.abs(all_points[..., BETA])
    return ParameterSample(all_points, np.concatenate(outputs, axis=1), sample.bases)


def _build_bases(region: SearchRegion, hessians: Array) -> Array:
    """Return the bases that whiten the cost, given its `hessians` in the region's basis.

    They are triangular, so the first few vectors span the first few coordinates, while the later coordinates
    take their cheapest values.
    """
    curvatures, eigenvectors = np.linalg.eigh(hessians / 2)
    covariance = eigenvectors / (np.maximum(curvatures, 0) + _MIN_CURVATURE)[:, None] @ eigenvectors.mT
    covariance += 1e-13 * np.trace(covariance, axis1=1, axis2=2)[:, None, None] * np.eye(hessians.shape[1])
    return np.linalg.cholesky(covariance).mT @ region.basis


def _draw_directions(dimension: int, ray_count: int) -> tuple[Array, Array]:
    """Return a unit vector for each ray, and the fraction of its length at which to sample its interior.

    The first vectors are the axes and their opposites. Half of the rest use only two or three axes.
    """
    rng = np.random.default_rng(ray_count)  # the directions are part of the method, so results repeat
    axis_counts = np.resize([dimension, min(dimension, 2), dimension, min(dimension, 3)], ray_count)
    directions = rng.standard_normal((ray_count, dimension)) * (np.arange(dimension) < axis_counts[:, None])
    directions[: 2 * dimension] = np.vstack([np.eye(dimension), -np.eye(dimension)])
    fractions = rng.permutation(np.linspace(0.05, 0.95, ray_count))
    return directions / np.linalg.norm(directions, axis=1, keepdims=True), fractions


def _check_bounded(search: ParameterSearch, region: SearchRegion, time_indices: Array, points: Array) -> None:
    """Raise `SolverError` if one of `points`, which are within the cutoff, exceeds a divergence limit."""
    violations = np.argwhere((np.abs(points) > region.divergence_limits).any(axis=1))
    if not len(violations):
        return
    row, coordinate = violations[-1]
    name = ConstantCost.PARAMETER_NAMES[coordinate]
    limit = "zero or infinity" if coordinate in (NOISE, GAIN) else "infinity"
    raise SolverError(
        f"at t = {search.times[time_indices[row]]:g} neither the data nor the penalty keep {name} from "
        f"{limit}: raise {name}_weight, or use times= to select only later times, at which the data bound it"
    )
