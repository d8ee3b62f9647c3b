"""The time integration as a CUDA kernel, in which one block of threads integrates one path.

All the arithmetic is in the CPU's functions: this module only distributes it. A block has
`cell_count × LANE_COUNT` threads. `threadIdx.x` selects a column, and `threadIdx.y`, the lane, selects every
`LANE_COUNT`-th row of it. One thread, the leader, fits the coordinate map and writes the state. Every branch
that contains a barrier is taken by all threads of the block or by none.

A block halts before any rare event: an observation, the set nearing the edge, or a failure. Its path is
then as it was before that step, and the CPU finishes it.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from hjb.filtering.riccati import DiscretizedModel, replace_observations
from hjb.numerics.jit import compile_cached, is_cuda_simulated, single
from hjb.pde.cfl import get_courant_limit, is_step_accepted
from hjb.pde.finite_differences import compute_weno_slopes
from hjb.pde.ghost_cells import GHOST_WIDTH, count_cells, extrapolate_ghost_value
from hjb.pde.runge_kutta import MAX_STAGE_COUNT, get_stage_time, get_stage_weight
from hjb.pde.schemes import Scheme
from hjb.solvers.moving_grid.cuda import state_record
from hjb.solvers.moving_grid.geometry.coordinate_map import load_coordinate_map, store_coordinate_map
from hjb.solvers.moving_grid.geometry.degenerate_sets import enforce_minimum_width
from hjb.solvers.moving_grid.geometry.grid_control import update_grid_velocity
from hjb.solvers.moving_grid.geometry.sublevel_set import assemble_boundary, extract_row_boundary
from hjb.solvers.moving_grid.integrator import (
    MAX_OFFSET,
    NEGLIGIBLE_OFFSET,
    compute_reference_value,
    is_map_in_range,
)
from hjb.solvers.moving_grid.integrator_state import (
    TrialStep,
    accept_step,
    estimate_crossing_time_after_rejection,
    interpolate_step,
    is_control_update_due,
    propose_step,
)
from hjb.solvers.moving_grid.measurement.learning import subtract_from_value
from hjb.solvers.moving_grid.scheme.controls import (
    DRIFT,
    FIELD_COUNT,
    PER_A,
    PER_B,
    ControlBounds,
    CostWeights,
)
from hjb.solvers.moving_grid.scheme.dynamics import (
    ControlAffine,
    RowDisplacement,
    build_cell_axes,
    compute_row_displacement,
    scale_cost,
)
from hjb.solvers.moving_grid.scheme.ghost_cells import find_ring_minimum
from hjb.solvers.moving_grid.scheme.numerical_hamiltonians import evaluate_cell
from hjb.solvers.moving_grid.scheme.quadratic_hamiltonian import ScaledCost
from hjb.solvers.moving_grid.scheme.time_step import update_cell
from hjb.solvers.moving_grid.velocities import compute_row_fields
from hjb.typing import Array

LANE_COUNT = 4  # at least one for each stage, and one for each side of the grid's frame
_MAX_REGISTERS = 96  # of a thread. The leader's fit would use more, and leave room for fewer blocks.
_STEPS_PER_LAUNCH = 256  # Ctrl-C waits for a launch to end
_HAS_SOURCE = False  # learning is not supported
_DISPLACEMENT_PART_COUNT = len(RowDisplacement._fields)
_COLUMN_SHIFT, _SHIFT_GRADIENT, _ROW_SHIFT = range(_DISPLACEMENT_PART_COUNT)

_device = cuda.jit(device=True)
_load_grid_control = _device(state_record.load_grid_control)
_load_allowed_bounds = _device(state_record.load_allowed_bounds)
_store_grid_control = _device(state_record.store_grid_control)


class PathArrays(NamedTuple):
    """The device arrays whose first axis is the path."""

    states: Array  # of `STATE_RECORD`
    values: Array
    information_input: Array
    mean: Array
    output_values: Array  # by path and output index
    output_maps: Array


class LaunchParameters(NamedTuple):
    """What all paths share, up to a node at which the running cost changes or the integration ends."""

    discretized_model: DiscretizedModel
    output_indices: Array  # by node: its index in the output arrays, or −1
    stop: int
    step_limit: int  # a path halts when its step count reaches this
    weights: CostWeights
    bounds: ControlBounds


class _SharedMemory(NamedTuple):
    stages: Array  # two grids, which the stages write to in turn; the last stage writes to the first
    displacements: Array  # a `RowDisplacement` as a 3 × 3 array, by stage and row
    boundary: Array  # `v`, the set's centre and its radius, by row
    thread_values: Array  # for reductions over the block


@cache
def get_kernel(cell_count: int, scheme: Scheme) -> Any:
    """Return the kernel, to be launched as `[path_count, (cell_count, LANE_COUNT)]`.

    It is specialised to `cell_count`, so that its index arithmetic is folded into constants.
    """
    padded_count = cell_count + 2 * GHOST_WIDTH

    def integrate_paths(paths: PathArrays, parameters: LaunchParameters) -> None:
        stages = cuda.shared.array((2, padded_count, padded_count), np.float32)
        displacements = cuda.shared.array(
            (MAX_STAGE_COUNT, cell_count, _DISPLACEMENT_PART_COUNT, FIELD_COUNT), np.float32
        )
        boundary = cuda.shared.array((3, cell_count), np.float64)
        thread_values = cuda.shared.array((LANE_COUNT, cell_count), np.float32)
        shared = _SharedMemory(stages, displacements, boundary, thread_values)

        path = cuda.blockIdx.x
        state = paths.states[path]
        values = paths.values[path]
        discretized_model = replace_observations(
            parameters.discretized_model, paths.information_input[path], paths.mean[path]
        )
        for _ in range(_STEPS_PER_LAUNCH):
            node = state["node"]
            if node >= parameters.stop or state["is_halted"]:
                return
            is_running = state["step_count"] < parameters.step_limit
            if is_running and is_control_update_due(
                _load_grid_control(state), _load_allowed_bounds(state), parameters.bounds
            ):
                is_running = _update_grid_control(values, state, parameters.bounds, scheme, shared)
            if is_running:
                is_running = _try_step(values, state, discretized_model, parameters, scheme, shared)
            cuda.syncthreads()
            if not is_running:
                state["is_halted"] = 1
                return
            output_index = parameters.output_indices[state["node"]]
            if state["node"] > node and output_index >= 0:
                _copy_grid(values, paths.output_values[path, output_index])
                if _is_leader():
                    coordinate_map = load_coordinate_map(state["coordinate_map"])
                    store_coordinate_map(coordinate_map, paths.output_maps[path, output_index])

    options = {} if is_cuda_simulated() else {"max_registers": _MAX_REGISTERS}  # the simulator accepts none
    return compile_cached(integrate_paths, cuda.jit, **options)


@_device
def _update_grid_control(
    values: Array, state: Any, bounds: ControlBounds, scheme: Scheme, shared: _SharedMemory
) -> bool:
    """Remove the values' offset, and update the grid's velocity. Return False if the block must halt."""
    cell_count = count_cells(shared.stages[0])
    cuda.syncthreads()
    if _is_leader():
        widened_map = enforce_minimum_width(
            values, load_coordinate_map(state["coordinate_map"]), scheme.order
        )
        store_coordinate_map(widened_map, state["coordinate_map"])
    cuda.syncthreads()
    coordinate_map = load_coordinate_map(state["coordinate_map"])
    if not is_map_in_range(coordinate_map):
        return False

    column = cuda.threadIdx.x
    lane = cuda.threadIdx.y
    thread_minimum = compute_reference_value(values, coordinate_map)
    if thread_minimum > NEGLIGIBLE_OFFSET:
        for row in range(lane, cell_count, LANE_COUNT):
            thread_minimum = min(thread_minimum, values[row + GHOST_WIDTH, column + GHOST_WIDTH])
        offset = -_reduce_maximum(-thread_minimum, shared.thread_values)
        if not offset < MAX_OFFSET:
            return False
        for j in range(lane, cell_count + 2 * GHOST_WIDTH, LANE_COUNT):
            for i in range(column, cell_count + 2 * GHOST_WIDTH, cell_count):
                values[j, i] = subtract_from_value(values[j, i], offset)
        cuda.syncthreads()

    v = shared.boundary[0]
    center = shared.boundary[1]
    radius = shared.boundary[2]
    if lane == 0:  # each of its threads takes one row
        index = cuda.threadIdx.x
        v[index], center[index], radius[index] = extract_row_boundary(values, coordinate_map, index)
    cuda.syncthreads()
    if _is_leader():
        boundary = assemble_boundary(values, coordinate_map, v, center, radius)
        integral_term = _load_grid_control(state).integral_term
        control = update_grid_velocity(
            boundary, coordinate_map, integral_term, state["cell_crossing_time"], cell_count
        )
        _store_grid_control(control, bounds, state)
    cuda.syncthreads()
    return True


@_device
def _try_step(
    values: Array,
    state: Any,
    discretized_model: DiscretizedModel,
    parameters: LaunchParameters,
    scheme: Scheme,
    shared: _SharedMemory,
) -> bool:
    """Take a step, and accept it or shorten the next one. Return False if the block must halt."""
    node = state["node"]
    trial = propose_step(
        discretized_model,
        node,
        state["elapsed"],
        _load_grid_control(state),
        state["cell_crossing_time"],
        scheme,
    )
    if trial.is_stalled or (trial.ends_at_node and discretized_model.observation_information[node + 1] != 0):
        return False
    cost = _prepare_stages(values, state, trial, parameters, scheme, shared)
    max_speed = single(0)
    for stage in range(MAX_STAGE_COUNT):
        max_speed = max(max_speed, _compute_stage(values, stage, cost, scheme, shared))
    courant_number = np.float64(_reduce_maximum(max_speed, shared.thread_values))

    next_values = shared.stages[0]
    is_accepted = is_step_accepted(courant_number, get_courant_limit(scheme.order))
    if is_accepted and find_ring_minimum(next_values, 1) <= 1:
        return False
    if is_accepted:
        _copy_grid(next_values, values)
    if _is_leader():
        state["step_count"] += 1
        if is_accepted:
            time_span = discretized_model.time_nodes[-1] - discretized_model.time_nodes[0]
            _store_accepted_step(state, trial, courant_number, time_span, parameters.bounds)
        else:
            state["cell_crossing_time"] = estimate_crossing_time_after_rejection(trial, courant_number)
    return True


@_device
def _store_accepted_step(
    state: Any, trial: TrialStep, courant_number: float, time_span: float, bounds: ControlBounds
) -> None:
    coordinate_map, control, crossing_time, _ = accept_step(
        trial,
        courant_number,
        load_coordinate_map(state["coordinate_map"]),
        _load_grid_control(state),
        state["cell_crossing_time"],
        time_span,
    )
    store_coordinate_map(coordinate_map, state["coordinate_map"])
    _store_grid_control(control, bounds, state)
    state["cell_crossing_time"] = crossing_time
    if trial.ends_at_node:
        state["node"] += 1
        state["elapsed"] = 0.0
    else:
        state["elapsed"] += trial.duration


@_device
def _prepare_stages(
    values: Array,
    state: Any,
    trial: TrialStep,
    parameters: LaunchParameters,
    scheme: Scheme,
    shared: _SharedMemory,
) -> ScaledCost:
    """Write the values, and each row's displacement at each stage, to shared memory. Return the cost."""
    cell_count = count_cells(shared.stages[0])
    row = cuda.threadIdx.x
    stage = cuda.threadIdx.y
    cost, a_unit, b_unit = scale_cost(parameters.weights, parameters.bounds, trial.duration, values)
    if stage < MAX_STAGE_COUNT:
        start_map = load_coordinate_map(state["coordinate_map"])
        velocity = load_coordinate_map(state["velocity"])
        stage_time = get_stage_time(scheme.order, stage)
        stage_map, reference, pivot = interpolate_step(trial, start_map, velocity, stage_time)
        fields = compute_row_fields(stage_map, velocity, reference, pivot, trial.interval, row, cell_count)
        displacement = compute_row_displacement(fields, trial.duration, a_unit, b_unit, values)
        for part in range(_DISPLACEMENT_PART_COUNT):
            for field in range(FIELD_COUNT):
                shared.displacements[stage, row, part, field] = displacement[part][field]
    _copy_grid(values, shared.stages[1])
    cuda.syncthreads()
    return cost


@_device
def _compute_stage(
    start: Array, stage: int, cost: ScaledCost, scheme: Scheme, shared: _SharedMemory
) -> float:
    """Compute one Runge–Kutta stage, and return the largest speed among this thread's cells."""
    current = shared.stages[1 - stage % 2]
    out = shared.stages[stage % 2]
    column = cuda.threadIdx.x
    i = column + GHOST_WIDTH
    weight = single(get_stage_weight(stage))
    max_speed = single(0)
    for row in range(cuda.threadIdx.y, count_cells(current), LANE_COUNT):
        j = row + GHOST_WIDTH
        stored = shared.displacements[stage, row]
        displacement = RowDisplacement(
            _load_affine(stored, _COLUMN_SHIFT),
            _load_affine(stored, _SHIFT_GRADIENT),
            _load_affine(stored, _ROW_SHIFT),
        )
        x, y = build_cell_axes(
            displacement, column, _compute_slopes(current[j], i), _compute_slopes(current[:, i], j)
        )
        hamiltonian, speed = evaluate_cell(x, y, cost, scheme)
        out[j, i], speed = update_cell(
            start[j, i], current[j, i], hamiltonian, speed, weight, scheme.order, _HAS_SOURCE
        )
        # NaN must reject the step, but `max` would ignore it.
        max_speed = max(max_speed, speed if speed < single(math.inf) else single(math.inf))
    cuda.syncthreads()
    _fill_ghost_cells(out)
    return max_speed


@_device
def _load_affine(stored: Array, part: int) -> ControlAffine:
    return ControlAffine(stored[part, DRIFT], stored[part, PER_A], stored[part, PER_B])


@_device
def _compute_slopes(line: Array, i: int) -> tuple[float, float]:
    """Return the backward and the forward slope at `line[i]`.

    Adjacent threads compute their common stencil twice, which saves shared memory.
    """
    d0 = line[i - 2] - line[i - 3]
    d1 = line[i - 1] - line[i - 2]
    d2 = line[i] - line[i - 1]
    d3 = line[i + 1] - line[i]
    d4 = line[i + 2] - line[i + 1]
    d5 = line[i + 3] - line[i + 2]
    _, backward = compute_weno_slopes(d0, d1, d2, d3, d4)
    forward, _ = compute_weno_slopes(d1, d2, d3, d4, d5)
    return backward, forward


@_device
def _fill_ghost_cells(values: Array) -> None:
    """Extrapolate each row at both ends, and then each column, those of the ghost cells included."""
    cell_count = count_cells(values)
    lane = cuda.threadIdx.y
    is_at_start = lane % 2 == 0
    if lane < 2:
        _extrapolate_line(values[cuda.threadIdx.x + GHOST_WIDTH], is_at_start)
    cuda.syncthreads()
    i = cuda.threadIdx.x + lane // 2 * cell_count
    if i < cell_count + 2 * GHOST_WIDTH:
        _extrapolate_line(values[:, i], is_at_start)
    cuda.syncthreads()


@_device
def _extrapolate_line(line: Array, is_at_start: bool) -> None:
    edge_index = GHOST_WIDTH if is_at_start else len(line) - GHOST_WIDTH - 1
    direction = -1 if is_at_start else 1
    edge = line[edge_index]
    inner = line[edge_index - direction]
    innermost = line[edge_index - 2 * direction]
    for distance in range(1, GHOST_WIDTH + 1):
        line[edge_index + distance * direction] = extrapolate_ghost_value(
            edge, inner, innermost, single(distance)
        )


@_device
def _copy_grid(source: Array, target: Array) -> None:
    """Copy this thread's part of a grid, ghost cells included."""
    for j in range(cuda.threadIdx.y, len(source), LANE_COUNT):
        for i in range(cuda.threadIdx.x, len(source), cuda.blockDim.x):
            target[j, i] = source[j, i]


@_device
def _reduce_maximum(value: float, thread_values: Array) -> float:
    """Return the maximum of `value` over all threads of the block."""
    thread_values[cuda.threadIdx.y, cuda.threadIdx.x] = value
    cuda.syncthreads()
    maximum = thread_values[0, 0]
    for lane in range(LANE_COUNT):
        for column in range(thread_values.shape[1]):
            maximum = max(maximum, thread_values[lane, column])
    cuda.syncthreads()
    return maximum


@_device
def _is_leader() -> bool:
    return cuda.threadIdx.x == 0 and cuda.threadIdx.y == 0
