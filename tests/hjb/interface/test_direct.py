"""`direct_bound` and `direct_kappa`."""

import math

import numpy as np
import pytest
from scipy.optimize import minimize, minimize_scalar

import hjb
from hjb.solvers.problem import Settings
from hjb.solvers.registry import create_problem
from hjb.solvers.trajectory.solver import create_trajectory_family
from tests.support.cases import FILTER_CASES, MODEL, PATH, PENALTY, SAMPLES, create_observations, load_case

SIDES = ("lower", "upper")


@pytest.mark.parametrize("name", FILTER_CASES)
def test_direct_optimization_matches_reference_answers(name):
    model, penalty, case = load_case("filter", name)
    answer = case["answers"][1]
    data = create_observations(case)
    for key, phi in (("mean", hjb.identity), ("exceeds", hjb.exceeds(answer["strike"]))):
        bounds = [hjb.direct_bound(model, penalty, data, answer["t"], phi, side) for side in SIDES]
        np.testing.assert_allclose(bounds, answer[key], atol=1e-5 * np.ptp(answer[key]), rtol=0)
    q, variance, kappa = np.array(answer["kappa"])[::5].T
    actual = hjb.direct_kappa(model, penalty, data, answer["t"], q, variance)
    np.testing.assert_allclose(actual, kappa, atol=2e-5 * penalty.k, rtol=0)


def test_long_series_is_optimized_only_near_its_end():
    data = hjb.simulate(MODEL, np.arange(20_000.0), noise_variance=1.0, seed=3).data
    family = create_trajectory_family(create_problem(MODEL, PENALTY, data, Settings()), data.t[-1])
    assert len(family.create_hierarchy(0, PENALTY.k, 1e-5).problem.domain.center) < 500
    recent = hjb.Samples(data.t[-60:], data.y[-60:], 1.0)
    bounds = [hjb.direct_bound(MODEL, PENALTY, series, data.t[-1]) for series in (data, recent)]
    assert bounds[0] == pytest.approx(bounds[1], abs=1e-5)


def test_kappa_without_noise_or_data_matches_closed_form():
    model = hjb.Model(-0.2, 0, 0, 1, 0.5)
    data = hjb.ObservedPath([0, 1.5], [0, 0])
    penalty = hjb.Penalty(hjb.QuadraticCost(4, math.inf), hjb.QuadraticPrior(3, 2))

    def compute_exact_kappa(q, R):
        def compute_cost(A):
            return (
                3 * (q / math.exp(A) - 1) ** 2 + 2 * (math.log(2 * R) - 2 * A) ** 2 + 4 * (A + 0.3) ** 2 / 1.5
            )

        return minimize_scalar(compute_cost).fun

    actual = hjb.direct_kappa(model, penalty, data, 1.5, [[0.3], [1.4]], [0.2, 0.7, -1])
    expected = [[compute_exact_kappa(q, 0.2), compute_exact_kappa(q, 0.7), np.inf] for q in (0.3, 1.4)]
    np.testing.assert_allclose(actual, expected, atol=3e-5)


def test_unreachable_state_has_infinite_cost():
    penalty = hjb.Penalty(hjb.QuadraticCost(5, 10), hjb.SamplePrior(30))
    assert (
        hjb.direct_kappa(MODEL, penalty, SAMPLES, 2.0, 0.0, 1.5) == math.inf
    )  # R is below the noise variance


@pytest.mark.parametrize("learning", [False, True])
def test_uncertain_c_matches_scipy_optimization(learning):
    model = hjb.Model(0, 0.5, 1.5, 1, 2, level=0.7)
    data = hjb.Samples([0, 1, 2], [2.5, None, 0.8], 0.6)
    known = hjb.QuadraticCost(math.inf, math.inf), hjb.SamplePrior(math.inf)

    def run_filter(c_values):
        q = 1.0
        R = 2.0
        cost = 6 * np.sum((c_values - 1.5) ** 2)
        for c, y, added_variance in zip(c_values, (2.5, 0.8), (0, 1), strict=True):
            innovation_variance = c * c * (R + added_variance) + 0.6
            cost += learning * (math.log(innovation_variance) + (y - c * q) ** 2 / innovation_variance) / 2
            q = q + c * (R + added_variance) * (y - c * q) / innovation_variance
            R = (R + added_variance) * 0.6 / innovation_variance
        return q, cost

    min_cost = minimize(lambda c_values: run_filter(c_values)[1], [1.5, 1.5]).fun
    constraint = {"type": "ineq", "fun": lambda c_values: min_cost + 3 - run_filter(c_values)[1]}
    best = minimize(lambda c_values: -run_filter(c_values)[0], [1.4, 1.4], constraints=constraint, tol=1e-12)
    penalty = hjb.Penalty(*known, learning=learning, c_weight=6)
    assert hjb.direct_bound(model, penalty, data, 2) == pytest.approx(-best.fun, abs=1e-6)


def test_invalid_arguments_are_named_in_errors():
    with pytest.raises(ValueError, match="side must be"):
        hjb.direct_bound(MODEL, PENALTY, PATH, 1.0, side="top")
    with pytest.raises(ValueError, match="time must be at least"):
        hjb.direct_kappa(MODEL, PENALTY, PATH, -1.0, 0, 1)
