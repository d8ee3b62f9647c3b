"""The coordinate map between cells and states, against its defining formulas."""

import numpy as np
import pytest

from hjb.numerics.jit import kernel
from hjb.solvers.moving_grid.geometry.coordinate_map import (
    COORDINATE_MAP_SIZE,
    LOWEST_V_INDEX,
    Centerline,
    CoordinateMap,
    LogWidth,
    RowLayout,
    combine_maps,
    compute_row_span,
    evaluate_basis,
    evaluate_centerline,
    evaluate_centerline_slope,
    evaluate_row_basis,
    load_coordinate_map,
    locate_state,
    shift_pivot,
    store_coordinate_map,
)

CELL_COUNT = 16
MAP = CoordinateMap(RowLayout(-0.8, 2.2, 1.1), Centerline(0.3, -0.5, 0.2, 0.4), LogWidth(-0.2, 0.3, -0.1))


# Python cannot call the compiled helpers directly.
@kernel
def compute_basis(v):
    return evaluate_basis(v)


@kernel
def compute_cell_state(coordinate_map, row, column):
    basis = evaluate_row_basis(coordinate_map, row, CELL_COUNT)
    first_y, spacing = compute_row_span(coordinate_map, basis, CELL_COUNT)
    return first_y + spacing * column, basis.v


@kernel
def find_cell(y, v):
    return locate_state(MAP, y, v, CELL_COUNT)


@kernel
def compute_centerline_and_slope(v):
    basis = evaluate_basis(v)
    return evaluate_centerline(MAP.centerline, basis), evaluate_centerline_slope(MAP.centerline, basis)


@kernel
def compute_shifted_map(offset):
    return shift_pivot(MAP, offset)


@kernel
def compute_combination(p, first, q, second):
    return combine_maps(p, first, q, second)


def convert_to_array(coordinate_map):
    stored = np.empty(COORDINATE_MAP_SIZE)
    store_coordinate_map(coordinate_map, stored)
    return stored


@pytest.mark.parametrize("v", [-3.0, -1.0, -0.999, 0.4, 0.999, 1.0, 5.0])
def test_basis_matches_closed_forms_on_both_sides_of_series_threshold(v):
    expected = v, np.exp(v / 2), 2 * np.sinh(v / 2), 4 * (np.cosh(v / 2) - 1), 8 * (np.sinh(v / 2) - v / 2)
    np.testing.assert_allclose(compute_basis(v), expected, rtol=1e-12)


def test_basis_has_no_cancellation_near_zero():
    v = 1e-8
    basis = compute_basis(v)
    np.testing.assert_allclose([basis.quadratic_term, basis.cubic_term], [v**2 / 2, v**3 / 6], rtol=1e-14)


def test_rows_span_layout_and_middle_row_is_lowered_by_grading():
    rows = (0.0, (CELL_COUNT - 1) / 2, CELL_COUNT - 1.0)
    v = [compute_cell_state(MAP, row, 0.0)[1] for row in rows]
    np.testing.assert_allclose(v, [-0.8, 0.7 - 1.1 / 4, 2.2])


@pytest.mark.parametrize("cell", [(0.0, 0.0), (3.25, 11.5), (15.0, 15.0), (7.5, -2.0)])
def test_locate_state_inverts_cell_coordinates(cell):
    np.testing.assert_allclose(find_cell(*compute_cell_state(MAP, *cell)), cell, atol=1e-12)


def test_row_index_is_linear_in_v_beyond_grid():
    below, _ = find_cell(0.0, -0.8 - (3 - 1.1))
    above, _ = find_cell(0.0, 2.2 + (3 + 1.1))
    assert (below, above) == pytest.approx((-(CELL_COUNT - 1), 2 * (CELL_COUNT - 1)))


@pytest.mark.parametrize("v", [-0.5, 1.8])
def test_centerline_slope_matches_finite_difference(v):
    step = 1e-5
    before, _ = compute_centerline_and_slope(v - step)
    after, _ = compute_centerline_and_slope(v + step)
    _, slope = compute_centerline_and_slope(v)
    assert slope == pytest.approx((after - before) / (2 * step), abs=1e-8)


@pytest.mark.parametrize("row", [0.0, 6.0, 15.0])
def test_pivot_shift_subtracts_hyperbolic_sine_from_y(row):
    y, v = compute_cell_state(MAP, row, 4.0)
    assert compute_cell_state(compute_shifted_map(0.7), row, 4.0) == pytest.approx(
        (y - 1.4 * np.sinh(v / 2), v)
    )


def test_combination_is_linear_in_every_parameter():
    other = np.arange(1.0, COORDINATE_MAP_SIZE + 1)
    combination = compute_combination(2.0, MAP, -3.0, load_coordinate_map(other))
    np.testing.assert_allclose(convert_to_array(combination), 2 * convert_to_array(MAP) - 3 * other)


def test_stored_map_has_fixed_order_and_loads_unchanged():
    stored = convert_to_array(MAP)
    assert stored.tolist() == [-0.8, 2.2, 1.1, 0.3, -0.5, 0.2, 0.4, -0.2, 0.3, -0.1]
    assert stored[LOWEST_V_INDEX] == MAP.rows.low
    assert load_coordinate_map(stored) == MAP
