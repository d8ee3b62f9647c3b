"""Each type of penalty, against direct optimisation of the parameter paths."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pytest
from scipy.special import ndtr

import hjb
from tests.oracles.naive import maximize_over_models
from tests.support.cases import MODEL, PATH, PENALTY

SAMPLES = hjb.Samples([0, 0.4, 0.8, 1.2], [1.0, 2.2, 0.3, 1.8], 0.8)
ANY_ALPHA = (None, None)
ANY_BETA = (0, None)


def evaluate_sample_prior(mean, variance):
    return 15 * (((mean - 0.5) ** 2 + 1) / variance - 1 + np.log(variance))


def evaluate_skewed_prior(mean, variance):
    return 8 * (mean - 0.5 - np.log(variance) / 2) ** 2 + 10 * (variance - 1 - np.log(variance))


def evaluate_diagonal_cost(t, a, b):
    return 5 * (a + 0.3) ** 2 + 10 * (b - 1) ** 2


def evaluate_correlated_cost(t, a, b):
    return evaluate_diagonal_cost(t, a, b) + 2 * 5 * (a + 0.3) * (b - 1)


def evaluate_quartic_cost(t, a, b):
    return 3 * (a + 0.3) ** 2 + 20 * (a + 0.3) ** 4 + 12 * (b - 1) ** 2 / (b + 0.5)


def evaluate_time_varying_cost(t, a, b):
    return (0.5 + t) * evaluate_diagonal_cost(t, a, b)


def evaluate_bounded_cost(t, a, b):
    return np.where(a > -0.1, np.inf, evaluate_diagonal_cost(t, a, b))


class PenaltyCase(NamedTuple):
    """The arguments of a `Penalty`, and the same costs as the oracle takes them."""

    running: Any
    initial: Any = hjb.SamplePrior(30)
    oracle_running: Callable = evaluate_diagonal_cost
    oracle_initial: Callable = evaluate_sample_prior
    alpha_bounds: tuple = ANY_ALPHA
    beta_bounds: tuple = ANY_BETA


CASES = {
    "cross weight": PenaltyCase(hjb.QuadraticCost(5, 10, 5), oracle_running=evaluate_correlated_cost),
    "bounds": PenaltyCase(
        hjb.QuadraticCost(5, 10, alpha_bounds=(-0.6, -0.1), beta_bounds=(0.8, 1.3)),
        alpha_bounds=(-0.6, -0.1),
        beta_bounds=(0.8, 1.3),
    ),
    "alpha known": PenaltyCase(hjb.QuadraticCost(math.inf, 10), alpha_bounds=(-0.3, -0.3)),
    "beta known": PenaltyCase(hjb.QuadraticCost(5, math.inf), beta_bounds=(1, 1)),
    "callable cost": PenaltyCase(evaluate_quartic_cost, oracle_running=evaluate_quartic_cost),
    "time-varying callable cost": PenaltyCase(
        evaluate_time_varying_cost, oracle_running=evaluate_time_varying_cost
    ),
    "bounded callable cost": PenaltyCase(evaluate_bounded_cost, alpha_bounds=(None, -0.1)),
    "callable prior": PenaltyCase(
        hjb.QuadraticCost(5, 10), evaluate_skewed_prior, oracle_initial=evaluate_skewed_prior
    ),
}


def compute_oracle_bound(case, compute_expectation, sign):
    """Return the upper (`sign` = 1) or lower (−1) expectation, for k = 2 and the exponent 3."""
    return sign * maximize_over_models(
        MODEL,
        SAMPLES,
        case.oracle_running,
        case.oracle_initial,
        lambda mean, variance: sign * compute_expectation(mean, variance),
        2,
        3,
        (case.alpha_bounds, case.beta_bounds),
    )


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_bands_match_direct_optimization(case):
    penalty = hjb.Penalty(case.running, case.initial, k=2, exponent=3, cutoff=2.4)
    state = hjb.solve(MODEL, penalty, SAMPLES, times=1.2).at(1.2)
    for phi, compute_expectation in (
        (hjb.identity, lambda mean, variance: mean),
        (hjb.exceeds(2), lambda mean, variance: ndtr((mean - 2) / variance**0.5)),
    ):
        expected = [compute_oracle_bound(case, compute_expectation, sign) for sign in (-1, 1)]
        np.testing.assert_allclose(
            [state.lower(phi), state.upper(phi)], expected, atol=1e-3 * np.ptp(expected), rtol=0
        )


@pytest.mark.parametrize("exponent", [1, 1.5, 20])
def test_upper_bound_matches_direct_optimization_for_each_exponent(exponent):
    penalty = replace(PENALTY, k=1, exponent=exponent)
    result = hjb.solve(MODEL, penalty, SAMPLES, times=1.2)
    expected = maximize_over_models(
        MODEL,
        SAMPLES,
        evaluate_diagonal_cost,
        evaluate_sample_prior,
        lambda mean, variance: mean,
        1,
        exponent,
    )
    assert result.upper()[0] == pytest.approx(expected, abs=1e-3 * (result.upper() - result.lower())[0])


@pytest.mark.parametrize("scheme", ["upwind", "lax-friedrichs"])
@pytest.mark.parametrize("order", [1, 5])
def test_callable_quadratic_cost_matches_built_in_cost(scheme, order):
    actual, expected = (
        hjb.solve(MODEL, replace(PENALTY, running=cost), PATH, grid=32, scheme=scheme, order=order).upper()
        for cost in (evaluate_correlated_cost, hjb.QuadraticCost(5, 10, 5))
    )
    np.testing.assert_allclose(actual, expected, atol=1e-3 if order == 5 else 5e-3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"running": lambda t, a, b: a * a + b * b}, "γ must be zero at the model's own"),
        ({"running": lambda t, a, b: (b - 1) ** 2}, r"must grow without bound.*\(1, 0\)"),
        ({"running": lambda t, a, b: np.abs(a + 0.3) ** 0.5 + (b - 1) ** 2}, "not convex in a"),
        ({"running": lambda t, a, b: 0.0}, "returned shape"),
        ({"running": hjb.QuadraticCost(1, 1, alpha_bounds=(0, 1))}, "alpha is -0.3 at t = 0.01, outside"),
        ({"initial": lambda q, R: q * q + (R - 1) ** 2}, "κ₀ must be zero at the model's own"),
        ({"initial": lambda q, R: np.where(q > 0.6, np.nan, evaluate_sample_prior(q, R))}, "is nan"),
        ({"exponent": 0.5}, "exponent must be at least 1, not 0.5"),
        ({"k": -1}, "k must be greater than 0"),
        ({"running": 5}, "running must be a QuadraticCost"),
    ],
)
def test_invalid_penalty_is_described_in_error(changes, message):
    with pytest.raises(ValueError, match=message):
        hjb.solve(MODEL, replace(PENALTY, **changes), PATH)


def test_nonconvex_quadratic_cost_is_rejected():
    with pytest.raises(ValueError, match="cross_weight must be smaller in magnitude than"):
        hjb.QuadraticCost(1, 4, cross_weight=-2)


def test_callable_cost_with_single_observation():
    actual, expected = (
        hjb.solve(MODEL, replace(PENALTY, running=cost), SAMPLES, times=0)
        for cost in (evaluate_diagonal_cost, PENALTY.running)
    )
    assert actual.upper() == expected.upper()


def test_coefficient_may_jump_between_its_bounds():
    penalty = replace(PENALTY, running=hjb.QuadraticCost(5, 10, alpha_bounds=tuple(np.float32([-1, -0.5]))))
    function_bound, piecewise_bound = (
        hjb.solve(replace(MODEL, alpha=alpha), penalty, PATH).upper()
        for alpha in (lambda t: -1 if t < 0.71 else -0.5, hjb.Piecewise([0, 0.71], [-1, -0.5]))
    )
    np.testing.assert_allclose(function_bound, piecewise_bound, atol=2e-4)
