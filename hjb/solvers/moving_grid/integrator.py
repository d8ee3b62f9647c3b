"""The compiled loop that integrates κ in time on the moving grid.

Each iteration updates the grid's velocity if that is due, tries one time step, and accepts it if it
satisfies the CFL condition. It then remaps the grid if there is an observation, or if the set is near the
edge. The set cannot leave the grid undetected: a step moves it by about one cell at most, and the edge is
checked after every step.
"""

import math
from typing import Any, NamedTuple

from hjb.filtering.riccati import DiscretizedModel
from hjb.numerics.jit import borrowed, helper, inlined, kernel
from hjb.pde.cfl import get_courant_limit, is_step_accepted
from hjb.pde.ghost_cells import GHOST_WIDTH, MAX_VALUE, copy_values, count_cells
from hjb.pde.interpolation import interpolate_grid
from hjb.pde.runge_kutta import count_stages, get_stage_time, is_monotone
from hjb.pde.schemes import Scheme
from hjb.pde.status import IntegrationStatus
from hjb.solvers.moving_grid.geometry.coordinate_map import (
    Centerline,
    CoordinateMap,
    LogWidth,
    RowLayout,
    locate_state,
    store_coordinate_map,
)
from hjb.solvers.moving_grid.geometry.degenerate_sets import enforce_minimum_width
from hjb.solvers.moving_grid.geometry.grid_control import (
    EXPIRED_GRID_CONTROL,
    GridControl,
    update_grid_velocity,
)
from hjb.solvers.moving_grid.geometry.minimum import find_minimum_cell
from hjb.solvers.moving_grid.geometry.remapping import (
    NO_MEASUREMENT_UPDATE,
    compute_measurement_update,
    remap_values,
)
from hjb.solvers.moving_grid.geometry.sublevel_set import extract_boundary
from hjb.solvers.moving_grid.integrator_state import (
    IntegratorState,
    accept_step,
    estimate_crossing_time_after_rejection,
    interpolate_step,
    is_control_update_due,
    propose_step,
)
from hjb.solvers.moving_grid.measurement.learning import fill_source_terms, subtract_minimum, subtract_offset
from hjb.solvers.moving_grid.scheme.controls import ControlBounds, StepCost
from hjb.solvers.moving_grid.scheme.ghost_cells import find_ring_minimum
from hjb.solvers.moving_grid.scheme.time_step import find_active_bounds, take_time_step
from hjb.solvers.moving_grid.scheme.workspace import StepWorkspace
from hjb.solvers.moving_grid.velocities import fill_velocity_fields
from hjb.typing import Array

# The offset is the minimum of the values, which should be zero.
NEGLIGIBLE_OFFSET = 1e-5
MAX_OFFSET = 0.9  # at this offset the set counts as lost
_UNRESOLVED_OFFSET = 0.05  # a larger one after a remap means that the basin of the minimum lies between cells
_MAX_COORDINATE = 100.0  # limits `|v|`, and the logarithm of the half-width in `y`
_MAX_REFIT_COUNT = 4


class OutputBuffer(NamedTuple):
    """The destination of the results: κ at `nodes[i]` goes to `values[i]` and `coordinate_maps[i]`."""

    nodes: Array  # increasing
    values: Array
    coordinate_maps: Array


@kernel
def integrate(
    values: Array,
    state: IntegratorState,
    stop: int,
    max_steps: int,
    max_interval_steps: float,
    discretized_model: DiscretizedModel,
    scheme: Scheme,
    cost: StepCost,
    has_source: bool,
    cost_scale: float,
    workspace: StepWorkspace,
    output: OutputBuffer,
) -> Any:
    """Advance `values` in place to the node `stop`, for at most `max_steps`, or until the status changes.

    `values` and `cost` are in units of `cost_scale`. `has_source` adds the source term of learning.
    A finite `max_interval_steps` is for a caller that takes semi-Lagrangian steps: the status becomes
    `STIFF` if the next node is more than that many steps away.

    Returns the new state as plain tuples, for `restore_state`: Numba crashes if it converts a named tuple
    to Python while a Ctrl-C is pending.
    """
    values, discretized_model, cost, workspace = borrowed((values, discretized_model, cost, workspace))
    (
        node,
        elapsed,
        coordinate_map,
        control,
        allowed_bounds,
        active_bounds,
        crossing_time,
        step_count,
        status,
    ) = state
    order = scheme.order
    courant_limit = get_courant_limit(order)
    time_nodes = discretized_model.time_nodes
    time_span = time_nodes[-1] - time_nodes[0]
    next_values = workspace.stages[0]
    output_index = 0
    step_limit = step_count + max_steps
    while node < stop and step_count < step_limit:
        is_update_due = is_control_update_due(control, allowed_bounds, cost.bounds)
        if is_update_due:
            coordinate_map = enforce_minimum_width(values, coordinate_map, order)
            status = _check_and_remove_offset(values, coordinate_map, has_source)
            if status != IntegrationStatus.RUNNING:
                break
            boundary = extract_boundary(values, coordinate_map)
            control = update_grid_velocity(
                boundary, coordinate_map, control.integral_term, crossing_time, count_cells(values)
            )
            allowed_bounds = cost.bounds
            active_bounds = cost.bounds

        # Try one step.
        trial = propose_step(discretized_model, node, elapsed, control, crossing_time, scheme)
        if trial.is_stalled:
            status = IntegrationStatus.STALLED.value
            break
        if is_update_due and is_monotone(order):
            fields = workspace.velocity_fields[0]
            fill_velocity_fields(
                coordinate_map,
                control.velocity,
                trial.reference,
                trial.reference.mean,
                trial.interval,
                fields,
            )
            active_bounds = find_active_bounds(values, fields, order, cost, crossing_time, workspace)
        for stage in range(count_stages(order)):
            stage_time = get_stage_time(order, stage)
            stage_map, reference, pivot = interpolate_step(
                trial, coordinate_map, control.velocity, stage_time
            )
            fields = workspace.velocity_fields[stage]
            fill_velocity_fields(stage_map, control.velocity, reference, pivot, trial.interval, fields)
            if has_source:
                fill_source_terms(
                    stage_map, reference, pivot, trial.interval, cost_scale, workspace.sources[stage]
                )
        active_cost = StepCost(cost.weights, cost.table, active_bounds)
        courant_number = take_time_step(values, scheme, active_cost, has_source, trial.duration, workspace)
        step_count += 1

        # An unstable step overstates its Courant number, so it gives only an upper bound on the duration.
        max_duration = trial.duration * max(courant_limit / courant_number, 1.0)
        if time_nodes[node + 1] - time_nodes[node] - elapsed > max_interval_steps * max_duration:
            crossing_time = estimate_crossing_time_after_rejection(trial, courant_number)
            status = IntegrationStatus.STIFF.value
            break
        if not is_step_accepted(courant_number, courant_limit):
            crossing_time = estimate_crossing_time_after_rejection(trial, courant_number)
            continue

        # Accept it.
        copy_values(next_values, values)
        if has_source:
            subtract_minimum(values)
        coordinate_map, control, crossing_time, reference = accept_step(
            trial, courant_number, coordinate_map, control, crossing_time, time_span
        )
        if trial.ends_at_node:
            node += 1
            elapsed = 0.0
            update = compute_measurement_update(discretized_model, node, reference)
        else:
            elapsed += trial.duration
            update = NO_MEASUREMENT_UPDATE

        # Remap at an observation, or before the set can touch the edge.
        if update != NO_MEASUREMENT_UPDATE or find_ring_minimum(values, 1) <= 1:
            status = _check_and_remove_offset(values, coordinate_map, has_source)
            if status != IntegrationStatus.RUNNING:
                break
            coordinate_map = remap_values(values, coordinate_map, update, order, has_source, next_values)
            control = EXPIRED_GRID_CONTROL
            copy_values(next_values, values)
            if max_interval_steps < math.inf:
                coordinate_map = _repair_remap(values, coordinate_map, order, has_source, next_values)
            if find_ring_minimum(values, 0) <= 1:
                status = IntegrationStatus.SET_LOST.value
                break

        while output_index < len(output.nodes) and output.nodes[output_index] < node:
            output_index += 1
        if trial.ends_at_node and output_index < len(output.nodes) and output.nodes[output_index] == node:
            copy_values(values, output.values[output_index])
            store_coordinate_map(coordinate_map, output.coordinate_maps[output_index])

    # A full slice of a named tuple is a plain tuple.
    return (
        node,
        elapsed,
        _flatten_map(coordinate_map),
        (
            _flatten_map(control.velocity),
            control.integral_term[:],
            control.min_step_rate,
            control.cells_until_update,
            control.time_until_update,
        ),
        allowed_bounds[:],
        active_bounds[:],
        crossing_time,
        step_count,
        status,
    )


def restore_state(fields: Any) -> IntegratorState:
    """Convert the plain tuples that `integrate` returns to an `IntegratorState`."""
    node, elapsed, coordinate_map, control, allowed_bounds, active_bounds, *other_fields = fields
    velocity, integral_term, *other_control_fields = control
    return IntegratorState(
        node,
        elapsed,
        _restore_map(*coordinate_map),
        GridControl(_restore_map(*velocity), Centerline(*integral_term), *other_control_fields),
        ControlBounds(*allowed_bounds),
        ControlBounds(*active_bounds),
        *other_fields,
    )


@helper
def _flatten_map(coordinate_map: CoordinateMap) -> Any:
    return coordinate_map.rows[:], coordinate_map.centerline[:], coordinate_map.log_width[:]


def _restore_map(rows: Any, centerline: Any, log_width: Any) -> CoordinateMap:
    return CoordinateMap(RowLayout(*rows), Centerline(*centerline), LogWidth(*log_width))


@inlined
def is_map_in_range(coordinate_map: CoordinateMap) -> bool:
    """Return whether the grid is small enough for its coordinates not to overflow."""
    rows = coordinate_map.rows
    return max(-rows.low, rows.high, coordinate_map.log_width.value) < _MAX_COORDINATE


@inlined
def compute_reference_value(values: Array, coordinate_map: CoordinateMap) -> float:
    """Return the value at the reference filter, or `MAX_VALUE` if that is not finite."""
    row, column = locate_state(coordinate_map, 0.0, 0.0, count_cells(values))
    value = interpolate_grid(values, row, column)
    return value if value < MAX_VALUE else MAX_VALUE


@helper
def _check_and_remove_offset(values: Array, coordinate_map: CoordinateMap, has_source: bool) -> int:
    """Subtract the offset from `values`, and return the status of the integration.

    Without a source term κ is zero at the reference filter, but the numerical diffusion of a monotone
    scheme would raise it without bound.
    """
    if not is_map_in_range(coordinate_map):
        return IntegrationStatus.UNBOUNDED.value
    if has_source:
        subtract_minimum(values)
        return IntegrationStatus.RUNNING.value
    cell_count = count_cells(values)
    offset = compute_reference_value(values, coordinate_map)
    if offset > NEGLIGIBLE_OFFSET:
        for j in range(GHOST_WIDTH, GHOST_WIDTH + cell_count):
            for i in range(GHOST_WIDTH, GHOST_WIDTH + cell_count):
                offset = min(offset, values[j, i])
        if not offset < MAX_OFFSET:
            return IntegrationStatus.SET_LOST.value
        subtract_offset(values, offset)
    return IntegrationStatus.RUNNING.value


@helper
def _repair_remap(
    values: Array, coordinate_map: CoordinateMap, order: int, has_source: bool, scratch_values: Array
) -> CoordinateMap:
    """Recover a set that the remap did not resolve, at some loss of accuracy, and return its map.

    With a precise observation and β = 0 within the cutoff, the basin of κ's minimum shrinks far more than the
    rest of the set. CFL-limited steps lose such a set, but semi-Lagrangian steps can continue from it.
    """
    for _ in range(_MAX_REFIT_COUNT):
        if find_ring_minimum(values, 0) > 1:
            break
        coordinate_map = remap_values(
            values, coordinate_map, NO_MEASUREMENT_UPDATE, order, has_source, scratch_values
        )
        copy_values(scratch_values, values)
    row, column = find_minimum_cell(values)
    if not has_source and values[row + GHOST_WIDTH, column + GHOST_WIDTH] > _UNRESOLVED_OFFSET:
        # Restore the zero at the reference filter, or the offset would be subtracted from every cell.
        cell_count = count_cells(values)
        reference_row, reference_column = locate_state(coordinate_map, 0.0, 0.0, cell_count)
        if 1 <= reference_row <= cell_count - 2 and 1 <= reference_column <= cell_count - 2:
            values[round(reference_row) + GHOST_WIDTH, round(reference_column) + GHOST_WIDTH] = 0
    return coordinate_map
