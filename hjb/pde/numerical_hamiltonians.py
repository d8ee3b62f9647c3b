"""The numerical Hamiltonian and the speed of every cell of a Cartesian grid.

This is the only module of the package that branches on `NumericalHamiltonian`. With the one-sided slopes
`p∓` and `q∓`, and bounds `α` and `β` on `|∂H/∂p|` and `|∂H/∂q|`:

    Lax–Friedrichs    Ĥ = H((p⁻ + p⁺)/2, (q⁻ + q⁺)/2) − α (p⁺ − p⁻)/2 − β (q⁺ − q⁻)/2
    upwind            Ĥ = Godunov's extremum of H between the one-sided slopes

A monotone scheme takes `α` and `β` over all slopes on the grid, and a higher order over each cell's own.
On an exploding side, both schemes use Godunov's Hamiltonian.
"""

import math

from hjb.numerics.jit import as_runtime_int, helper, inlined
from hjb.pde.cartesian_grid import X_AXIS, Y_AXIS, BoundaryKind, KernelAxis, get_coordinate, get_row_offset
from hjb.pde.discrete_equation import CellRates, DiscreteEquation, HamiltonianWorkspace, RowState
from hjb.pde.ghost_cells import GHOST_WIDTH
from hjb.pde.godunov import evaluate_godunov
from hjb.pde.hamiltonian_sampling import has_inflection, minimize_along_axis, sample_max_speeds
from hjb.pde.jit_callbacks import RowCallback
from hjb.pde.row_evaluation import (
    convert_to_central_slopes,
    copy_row,
    evaluate_at_central_slopes,
    evaluate_at_upwind_slopes,
    evaluate_with_local_speeds,
    get_one_sided_slopes,
    set_global_speeds,
    subtract_dissipation,
    update_slope_bounds,
)
from hjb.pde.runge_kutta import is_monotone
from hjb.pde.schemes import NumericalHamiltonian
from hjb.pde.slopes import OneSidedSlopes, SlopeRange, compute_differences, find_slope_range
from hjb.typing import Array

_KINK_THRESHOLD = 1 / 256  # a half jump above this fraction of the scale of the slopes is a kink


@helper
def evaluate_numerical_hamiltonian(
    values: Array,
    t: float,
    should_update_speeds: bool,
    equation: DiscreteEquation,
    workspace: HamiltonianWorkspace,
    rates: CellRates,
) -> None:
    """Set `rates` for the grid `values` at the time `t`.

    Unless `should_update_speeds`, the smooth cells of a high-order Lax–Friedrichs scheme reuse their cached
    speeds. Their dissipation is small in any case.
    """
    x_axis = equation.x_axis
    y_axis = equation.y_axis
    column_count = y_axis.cell_count
    state = workspace.row
    differences = workspace.differences
    is_high_order = not is_monotone(equation.scheme.order)
    is_upwind = _is_upwind(equation)
    has_given_speeds = not math.isnan(y_axis.max_speed)

    # The central slopes are overwritten below, so they can serve as scratch arrays.
    minima = state.central_slopes[X_AXIS]
    maxima = state.central_slopes[Y_AXIS]
    q_range = find_slope_range(values, y_axis, as_runtime_int(Y_AXIS), minima, maxima)
    p_range = SlopeRange(0.0, 0.0, 0.0)
    if x_axis.cell_count > 1:
        p_range = find_slope_range(values, x_axis, as_runtime_int(X_AXIS), minima, maxima)
    unit = _choose_value_unit(equation, p_range, q_range)
    compute_differences(values, x_axis, y_axis, unit, equation.scheme.order, differences)

    # The upwind scheme needs the flow signs, which come with the local speeds, at every stage.
    needs_local_speeds = is_high_order and (is_upwind or (should_update_speeds and not has_given_speeds))
    needs_global_speeds = not is_high_order and not has_given_speeds
    is_cache_stale = False
    if needs_global_speeds:
        bounds = workspace.cached_slope_bounds
        is_cache_stale = update_slope_bounds(bounds, p_range, q_range, equation.is_autonomous)

    for row in range(x_axis.cell_count):
        x = get_coordinate(x_axis, row)
        callback = RowCallback(equation.hamiltonian_address, t, x, workspace.batch, workspace.parameters)
        hamiltonian = rates.hamiltonian[row]
        offset = get_row_offset(x_axis, y_axis, row)
        for axis in range(2):
            convert_to_central_slopes(
                differences.backward[axis, offset:],
                differences.forward[axis, offset:],
                unit / (x_axis, y_axis)[axis].spacing,
                state.central_slopes[axis],
                state.half_jumps[axis],
            )

        if needs_local_speeds:
            evaluate_with_local_speeds(callback, state, p_range, q_range, hamiltonian)
            for axis in range(2):
                copy_row(state.speeds[axis], workspace.cached_speeds[axis, row], column_count)
        else:
            evaluate_at_central_slopes(callback, state, hamiltonian)
            for axis in range(2):
                copy_row(workspace.cached_speeds[axis, row], state.speeds[axis], column_count)
        if is_high_order:
            _resolve_kinks(
                callback, values, row, equation, differences.values, state, p_range, q_range, hamiltonian
            )
        if has_given_speeds:
            for i in range(column_count):
                state.speeds[X_AXIS, i] = x_axis.max_speed
                state.speeds[Y_AXIS, i] = y_axis.max_speed
        elif needs_global_speeds:
            set_global_speeds(callback, workspace, row, is_cache_stale, p_range, q_range)

        subtract_dissipation(state, 1 / x_axis.spacing, 1 / y_axis.spacing, hamiltonian, rates.speed[row])
        if is_upwind and is_high_order:
            evaluate_at_upwind_slopes(callback, state, hamiltonian)
        _apply_godunov(callback, values, row, equation, state, p_range, q_range, hamiltonian)


@inlined
def _is_upwind(equation: DiscreteEquation) -> bool:
    return equation.scheme.numerical_hamiltonian == NumericalHamiltonian.UPWIND


@inlined
def _get_max_searched_value(equation: DiscreteEquation) -> float:
    """Return the value above which a cell is too far from the level to need sampling or a search."""
    return equation.level + abs(equation.level) / 2


@inlined
def _choose_value_unit(equation: DiscreteEquation, p_range: SlopeRange, q_range: SlopeRange) -> float:
    """Return ten times the largest first difference. WENO's ε is absolute, so values are divided by this."""
    max_x_difference = _get_max_magnitude(p_range) * equation.x_axis.spacing
    max_y_difference = _get_max_magnitude(q_range) * equation.y_axis.spacing
    return 10 * max(max_x_difference, max_y_difference)


@inlined
def _get_max_magnitude(slope_range: SlopeRange) -> float:
    return max(slope_range.scale, max(abs(slope_range.low), abs(slope_range.high)))


@helper
def _resolve_kinks(
    callback: RowCallback,
    values: Array,
    row: int,
    equation: DiscreteEquation,
    scaled_values: Array,
    state: RowState,
    p_range: SlopeRange,
    q_range: SlopeRange,
    hamiltonian: Array,
) -> None:
    """Correct a high-order scheme at the kinks in one row. `scaled_values` is `GridDifferences.values`.

    Across a kink, two secants could miss the extrema of a non-convex H, so the speeds are sampled over all
    slopes in between. If H has an inflection there, WENO can converge to a weak solution that is not the
    viscosity solution. The cell then takes Godunov's Hamiltonian, with first-order slopes along that axis.
    """
    row_values = values[row]
    max_value = _get_max_searched_value(equation)
    p_threshold = p_range.scale * _KINK_THRESHOLD
    q_threshold = q_range.scale * _KINK_THRESHOLD
    p_half_jumps = state.half_jumps[X_AXIS]
    q_half_jumps = state.half_jumps[Y_AXIS]
    kink_count = 0
    for i in range(len(row_values)):  # most rows have no kink, and a loop without branches vectorises
        is_kink = (abs(p_half_jumps[i]) > p_threshold) | (abs(q_half_jumps[i]) > q_threshold)
        kink_count += (row_values[i] <= max_value) & is_kink
    if kink_count == 0:
        return

    is_upwind = _is_upwind(equation)
    unit = _choose_value_unit(equation, p_range, q_range)
    x_factor = unit / equation.x_axis.spacing
    y_factor = unit / equation.y_axis.spacing
    offset = get_row_offset(equation.x_axis, equation.y_axis, row)
    row_stride = len(row_values) + 2 * GHOST_WIDTH if p_range.scale > 0 else 0
    for i in range(len(row_values)):
        has_p_kink = abs(p_half_jumps[i]) > p_threshold
        has_q_kink = abs(q_half_jumps[i]) > q_threshold
        if not (row_values[i] <= max_value and (has_p_kink or has_q_kink)):
            continue
        y = state.coordinates[i]
        high_order_p = get_one_sided_slopes(state, X_AXIS, i, p_range)
        high_order_q = get_one_sided_slopes(state, Y_AXIS, i, q_range)
        first_order_p = _compute_first_order_slopes(scaled_values, offset + i, row_stride, x_factor, p_range)
        first_order_q = _compute_first_order_slopes(scaled_values, offset + i, 1, y_factor, q_range)
        p_hull = _compute_slope_hull(high_order_p, first_order_p)
        q_hull = _compute_slope_hull(high_order_q, first_order_q)
        state.speeds[X_AXIS, i], state.speeds[Y_AXIS, i] = sample_max_speeds(callback, y, p_hull, q_hull)
        state.flow_signs[Y_AXIS, i] = math.nan  # makes the upwind scheme search this cell

        has_p_inflection = has_p_kink and has_inflection(callback, p_hull, q_hull, as_runtime_int(X_AXIS))
        has_q_inflection = has_q_kink and has_inflection(callback, p_hull, q_hull, as_runtime_int(Y_AXIS))
        if has_p_inflection or has_q_inflection:
            p = first_order_p if has_p_inflection else high_order_p
            q = first_order_q if has_q_inflection else high_order_q
            for axis, (backward, forward, _) in enumerate((p, q)):
                state.central_slopes[axis, i] = (forward + backward) / 2
                # Lax–Friedrichs takes Godunov's value here, and a zero jump adds no dissipation to it.
                state.half_jumps[axis, i] = (forward - backward) / 2 if is_upwind else 0.0
            if not is_upwind:
                hamiltonian[i] = evaluate_godunov(callback, y, p, q)


@inlined
def _compute_first_order_slopes(
    flat: Array, index: int, stride: int, factor: float, grid_range: SlopeRange
) -> OneSidedSlopes:
    backward = (flat[index] - flat[index - stride]) * factor
    forward = (flat[index + stride] - flat[index]) * factor
    return OneSidedSlopes(backward, forward, grid_range)


@inlined
def _compute_slope_hull(first: OneSidedSlopes, second: OneSidedSlopes) -> OneSidedSlopes:
    """Return the smallest interval that contains all four slopes."""
    slopes = (first.backward, first.forward, second.backward, second.forward)
    return OneSidedSlopes(min(slopes), max(slopes), first.grid_range)


@inlined
def _apply_exploding_side(
    slopes: OneSidedSlopes, kernel_axis: KernelAxis, cell: int, height: float
) -> tuple[OneSidedSlopes, bool]:
    """Return a cell's slopes, and whether it lies on an exploding side of the axis.

    If it does, its outer slope leads to a ghost value that is `height` above its own.
    """
    low_side, high_side = kernel_axis.sides
    if cell == 0 and low_side.kind == BoundaryKind.EXPLODING:
        return OneSidedSlopes(-height / kernel_axis.spacing, slopes.forward, slopes.grid_range), True
    if cell == kernel_axis.cell_count - 1 and high_side.kind == BoundaryKind.EXPLODING:
        return OneSidedSlopes(slopes.backward, height / kernel_axis.spacing, slopes.grid_range), True
    return slopes, False


@helper
def _apply_godunov(
    callback: RowCallback,
    values: Array,
    row: int,
    equation: DiscreteEquation,
    state: RowState,
    p_range: SlopeRange,
    q_range: SlopeRange,
    hamiltonian: Array,
) -> None:
    """Overwrite `hamiltonian` with Godunov's in the cells of one row that need a search.

    These are the cells on an exploding side and, for the upwind scheme, those with no definite flow sign.
    """
    x_axis = equation.x_axis
    column_count = len(hamiltonian)
    is_high_order = not is_monotone(equation.scheme.order)
    is_upwind = _is_upwind(equation)
    is_edge_row = x_axis.cell_count > 1 and (row == 0 or row == x_axis.cell_count - 1)
    column_step = 1 if is_upwind or is_edge_row else column_count - 1  # every cell, or only both ends
    for i in range(0, column_count, column_step):
        if is_high_order and values[row, i] > _get_max_searched_value(equation):
            continue
        y = state.coordinates[i]
        height = equation.ceiling - values[row, i]
        p = get_one_sided_slopes(state, X_AXIS, i, p_range)
        q = get_one_sided_slopes(state, Y_AXIS, i, q_range)
        p, is_on_x_side = _apply_exploding_side(p, x_axis, row, height)
        q, is_on_y_side = _apply_exploding_side(q, equation.y_axis, i, height)
        is_on_side = is_on_x_side or is_on_y_side
        is_in_corner = is_on_x_side and is_on_y_side and height > 0
        if is_high_order and is_on_side and not is_in_corner:
            # Godunov's extremum along the side's normal alone is accurate enough, and far cheaper.
            axis = X_AXIS if is_on_x_side else Y_AXIS
            tangent = 1 - axis
            slopes = p if is_on_x_side else q
            is_high_side = (row if is_on_x_side else i) > 0
            change = (slopes.forward if is_high_side else slopes.backward) - state.central_slopes[axis, i]
            if height > 0 and (change > 0 if is_high_side else change < 0):
                central_p = state.central_slopes[X_AXIS, i]
                central_q = state.central_slopes[Y_AXIS, i]
                scale = slopes.grid_range.scale
                minimum = minimize_along_axis(callback, y, central_p, central_q, axis, change, scale)
                if not math.isnan(minimum):
                    hamiltonian[i] = minimum - state.speeds[tangent, i] * state.half_jumps[tangent, i]
        elif is_on_side or (is_upwind and not (is_high_order and _has_flow_signs(state, i))):
            hamiltonian[i] = evaluate_godunov(callback, y, p, q)


@inlined
def _has_flow_signs(state: RowState, column: int) -> bool:
    return not math.isnan(state.flow_signs[X_AXIS, column] + state.flow_signs[Y_AXIS, column])
