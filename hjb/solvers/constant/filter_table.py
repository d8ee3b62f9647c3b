"""From a model's coordinates to its filter and its cost, by interpolation in a table of normalised filters.

The table's axes are `asinh(α/alpha_scale)` and `asinh √(ratio/ratio_scale)`, where `ratio = β c²/H`, and
`ratio_scale` is the ratio of the reference model with `β = beta_scale`.
"""

import math
from typing import NamedTuple

import numpy as np

from hjb.filtering.likelihood import ObservationSteps
from hjb.filtering.transition import compute_transition
from hjb.numerics.jit import helper, inlined, kernel
from hjb.solvers.constant.normalized_filter import (
    FIELD_COUNT,
    NormalizedFilter,
    create_initial_filter,
    denormalize_filter,
    run_normalized_filter,
)
from hjb.solvers.constant.parameter_space import (
    ALPHA,
    BETA,
    GAIN,
    NOISE,
    ParameterSpace,
    decode_point,
    evaluate_parameter_cost,
)
from hjb.typing import Array

STENCIL_WIDTH = 6
NO_TABLE_ROW = -1  # the model is filtered exactly, from the start of the data
_MIN_VARIANCE = 1e-200
_ZERO_FILTER = NormalizedFilter(*[0.0] * FIELD_COUNT)


class TableAxis(NamedTuple):
    """Evenly spaced nodes. The axis of a known parameter has only one."""

    start: float
    spacing: float
    node_count: int

    @property
    def nodes(self) -> Array:
        """The position of each node."""
        return self.start + self.spacing * np.arange(self.node_count)


class FilterTable(NamedTuple):
    """The data, and the normalised filter of each node of a grid at each of several times."""

    space: ParameterSpace
    steps: ObservationSteps  # with the level subtracted, in standard deviations of the reference noise
    alpha_axis: TableAxis
    ratio_axis: TableAxis
    filters: Array  # by row, node and field of a `NormalizedFilter`; the ratio's index varies fastest


class EvaluationTime(NamedTuple):
    """One time at which models are evaluated."""

    step_count: int  # the steps of data before it
    forecast_duration: float  # the time since the last of them
    min_cost: float  # subtracted from every cost, so that the cheapest model has κ = 0
    table_row: int  # of `FilterTable.filters`, or `NO_TABLE_ROW`


class EvaluationTimes(NamedTuple):
    """An array for each field of `EvaluationTime`."""

    step_counts: Array
    forecast_durations: Array
    min_costs: Array
    table_rows: Array


class FilterOutput(NamedTuple):
    """A model's filter, and its cost divided by the cutoff: infinite outside the table and on overflow."""

    mean: float
    variance: float
    normalized_cost: float


# An array of outputs has these fields along its last axis.
OUTPUT_FIELD_COUNT = len(FilterOutput._fields)
MEAN, VARIANCE, COST = range(OUTPUT_FIELD_COUNT)


def compute_table_positions(points: Array) -> Array:
    """Return the position of each of `points` on the table's two axes, along the last axis."""
    root_ratio = np.sinh(np.abs(points[..., BETA])) * np.exp(points[..., GAIN] - points[..., NOISE] / 2)
    return np.stack([points[..., ALPHA], np.arcsinh(root_ratio)], axis=-1)


@inlined
def get_evaluation_time(times: EvaluationTimes, index: int) -> EvaluationTime:
    """Return entry `index` of `times`."""
    return EvaluationTime(
        times.step_counts[index],
        times.forecast_durations[index],
        times.min_costs[index],
        times.table_rows[index],
    )


@inlined
def _add_table_entry(
    total: NormalizedFilter, weight: float, filters: Array, row: int, node: int
) -> NormalizedFilter:
    """Return `total + weight · filters[row, node]`. Numba cannot build a tuple in a loop."""
    return NormalizedFilter(
        total[0] + weight * filters[row, node, 0],
        total[1] + weight * filters[row, node, 1],
        total[2] + weight * filters[row, node, 2],
        total[3] + weight * filters[row, node, 3],
        total[4] + weight * filters[row, node, 4],
        total[5] + weight * filters[row, node, 5],
        total[6] + weight * filters[row, node, 6],
        total[7] + weight * filters[row, node, 7],
        total[8] + weight * filters[row, node, 8],
        total[9] + weight * filters[row, node, 9],
        total[10] + weight * filters[row, node, 10],
    )


@kernel
def advance_table(
    alphas: Array, ratios: Array, steps: ObservationSteps, step_counts: Array, filters: Array, nodes: Array
) -> None:
    """Fill in `filters[1:, nodes]` from `filters[0]`. Row `i` is the state after `step_counts[i]` steps."""
    for row in range(1, len(step_counts)):
        for node in nodes:
            state = _add_table_entry(_ZERO_FILTER, 1.0, filters, row - 1, node)
            state = run_normalized_filter(
                state, alphas[node], ratios[node], steps, step_counts[row - 1], step_counts[row]
            )
            for field in range(FIELD_COUNT):
                filters[row, node, field] = state[field]


@inlined
def _is_on_axis(axis: TableAxis, position: float) -> bool:
    return axis.node_count == 1 or 0 <= position - axis.start <= axis.spacing * (axis.node_count - 1)


@helper
def _compute_stencil(axis: TableAxis, position: float) -> tuple[int, tuple[float, ...]]:
    """Return the first of the six nodes about `position`, and their Lagrange weights."""
    if axis.node_count == 1:
        return 0, (1.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    index = (position - axis.start) / axis.spacing
    first_node = min(max(int(index) - 2, 0), axis.node_count - STENCIL_WIDTH)
    # `dn` is the distance from the stencil's node `n`, in units of the spacing.
    d0 = index - first_node
    d1 = d0 - 1
    d2 = d0 - 2
    d3 = d0 - 3
    d4 = d0 - 4
    d5 = d0 - 5
    left = d0 * d1
    middle = d2 * d3
    right = d4 * d5
    return first_node, (
        d1 * middle * right / -120,
        d0 * middle * right / 24,
        left * d3 * right / -12,
        left * d2 * right / 12,
        left * middle * d5 / -24,
        left * middle * d4 / 120,
    )


@helper
def _interpolate_filter(
    filters: Array,
    row: int,
    alpha_axis: TableAxis,
    ratio_axis: TableAxis,
    alpha_position: float,
    ratio_position: float,
) -> NormalizedFilter:
    alpha_start, alpha_weights = _compute_stencil(alpha_axis, alpha_position)
    ratio_start, ratio_weights = _compute_stencil(ratio_axis, ratio_position)
    total = _ZERO_FILTER
    for i in range(min(alpha_axis.node_count, STENCIL_WIDTH)):
        for j in range(min(ratio_axis.node_count, STENCIL_WIDTH)):
            node = (alpha_start + i) * ratio_axis.node_count + ratio_start + j
            total = _add_table_entry(total, alpha_weights[i] * ratio_weights[j], filters, row, node)
    return total


@helper
def evaluate_model(table: FilterTable, time: EvaluationTime, point: Array) -> FilterOutput:
    """Return the filter and the cost at `time` of the model whose coordinates are `point`."""
    space = table.space
    parameters = decode_point(space, point)
    ratio = parameters.beta * parameters.c**2 / parameters.noise_variance
    if time.table_row == NO_TABLE_ROW:
        state = create_initial_filter(space)
        state = run_normalized_filter(state, parameters.alpha, ratio, table.steps, 0, time.step_count)
    else:
        reference_gain = space.reference.c / math.sqrt(space.reference.noise_variance)
        ratio_position = math.asinh(math.sqrt(ratio / (space.beta_scale * reference_gain**2)))
        if not (
            _is_on_axis(table.alpha_axis, point[ALPHA]) and _is_on_axis(table.ratio_axis, ratio_position)
        ):
            return FilterOutput(math.nan, math.nan, math.inf)
        state = _interpolate_filter(
            table.filters, time.table_row, table.alpha_axis, table.ratio_axis, point[ALPHA], ratio_position
        )
    mean, variance, negative_log_likelihood = denormalize_filter(space, state, parameters, time.step_count)
    if time.forecast_duration > 0:
        transition = compute_transition(parameters.alpha, parameters.beta, time.forecast_duration)
        mean = transition.growth * mean
        variance = transition.growth**2 * variance + transition.variance
    cost = evaluate_parameter_cost(space, parameters, point) + negative_log_likelihood - time.min_cost
    normalized_cost = cost / space.cutoff
    if not math.isfinite(mean + variance + normalized_cost):
        return FilterOutput(math.nan, math.nan, math.inf)
    return FilterOutput(mean + space.level, max(variance, _MIN_VARIANCE), normalized_cost)
