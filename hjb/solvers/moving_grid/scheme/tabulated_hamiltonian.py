"""Maximise the Hamiltonian over the controls for any convex cost, by a pattern search in its table."""

import math
from typing import NamedTuple

from hjb.numerics.jit import helper, inlined
from hjb.solvers.moving_grid.scheme.controls import (
    CellAxis,
    ControlBounds,
    CostTable,
    compute_upwind_term,
    compute_velocity,
)
from hjb.typing import Array

# An upper bound is raised by these amounts, so that a control on the bound counts as below it.
_ABSOLUTE_TOLERANCE = 1e-300
_RELATIVE_TOLERANCE = 1e-14


class TableWindow(NamedTuple):
    """The inclusive ranges of a table's indices whose controls are within the bounds."""

    a_first: int
    a_last: int
    b_first: int
    b_last: int


class TableEntry(NamedTuple):
    """The indices of a pair of controls in a table, and the value that the pair gives the Hamiltonian."""

    value: float
    a_index: int
    b_index: int


@helper
def find_table_window(table: CostTable, bounds: ControlBounds) -> TableWindow:
    """Return the part of `table` that lies within `bounds`."""
    a_limit = bounds.a_high + _ABSOLUTE_TOLERANCE + _RELATIVE_TOLERANCE * bounds.a_high
    b_limit = bounds.b_high + _ABSOLUTE_TOLERANCE + _RELATIVE_TOLERANCE * bounds.b_high
    return TableWindow(
        _count_below(table.a, bounds.a_low),
        _count_below(table.a, a_limit) - 1,
        _count_below(table.b, bounds.b_low),
        _count_below(table.b, b_limit) - 1,
    )


@inlined
def get_window_bounds(table: CostTable, window: TableWindow) -> ControlBounds:
    """Return the extreme controls in `window`."""
    return ControlBounds(
        table.a[window.a_first], table.a[window.a_last], table.b[window.b_first], table.b[window.b_last]
    )


@helper
def find_zero_entry(table: CostTable) -> TableEntry:
    """Return the entry of the controls `(0, 0)`."""
    return TableEntry(0.0, _count_below(table.a, 0.0), _count_below(table.b, 0.0))


@inlined
def compute_entry_speed(axis: CellAxis, table: CostTable, entry: TableEntry) -> float:
    """Return the speed along `axis` under the controls of `entry`."""
    return abs(compute_velocity(axis, table.a[entry.a_index], table.b[entry.b_index]))


@inlined
def replace_slopes(axis: CellAxis, slope: float) -> CellAxis:
    """Return `axis` with both one-sided slopes equal to `slope`, so that upwinding has no effect."""
    return CellAxis(axis.drift, axis.per_a, axis.per_b, slope, slope)


@helper
def maximize_over_table(
    x: CellAxis, y: CellAxis, table: CostTable, window: TableWindow, duration: float, guess: TableEntry
) -> TableEntry:
    """Return an entry that locally maximises the upwind terms minus the cost, by a search from `guess`.

    The stride doubles after each improvement, and halves otherwise.
    """
    best = TableEntry(-math.inf, guess.a_index, guess.b_index)
    stride = 1
    while stride > 0:
        a_center = best.a_index
        b_center = best.b_index
        a_indices = (a_center, max(a_center - stride, window.a_first), min(a_center + stride, window.a_last))
        b_indices = (b_center, max(b_center - stride, window.b_first), min(b_center + stride, window.b_last))
        for a_index in a_indices:
            a = table.a[a_index]
            for b_index in b_indices:
                b = table.b[b_index]
                transport = compute_upwind_term(x, a, b) + compute_upwind_term(y, a, b)
                value = transport - duration * table.cost[a_index, b_index]
                if value > best.value:
                    best = TableEntry(value, a_index, b_index)
        has_moved = best.a_index != a_center or best.b_index != b_center
        stride = 2 * stride if has_moved else stride // 2
    return best


@helper
def _count_below(controls: Array, bound: float) -> int:
    count = 0
    for control in controls:
        count += control < bound
    return count
