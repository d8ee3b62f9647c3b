"""Dirichlet, exploding and reflecting sides, against closed forms."""

import math

import numpy as np
import pytest

from hjb import Axis, HamiltonJacobi, evolve
from tests.support.hamiltonians import (
    BURGERS_BY_DIMENSION,
    compute_errors,
    compute_hopf_lax,
    create_periodic_axis,
    evaluate_burgers,
    evaluate_burgers_2d,
    evaluate_transport,
    for_each_scheme_and_order,
)


@for_each_scheme_and_order
def test_dirichlet_function_flows_in_at_up_to_second_order(scheme, order):
    def compute_max_error(cell_count):
        axis = Axis(0, 1, cell_count, (lambda t, x: math.sin(x - t), "extrapolated"))
        problem = HamiltonJacobi(evaluate_transport, np.sin, axis)
        return compute_errors(problem, 2, lambda x: np.sin(x - 2), scheme=scheme, order=order).max()

    assert math.log2(compute_max_error(51) / compute_max_error(101)) == pytest.approx(min(order, 2), abs=0.2)


@for_each_scheme_and_order
def test_sides_have_independent_boundaries(scheme, order):
    def evaluate_plane(t, x, y):
        return x + 3 * y + 5 * t

    axes = [
        Axis(1, 2, 9, (evaluate_plane, "extrapolated")),
        Axis(-1, 3, 12, ("extrapolated", evaluate_plane)),
    ]
    problem = HamiltonJacobi(lambda t, x, y, p, q: p - 2 * q, lambda x, y: evaluate_plane(0, x, y), axes)
    errors = compute_errors(problem, 3, lambda x, y: evaluate_plane(3, x, y), scheme=scheme, order=order)
    assert errors.max() < 1e-9


@for_each_scheme_and_order
def test_dirichlet_constants_give_the_distance_to_the_sides(scheme, order):
    problem = HamiltonJacobi(lambda t, x, p: abs(p) - 1, 0, Axis(0, 2, 201, (0, 0.5)))
    errors = compute_errors(problem, 3, lambda x: np.minimum(x, 2.5 - x), scheme=scheme, order=order)
    assert errors.max() < 0.02


@for_each_scheme_and_order
@pytest.mark.parametrize("slopes", [(1,), (-1,), (1, -0.5), (-0.5, 1)])
def test_exploding_side_admits_no_paths(slopes, scheme, order):
    def evaluate_initial(*coordinates):
        return np.tensordot(slopes, coordinates, 1)

    def evaluate_exact(*coordinates):
        """Return the Hopf–Lax solution, over starting points inside the grid only."""
        total = 0
        for x, slope in zip(coordinates, slopes, strict=True):
            start = np.clip(x - slope / 2, 0, 1)
            total += slope * start + (x - start) ** 2
        return total

    axes = [Axis(0, 1, 41, "exploding")] * len(slopes)
    problem = HamiltonJacobi(BURGERS_BY_DIMENSION[len(slopes)], evaluate_initial, axes, ceiling=50)
    errors = compute_errors(problem, 0.5, evaluate_exact, scheme=scheme, order=order)
    assert errors.max() < (0.04 if order == 1 else 0.015)


@for_each_scheme_and_order
def test_forced_inflow_through_exploding_side_carries_the_ceiling(scheme, order):
    problem = HamiltonJacobi(evaluate_transport, lambda x: x, Axis(0, 1, 201, "exploding"), ceiling=3)
    solution = evolve(problem, 0.5, scheme=scheme, order=order)
    assert solution.at(0.5, [0.2, 0.8]) == pytest.approx([3, 0.3], abs=1e-3)


@for_each_scheme_and_order
def test_reflecting_side_matches_the_even_periodic_extension(scheme, order):
    def solve_on(axis):
        problem = HamiltonJacobi(
            evaluate_burgers_2d, lambda x, y: np.cos(x) * np.cos(2 * y) - np.cos(y), [axis] * 2
        )
        return evolve(problem, 0.5, scheme=scheme, order=order).values[0]

    expected = solve_on(create_periodic_axis(24))[:13, :13]
    assert solve_on(Axis(0, math.pi, 13, "reflecting")) == pytest.approx(expected, abs=1e-6)


@for_each_scheme_and_order
@pytest.mark.parametrize(
    ("hamiltonian", "initial", "exact"),
    [
        (evaluate_transport, lambda x: x, lambda x: (x - 0.5).clip(0)),
        (evaluate_burgers, np.sin, lambda x: compute_hopf_lax(np.sin, x, 0.5, low=0, high=1)),
    ],
    ids=["transport", "burgers"],
)
def test_reflecting_side_admits_no_inflow(hamiltonian, initial, exact, scheme, order):
    problem = HamiltonJacobi(hamiltonian, initial, Axis(0, 1, 201, "reflecting"))
    errors = compute_errors(problem, 0.5, exact, scheme=scheme, order=order)
    assert errors.max() < (0.04 if order == 1 else 0.01)
