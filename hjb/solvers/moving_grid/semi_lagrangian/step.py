"""Cross an unobserved interval in one step, with no CFL limit.

The step evaluates `κ'(x') = min over controls of κ(x) + cost`, where the controls take the
departure state `x` to the arrival state `x'`. It predicts a coordinate map for the result, fills each cell,
and repeats on a refitted map until the set is resolved. An "ordinary" step is a CFL-limited one.
"""

import math

import numpy as np

from hjb.filtering.riccati import DiscretizedModel, Gaussian, get_interval_coefficients, propagate_gaussian
from hjb.numerics.jit import borrowed, helper, inlined, kernel
from hjb.numerics.optimization import clip
from hjb.pde.ghost_cells import GHOST_WIDTH, MAX_VALUE, copy_values, count_cells
from hjb.pde.interpolation import interpolate_grid
from hjb.pde.status import IntegrationStatus
from hjb.solvers.moving_grid.geometry.coordinate_map import (
    COORDINATE_MAP_SIZE,
    CoordinateMap,
    load_coordinate_map,
    store_coordinate_map,
)
from hjb.solvers.moving_grid.geometry.grid_control import EXPIRED_GRID_CONTROL
from hjb.solvers.moving_grid.geometry.sublevel_set import extract_boundary, fit_coordinate_map
from hjb.solvers.moving_grid.integrator_state import IntegratorState
from hjb.solvers.moving_grid.scheme.controls import ControlBounds, CostWeights, StepCost
from hjb.solvers.moving_grid.scheme.ghost_cells import (
    fill_ghost_cells,
    find_ring_minimum,
    get_min_value,
)
from hjb.solvers.moving_grid.semi_lagrangian.departure import (
    Departure,
    SegmentRange,
    bracket_segments,
    create_guess,
    find_departure,
)
from hjb.solvers.moving_grid.semi_lagrangian.reachable_set import predict_coordinate_map
from hjb.solvers.moving_grid.semi_lagrangian.row_summary import summarize_rows
from hjb.solvers.moving_grid.semi_lagrangian.transition import (
    TransitionStep,
    build_transition,
    compute_control_cost,
    compute_max_duration,
)
from hjb.solvers.moving_grid.value_grids import GridGeometry, compute_row_gaussians
from hjb.typing import Array

STEPS_PER_PASS = 28  # the cost of one pass over the grid, in ordinary steps
BREAK_EVEN_STEPS = 32.0  # this method is cheaper if an interval needs more ordinary steps than this
# The fraction of an interval that is left for one ordinary step, which applies the observation at its end.
_FINAL_FRACTION = 1e-9
# Splitting an interval into several of these steps saves work only after a strong collapse of the set. The
# Courant number at the set's initial speed grows exponentially with the number of ordinary steps, and this
# value corresponds to about 60 of them.
_MIN_COURANT_NUMBER_TO_SPLIT = 1000.0
_MAX_PASS_COUNT = 6
_FULL_SEARCH_STRIDE = 8
_MIN_FILLED_FRACTION = 0.2  # of the cells that lie in the set; a fitted map gives about 0.5
_MAX_OFFSET = 0.25  # κ's minimum is zero, so a larger one means that the grid has missed the set


def take_semi_lagrangian_step(
    values: Array,
    state: IntegratorState,
    discretized_model: DiscretizedModel,
    cost: StepCost,
    order: int,
    has_source: bool,
) -> tuple[IntegratorState, bool]:
    """Advance `values` in place towards the next node, and return the new state and whether that succeeded.

    `cost` must be quadratic, and the interval unobserved. A failure changes only the step count and status.
    """
    stored_map = np.empty(COORDINATE_MAP_SIZE)
    duration, pass_count = _advance_values(
        values,
        state.coordinate_map,
        discretized_model,
        state.node,
        state.elapsed,
        state.cell_crossing_time,
        cost.weights,
        cost.bounds,
        order,
        has_source,
        stored_map,
    )
    step_count = state.step_count + STEPS_PER_PASS * pass_count
    state = state._replace(step_count=step_count, status=IntegrationStatus.RUNNING.value)
    if duration == 0:
        return state, False
    state = state._replace(
        elapsed=state.elapsed + duration,
        coordinate_map=load_coordinate_map(stored_map),
        grid_control=EXPIRED_GRID_CONTROL,
        # Short enough that one trial step decides whether the next interval is stiff.
        cell_crossing_time=duration / (3 * BREAK_EVEN_STEPS),
    )
    return state, True


@kernel
def _advance_values(
    values: Array,
    coordinate_map: CoordinateMap,
    discretized_model: DiscretizedModel,
    node: int,
    elapsed: float,
    cell_crossing_time: float,
    weights: CostWeights,
    bounds: ControlBounds,
    order: int,
    has_source: bool,
    map_out: Array,
) -> tuple[float, int]:
    """Advance `values` in place, and write their new coordinate map to `map_out`.

    Returns the step's duration, which is zero on failure, and the number of passes over the grid.
    """
    interval = get_interval_coefficients(discretized_model, node)
    interval_length = discretized_model.time_nodes[node + 1] - discretized_model.time_nodes[node]
    remaining = (1 - _FINAL_FRACTION) * interval_length - elapsed
    if remaining < _FINAL_FRACTION * interval_length:
        return 0.0, 0
    max_duration = compute_max_duration(interval, weights, bounds)
    duration = remaining / max(np.ceil(remaining / max_duration), 1.0)
    min_courant_number = _MIN_COURANT_NUMBER_TO_SPLIT if elapsed < duration / 2 else BREAK_EVEN_STEPS
    if duration < remaining and duration < min_courant_number * cell_crossing_time:
        return 0.0, 0
    start = propagate_gaussian(
        Gaussian(discretized_model.mean[node], discretized_model.variance[node]), interval, elapsed
    )
    transition = build_transition(start, interval, duration, weights, bounds)

    cell_count = count_cells(values)
    rows = summarize_rows(values, coordinate_map, transition)
    target_map = predict_coordinate_map(values, rows, transition)
    result = np.empty_like(values)
    for pass_count in range(1, _MAX_PASS_COUNT + 1):
        _fill_values(values, rows, transition, target_map, get_min_value(has_source), result)
        fill_ghost_cells(result, order)
        minimum, filled_fraction = _measure_set(result)
        if filled_fraction == 0:
            return 0.0, pass_count
        is_resolved = minimum < _MAX_OFFSET and (filled_fraction > _MIN_FILLED_FRACTION or pass_count > 1)
        if is_resolved and find_ring_minimum(result, 0) > 1:
            copy_values(result, values)
            store_coordinate_map(target_map, map_out)
            return duration, pass_count
        target_map = fit_coordinate_map(extract_boundary(result, target_map), cell_count)
    return 0.0, _MAX_PASS_COUNT


@inlined
def _measure_set(values: Array) -> tuple[float, float]:
    """Return the minimum of the values, and the fraction of the cells in `{values ≤ 1}`."""
    cell_count = count_cells(values)
    minimum = math.inf
    count = 0
    for j in range(GHOST_WIDTH, GHOST_WIDTH + cell_count):
        for i in range(GHOST_WIDTH, GHOST_WIDTH + cell_count):
            minimum = min(minimum, values[j, i])
            count += values[j, i] <= 1
    return minimum, count / cell_count**2


@helper
def _fill_values(
    values: Array,
    rows: Array,
    transition: TransitionStep,
    coordinate_map: CoordinateMap,
    min_value: float,
    out: Array,
) -> None:
    """Write κ at the end of `transition` on `coordinate_map` to `out`."""
    values, rows = borrowed((values, rows))
    cell_count = count_cells(out)
    geometry = GridGeometry(coordinate_map, cell_count, math.sqrt(transition.end.variance))
    all_segments = SegmentRange(0, cell_count - 2)
    left = create_guess(cell_count // 2, 0.0)
    for row in range(cell_count):
        first_shift, spacing, deviation = compute_row_gaussians(geometry, float(row))
        variance = deviation * deviation
        left_column = -1
        # Only every `_FULL_SEARCH_STRIDE`-th column searches all segments. The columns in between start from
        # the cheaper of the two results that enclose them, and search the segments towards the other.
        for block_end in range(0, cell_count + _FULL_SEARCH_STRIDE - 1, _FULL_SEARCH_STRIDE):
            right_column = min(block_end, cell_count - 1)
            arrival = Gaussian(first_shift + spacing * right_column, variance)
            right = find_departure(values, rows, transition, arrival, left, all_segments)
            out[row + GHOST_WIDTH, right_column + GHOST_WIDTH] = _compute_value(
                values, transition, right, min_value
            )

            is_left_cheaper = left.total_cost < right.total_cost
            departure = left if is_left_cheaper else right
            opposite = right if is_left_cheaper else left
            for distance in range(1, right_column - left_column):
                column = left_column + distance if is_left_cheaper else right_column - distance
                arrival = Gaussian(first_shift + spacing * column, variance)
                # A value of `MAX_VALUE` or more has no meaningful departure point.
                segments = all_segments
                if min(left.total_cost, right.total_cost) < MAX_VALUE:
                    last_segment = opposite.segment if opposite.total_cost < MAX_VALUE else departure.segment
                    segments = bracket_segments(departure.segment, last_segment, cell_count)
                departure = find_departure(values, rows, transition, arrival, departure, segments)
                out[row + GHOST_WIDTH, column + GHOST_WIDTH] = _compute_value(
                    values, transition, departure, min_value
                )
            left = right
            left_column = right_column


@helper
def _compute_value(
    values: Array, transition: TransitionStep, departure: Departure, min_value: float
) -> float:
    if not departure.total_cost < MAX_VALUE:
        return MAX_VALUE
    initial_cost = interpolate_grid(values, departure.segment + departure.fraction, departure.column)
    control_cost = compute_control_cost(transition, departure.a, departure.b)
    return clip(initial_cost + departure.extrapolation + control_cost, min_value, MAX_VALUE)
