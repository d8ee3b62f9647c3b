"""Y₀ and Z₀ against known values. Most runs are small; benchmarks/bsde_tables.py makes the full ones."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import log_ndtr

import bsde
from bsde import problems
from tests.support import bsde_cases


def assert_close(solution, benchmark, tolerance):
    """Assert that Y₀ is within `tolerance`, with a standard error too small for that to be chance."""
    assert np.all(np.abs(solution.y0 - np.array(benchmark.y0)) < tolerance)
    assert np.all(solution.stderr < tolerance / 2)
    if benchmark.z0_norm is not None:
        assert np.linalg.norm(solution.z0) == pytest.approx(benchmark.z0_norm, rel=0.05)


@pytest.mark.parametrize(
    ("benchmark", "steps", "paths", "tolerance"),
    [
        pytest.param(problems.rates(), 16, 4000, 0.1, id="rates"),
        pytest.param(problems.allen_cahn(100), 8, 12000, 4e-4, id="allen_cahn"),
        pytest.param(problems.allen_cahn(1000), 4, 3000, 8e-4, id="allen_cahn_1000"),
        pytest.param(problems.burgers(1.5), 80, 4000, 0.01, id="burgers"),
        pytest.param(problems.oscillating(10), 48, 4000, 0.01, id="oscillating"),
        pytest.param(problems.hjb(), 32, 12000, 0.005, id="hjb"),
        pytest.param(problems.correlated(), 24, 8000, 0.006, id="correlated"),
        pytest.param(problems.rotating(), 48, 12000, 0.002, id="rotating"),
        pytest.param(problems.vector(), 16, 8000, 0.005, id="vector"),
        pytest.param(problems.maxquad(), 16, 8000, 0.01, id="maxquad"),
        pytest.param(bsde_cases.build_hidden_ridge(), 12, 12000, 0.008, id="hidden_ridge"),
        pytest.param(bsde_cases.build_cev_call(), 16, 12000, 1.0, id="cev_call"),
        pytest.param(bsde_cases.build_heston_call(), 12, 12000, 8e-4, id="heston_call"),
        pytest.param(bsde_cases.build_geometric_basket(), 16, 8000, 0.002, id="geometric_basket"),
        pytest.param(bsde_cases.build_worst_of(), 16, 20000, 0.005, id="worst_of"),
        pytest.param(bsde_cases.build_local_volatility(), 16, 8000, 0.002, id="local_volatility"),
    ],
)
def test_small_run_matches_benchmark(benchmark, steps, paths, tolerance):
    solution = bsde.solve(benchmark.problem, steps=steps, paths=paths, grid="graded", regressor=None)
    assert_close(solution, benchmark, tolerance)


def test_default_settings_match_benchmark():
    benchmark = problems.bergman()
    solution = bsde.solve(benchmark.problem)
    assert_close(solution, benchmark, 0.003)
    assert solution.without_driver == pytest.approx(2.7933, abs=0.005)


def test_tolerance_is_met_on_grid_adapted_to_fast_transient():
    benchmark = problems.oscillating(50)
    solution = bsde.solve(replace(benchmark.problem, terminal_gradient=None), tolerance=0.05, regressor=None)
    assert 3 * solution.stderr <= 0.05
    assert abs(solution.bias) <= 0.05
    assert_close(solution, benchmark, 0.05)
    assert np.mean(solution.times < 0.05) > 0.3  # a graded grid has 14% of its times there


def test_terminal_mean_is_unbiased_under_importance_sampling():
    problem = bsde.Problem(
        bsde.Brownian(0), 1, lambda t, x, y, z: 1.5 * z[:, 0], lambda x: np.exp(x[:, 0] / 2)
    )
    solution = bsde.solve(problem, steps=16, paths=4000, regressor=None)
    assert solution.y0 == pytest.approx(np.exp(0.75 + 0.125), rel=0.005)
    assert solution.without_driver == pytest.approx(np.exp(0.125), rel=0.01)


def test_standard_error_has_nominal_coverage():
    benchmark = bsde_cases.build_sine()
    runs = [
        bsde.solve(benchmark.problem, seed=seed, steps=12, paths=1000, regressor=None) for seed in range(60)
    ]
    scores = np.array([(run.y0 - benchmark.y0) / run.stderr for run in runs])
    # These are the 99% ranges for 60 standard normals.
    assert 0.77 < np.sqrt(np.mean(scores**2)) < 1.24
    assert np.sum(np.abs(scores) < 1.96) >= 52


def approximate_rates_price():
    """Return the price of `problems.rates` at equal rates of 6%, and the effect of lending at 4% instead.

    No BSDE solver is used. At equal rates, the distribution of the maximum gives the price and the hedge. To
    first order, the lower lending rate then costs 2% of the cash that this hedge holds.
    """
    nodes, weights = np.polynomial.legendre.leggauss(60)
    # The payoff has slope 1 from 120 to 150, and slope −1 from there on.
    levels = np.concatenate([135 + 15 * nodes, 215 + 65 * nodes])
    slope_weights = np.concatenate([15 * weights, -65 * weights])
    rng = np.random.default_rng(0)

    def compute_price(x, remaining_time):
        scores = (np.log(levels[:, None] / x[:, None]) - 0.04 * remaining_time) / (
            0.2 * np.sqrt(remaining_time)
        )
        exceedance_probabilities = -np.expm1(log_ndtr(scores).sum(axis=-1))
        return np.exp(-0.06 * remaining_time) * exceedance_probabilities @ slope_weights

    discounted_cash = []
    for t in (np.arange(3000) + 0.5) / 6000:
        x = 100 * np.exp(0.04 * t + 0.2 * np.sqrt(t) * rng.standard_normal(100))
        price, bumped_price = compute_price(np.array([x, 1.001 * x]), 0.5 - t)
        invested = (bumped_price - price) / 0.001
        discounted_cash.append(np.exp(-0.06 * t) * max(price - invested, 0))
    return compute_price(np.full((1, 100), 100.0), 0.5)[0], 0.02 * 0.5 * np.mean(discounted_cash)


def test_rates_price_matches_independent_value_and_not_published_value():
    benchmark = problems.rates()
    equal_rates_price, lending_cost = approximate_rates_price()
    expected = equal_rates_price + lending_cost
    assert equal_rates_price == pytest.approx(21.0932, abs=1e-3)
    assert expected == pytest.approx(benchmark.y0, abs=0.02)

    solution = bsde.solve(benchmark.problem, steps=16, paths=24_000, grid="graded", regressor=None)
    published_price = 21.2988
    assert abs(solution.y0 - expected) < 3 * solution.stderr < published_price - solution.y0
