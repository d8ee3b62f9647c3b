"""The methods of the running costs, compared with their formulas ."""

import math

import numpy as np
import pytest

import hjb
from hjb.models.costs import CallableCost

QUADRATIC = hjb.QuadraticCost(5, 10, cross_weight=-3)
CONSTANT = hjb.ConstantCost(5, 10, c_weight=7, noise_weight=2, cross_weights={("c", "alpha"): 1.5})


def evaluate_cost(cost, offsets):
    return np.einsum("i...,ij,j...->...", np.asarray(offsets), cost.weights, np.asarray(offsets))


def test_weights_match_documented_formula():
    alpha, beta, noise, c = offsets = np.random.default_rng(0).standard_normal((4, 3))
    expected = 5 * alpha**2 - 6 * alpha * beta + 10 * beta**2
    np.testing.assert_allclose(evaluate_cost(QUADRATIC, [alpha, beta]), expected)
    expected = 5 * alpha**2 + 10 * beta**2 + 7 * c**2 + 2 * noise**2 + 3 * alpha * c
    np.testing.assert_allclose(evaluate_cost(CONSTANT, offsets), expected)


def test_known_parameter_has_zero_max_offset():
    cost = hjb.QuadraticCost(math.inf, 10)
    assert cost.compute_max_offsets(40).tolist() == pytest.approx([0, 2])


def test_max_offsets_are_extent_of_sublevel_set():
    angles = np.linspace(0, 2 * np.pi, 10_000)
    directions = np.array([np.cos(angles), np.sin(angles)])
    boundary = directions * np.sqrt(3 / evaluate_cost(QUADRATIC, directions))
    np.testing.assert_allclose(QUADRATIC.compute_max_offsets(3), boundary.max(axis=1), rtol=1e-6)


def test_reduced_beta_weight_is_minimum_over_alpha():
    alpha_offsets = np.linspace(-2, 2, 4001)
    costs = evaluate_cost(QUADRATIC, [alpha_offsets, np.ones(4001)])
    assert QUADRATIC.reduced_beta_weight == pytest.approx(costs.min())
    assert QUADRATIC.correlation == pytest.approx(-3 / math.sqrt(50))


def test_bounds_are_converted_to_offsets_and_validated():
    cost = hjb.QuadraticCost(5, 10, alpha_bounds=(-1, 0.5))
    assert cost.is_bounded
    assert cost.has_alpha_bounds
    assert not QUADRATIC.is_bounded
    assert cost.get_offset_bounds(alpha=0.25, beta=2) == (-1.25, 0.25, -2, math.inf)
    with pytest.raises(ValueError, match="alpha is 1 at t = 1, outside alpha_bounds"):
        cost.validate_bounds(hjb.Model(alpha=lambda t: t), np.array([0.0, 1.0]))


@pytest.mark.parametrize("cost", [QUADRATIC, CONSTANT])
def test_with_weights_replaces_named_weights_and_all_cross_terms(cost):
    changed = cost.with_weights({"beta": 20}, {("alpha", "beta"): 1})
    assert type(changed) is type(cost)
    assert changed.own_weights == cost.own_weights | {"beta": 20}
    assert changed.cross_terms == {("alpha", "beta"): 1}


def test_callable_cost_rejects_result_of_wrong_shape():
    values = np.array([1.0, 2.0])
    assert CallableCost(lambda t, a, b: t + a * b).evaluate(1, values, values).tolist() == [2, 5]
    with pytest.raises(ValueError, match=r"returned shape \(\) for arrays of shape \(2,\)"):
        CallableCost(lambda t, a, b: 0.0).evaluate(1, values, values)
