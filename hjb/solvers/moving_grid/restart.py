"""Create the checkpoints from which an equation starts or continues."""

import numpy as np

from hjb.pde.ghost_cells import GHOST_WIDTH, MAX_VALUE
from hjb.solvers.moving_grid.geometry.coordinate_map import CoordinateMap, load_coordinate_map
from hjb.solvers.moving_grid.geometry.remapping import NO_MEASUREMENT_UPDATE, remap_values
from hjb.solvers.moving_grid.integrator_state import create_initial_state
from hjb.solvers.moving_grid.protocol import Checkpoint, KappaEquation
from hjb.solvers.moving_grid.value_grids import ValueGrids
from hjb.typing import Array

_INFINITY_THRESHOLD = MAX_VALUE - 0.1  # larger values represent infinity, so they are not rescaled
_MAX_REFIT_COUNT = 20


def create_checkpoint(
    equation: KappaEquation, values: Array, coordinate_map: CoordinateMap, node: int
) -> Checkpoint:
    """Return a checkpoint at `node` whose step size and grid velocity are not yet known."""
    time_nodes = equation.discretized_model.time_nodes
    time_span = float(time_nodes[-1] - time_nodes[0])
    # A first estimate: the set crosses the grid once in a memory time.
    cell_crossing_time = time_span / float(1 + equation.ages[-1]) / len(values)
    state = create_initial_state(node, coordinate_map, cell_crossing_time)
    return Checkpoint(values, state, equation.cost_scale)


def resume_from_grid(equation: KappaEquation, grid: ValueGrids, node: int) -> Checkpoint:
    """Return a checkpoint at `node` from the first time of `grid`, in the cost scale of `grid`."""
    cost_scale = grid.cutoff + grid.margin
    values = np.minimum(grid.values[0] * (grid.cutoff / cost_scale), MAX_VALUE).astype(equation.dtype)
    coordinate_map = load_coordinate_map(grid.coordinate_maps[0])
    return create_checkpoint(equation, values, coordinate_map, node)._replace(cost_scale=cost_scale)


def transfer_checkpoint(equation: KappaEquation, end: Checkpoint) -> Checkpoint:
    """Return the final checkpoint of the preceding equation as a checkpoint at node 0 of `equation`."""
    if not end.state.step_count:
        return create_checkpoint(equation, end.values, end.state.coordinate_map, 0)
    return end._replace(state=end.state._replace(node=0))


def regrid_values(
    origin: Checkpoint, cell_count: int, cost_scale: float, order: int, has_source: bool
) -> tuple[Array, CoordinateMap]:
    """Return the κ of `origin` divided by `cost_scale`, on `cell_count` cells a side, and its new map."""
    rescaled = origin.values * (origin.cost_scale / cost_scale)
    values = np.minimum(np.where(origin.values < _INFINITY_THRESHOLD, rescaled, MAX_VALUE), MAX_VALUE)
    coordinate_map = origin.state.coordinate_map
    # A larger cost scale enlarges the set, which may take several remaps to bring inside the grid.
    for _ in range(_MAX_REFIT_COUNT):
        remapped = np.zeros((cell_count + 2 * GHOST_WIDTH,) * 2, values.dtype)
        coordinate_map = remap_values(
            values, coordinate_map, NO_MEASUREMENT_UPDATE, order, has_source, remapped
        )
        values = remapped
        interior = values[GHOST_WIDTH:-GHOST_WIDTH, GHOST_WIDTH:-GHOST_WIDTH]
        edge_minimum = min(interior[[0, -1]].min(), interior[:, [0, -1]].min())
        if edge_minimum > 1:
            break
    return values, coordinate_map
