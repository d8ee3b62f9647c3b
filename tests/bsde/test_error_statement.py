"""Y₀ is within three standard errors plus the bias, and within any tolerance."""

import numpy as np
import pytest
from scipy.stats import norm

import bsde
from bsde import problems
from bsde.planning.budget import WorkBudget
from tests.support.bsde_coverage_cases import (
    COVERAGE_CASES,
    build_bond,
    build_discount_driver,
    build_put_payoff,
    build_stopping_problem,
    compute_put_on_tree,
    simulate_walk,
)


def assert_covered(solution, expected, max_error):
    """Assert that the stated error covers `expected`, and is below `max_error`."""
    assert abs(solution.y0 - expected) <= 3 * solution.stderr + abs(solution.bias) < max_error


@pytest.mark.parametrize("name", COVERAGE_CASES)
def test_stated_error_covers_known_value(name):
    benchmark = COVERAGE_CASES[name]()
    solution = bsde.solve(benchmark.problem, steps=16, paths=2000, regressor=None)
    assert abs(solution.y0 - benchmark.y0) <= 3 * solution.stderr
    assert solution.stderr < (0.03 * benchmark.y0 if benchmark.y0 > 0.01 else 3 * benchmark.y0)


def test_discontinuous_obstacle_is_extrapolated_at_order_one_half():
    problem = build_stopping_problem(
        bsde.GeometricBrownian(45, 0.03, 0.25), 1, 0.03, lambda x: 1.0 * (x[:, 0] >= 50)
    )
    solution = bsde.solve(problem, tolerance=0.02, regressor=None)
    assert_covered(solution, 0.66642, max_error=0.04)
    assert abs(solution.y0 - 0.66642) < abs(solution.bias) / 2 < 0.01


@pytest.mark.parametrize("seed", range(3))
def test_rare_american_put_meets_tolerance(seed):
    problem = build_stopping_problem(bsde.GeometricBrownian(250, 0.02, 0.2), 0.5, 0.02, build_put_payoff(150))
    solution = bsde.solve(problem, tolerance=3e-4, regressor=None, seed=seed)
    expected = compute_put_on_tree(250, 150, 0.02, 0.2, 0.5, lambda fraction: True)
    assert expected == pytest.approx(7.57e-4, rel=0.01)
    assert solution.y0 == pytest.approx(expected, abs=3e-4)
    assert_covered(solution, expected, max_error=6e-4)


def build_rare_digital(forward):
    return bsde.Problem(forward, 1, build_discount_driver(0.05), lambda x: 1.0 * (x[:, 0] > 230))


RARE_DIGITAL_VALUE = np.exp(-0.05) * norm.sf((np.log(2.3) - 0.03) / 0.2)


def test_rare_digital_is_importance_sampled():
    solution = bsde.solve(build_rare_digital(bsde.GeometricBrownian(100, 0.05, 0.2)))
    assert pytest.approx(2.8e-5, abs=5e-7) == RARE_DIGITAL_VALUE
    assert_covered(solution, RARE_DIGITAL_VALUE, max_error=RARE_DIGITAL_VALUE / 4)


def test_two_rare_tails_are_covered_despite_inaccurate_fit():
    problem = bsde.Problem(
        bsde.Brownian(0), 1, build_discount_driver(0), lambda x: 1.0 * ((x[:, 0] > 4.2) | (x[:, 0] < -4.4))
    )
    solution = bsde.solve(problem, steps=8, paths=1000, regressor=None)
    assert_covered(solution, norm.sf([4.2, 4.4]).sum(), max_error=1e-3)


def simulate_price(times, increments):
    noise = np.insert(increments.cumsum(axis=0), 0, 0, axis=0)
    return bsde.Paths(100 * np.exp(0.03 * times[:, None, None] + 0.2 * noise))


@pytest.mark.parametrize(
    ("forward", "method"),
    [
        (bsde.Simulated(simulate_price), bsde.Method()),
        (bsde.GeometricBrownian(100, 0.05, 0.2), bsde.Method(steering=False)),
    ],
)
def test_unsampled_payoff_gives_bound(forward, method):
    solution = bsde.solve(build_rare_digital(forward), steps=4, paths=2000, method=method)
    assert solution.y0 == 0
    assert solution.stderr == pytest.approx(1 / 2000, rel=0.1)


def test_rare_payoff_with_many_modes_gives_bound():
    problem = bsde.Problem(
        bsde.Brownian(np.zeros(50)), 1, build_discount_driver(0), lambda x: 1.0 * (x.max(axis=1) > 4.7)
    )
    solution = bsde.solve(problem, steps=4, paths=4000, regressor=None)
    assert_covered(solution, 1 - norm.cdf(4.7) ** 50, max_error=3e-3)


@pytest.mark.parametrize(("speed", "seed"), [(3, 0), (3, 1), (3, 2), (40, 0)])
def test_rare_payoff_of_mean_reverting_process(speed, seed):
    forward = bsde.Diffusion(0, lambda t, x: -speed * x, lambda t, x: np.full_like(x, np.sqrt(2 * speed)))
    problem = bsde.Problem(forward, 3, build_discount_driver(0), lambda x: 1.0 * (x[:, 0] > 4.4))
    solution = bsde.solve(problem, steps=8, paths=1000, regressor=None, seed=seed)
    assert_covered(solution, norm.sf(4.4), max_error=0.03)


@pytest.mark.parametrize(
    ("forward", "driver", "terminal", "expected"),
    [
        pytest.param(
            bsde.Simulated(simulate_walk),
            lambda t, x, y, z: 1e4 * (x[:, 0] > 4.2),
            lambda x: np.zeros(len(x)),
            0.0120,
            id="in a simulated driver",
        ),
        pytest.param(
            bsde.Brownian(0),
            build_discount_driver(0),
            lambda x: 1.0 * (np.abs(x[:, 0] - 1) < 2e-6),
            4e-6 * norm.pdf(1),
            id="between all probes",
        ),
    ],
)
def test_unreached_payoff_has_positive_error(forward, driver, terminal, expected):
    solution = bsde.solve(bsde.Problem(forward, 1, driver, terminal), steps=8, paths=1000, regressor=None)
    assert_covered(solution, expected, max_error=1e4 * expected)


@pytest.mark.parametrize("grid", [[0, 0.05, 0.1, 1], [0, 0.01, 1]])
def test_bias_counts_unpaired_and_unequal_steps(grid):
    problem = bsde.Problem(bsde.Brownian(0), 1, build_discount_driver(1), lambda x: np.ones(len(x)))
    assert_covered(bsde.solve(problem, grid=grid, paths=64, regressor=None), 1 / np.e, max_error=0.1)
    for sizes in ({"grid": grid}, {"steps": 1}):
        with pytest.raises(bsde.ConvergenceError, match="steps"):
            bsde.solve(problem, tolerance=1e-3, regressor=None, **sizes)


def test_forward_substep_error_is_counted():
    benchmark = build_bond(start=0.04, speed=0.5, level=0.04, sigma=0.3, horizon=10)
    solution = bsde.solve(benchmark.problem, regressor=None)
    assert benchmark.y0 == pytest.approx(0.698301, abs=1e-6)
    assert abs(solution.y0 - benchmark.y0) <= 3 * solution.stderr < 5e-4


def simulate_two_prices(times, increments):
    noise = np.insert(increments.cumsum(axis=0), 0, 0, axis=0)
    return bsde.Paths(100 * np.exp(-0.07 * times[:, None, None] + 0.2 * noise))


@pytest.mark.parametrize(
    "forward",
    [
        bsde.GeometricBrownian([100, 100], -0.05, 0.2),
        bsde.Simulated(simulate_two_prices, noises=2, detect_events=False),
    ],
)
def test_loss_of_inaccurate_stopping_rule_is_counted(forward, monkeypatch):
    """Andersen and Broadie (2004) give 13.902. A rule from 400 paths loses several Monte Carlo errors."""
    monkeypatch.setattr(WorkBudget, "choose_training_path_count", lambda *_, **__: 400)
    problem = build_stopping_problem(
        forward, 3, 0.05, lambda x: np.maximum(x.max(axis=1) - 100, 0), exercise_times=np.arange(1, 10) / 3
    )
    solution = bsde.solve(problem, grid=np.linspace(0, 3, 19), paths=20_000, regressor=None)
    assert solution.y0 + solution.fit_bias < 13.902 - 0.08
    assert abs(solution.y0 - 13.902) < 2 * solution.stderr < 0.3


def test_oscillating_driver_is_within_standard_error():
    benchmark = problems.oscillating(8)
    solution = bsde.solve(benchmark.problem, steps=48, paths=8000, grid="graded", regressor=None)
    assert abs(solution.y0 - benchmark.y0) <= 3 * solution.stderr < 0.003


def test_tolerance_bounds_total_error_for_given_theta():
    problem = bsde.Problem(bsde.Brownian(0), 1, build_discount_driver(1), lambda x: 3 + np.sin(x[:, 0]))
    solution = bsde.solve(problem, theta=(1, 1, 1), tolerance=0.02, regressor=None)
    assert_covered(solution, 3 / np.e, max_error=0.02)
