"""An `IntegratorState` as a NumPy record, which both the host and the device can read and write."""

from typing import Any

import numpy as np

from hjb.pde.status import IntegrationStatus
from hjb.solvers.moving_grid.geometry.coordinate_map import (
    COORDINATE_MAP_SIZE,
    Centerline,
    load_coordinate_map,
    store_coordinate_map,
)
from hjb.solvers.moving_grid.geometry.grid_control import GridControl
from hjb.solvers.moving_grid.integrator_state import IntegratorState
from hjb.solvers.moving_grid.scheme.controls import ControlBounds
from hjb.typing import Array

STATE_RECORD = np.dtype(
    [
        ("node", "i8"),
        ("step_count", "i8"),
        ("is_halted", "i8"),  # the CPU has to finish this path
        ("elapsed", "f8"),
        ("cell_crossing_time", "f8"),
        ("min_step_rate", "f8"),
        ("cells_until_update", "f8"),
        ("time_until_update", "f8"),
        ("coordinate_map", "f8", COORDINATE_MAP_SIZE),
        ("velocity", "f8", COORDINATE_MAP_SIZE),
        ("integral_term", "f8", len(Centerline._fields)),
        ("allowed_bounds", "f8", len(ControlBounds._fields)),
    ],
    align=True,
)
_SCALAR_FIELDS = ("node", "step_count", "elapsed", "cell_crossing_time")


# The next three functions are also compiled for the device, which cannot unpack an array into arguments.
def load_grid_control(record: Any) -> GridControl:
    """Return the grid control of a state record."""
    term = record["integral_term"]
    return GridControl(
        load_coordinate_map(record["velocity"]),
        Centerline(term[0], term[1], term[2], term[3]),
        record["min_step_rate"],
        record["cells_until_update"],
        record["time_until_update"],
    )


def load_allowed_bounds(record: Any) -> ControlBounds:
    """Return the control bounds for which the grid control of a state record was computed."""
    bounds = record["allowed_bounds"]
    return ControlBounds(bounds[0], bounds[1], bounds[2], bounds[3])


def store_grid_control(control: GridControl, allowed_bounds: ControlBounds, record: Any) -> None:
    """Write a grid control, and the control bounds for which it was computed, to a state record."""
    store_coordinate_map(control.velocity, record["velocity"])
    record["min_step_rate"] = control.min_step_rate
    record["cells_until_update"] = control.cells_until_update
    record["time_until_update"] = control.time_until_update
    for i in range(len(control.integral_term)):
        record["integral_term"][i] = control.integral_term[i]
    for i in range(len(allowed_bounds)):
        record["allowed_bounds"][i] = allowed_bounds[i]


def pack_state(state: IntegratorState) -> Array:
    """Return `state` as an array of one `STATE_RECORD`."""
    records = np.zeros(1, STATE_RECORD)
    for name in _SCALAR_FIELDS:
        records[name] = getattr(state, name)
    store_coordinate_map(state.coordinate_map, records[0]["coordinate_map"])
    store_grid_control(state.grid_control, state.allowed_bounds, records[0])
    return records


def unpack_state(record: Any) -> IntegratorState:
    """Return the state from which the CPU continues the path of a `STATE_RECORD`."""
    bounds = load_allowed_bounds(record)
    return IntegratorState(
        coordinate_map=load_coordinate_map(record["coordinate_map"]),
        grid_control=load_grid_control(record),
        allowed_bounds=bounds,
        active_bounds=bounds,
        status=IntegrationStatus.RUNNING.value,
        **{name: record[name].item() for name in _SCALAR_FIELDS},
    )
