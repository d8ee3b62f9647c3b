"""Predict the coordinate map at the end of a transition, by mapping sample states and controls forwards."""

import math

import numpy as np

from hjb.numerics.jit import helper, inlined
from hjb.numerics.optimization import clip
from hjb.solvers.moving_grid.geometry.coordinate_map import (
    Centerline,
    CoordinateMap,
    evaluate_basis,
    evaluate_centerline,
)
from hjb.solvers.moving_grid.geometry.sublevel_set import SublevelSetBoundary, fit_coordinate_map
from hjb.solvers.moving_grid.scheme.ghost_cells import find_row_interval
from hjb.solvers.moving_grid.semi_lagrangian.transition import (
    TransitionStep,
    compute_flow,
    propagate_variance,
)
from hjb.typing import Array

# A sample state with its `v`, and its interval in `y`.
_SAMPLE = np.dtype([("v", "f8"), ("center", "f8"), ("radius", "f8")], align=True)
_INITIAL_COSTS = (0.08, 0.35, 0.7, 1.0)  # levels of κ at departure; the controls cost 1 minus the level
_B_SAMPLE_COUNT = 21
_BIN_COUNT = 12
_MAX_FIT_COUNT = 4
_MIN_LOG_WIDTH_DECREASE = 0.5  # the fits stop once the log width decreases by less than this


@helper
def predict_coordinate_map(values: Array, rows: Array, transition: TransitionStep) -> CoordinateMap:
    """Return a map for the states that `{values ≤ 1}` can reach at a total cost of at most one."""
    samples = _sample_reachable_set(values, rows, transition)
    boundary = _bin_samples(samples, Centerline(0.0, 0.0, 0.0, 0.0))
    coordinate_map = fit_coordinate_map(boundary, len(rows))
    # A bin overstates the width of a sheared set, so bin again relative to the fitted centre line.
    for _ in range(_MAX_FIT_COUNT - 1):
        previous_log_width = coordinate_map.log_width.value
        coordinate_map = fit_coordinate_map(_bin_samples(samples, coordinate_map.centerline), len(rows))
        if coordinate_map.log_width.value > previous_log_width - _MIN_LOG_WIDTH_DECREASE:
            break
    return coordinate_map


@helper
def _sample_reachable_set(values: Array, rows: Array, transition: TransitionStep) -> Array:
    """Return the image of each row's interval, for each initial cost and each sampled pair of controls."""
    cell_count = len(rows)
    samples = np.empty(len(_INITIAL_COSTS) * 2 * _B_SAMPLE_COUNT * cell_count, _SAMPLE)
    first_columns = np.empty(cell_count)
    last_columns = np.empty(cell_count)
    count = 0
    for initial_cost in _INITIAL_COSTS:
        for index in range(cell_count):
            first_columns[index], last_columns[index] = find_row_interval(values, index, initial_cost)
        budget = 1 - initial_cost
        for control_index in range(2 * _B_SAMPLE_COUNT if budget > 0 else 1):
            a, b = _sample_control(transition, budget, control_index)
            flow = compute_flow(transition, a)
            for index in range(cell_count):
                row = rows[index]
                first = first_columns[index]
                last = last_columns[index]
                if last < 0:
                    continue
                variance = propagate_variance(transition, flow, row.variance, b)
                deviation = math.sqrt(variance)
                mean = row.first_shift + row.spacing * (first + last) / 2
                sample = samples[count]
                sample.v = math.log(transition.end.variance / variance)
                sample.center = (mean * flow.growth + flow.mean_shift) / deviation
                sample.radius = row.spacing * (last - first + 1) / 2 * flow.growth / deviation
                count += 1
    return samples[:count]


@helper
def _sample_control(transition: TransitionStep, budget: float, index: int) -> tuple[float, float]:
    """Return the pair `(a, b)` with this `index`, on the boundary of the controls that cost at most `budget`.

    The samples are Chebyshev points in `log R'`, so they are uniform in angle on a small ellipse.
    """
    cost = transition.cost
    bounds = cost.bounds
    low = -_find_max_control(-bounds.b_low, cost.low_weight, budget)
    high = _find_max_control(bounds.b_high, cost.high_weight, budget)
    flow = compute_flow(transition, 0.0)
    lowest_variance = propagate_variance(transition, flow, transition.start.variance, low)
    highest_variance = propagate_variance(transition, flow, transition.start.variance, high)
    log_ratio = max(math.log(highest_variance / lowest_variance), 1e-6)
    log_fraction = (1 - math.cos(math.pi * (index // 2) / (_B_SAMPLE_COUNT - 1))) / 2
    b = low + (high - low) * math.expm1(log_ratio * log_fraction) / math.expm1(log_ratio)
    bounded_b = clip(b, bounds.b_low, bounds.b_high)
    b_cost = bounded_b**2 + ((b - bounded_b) * (cost.low_weight if b < 0 else cost.high_weight)) ** 2
    half_range = math.sqrt(max(budget - b_cost, 0.0)) / cost.noise_weight
    a = cost.correlation * bounded_b + (half_range if index % 2 else -half_range)
    return clip(a, bounds.a_low, bounds.a_high), b


@inlined
def _find_max_control(bound: float, weight: float, budget: float) -> float:
    """Return the largest `|b|` that costs at most `budget`, if the excess over `bound` has this `weight`."""
    return min(math.sqrt(budget), bound + math.sqrt(max(budget - bound * bound, 0.0)) / weight)


@inlined
def _find_v_range(samples: Array) -> tuple[float, float]:
    low = math.inf
    high = -math.inf
    for index in range(len(samples)):
        low = min(low, samples[index].v)
        high = max(high, samples[index].v)
    return low, high


@helper
def _bin_samples(samples: Array, centerline: Centerline) -> SublevelSetBoundary:
    """Return the boundary of the samples, from their extreme distances to `centerline` in bins of `v`."""
    low, high = _find_v_range(samples)
    bin_width = (high - low) / _BIN_COUNT
    left = np.empty(_BIN_COUNT)
    right = np.empty(_BIN_COUNT)
    for index in range(_BIN_COUNT):
        left[index] = math.inf
        right[index] = -math.inf
    for sample_index in range(len(samples)):
        sample = samples[sample_index]
        position = (sample.v - low) / bin_width
        index = int(position) if 0 <= position < _BIN_COUNT else _BIN_COUNT - 1
        distance = sample.center - evaluate_centerline(centerline, evaluate_basis(sample.v))
        left[index] = min(left[index], distance - sample.radius)
        right[index] = max(right[index], distance + sample.radius)

    v = np.empty(_BIN_COUNT)
    center = np.empty(_BIN_COUNT)
    radius = np.empty(_BIN_COUNT)
    count = 0
    for index in range(_BIN_COUNT):
        if left[index] < right[index]:
            v[count] = low + (index + 0.5) * bin_width
            center[count] = (
                evaluate_centerline(centerline, evaluate_basis(v[count])) + (left[index] + right[index]) / 2
            )
            radius[count] = (right[index] - left[index]) / 2
            count += 1
    return SublevelSetBoundary(low, high, v[:count], center[:count], radius[:count])
