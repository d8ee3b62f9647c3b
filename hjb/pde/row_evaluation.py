"""Vectorised steps on one row of the grid, from which the numerical Hamiltonians are composed.

Each inner loop is a separate helper over one-dimensional arrays, so that it vectorises.
"""

import math

from hjb.numerics.jit import helper, inlined
from hjb.pde.cartesian_grid import X_AXIS, Y_AXIS
from hjb.pde.discrete_equation import HamiltonianWorkspace, RowState
from hjb.pde.hamiltonian_sampling import (
    MIN_RELATIVE_SPACING,
    compute_significant_difference,
    sample_max_speeds,
)
from hjb.pde.jit_callbacks import RowCallback, evaluate_batch, unpack_batch
from hjb.pde.slopes import OneSidedSlopes, SlopeRange
from hjb.typing import Array

_SPEED_SAFETY_FACTOR = 1.05  # for a peak of the speed that falls between two samples
# Cached speeds are sampled over slightly more than the current range of slopes, and are reused until the
# slopes leave that range or it is too wide for them. Both constants multiply the scale of the slopes.
_SLOPE_BOUND_MARGIN = 0.02
_MAX_SLOPE_BOUND_WIDTH = 1.2


@helper
def copy_row(source: Array, target: Array, count: int) -> None:
    """Copy the first `count` entries of `source` to `target`."""
    for i in range(count):
        target[i] = source[i]


@helper
def convert_to_central_slopes(
    backward: Array, forward: Array, factor: float, central_slopes: Array, half_jumps: Array
) -> None:
    """Set the central slopes and half jumps from one-sided differences, which `factor` converts to slopes."""
    for i in range(len(central_slopes)):
        total = forward[i] + backward[i]
        jump = forward[i] - backward[i]
        central_slopes[i] = total * (factor / 2)
        half_jumps[i] = jump * (factor / 2)


@inlined
def get_one_sided_slopes(state: RowState, axis: int, column: int, grid_range: SlopeRange) -> OneSidedSlopes:
    """Return one cell's backward and forward slope along `axis`."""
    central_slope = state.central_slopes[axis, column]
    half_jump = state.half_jumps[axis, column]
    return OneSidedSlopes(central_slope - half_jump, central_slope + half_jump, grid_range)


@helper
def evaluate_at_central_slopes(callback: RowCallback, state: RowState, hamiltonian: Array) -> None:
    """Set `hamiltonian` to H at the central slopes."""
    y, p, q, out = unpack_batch(callback.batch)
    count = len(hamiltonian)
    copy_row(state.coordinates, y, count)
    copy_row(state.central_slopes[X_AXIS], p, count)
    copy_row(state.central_slopes[Y_AXIS], q, count)
    evaluate_batch(callback, count)
    copy_row(out, hamiltonian, count)


@helper
def evaluate_at_upwind_slopes(callback: RowCallback, state: RowState, hamiltonian: Array) -> None:
    """Set `hamiltonian` to H at the slopes on the side from which the flow comes.

    That equals Godunov's Hamiltonian, except where a flow sign is NaN. There it takes the central slope.
    """
    y, p, q, out = unpack_batch(callback.batch)
    count = len(hamiltonian)
    copy_row(state.coordinates, y, count)
    _select_upwind_slopes(state.central_slopes[X_AXIS], state.half_jumps[X_AXIS], state.flow_signs[X_AXIS], p)
    _select_upwind_slopes(state.central_slopes[Y_AXIS], state.half_jumps[Y_AXIS], state.flow_signs[Y_AXIS], q)
    evaluate_batch(callback, count)
    copy_row(out, hamiltonian, count)


@helper
def _select_upwind_slopes(central_slopes: Array, half_jumps: Array, flow_signs: Array, out: Array) -> None:
    for i in range(len(central_slopes)):
        sign = 0.0 if math.isnan(flow_signs[i]) else flow_signs[i]
        out[i] = central_slopes[i] - sign * half_jumps[i]


@helper
def evaluate_with_local_speeds(
    callback: RowCallback, state: RowState, p_range: SlopeRange, q_range: SlopeRange, hamiltonian: Array
) -> None:
    """Set `hamiltonian` to H at the central slopes, and set the speeds and flow signs from secants of H.

    One batch holds a block of cells for each probe: the central slopes, `q` raised, `q` lowered and, in
    two dimensions, `p` raised and `p` lowered.
    """
    y, p, q, out = unpack_batch(callback.batch)
    central_slopes = state.central_slopes
    half_jumps = state.half_jumps
    speeds = state.speeds
    flow_signs = state.flow_signs
    count = len(hamiltonian)
    is_two_dimensional = p_range.scale != 0
    probe_count = 5 if is_two_dimensional else 3
    for probe in range(probe_count):
        start = probe * count
        p_direction = (0.0, 0.0, 0.0, 1.0, -1.0)[probe]
        q_direction = (0.0, 1.0, -1.0, 0.0, 0.0)[probe]
        copy_row(state.coordinates, y[start:], count)
        _shift_slopes(central_slopes[X_AXIS], half_jumps[X_AXIS], p_direction, p_range.scale, p[start:])
        _shift_slopes(central_slopes[Y_AXIS], half_jumps[Y_AXIS], q_direction, q_range.scale, q[start:])
    evaluate_batch(callback, probe_count * count)
    copy_row(out, hamiltonian, count)
    q_probes = out[count:]
    _compute_secants(out, q_probes, q_range.scale, half_jumps[Y_AXIS], speeds[Y_AXIS], flow_signs[Y_AXIS])
    if is_two_dimensional:
        p_probes = out[3 * count :]
        _compute_secants(out, p_probes, p_range.scale, half_jumps[X_AXIS], speeds[X_AXIS], flow_signs[X_AXIS])


@inlined
def _get_secant_length(half_jump: float, scale: float) -> float:
    """Return twice the half jump: for a quadratic H, that secant is the derivative at the one-sided slope."""
    return max(2 * abs(half_jump), MIN_RELATIVE_SPACING * scale)


@helper
def _shift_slopes(
    central_slopes: Array, half_jumps: Array, direction: float, scale: float, out: Array
) -> None:
    for i in range(len(central_slopes)):
        out[i] = central_slopes[i] + direction * _get_secant_length(half_jumps[i], scale)


@helper
def _compute_secants(
    central: Array, probes: Array, scale: float, half_jumps: Array, speeds: Array, flow_signs: Array
) -> None:
    """Set one axis's speeds and flow signs. `probes` holds H at the raised and then the lowered slopes."""
    lowered = probes[len(half_jumps) :]
    for i in range(len(half_jumps)):
        upper_change = compute_significant_difference(central[i], probes[i])
        lower_change = compute_significant_difference(central[i], lowered[i])
        speeds[i] = max(abs(upper_change), abs(lower_change)) / _get_secant_length(half_jumps[i], scale)
        sign = 1.0 if upper_change > lower_change else -1.0
        flow_signs[i] = math.nan if upper_change * lower_change > 0 else sign


@helper
def update_slope_bounds(bounds: Array, p_range: SlopeRange, q_range: SlopeRange, is_autonomous: bool) -> bool:
    """Reset `bounds` from the current slopes if the cached speeds are stale, and return whether they are."""
    is_valid = is_autonomous
    for axis in range(2):
        current = (p_range, q_range)[axis]
        low = bounds[axis, 0]
        high = bounds[axis, 1]
        is_valid &= low <= current.low and current.high <= high
        is_valid &= high - low <= _MAX_SLOPE_BOUND_WIDTH * current.scale
    if is_valid:
        return False
    for axis in range(2):
        current = (p_range, q_range)[axis]
        bounds[axis, 0] = current.low - _SLOPE_BOUND_MARGIN * current.scale
        bounds[axis, 1] = current.high + _SLOPE_BOUND_MARGIN * current.scale
    return True


@helper
def set_global_speeds(
    callback: RowCallback,
    workspace: HamiltonianWorkspace,
    row: int,
    is_cache_stale: bool,
    p_range: SlopeRange,
    q_range: SlopeRange,
) -> None:
    """Set the row's speeds to their maxima over all slopes on the grid.

    Speeds from a cell's own slopes would make the scheme non-monotone.
    """
    state = workspace.row
    cached = workspace.cached_speeds
    bounds = workspace.cached_slope_bounds
    p = OneSidedSlopes(bounds[X_AXIS, 0], bounds[X_AXIS, 1], p_range)
    q = OneSidedSlopes(bounds[Y_AXIS, 0], bounds[Y_AXIS, 1], q_range)
    for i in range(len(state.coordinates)):
        if is_cache_stale:
            p_speed, q_speed = sample_max_speeds(callback, state.coordinates[i], p, q)
            cached[X_AXIS, row, i] = p_speed
            cached[Y_AXIS, row, i] = q_speed
        state.speeds[X_AXIS, i] = _SPEED_SAFETY_FACTOR * cached[X_AXIS, row, i]
        state.speeds[Y_AXIS, i] = _SPEED_SAFETY_FACTOR * cached[Y_AXIS, row, i]


@helper
def subtract_dissipation(
    state: RowState, cells_per_x: float, cells_per_y: float, hamiltonian: Array, speed: Array
) -> None:
    """Subtract the Lax–Friedrichs term from `hamiltonian`, and set `speed` in cells per unit time."""
    p_speeds = state.speeds[X_AXIS]
    q_speeds = state.speeds[Y_AXIS]
    p_half_jumps = state.half_jumps[X_AXIS]
    q_half_jumps = state.half_jumps[Y_AXIS]
    for i in range(len(speed)):
        hamiltonian[i] -= p_speeds[i] * p_half_jumps[i] + q_speeds[i] * q_half_jumps[i]
        speed[i] = p_speeds[i] * cells_per_x + q_speeds[i] * cells_per_y
