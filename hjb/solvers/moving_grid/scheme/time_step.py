"""One time step of `∂κ/∂t + H(∇κ) = source`, by the SSP Runge–Kutta method that the scheme's order selects.

Only cells in or near the sublevel set limit the step. Each other cell that would violate the CFL condition
is slowed down until it satisfies it.
"""

import numpy as np

from hjb.numerics.jit import helper, inlined, kernel, single
from hjb.numerics.optimization import clip
from hjb.pde.cfl import MAX_CFL_VALUE, get_courant_limit
from hjb.pde.ghost_cells import GHOST_WIDTH, MAX_VALUE, count_cells
from hjb.pde.runge_kutta import count_stages, get_stage_weight, update_stage
from hjb.pde.schemes import Scheme
from hjb.solvers.moving_grid.scheme.controls import ControlBounds, StepCost, compute_central_slope
from hjb.solvers.moving_grid.scheme.dynamics import compute_row_displacement, scale_cost
from hjb.solvers.moving_grid.scheme.ghost_cells import fill_ghost_cells, get_min_value
from hjb.solvers.moving_grid.scheme.numerical_hamiltonians import fill_hamiltonians
from hjb.solvers.moving_grid.scheme.quadratic_hamiltonian import find_optimal_control
from hjb.solvers.moving_grid.scheme.tabulated_hamiltonian import (
    find_table_window,
    find_zero_entry,
    maximize_over_table,
    replace_slopes,
)
from hjb.solvers.moving_grid.scheme.workspace import StepWorkspace, fill_slopes, get_cell_axes
from hjb.typing import Array

_ACTIVE_BOUNDS_FACTOR = 1.2  # allows for the optimal controls to grow before the bounds are recomputed


@kernel
def take_time_step(
    values: Array, scheme: Scheme, cost: StepCost, has_source: bool, duration: float, workspace: StepWorkspace
) -> float:
    """Write the values after `duration` to `workspace.stages[0]`, and return the Courant number.

    The step is valid only if that is within `get_courant_limit`. The ghost cells of `values` must be filled.
    """
    courant_number = 0.0
    current = values
    stage_count = count_stages(scheme.order)
    for stage in range(stage_count):
        out = workspace.stages[(stage_count - 1 - stage) % 2]
        fill_hamiltonians(current, workspace.velocity_fields[stage], scheme, cost, duration, workspace)
        if has_source:
            _add_source(current, workspace.sources[stage], duration, workspace)
        max_speed = _update_grid(values, current, stage, scheme.order, has_source, workspace, out)
        courant_number = max(courant_number, max_speed)
        fill_ghost_cells(out, scheme.order)
        current = out
    return courant_number


@inlined
def update_cell(
    start: float,
    current: float,
    hamiltonian: float,
    speed: float,
    weight: float,
    order: int,
    has_source: bool,
) -> tuple[float, float]:
    """Return a cell's value after one stage, and its speed if it limits the step, or else zero.

    `start` is the value at the start of the step, and `current` the value after the previous stage.
    `hamiltonian` and `speed` are already multiplied by the duration.
    """
    courant_limit = single(get_courant_limit(order))
    value = update_stage(start, current, hamiltonian, speed, single(1), courant_limit, weight)
    clipped = clip(value, single(get_min_value(has_source)), single(MAX_VALUE))
    return clipped, speed if current <= single(MAX_CFL_VALUE) else single(0)


@helper
def _update_grid(
    start: Array,
    current: Array,
    stage: int,
    order: int,
    has_source: bool,
    workspace: StepWorkspace,
    out: Array,
) -> float:
    """Write the values after `stage` to `out`, and return the largest speed that limits the step."""
    weight = start.dtype.type(get_stage_weight(stage))
    flat_start = start.ravel()
    flat_current = current.ravel()
    flat_out = out.ravel()
    hamiltonian = workspace.hamiltonian.ravel()
    speed = workspace.speed.ravel()
    for i in range(len(flat_current)):
        flat_out[i], speed[i] = update_cell(
            flat_start[i], flat_current[i], hamiltonian[i], speed[i], weight, order, has_source
        )
    # Positive floats have the same order as their bit patterns, and only a maximum of integers vectorises.
    speed_bits = speed.view(np.int32)
    max_bits = np.int32(0)
    for i in range(len(speed_bits)):
        max_bits = max(max_bits, speed_bits[i])
    return float(np.int32(max_bits).view(np.float32))


@helper
def _add_source(values: Array, sources: Array, duration: float, workspace: StepWorkspace) -> None:
    """Subtract the source term from the Hamiltonian, and raise the speed where the source is large.

    The source is tapered to zero at `MAX_VALUE`, which represents infinity.
    """
    cell_count = count_cells(values)
    real = values.dtype.type
    middle = single((cell_count - 1) / 2)
    speed_per_increment = single(cell_count / 4)  # κ rises by 1 over about this many cells
    for row in range(cell_count):
        source = sources[row]
        constant = real(source.constant * duration)
        linear = real(source.linear * duration)
        quadratic = real(source.quadratic * duration)
        j = row + GHOST_WIDTH
        for column in range(cell_count):
            i = column + GHOST_WIDTH
            distance = single(np.int32(column)) - middle  # type: ignore[arg-type]
            taper = min(single(MAX_VALUE) - values[j, i], single(1))
            increment = (constant + distance * (linear + distance * quadratic)) * taper
            workspace.hamiltonian[j, i] -= increment
            workspace.speed[j, i] = max(workspace.speed[j, i], abs(increment) * speed_per_increment)


@helper
def find_active_bounds(
    values: Array,
    velocity_fields: Array,
    order: int,
    cost: StepCost,
    duration: float,
    workspace: StepWorkspace,
) -> ControlBounds:
    """Return bounds that enclose the optimal controls on the sublevel set.

    The dissipation of a monotone scheme covers every admissible control, so it is restricted to these.
    """
    cell_count = count_cells(values)
    table = cost.table
    fill_slopes(values, order, workspace.slopes)
    window = find_table_window(table, cost.bounds)
    entry = find_zero_entry(table)
    scaled_cost, a_unit, b_unit = scale_cost(cost.weights, cost.bounds, duration, values)
    if table.cost.size:  # the controls of a table are not scaled
        a_unit = b_unit = 1.0

    a_low = a_high = b_low = b_high = 0.0
    for row in range(cell_count):
        displacement = compute_row_displacement(velocity_fields[row], duration, a_unit, b_unit, values)
        for column in range(cell_count):
            if values[row + GHOST_WIDTH, column + GHOST_WIDTH] > 1:
                continue
            x, y = get_cell_axes(displacement, workspace.slopes, row, column)
            slope_x = compute_central_slope(x)
            slope_y = compute_central_slope(y)
            if table.cost.size:
                entry = maximize_over_table(
                    replace_slopes(x, slope_x), replace_slopes(y, slope_y), table, window, duration, entry
                )
                a = table.a[entry.a_index]
                b = table.b[entry.b_index]
            else:
                scaled_a, scaled_b = find_optimal_control(x, y, slope_x, slope_y, scaled_cost)
                a = scaled_a * a_unit
                b = scaled_b * b_unit
            a_low = min(a_low, a)
            a_high = max(a_high, a)
            b_low = min(b_low, b)
            b_high = max(b_high, b)
    return ControlBounds(
        max(_ACTIVE_BOUNDS_FACTOR * a_low, cost.bounds.a_low),
        min(_ACTIVE_BOUNDS_FACTOR * a_high, cost.bounds.a_high),
        max(_ACTIVE_BOUNDS_FACTOR * b_low, cost.bounds.b_low),
        min(_ACTIVE_BOUNDS_FACTOR * b_high, cost.bounds.b_high),
    )
