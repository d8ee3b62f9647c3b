"""Convergence to the viscosity solution, the order in space, and monotonicity."""

import math

import numpy as np
import pytest

from hjb import Axis, HamiltonJacobi, evolve
from hjb.pde.callback_compilation import HAMILTONIAN_ARGUMENTS, compile_batch_function
from hjb.pde.integrator import CartesianIntegrator
from hjb.pde.schemes import parse_scheme
from tests.oracles import air3d
from tests.support.hamiltonians import (
    BURGERS_BY_DIMENSION,
    compute_errors,
    create_periodic_axis,
    evaluate_burgers,
    evaluate_double_well,
    evaluate_eikonal,
    evaluate_sine,
    evaluate_sine_2d,
    for_each_scheme,
    for_each_scheme_and_order,
)


def solve_burgers_from_cosine(x, t):
    """Return the Hopf–Lax solution from `−cos x`: the best of many starts, refined by Newton's method."""
    starts = x[..., None] + np.linspace(-1.01 * t, 1.01 * t, 201)
    costs = (x[..., None] - starts) ** 2 / (2 * t) - np.cos(starts)
    y = np.take_along_axis(starts, costs.argmin(-1)[..., None], -1)[..., 0]
    for _ in range(5):
        y = y - (np.sin(y) + (y - x) / t) / (np.cos(y) + 1 / t)
    return (x - y) ** 2 / (2 * t) - np.cos(y)


@for_each_scheme_and_order
def test_burgers_is_accurate_after_its_kink_forms(scheme, order):
    problem = HamiltonJacobi(evaluate_burgers, lambda x: -np.cos(x), create_periodic_axis(400))
    errors = compute_errors(problem, 2, lambda x: solve_burgers_from_cosine(x, 2), scheme=scheme, order=order)
    assert errors.mean() < (2e-2 if order == 1 else 5e-5)
    assert errors.max() < (3e-2 if order == 1 else 1e-2)


@for_each_scheme_and_order
@pytest.mark.parametrize(
    ("hamiltonian", "left_slope", "right_slope"),
    [
        (evaluate_burgers, -1, 1),
        (evaluate_double_well, 2, -2),
        (evaluate_double_well, -3, 3),
        (evaluate_double_well, 2.5, -1),
        (evaluate_sine, 0.8, 11),
        (evaluate_sine, 11, 0.8),
    ],
)
def test_riemann_problem_converges_to_hopf_formula(hamiltonian, left_slope, right_slope, scheme, order):
    slopes = np.linspace(left_slope, right_slope, 2001)
    hamiltonian_values = np.array([hamiltonian(0, 0, p) for p in slopes])
    find_extremum = np.max if left_slope < right_slope else np.min

    def evaluate_initial(x):
        return np.where(x < 0, left_slope, right_slope) * x

    def evaluate_exact(x):
        return find_extremum(x[:, None] * slopes - hamiltonian_values / 2, axis=1)

    def compute_max_error(cell_count):
        problem = HamiltonJacobi(hamiltonian, evaluate_initial, Axis(-4, 4, cell_count))
        return compute_errors(problem, 0.5, evaluate_exact, scheme=scheme, order=order).max()

    # A scheme that converged to another weak solution would keep its error.
    # The kink lies between two cells for an even count, and on a cell for an odd count.
    assert max(map(compute_max_error, (1600, 1601))) < max(map(compute_max_error, (200, 201))) / 3


@for_each_scheme_and_order
def test_non_convex_hamiltonian_converges_in_two_dimensions(scheme, order):
    """The data are convex, so Hopf's formula holds: the maximum of `x p + y q − t H` over their slopes."""
    p, q = (mesh.ravel() for mesh in np.meshgrid(*[np.linspace(-2, 2, 41)] * 2))

    def evaluate_exact(x, y):
        return (x[..., None] * p + y[..., None] * q - np.sin(p + q) / 2).max(-1)

    def compute_mean_error(cell_count):
        axes = [Axis(-1.5, 1.5, cell_count)] * 2
        problem = HamiltonJacobi(evaluate_sine_2d, lambda x, y: 2 * (abs(x) + abs(y)), axes)
        return compute_errors(problem, 0.5, evaluate_exact, scheme=scheme, order=order).mean()

    assert compute_mean_error(49) < min(compute_mean_error(17) / 2, 0.1 if order == 1 else 0.02)


@for_each_scheme_and_order
def test_eikonal_equation_merges_two_discs(scheme, order):
    def compute_distance(x, y):
        return np.minimum(np.hypot(x - 0.5, y), np.hypot(x + 0.4, y - 0.2))

    problem = HamiltonJacobi(evaluate_eikonal, compute_distance, [Axis(-1.5, 1.5, 76), Axis(-1, 1.2, 56)])
    errors = compute_errors(
        problem, 0.3, lambda x, y: np.maximum(compute_distance(x, y) - 0.3, 0), scheme=scheme, order=order
    )
    assert errors.mean() < (2.5e-2 if order == 1 else 3e-3)


@for_each_scheme
@pytest.mark.parametrize("dimensions", [1, 2])
@pytest.mark.parametrize(("order", "courant"), [(1, None), (5, 0.05)])
def test_observed_order_in_space_matches_the_scheme(scheme, dimensions, order, courant):
    def evaluate_initial(*coordinates):
        return -sum(map(np.cos, coordinates))

    def evaluate_exact(*coordinates):
        return sum(solve_burgers_from_cosine(x, 0.2) for x in coordinates)

    def compute_mean_error(cell_count):
        axes = [create_periodic_axis(cell_count)] * dimensions
        problem = HamiltonJacobi(BURGERS_BY_DIMENSION[dimensions], evaluate_initial, axes)
        return compute_errors(
            problem, 0.2, evaluate_exact, scheme=scheme, order=order, courant=courant
        ).mean()

    assert math.log2(compute_mean_error(40) / compute_mean_error(80)) == pytest.approx(order, abs=0.2)


@for_each_scheme
@pytest.mark.parametrize("boundary", ["periodic", "exploding", 0.5])
@pytest.mark.parametrize(
    ("hamiltonian", "shape"), [(evaluate_double_well, (12,)), (evaluate_sine_2d, (7, 7))]
)
def test_first_order_step_is_monotone(hamiltonian, shape, boundary, scheme):
    """Raising any cell lowers none. One spike sets the range of slopes, so both grids get equal speeds."""
    rng = np.random.default_rng(0)
    axes = [Axis(0, cell_count, cell_count, boundary) for cell_count in shape]
    function = compile_batch_function("H", hamiltonian, HAMILTONIAN_ARGUMENTS[len(shape)])

    def advance_copy(values, duration):
        integrator = CartesianIntegrator(function, axes, parse_scheme(scheme, 1), courant=1, ceiling=3)
        values = values.copy()
        integrator.advance(values, 0, duration)
        return values, integrator.step_count

    duration = 0.6
    for _ in range(20):
        low = rng.uniform(0, 0.9, shape)
        high = low + rng.uniform(0, 0.1, shape) * (rng.random(shape) < 0.3)
        for values in (low, high):
            values[(slice(1, 4),) * len(shape)] = 0
            values[(2,) * len(shape)] = 2.2
        advanced_low, step_count = advance_copy(low, duration)
        while step_count > 1:  # find nearly the longest duration that is a single step
            duration *= 0.97
            advanced_low, step_count = advance_copy(low, duration)
        advanced_high, _ = advance_copy(high, duration)
        assert (advanced_high - advanced_low).min() > -1e-8
        assert abs(advanced_low - low).max() > 0.01


@for_each_scheme
@pytest.mark.parametrize(("amplitude", "length"), [(1e-9, 1), (1e9, 1e-6), (1e30, 1e8)])
def test_solution_is_invariant_to_units(amplitude, length, scheme):
    def solve_scaled(amplitude, length):
        axis = Axis(0, 6 * length, 60)
        problem = HamiltonJacobi(evaluate_burgers, lambda x: -amplitude * np.cos(x / length), axis)
        time = 2 * length**2 / amplitude
        return evolve(problem, time, scheme=scheme).at(time, np.linspace(0, 6, 97) * length) / amplitude

    assert solve_scaled(amplitude, length) == pytest.approx(solve_scaled(1, 1), abs=1e-8)


def test_air3d_matches_its_closed_form():
    assert np.nanmean(abs(air3d.solve_with_hjb(81) - air3d.compute_exact_solution(81))) < 3e-3


def test_air3d_matches_hj_reachability():
    pytest.importorskip("hj_reachability")
    is_compared = ~np.isnan(air3d.compute_exact_solution(81))
    differences = abs(air3d.solve_with_hjb(81) - air3d.solve_with_hj_reachability(81))[is_compared]
    assert differences.mean() < 2e-3
    assert differences.max() < 0.05  # a fifth of a cell
