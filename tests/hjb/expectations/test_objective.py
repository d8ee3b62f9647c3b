"""The aversion penalty and the objective, compiled and in Python."""

import math

import numpy as np
import pytest

from hjb.expectations.objective import (
    Aversion,
    build_queries,
    differentiate_aversion_penalty,
    evaluate_objective,
    load_objective,
)
from hjb.expectations.payoffs import identity
from hjb.numerics.jit import kernel


@kernel
def differentiate_penalty(cost, k, exponent):
    return differentiate_aversion_penalty(cost, k, exponent)


@kernel
def evaluate_first_query(queries, squared, polynomial, mean, deviation, cost):
    return evaluate_objective(load_objective(queries[0], squared), polynomial, mean, deviation, cost)


@pytest.mark.parametrize("exponent", [1.0, 2.5, 5.0, 12.0, math.inf])
def test_compiled_penalty_and_derivatives_match_python_penalty(exponent):
    step = 1e-4
    behind, center, ahead = (Aversion(2.0, exponent).evaluate_penalty(1.7 + n * step) for n in (-1, 0, 1))
    expected = center, (ahead - behind) / (2 * step), (ahead - 2 * center + behind) / step**2
    assert differentiate_penalty(1.7, 2.0, exponent) == pytest.approx(expected, rel=1e-6, abs=1e-7)


@pytest.mark.parametrize("cost", [0.0, -1e-3])
def test_compiled_penalty_is_zero_at_nonpositive_cost(cost):
    assert differentiate_penalty(cost, 2.0, 2.5) == (0, 0, 0)


def test_max_cost_is_k_only_for_constraint_within_cutoff():
    assert Aversion(2.0, math.inf).get_max_cost(5.0) == 2
    assert Aversion(7.0, math.inf).get_max_cost(5.0) == 5
    assert Aversion(2.0, 3.0).get_max_cost(5.0) == 5


@pytest.mark.parametrize(("squared", "moment"), [(False, 0.5), (True, 0.5**2 + 0.3**2)])
def test_query_gives_objective_in_normalized_cost(squared, moment):
    queries = build_queries(4.0, Aversion(2.0, 3.0), np.array([0]), weight=-2.0, origin=1.0, limit=3.0)
    assert queries["limit"] == 0.75
    value = evaluate_first_query(queries, squared, identity.to_piecewise_polynomial(1.0), 1.5, 0.3, 1 / 4)
    assert value == pytest.approx(-2 * moment - (1 / 2) ** 3)
