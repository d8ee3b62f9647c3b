"""Learning: add the data's negative log-likelihood to κ, and subtract the minimum.

Along a continuous path the likelihood is a source term, and at a discrete observation it is a jump. Only
differences between states matter, so any constant may be subtracted from either.
"""

import math

from hjb.filtering.riccati import Gaussian, IntervalCoefficients
from hjb.numerics.jit import helper, inlined, kernel, single
from hjb.pde.ghost_cells import GHOST_WIDTH, MAX_VALUE, count_cells
from hjb.solvers.moving_grid.geometry.coordinate_map import (
    CoordinateMap,
    compute_row_span,
    evaluate_centerline,
    evaluate_log_width,
    evaluate_row_basis,
)
from hjb.solvers.moving_grid.geometry.minimum import find_minimum, find_minimum_cell
from hjb.solvers.moving_grid.scheme.ghost_cells import fill_ghost_cells
from hjb.typing import Array


@helper
def fill_source_terms(
    coordinate_map: CoordinateMap,
    reference: Gaussian,
    pivot: float,
    interval: IntervalCoefficients,
    cost_scale: float,
    out: Array,
) -> None:
    """Write the source `[−c q Ẏ + ½ c² (q² + R)] / cost_scale` to `out`, as a `SOURCE_TERM` for each row.

    The `velocities` module defines `pivot`.
    """
    cell_count = len(out)
    reference_deviation = math.sqrt(reference.variance)
    pivot_offset = (reference.mean - pivot) / reference_deviation
    # Up to a constant, the source is `linear · d + quadratic · (d² + R)` with `d = q − q*`.
    linear = (interval.information * reference.mean - interval.information_input) / cost_scale
    quadratic = interval.information / 2 / cost_scale
    for row in range(cell_count):
        basis = evaluate_row_basis(coordinate_map, row, cell_count)
        deviation = reference_deviation / basis.sqrt_precision_ratio
        middle_y = evaluate_centerline(coordinate_map.centerline, basis) - pivot_offset * basis.linear_term
        middle_shift = middle_y * deviation  # `d` at the middle of the row
        half_width = math.exp(evaluate_log_width(coordinate_map.log_width, basis.v))
        spacing = half_width * deviation * 2 / (cell_count - 1)
        source = out[row]
        source.constant = (
            middle_shift * (linear + quadratic * middle_shift) + quadratic * deviation * deviation
        )
        source.linear = spacing * (linear + 2 * quadratic * middle_shift)
        source.quadratic = quadratic * spacing * spacing
    central_value = out[cell_count // 2].constant
    for row in range(cell_count):
        out[row].constant -= central_value


@inlined
def compute_observation_cost(
    coefficient: float, innovation: float, y: float, sqrt_precision_ratio: float
) -> float:
    """Return an observation's negative log-likelihood at the state with this `y` and `e^{v/2}`.

    `coefficient` is `c √R*`, and `innovation` is the observation minus `c q*`. Both are divided by the
    standard deviation of the noise.
    """
    state_coefficient = coefficient / sqrt_precision_ratio  # with √R in place of √R*
    signal_to_noise = state_coefficient * state_coefficient
    residual = innovation - state_coefficient * y
    return (residual**2 / (1 + signal_to_noise) + math.log1p(signal_to_noise)) / 2


@kernel
def add_observation_cost(
    values: Array,
    coordinate_map: CoordinateMap,
    coefficient: float,
    innovation: float,
    cost_scale: float,
    order: int,
) -> float:
    """Add `compute_observation_cost` to `values`, and subtract the new minimum.

    Returns the smallest new value among the states that were outside the set.
    """
    cell_count = count_cells(values)
    min_total = math.inf
    min_outside_total = math.inf
    for is_update_pass in (False, True):  # the first pass only finds the minima
        for row in range(cell_count):
            basis = evaluate_row_basis(coordinate_map, row, cell_count)
            first_y, spacing = compute_row_span(coordinate_map, basis, cell_count)
            row_values = values[row + GHOST_WIDTH, GHOST_WIDTH:]
            for column in range(cell_count):
                y = first_y + spacing * column
                cost = (
                    compute_observation_cost(coefficient, innovation, y, basis.sqrt_precision_ratio)
                    / cost_scale
                )
                value = row_values[column]
                if is_update_pass:
                    taper = min(MAX_VALUE - value, 1.0)  # `MAX_VALUE` represents infinity
                    row_values[column] = min(value + (cost - min_total) * taper, MAX_VALUE)
                elif value < MAX_VALUE:
                    min_total = min(min_total, value + cost)
                    if value > 1:
                        min_outside_total = min(min_outside_total, value + cost)
    fill_ghost_cells(values, order)
    return min_outside_total - min_total


@inlined
def subtract_from_value(value: float, offset: float) -> float:
    """Return `value − offset`, tapered so that `MAX_VALUE`, which represents infinity, does not change."""
    return value - offset * min(single(MAX_VALUE) - value, single(1))


@helper
def subtract_offset(values: Array, offset: float) -> None:
    """Apply `subtract_from_value` to every cell, ghost cells included."""
    flat_values = values.ravel()
    rounded_offset = values.dtype.type(offset)
    for i in range(len(flat_values)):
        flat_values[i] = subtract_from_value(flat_values[i], rounded_offset)


@helper
def subtract_minimum(values: Array) -> None:
    """Subtract the smallest value of any cell."""
    row, column = find_minimum_cell(values)
    subtract_offset(values, values[row + GHOST_WIDTH, column + GHOST_WIDTH])


@kernel
def normalize_grids(grids: Array, scale: float) -> None:
    """Subtract its interpolated minimum from each of `grids`, and then multiply it by `scale`."""
    for index in range(len(grids)):  # iterating over `grids` would lose the layout, and `ravel` would copy
        values = grids[index]
        _, _, minimum = find_minimum(values)
        subtract_offset(values, minimum)
        flat_values = values.ravel()
        for i in range(len(flat_values)):
            flat_values[i] *= scale
