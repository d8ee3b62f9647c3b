"""Integrate a batch of paths on the GPU, and finish on the CPU those whose blocks halt."""

from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from hjb.filtering.riccati import DiscretizedModel
from hjb.solvers.moving_grid.cuda.block import LANE_COUNT, LaunchParameters, PathArrays, get_kernel
from hjb.solvers.moving_grid.cuda.state_record import pack_state, unpack_state
from hjb.solvers.moving_grid.equation import GridEquation
from hjb.solvers.moving_grid.geometry.coordinate_map import COORDINATE_MAP_SIZE
from hjb.solvers.moving_grid.protocol import Checkpoint, assemble_path_grids
from hjb.solvers.moving_grid.value_grids import ValueGrids
from hjb.typing import Array


class _DeviceResults(NamedTuple):
    """Host copies of the `PathArrays` that the kernel writes."""

    states: Array
    values: Array
    output_values: Array
    output_maps: Array


def advance_paths_on_gpu(
    equation: GridEquation, origin: Checkpoint, information_input: Array, mean: Array, nodes: Array
) -> ValueGrids:
    """Return κ by path and node, as `GridEquation.advance_paths` does for paths that all start from `origin`.

    `nodes` must lie after `origin`. The equation must be of order 5 and in single precision, with a
    quadratic cost and no learning.
    """
    results = _integrate_on_gpu(equation, origin, information_input, mean, nodes)
    for path in np.flatnonzero(results.states["is_halted"]):
        checkpoint = Checkpoint(results.values[path], unpack_state(results.states[path]), origin.cost_scale)
        is_remaining = nodes > checkpoint.state.node
        path_equation = equation.with_observations(information_input[path], mean[path])
        grids, _ = path_equation.advance(checkpoint, nodes[is_remaining], int(nodes[-1]))
        results.output_values[path, is_remaining] = grids.values
        results.output_maps[path, is_remaining] = grids.coordinate_maps
    return assemble_path_grids(equation, nodes, mean, results.output_values, results.output_maps)


def _integrate_on_gpu(
    equation: GridEquation, origin: Checkpoint, information_input: Array, mean: Array, nodes: Array
) -> _DeviceResults:
    """Launch the kernel until each path has reached `nodes[-1]` or has halted."""
    path_count = len(mean)
    cell_count = origin.cell_count
    paths: Any = PathArrays(
        states=cuda.to_device(pack_state(origin.state).repeat(path_count)),
        values=cuda.to_device(np.tile(origin.values, (path_count, 1, 1))),
        information_input=cuda.to_device(information_input),
        mean=cuda.to_device(mean),
        output_values=cuda.device_array((path_count, len(nodes), *origin.values.shape), origin.values.dtype),
        output_maps=cuda.device_array((path_count, len(nodes), COORDINATE_MAP_SIZE)),
    )
    output_indices = np.full(len(equation.discretized_model.time_nodes), -1)
    output_indices[nodes] = np.arange(len(nodes))
    device_output_indices = cuda.to_device(output_indices)
    device_model = DiscretizedModel(*map(cuda.to_device, equation.discretized_model))

    node = origin.state.node
    stop = int(nodes[-1])
    step_limit = origin.state.step_count + int(
        equation.create_step_budget(origin).estimate_max_steps(node, stop)
    )
    launch = get_kernel(cell_count, equation.scheme)[path_count, (cell_count, LANE_COUNT)]
    while node < stop:
        cost = equation.cost_schedule.get_step_cost(node, cell_count)
        node = min(stop, equation.cost_schedule.find_segment_end(node))
        parameters = LaunchParameters(
            device_model, device_output_indices, node, step_limit, cost.weights, cost.bounds
        )
        while _has_running_path(paths.states, node):
            launch(paths, parameters)
    return _DeviceResults(*(getattr(paths, name).copy_to_host() for name in _DeviceResults._fields))


def _has_running_path(device_states: Any, stop: int) -> bool:
    states = device_states.copy_to_host()
    return bool(np.any((states["node"] < stop) & (states["is_halted"] == 0)))
