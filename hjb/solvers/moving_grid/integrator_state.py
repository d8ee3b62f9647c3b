"""The state of the time integration, and its step-size control.

Nothing here accesses the grid, so the CPU and the GPU share all of it.
"""

import math
from typing import NamedTuple

from hjb.filtering.riccati import (
    DiscretizedModel,
    Gaussian,
    IntervalCoefficients,
    get_interval_coefficients,
    propagate_gaussian,
)
from hjb.numerics.jit import helper, inlined
from hjb.pde.cfl import count_equal_steps, get_courant_limit, limit_rejected_speed
from hjb.pde.schemes import Scheme
from hjb.pde.status import IntegrationStatus
from hjb.solvers.moving_grid.geometry.coordinate_map import CoordinateMap, combine_maps, shift_pivot
from hjb.solvers.moving_grid.geometry.grid_control import EXPIRED_GRID_CONTROL, GridControl
from hjb.solvers.moving_grid.scheme.controls import ControlBounds
from hjb.solvers.moving_grid.velocities import propagate_pivot

_COURANT_SAFETY_FACTOR = 0.85
_MAX_STEP_REDUCTION = 1e3  # of the cell crossing time, after one rejected step
_MAX_STEP_GROWTH = 2  # of the cell crossing time, after one accepted step
_STALL_FACTOR = 16  # a step stalls if adding `duration / _STALL_FACTOR` does not change the elapsed time


class IntegratorState(NamedTuple):
    """Everything that the integration needs to continue, apart from the values of the grid."""

    node: int  # the last time node reached
    elapsed: float  # the time since that node
    coordinate_map: CoordinateMap
    grid_control: GridControl
    allowed_bounds: ControlBounds  # the running cost's bounds at the last update of the grid control
    active_bounds: ControlBounds  # the part of them that the scheme uses
    cell_crossing_time: float  # at the largest speed in the set
    step_count: int  # rejected steps included
    status: int  # the value of an `IntegrationStatus`


class TrialStep(NamedTuple):
    """A proposed step, which the CFL condition may still reject."""

    reference: Gaussian  # the reference filter at its start
    interval: IntervalCoefficients
    duration: float
    ends_at_node: bool
    is_stalled: bool  # it is too short to advance the time


def create_initial_state(
    node: int, coordinate_map: CoordinateMap, cell_crossing_time: float
) -> IntegratorState:
    """Return a state at `node` whose grid control is updated before the first step."""
    zero_bounds = ControlBounds(0.0, 0.0, 0.0, 0.0)
    return IntegratorState(
        node=node,
        elapsed=0.0,
        coordinate_map=coordinate_map,
        grid_control=EXPIRED_GRID_CONTROL,
        allowed_bounds=zero_bounds,
        active_bounds=zero_bounds,
        cell_crossing_time=cell_crossing_time,
        step_count=0,
        status=IntegrationStatus.RUNNING.value,
    )


@inlined
def is_control_update_due(
    grid_control: GridControl, allowed_bounds: ControlBounds, bounds: ControlBounds
) -> bool:
    """Return whether `grid_control` has expired, or the cost's `bounds` have changed since its update."""
    return (
        grid_control.cells_until_update <= 0
        or grid_control.time_until_update <= 0
        or allowed_bounds != bounds
    )


@helper
def propose_step(
    discretized_model: DiscretizedModel,
    node: int,
    elapsed: float,
    grid_control: GridControl,
    cell_crossing_time: float,
    scheme: Scheme,
) -> TrialStep:
    """Return the first of the equal steps, each expected to be stable, that lead to the next node."""
    interval = get_interval_coefficients(discretized_model, node)
    node_reference = Gaussian(discretized_model.mean[node], discretized_model.variance[node])
    reference = propagate_gaussian(node_reference, interval, elapsed)
    remaining = discretized_model.time_nodes[node + 1] - discretized_model.time_nodes[node] - elapsed

    target_courant_number = _COURANT_SAFETY_FACTOR * scheme.courant_fraction * get_courant_limit(scheme.order)
    max_duration = min(
        target_courant_number * cell_crossing_time,
        max(2 * grid_control.time_until_update, cell_crossing_time),  # or the map would overshoot its target
        1 / grid_control.min_step_rate,
    )
    step_count = count_equal_steps(remaining / max_duration)
    duration = remaining / step_count
    ends_at_node = step_count == 1
    is_stalled = not elapsed + duration / _STALL_FACTOR > elapsed  # true for NaN too
    return TrialStep(reference, interval, duration, ends_at_node, is_stalled)


@helper
def interpolate_step(
    trial: TrialStep, coordinate_map: CoordinateMap, map_velocity: CoordinateMap, fraction: float
) -> tuple[CoordinateMap, Gaussian, float]:
    """Return the coordinate map, the reference filter and the pivot after `fraction` of the step."""
    elapsed = fraction * trial.duration
    reference = propagate_gaussian(trial.reference, trial.interval, elapsed)
    pivot = propagate_pivot(trial.reference, trial.interval, elapsed)
    return combine_maps(1.0, coordinate_map, elapsed, map_velocity), reference, pivot


@inlined
def estimate_crossing_time_after_rejection(trial: TrialStep, courant_number: float) -> float:
    """Return the cell crossing time to retry with. `courant_number` may be infinite or NaN."""
    return trial.duration / limit_rejected_speed(courant_number, _MAX_STEP_REDUCTION)


@helper
def accept_step(
    trial: TrialStep,
    courant_number: float,
    coordinate_map: CoordinateMap,
    grid_control: GridControl,
    cell_crossing_time: float,
    time_span: float,
) -> tuple[CoordinateMap, GridControl, float, Gaussian]:
    """Return the coordinate map, grid control, cell crossing time and reference filter after `trial`.

    `time_span`, the length of the whole integration, bounds the crossing time of a set that does not move.
    """
    duration = trial.duration
    moved_map, reference, pivot = interpolate_step(trial, coordinate_map, grid_control.velocity, 1.0)
    pivot_offset = (reference.mean - pivot) / math.sqrt(reference.variance)
    cells_crossed = max(courant_number, grid_control.min_step_rate * duration)
    remaining_control = GridControl(
        grid_control.velocity,
        grid_control.integral_term,
        grid_control.min_step_rate,
        grid_control.cells_until_update - cells_crossed,
        grid_control.time_until_update - duration,
    )
    new_crossing_time = min(duration / cells_crossed, _MAX_STEP_GROWTH * cell_crossing_time, time_span)
    return shift_pivot(moved_map, pivot_offset), remaining_control, new_crossing_time, reference
