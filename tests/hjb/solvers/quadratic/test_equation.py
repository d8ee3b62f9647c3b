"""The `KappaEquation` protocol on the quadratic approximation, and on the grid equation."""

import numpy as np
import pytest

import hjb
from hjb.solvers.equation_factory import create_equation
from hjb.solvers.moving_grid.family import compute_mean_deviations
from hjb.solvers.problem import Settings
from hjb.solvers.registry import create_problem
from tests.support.cases import MODEL, PENALTY

TIMES = np.linspace(0, 0.4, 5)
NODES = np.arange(1, 5)
CELL_COUNT = 16


def create_path_equation(slope, method):
    data = hjb.ObservedPath(TIMES, slope * TIMES)
    return create_equation(create_problem(MODEL, PENALTY, data, Settings(method=method)), TIMES)


@pytest.mark.parametrize("method", ["quadratic", "grid"])
def test_paths_advanced_together_in_two_calls_match_separate_solves(method):
    equations = [create_path_equation(slope, method) for slope in (3, -2)]
    information_input = np.array([equation.discretized_model.information_input for equation in equations])
    mean = np.array([equation.discretized_model.mean for equation in equations])
    shared = equations[0]
    start = shared.create_initial_checkpoint(CELL_COUNT)
    states = shared.create_path_states(start, len(equations))
    shared.advance_paths(states, 0, NODES[:2], information_input, mean, keep_states=True)
    actual = shared.advance_paths(states, 2, NODES[2:], information_input, mean, keep_states=False)
    for path, equation in enumerate(equations):
        expected, _ = equation.advance(start, NODES[2:], 4)
        for actual_field, expected_field in zip(
            actual.select_times([2 * path, 2 * path + 1]), expected, strict=True
        ):
            np.testing.assert_allclose(actual_field, expected_field, rtol=1e-12, atol=1e-12)


def test_closed_form_mean_deviations_match_search_over_paraboloid():
    equation = create_path_equation(3, "quadratic")
    grids, _ = equation.advance(equation.create_initial_checkpoint(CELL_COUNT), NODES, 4)
    costs = equation.cutoff * np.array([0.25, 1.0])
    np.testing.assert_allclose(
        equation.compute_mean_deviations(grids, costs), compute_mean_deviations(grids, costs), rtol=1e-4
    )
