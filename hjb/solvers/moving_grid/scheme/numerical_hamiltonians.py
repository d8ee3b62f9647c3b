"""Evaluate the numerical Hamiltonian that a `Scheme` selects.

No other module of the moving grid depends on that choice. A new `NumericalHamiltonian` needs a branch in
`evaluate_cell` (the GPU), `fill_hamiltonians` (the CPU) and `_evaluate_tabulated` (a user's running cost).
Each returns, for a cell, the Hamiltonian and the speed that limits the step, both multiplied by the step's
duration.
"""

from hjb.numerics.jit import helper, inlined
from hjb.pde.ghost_cells import GHOST_WIDTH, count_cells
from hjb.pde.runge_kutta import is_monotone
from hjb.pde.schemes import NumericalHamiltonian, Scheme
from hjb.solvers.moving_grid.scheme.controls import (
    CellAxis,
    CostTable,
    StepCost,
    compute_central_slope,
    compute_half_jump,
    compute_max_speed,
)
from hjb.solvers.moving_grid.scheme.dynamics import compute_row_displacement, scale_cost
from hjb.solvers.moving_grid.scheme.quadratic_hamiltonian import (
    ScaledCost,
    evaluate_lax_friedrichs,
    evaluate_upwind,
)
from hjb.solvers.moving_grid.scheme.tabulated_hamiltonian import (
    TableEntry,
    TableWindow,
    compute_entry_speed,
    find_table_window,
    find_zero_entry,
    get_window_bounds,
    maximize_over_table,
    replace_slopes,
)
from hjb.solvers.moving_grid.scheme.workspace import StepWorkspace, fill_slopes, get_cell_axes
from hjb.typing import Array

# One-sided slopes that agree to this fraction, about a table's spacing, have the same optimal controls.
_SLOPE_TOLERANCE = 0.01


@inlined
def evaluate_cell(x: CellAxis, y: CellAxis, cost: ScaledCost, scheme: Scheme) -> tuple[float, float]:
    """Return the Hamiltonian and the speed of one cell, for a quadratic cost."""
    if scheme.numerical_hamiltonian == NumericalHamiltonian.UPWIND:
        return evaluate_upwind(x, y, cost, is_monotone(scheme.order))
    return evaluate_lax_friedrichs(x, y, cost, is_monotone(scheme.order))


@helper
def fill_hamiltonians(
    values: Array,
    velocity_fields: Array,
    scheme: Scheme,
    cost: StepCost,
    duration: float,
    workspace: StepWorkspace,
) -> None:
    """Write the Hamiltonian and the speed of every cell to `workspace`."""
    slopes = workspace.slopes
    hamiltonian = workspace.hamiltonian
    speed = workspace.speed
    cell_count = count_cells(values)
    fill_slopes(values, scheme.order, slopes)

    if cost.table.cost.size:
        window = find_table_window(cost.table, cost.bounds)
        guess = find_zero_entry(cost.table)
        for row in range(cell_count):
            displacement = compute_row_displacement(velocity_fields[row], duration, 1.0, 1.0, values)
            j = row + GHOST_WIDTH
            for column in range(cell_count):
                x, y = get_cell_axes(displacement, slopes, row, column)
                i = column + GHOST_WIDTH
                hamiltonian[j, i], speed[j, i], guess = _evaluate_tabulated(
                    x, y, cost.table, window, duration, guess, scheme
                )
        return

    scaled_cost, a_unit, b_unit = scale_cost(cost.weights, cost.bounds, duration, values)
    is_monotone_scheme = is_monotone(scheme.order)
    for row in range(cell_count):
        displacement = compute_row_displacement(velocity_fields[row], duration, a_unit, b_unit, values)
        j = row + GHOST_WIDTH
        # The branch is outside the loops over columns, so that each of them vectorises.
        if scheme.numerical_hamiltonian == NumericalHamiltonian.UPWIND:
            for column in range(cell_count):
                x, y = get_cell_axes(displacement, slopes, row, column)
                i = column + GHOST_WIDTH
                hamiltonian[j, i], speed[j, i] = evaluate_upwind(x, y, scaled_cost, is_monotone_scheme)
        else:
            for column in range(cell_count):
                x, y = get_cell_axes(displacement, slopes, row, column)
                i = column + GHOST_WIDTH
                hamiltonian[j, i], speed[j, i] = evaluate_lax_friedrichs(
                    x, y, scaled_cost, is_monotone_scheme
                )


@helper
def _evaluate_tabulated(
    x: CellAxis,
    y: CellAxis,
    table: CostTable,
    window: TableWindow,
    duration: float,
    guess: TableEntry,
    scheme: Scheme,
) -> tuple[float, float, TableEntry]:
    """Return one cell's Hamiltonian and speed for a tabulated cost, and a guess for the next cell."""
    is_upwind = scheme.numerical_hamiltonian == NumericalHamiltonian.UPWIND
    central_x = compute_central_slope(x)
    central_y = compute_central_slope(y)
    half_jump_x = compute_half_jump(x)
    half_jump_y = compute_half_jump(y)
    central = maximize_over_table(
        replace_slopes(x, central_x), replace_slopes(y, central_y), table, window, duration, guess
    )
    best = central
    if is_upwind:
        best = maximize_over_table(x, y, table, window, duration, central)
    speed_x = compute_entry_speed(x, table, best)
    speed_y = compute_entry_speed(y, table, best)

    # Each pair of one-sided slopes bounds the speeds, and may lead to another local upwind maximum.
    if abs(half_jump_x) + abs(half_jump_y) > _SLOPE_TOLERANCE * (abs(central_x) + abs(central_y)):
        for slope_x in (x.backward, x.forward):
            for slope_y in (y.backward, y.forward):
                entry = maximize_over_table(
                    replace_slopes(x, slope_x), replace_slopes(y, slope_y), table, window, duration, central
                )
                speed_x = max(speed_x, compute_entry_speed(x, table, entry))
                speed_y = max(speed_y, compute_entry_speed(y, table, entry))
                if is_upwind:
                    entry = maximize_over_table(x, y, table, window, duration, entry)
                    if entry.value > best.value:
                        best = entry

    if is_monotone(scheme.order):
        bounds = get_window_bounds(table, window)
        speed_x = compute_max_speed(x, bounds)
        speed_y = compute_max_speed(y, bounds)
    if is_upwind:
        return best.value, speed_x + speed_y, central
    return central.value - speed_x * half_jump_x - speed_y * half_jump_y, speed_x + speed_y, central
