"""Time stepping: the choice and rejection of steps, the order in time, and failures."""

import math

import numpy as np
import pytest

from hjb import Axis, HamiltonJacobi, SolverError, evolve
from hjb.pde.callback_compilation import compile_batch_function
from hjb.pde.integrator import CartesianIntegrator
from hjb.pde.schemes import ORDERS, parse_scheme
from hjb.pde.status import SublevelSetLostError
from tests.support.hamiltonians import (
    compute_errors,
    create_periodic_axis,
    evaluate_burgers,
    evaluate_transport,
    for_each_scheme_and_order,
)

# Hamiltonians by the number of dimensions.
SOURCE = {1: lambda t, x, p: -1, 2: lambda t, x, y, p, q: -1}
OSCILLATING_SOURCE = {1: lambda t, x, p: -(math.sin(t) ** 2), 2: lambda t, x, y, p, q: -(math.sin(t) ** 2)}
TRANSPORT = {1: evaluate_transport, 2: lambda t, x, y, p, q: p + q}
ACCELERATING_TRANSPORT = {1: lambda t, x, p: 2 * t * p, 2: lambda t, x, y, p, q: 2 * t * (p + q)}
CONSTANT_FORCE = {1: lambda t, x, p: p * p / 2 - x, 2: lambda t, x, y, p, q: (p * p + q * q) / 2 - x}


@for_each_scheme_and_order
@pytest.mark.parametrize("dimensions", [1, 2])
@pytest.mark.parametrize("boundary", ["periodic", "extrapolated", "exploding", 0])
def test_solution_advances_despite_zero_speeds_or_tiny_steps(scheme, order, dimensions, boundary):
    axes = [Axis(-10, 10, 20 if boundary == "periodic" else 21, boundary)] * dimensions
    center = (10,) * dimensions
    ramp = sum(np.meshgrid(*(axis.points for axis in axes), indexing="ij")).round().astype(int)

    def assert_changes(hamiltonians, initial, times, expected, rel=1e-3, ceiling=100, **options):
        problem = HamiltonJacobi(hamiltonians[dimensions], initial, axes, ceiling=ceiling, **options)
        values = evolve(problem, times, scheme=scheme, order=order).values
        changes = [grid[center] - problem.initial[center] for grid in values]
        assert changes == pytest.approx(expected, rel=rel, abs=0)

    assert_changes(SOURCE, ramp, [0, 0.25, 0.5], [0, 0.25, 0.5])  # integer data, and no p in H
    assert_changes(SOURCE, ramp > 99, 1, [1], speeds=0)
    assert_changes(SOURCE, 0, 1e-200, [1e-200])
    assert_changes(SOURCE, 0, 1e9 + 2**-20, [2**-20], start=1e9)
    assert_changes(SOURCE, 0, [-2, -1.5], [0, 0.5], start=-2)
    assert_changes(OSCILLATING_SOURCE, 0, 2 * math.pi, [math.pi])  # H is zero at the start, middle and end
    assert_changes(TRANSPORT, ramp, [1e-9, 0.5], [-1e-9 * dimensions, -0.5 * dimensions])
    assert_changes(TRANSPORT, ramp * 1e-30, 0.5, [-0.5e-30 * dimensions], ceiling=1e-28)
    assert_changes(ACCELERATING_TRANSPORT, ramp, 1, [-dimensions], rel=0.05)  # zero speed at the start
    assert_changes(CONSTANT_FORCE, 0, 1, [-1 / 6], rel=0.07)  # likewise, because the data are flat


@pytest.mark.parametrize("order", ORDERS)
def test_step_is_retried_when_speeds_grow(order):
    """From rest, a pendulum's action comes to grow at the rate of the minimum potential, which is zero."""
    problem = HamiltonJacobi(lambda t, x, p: p * p / 2 + math.cos(x) - 1, 0, create_periodic_axis(64))
    solution = evolve(problem, 200, scheme="upwind", order=order)
    assert solution.at(200, math.pi / 2) == pytest.approx(4 - 4 * math.cos(math.pi / 4), abs=0.1)


def test_order_in_time_is_three():
    def compute_max_error(cell_count):
        axis = create_periodic_axis(cell_count)
        problem = HamiltonJacobi(lambda t, x, p: p * math.cos(3 * t), np.sin, axis, start=1, speeds=1)
        return compute_errors(problem, 9, lambda x: np.sin(x - (math.sin(27) - math.sin(3)) / 3)).max()

    assert math.log2(compute_max_error(200) / compute_max_error(400)) == pytest.approx(3, abs=0.2)


def test_level_saves_steps_and_preserves_values_below_it():
    axis = Axis(-6, 6, 241, "exploding")
    without_level, with_level = (
        evolve(HamiltonJacobi(evaluate_burgers, lambda x: x * x / 2, axis, ceiling=20, level=level), 1)
        for level in (math.inf, 1)
    )
    x = np.linspace(-1.5, 1.5, 7)
    assert with_level.at(1, x) == pytest.approx(x * x / 4, abs=1e-4)
    assert with_level.steps < 0.6 * without_level.steps


def test_confined_set_at_the_edge_raises():
    axis = Axis(-2, 2, 41, "exploding")
    function = compile_batch_function("H", evaluate_transport, "t, x, p")
    scheme = parse_scheme("upwind", 5)
    integrator = CartesianIntegrator(function, [axis], scheme, ceiling=9, level=1, is_confined=True)
    values = axis.points**2
    integrator.advance(values, 0, 0.8)
    with pytest.raises(SublevelSetLostError, match="reaches the edge"):
        integrator.advance(values, 0.8, 0.4)


@pytest.mark.parametrize(
    ("hamiltonian", "message"),
    [
        (lambda t, x, p: math.sqrt(0.55 - t), "not finite just after t = 0.[45]"),
        (lambda t, x, p: p / (0.7 - t), "blowing up"),
        (lambda t, x, p: 1e15 * p, "blowing up"),
        (lambda t, x, p: -40 * x * p, "blows up"),
    ],
)
@pytest.mark.parametrize("order", ORDERS)
def test_breakdown_raises_solver_error(hamiltonian, message, order):
    with pytest.raises(SolverError, match=message):
        evolve(HamiltonJacobi(hamiltonian, lambda x: x, Axis(0, 1, 11)), 1, order=order)
