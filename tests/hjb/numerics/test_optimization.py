"""The steps that the optimisers share."""

import math

import numpy as np
import pytest

from hjb.numerics.jit import get_python_function, kernel
from hjb.numerics.optimization import (
    compute_parabola_depth,
    find_parabola_maximum,
    find_parabola_vertex,
    minimize_by_zooming,
    propose_secant_step,
    select_distinct_candidates,
)


@pytest.mark.parametrize("sign", [1, -1])
def test_parabola_vertex_is_exact(sign):
    values = sign * 3 * (np.arange(-1, 2) - 0.3) ** 2 + 5
    assert get_python_function(find_parabola_vertex)(*values) == pytest.approx(0.3)


def test_parabola_depth_is_distance_to_minimum():
    values = 3 * (np.arange(-1, 2) - 0.3) ** 2 + 5
    assert get_python_function(compute_parabola_depth)(*values) == pytest.approx(3 * 0.3**2)
    assert get_python_function(compute_parabola_depth)(2.0, 2.0, 2.0) == 0


def test_parabola_maximum_on_uneven_nodes_is_clipped_or_defaulted():
    @kernel
    def find_maximum(x, y):
        return find_parabola_maximum(x, y, 2, -1.0)

    x = np.array([0.0, 0.1, 0.5, 2.0])
    assert find_maximum(x, -((x - 0.7) ** 2)) == pytest.approx(0.7)
    assert find_maximum(x, -((x - 3) ** 2)) == 2
    assert find_maximum(x, x**2) == -1


def test_secant_step_solves_linear_equation():
    assert propose_secant_step(2.0, 7.0, 1.0, 4.0, 13.0) == pytest.approx(4)
    assert not math.isfinite(propose_secant_step(2.0, 4.0, 1.0, 4.0, 13.0))


def test_distinct_candidates_omit_neighbors_of_better_ones():
    values = np.array([[1.0, 4, 3, 2], [-np.inf, 0, -np.inf, -np.inf]])
    features = np.tile([[0.0], [1], [1.2], [5]], (2, 1, 1))
    assert select_distinct_candidates(values, features, 0.5, 4).tolist() == [[1, 3, 0, -1], [1, -1, -1, -1]]
    assert select_distinct_candidates(values, features, 0.1, 2).tolist() == [[1, 2], [1, -1]]
    distances = np.array([2.0, 0.5, 0.1, 0.5])
    assert select_distinct_candidates(values[:1], features[:1], distances, 4).tolist() == [[1, 2, 3, -1]]


def test_zooming_finds_global_minimum_of_each_function():
    minimizers = np.array([-0.83, 0.0, 0.41])

    def evaluate(x):
        return (x - minimizers) ** 2 - np.cos(20 * (x - minimizers))

    np.testing.assert_allclose(
        minimize_by_zooming(evaluate, np.zeros(3), 1.0, (201, 11, 11, 11)), minimizers, atol=1e-4
    )
    assert not minimize_by_zooming(evaluate, np.zeros(3), 0.0, (201,)).any()
