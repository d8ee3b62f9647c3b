"""Feedback control of the grid's velocity, so that the coordinate map follows the sublevel set.

The controller is proportional-integral. Every few steps it fits a target map to the set, and chooses a
velocity of the map's parameters that is held until the next update. That velocity enters the Hamiltonian,
so the grid moves without any interpolation.
"""

from typing import NamedTuple

from hjb.numerics.jit import helper
from hjb.solvers.moving_grid.geometry.coordinate_map import (
    Centerline,
    CoordinateMap,
    LogWidth,
    RowLayout,
    combine_maps,
)
from hjb.solvers.moving_grid.geometry.sublevel_set import (
    SublevelSetBoundary,
    compute_map_distance,
    fit_coordinate_map,
)

# The map reaches its target in the time in which the set can cross this fraction of the grid.
_RELAXATION_FRACTION = 0.04
_MIN_RELAXATION_CELLS = 2.0  # the lower limit on that distance
_MAX_CORRECTION_SPEED = 2.0  # in cells per step
_INTEGRAL_GAIN = 0.125  # gives critical damping
_ZERO_VELOCITY = CoordinateMap(
    RowLayout(0.0, 0.0, 0.0), Centerline(0.0, 0.0, 0.0, 0.0), LogWidth(0.0, 0.0, 0.0)
)


class GridControl(NamedTuple):
    """The motion of the coordinate map until the controller's next update."""

    velocity: CoordinateMap  # the time derivative of the map's parameters
    integral_term: Centerline  # the part of the velocity that has accumulated over the updates
    min_step_rate: float  # the steps per unit time that the proportional part of the velocity requires
    cells_until_update: float  # the distance that the set may still move
    time_until_update: float


EXPIRED_GRID_CONTROL = GridControl(_ZERO_VELOCITY, _ZERO_VELOCITY.centerline, 0.0, 0.0, 0.0)


@helper
def update_grid_velocity(
    boundary: SublevelSetBoundary,
    coordinate_map: CoordinateMap,
    integral_term: Centerline,
    cell_crossing_time: float,
    cell_count: int,
) -> GridControl:
    """Return a control that reaches the map fitted to `boundary` before the set can reach the grid's edge.

    A thin set can be advected through thousands of its own widths. So the centre line has an integral
    term, which accumulates a fraction of each correction until little correction is needed.
    """
    target = fit_coordinate_map(boundary, cell_count)
    correction_steps = compute_map_distance(coordinate_map, target, cell_count) / _MAX_CORRECTION_SPEED
    relaxation_cells = max(_RELAXATION_FRACTION * cell_count, _MIN_RELAXATION_CELLS)
    relaxation_time = cell_crossing_time * max(relaxation_cells, correction_steps)
    correction = combine_maps(1 / relaxation_time, target, -1 / relaxation_time, coordinate_map)
    accumulated = CoordinateMap(_ZERO_VELOCITY.rows, integral_term, _ZERO_VELOCITY.log_width)
    return GridControl(
        combine_maps(1.0, accumulated, 1.0, correction),
        combine_maps(1.0, accumulated, _INTEGRAL_GAIN, correction).centerline,
        correction_steps / relaxation_time,
        relaxation_cells / 2,
        cell_crossing_time * relaxation_cells / 2,
    )
