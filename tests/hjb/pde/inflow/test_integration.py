"""Inflow through extrapolated sides, against closed forms."""

import math
from functools import partial

import numpy as np
import pytest

from hjb import Axis, HamiltonJacobi, SolverError, evolve
from tests.support.hamiltonians import (
    compute_errors,
    compute_hopf_lax,
    evaluate_burgers,
    evaluate_burgers_2d,
    evaluate_eikonal,
    evaluate_sine,
    evaluate_transport,
    for_each_scheme_and_order,
)

SPEED_TABLE = np.ones(11)


def evaluate_negative_eikonal(t, x, y, p, q):
    return -math.sqrt(p * p + q * q)


def evaluate_rotation(t, x, y, p, q):
    return x * q - y * p


def evaluate_contraction(t, x, p):
    return -x * p


def compute_max_error(hamiltonian, initial, axes, time, exact, *, is_array=False, **settings):
    """With `is_array`, the solver receives `initial` as values on the grid, and cannot call it outside."""
    if is_array:
        initial = initial(*np.meshgrid(*(axis.points for axis in axes), indexing="ij"))
    return compute_errors(HamiltonJacobi(hamiltonian, initial, axes), time, exact, **settings).max()


@pytest.mark.parametrize("is_array", [False, True])
@pytest.mark.parametrize("cell_count", [51, 101, 201])
def test_cone_in_a_corner_keeps_its_minimum(cell_count, is_array):
    axis = Axis(0, 2, cell_count)
    initial = np.hypot(axis.points[:, None], axis.points) if is_array else np.hypot
    solution = evolve(HamiltonJacobi(evaluate_eikonal, initial, [axis] * 2), 1)
    assert solution.at(1, 0, 0) == pytest.approx(0, abs=axis.spacing / 2)


@for_each_scheme_and_order
@pytest.mark.parametrize(
    ("hamiltonian", "sign", "apex", "is_array"),
    [
        (evaluate_eikonal, 1, (0, 0), True),
        (evaluate_negative_eikonal, -1, (2, 1), True),
        (evaluate_eikonal, 1, (-0.5, 2.3), False),
    ],
)
def test_cone_converges_for_either_sign(hamiltonian, sign, apex, is_array, scheme, order):
    def evaluate_cone(x, y, time=0):
        return 3 + sign * np.maximum(np.hypot(x - apex[0], y - apex[1]) - time, 0)

    exact = partial(evaluate_cone, time=1)
    settings = {"is_array": is_array, "scheme": scheme, "order": order}
    coarse_error, fine_error = (
        compute_max_error(hamiltonian, evaluate_cone, [Axis(0, 2, cell_count)] * 2, 1, exact, **settings)
        for cell_count in (11, 51)
    )
    assert fine_error < min(coarse_error / 2, 0.15 if order == 1 else 0.04)


@for_each_scheme_and_order
@pytest.mark.parametrize(
    ("initial", "low", "high", "time"),
    [
        pytest.param(lambda x: -x * x / 2, -1, 1, 0.7, id="concave"),
        pytest.param(lambda x: -np.cos(x), math.pi - 1, math.pi + 1, 3, id="interior kink"),
        pytest.param(lambda x: np.minimum(x, 8 - 3 * x), 0, 1, 1.5, id="kink against the outflow"),
    ],
)
def test_burgers_matches_hopf_lax_on_the_whole_line(initial, low, high, time, scheme, order):
    exact = partial(compute_hopf_lax, initial, time=time)
    settings = {"scheme": scheme, "order": order}
    coarse_error, fine_error = (
        compute_max_error(evaluate_burgers, initial, [Axis(low, high, cell_count)], time, exact, **settings)
        for cell_count in (21, 81)
    )
    assert fine_error < min(coarse_error / 3, 0.1 if order == 1 else 0.015)


@for_each_scheme_and_order
def test_non_convex_rarefaction_enters_from_outside(scheme, order):
    slopes = np.linspace(0.8, 11, 4001)
    error = compute_max_error(
        evaluate_sine,
        lambda x: np.where(x < 0, 0.8, 11) * x,
        [Axis(-1.2, -0.2, 501)],
        1,
        lambda x: np.max(x[:, None] * slopes - np.sin(slopes), axis=1),
        scheme=scheme,
        order=order,
    )
    assert error < 0.03


@for_each_scheme_and_order
@pytest.mark.parametrize("is_array", [False, True])
def test_linear_data_flow_in_exactly_from_any_distance(is_array, scheme, order):
    compute_error = partial(compute_max_error, is_array=is_array, scheme=scheme, order=order)
    axes = [Axis(0, 1, 9)]
    assert compute_error(evaluate_transport, lambda x: -2 * x, axes, 100, lambda x: 200 - 2 * x) < 1e-8
    assert compute_error(evaluate_transport, lambda x: abs(x - 0.5), axes, 40, lambda x: 40.5 - x) < 1e-8
    plane_error = compute_error(
        evaluate_eikonal, lambda x, y: 3 * x - 4 * y, axes * 2, 2, lambda x, y: 3 * x - 4 * y - 10
    )
    assert plane_error < 1e-8


def test_oblique_kink_in_an_array_keeps_its_slopes():
    axes = [Axis(0, 2, 41)] * 2
    error = compute_max_error(
        evaluate_burgers_2d, lambda x, y: -abs(x - y), axes, 1, lambda x, y: -abs(x - y) - 1, is_array=True
    )
    assert error < 0.015


def test_data_that_leave_the_grid_return():
    def evaluate_bump(x, y):
        return np.exp(-4 * ((x - 0.9) ** 2 + (y - 0.9) ** 2))

    axes = [Axis(-1, 1, 41)] * 2
    error = compute_max_error(
        evaluate_rotation, evaluate_bump, axes, math.pi, lambda x, y: evaluate_bump(-x, -y)
    )
    assert error < 1e-3


def test_inflow_may_start_after_the_initial_time():
    def evaluate_hamiltonian(t, x, p):
        return p * p / 2 - x - x * x / 2

    def evaluate_exact(x):
        return math.tanh(1) * (x + 1) ** 2 / 2 - 0.5

    assert compute_max_error(evaluate_hamiltonian, 0, [Axis(1, 2, 101)], 1, evaluate_exact) < 1e-4
    error = compute_max_error(lambda t, x, p: t * p, np.sin, [Axis(0, 1, 101)], 2, lambda x: np.sin(x - 2))
    assert error < 1e-4


@pytest.mark.parametrize(
    "hamiltonian",
    [lambda t, x, p: SPEED_TABLE[int(10 * x)] * p, lambda t, x, p: p + 1e-30 * math.sqrt(x)],
    ids=["lookup table", "square root"],
)
def test_hamiltonian_may_be_undefined_outside_the_grid(hamiltonian):
    assert compute_max_error(hamiltonian, np.sin, [Axis(0, 1, 101)], 2, lambda x: np.sin(x - 2)) < 1e-4


def test_initial_function_may_be_undefined_outside_the_grid():
    def evaluate_bounded_ramp(x):
        if np.min(x) < 1:
            raise IndexError(x)
        return 2 * x

    axes = [Axis(1, 2, 101)]
    assert compute_max_error(evaluate_transport, math.log, axes, 0.7, lambda x: np.log(x - 0.7)) < 1e-4
    assert compute_max_error(evaluate_transport, evaluate_bounded_ramp, axes, 3, lambda x: 2 * x - 6) < 1e-9
    assert compute_max_error(evaluate_transport, lambda x: x - x.mean(), axes, 3, lambda x: x - 4.5) < 1e-9


def test_speed_bounds_need_to_hold_only_on_the_grid():
    problem = HamiltonJacobi(evaluate_contraction, np.sin, Axis(-1, 1, 101), speeds=1)
    assert evolve(problem, 1).values[0] == pytest.approx(np.sin(math.e * problem.axes[0].points), abs=1e-4)


def test_oversized_domain_of_dependence_raises():
    with pytest.raises(SolverError, match=r"the flow enters through the (low|high) side of axis 0"):
        evolve(HamiltonJacobi(evaluate_contraction, np.sin, Axis(-1, 1, 101)), 20)
