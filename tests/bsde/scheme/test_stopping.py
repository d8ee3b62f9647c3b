"""Optimal stopping: the American put, compared with a binomial tree."""

import numpy as np
import pytest

import bsde

STRIKE = 40.0
RATE = 0.06
SIGMA = 0.2


def compute_payoff(x):
    return np.maximum(STRIKE - x[:, 0], 0)


def build_put(spot):
    forward = bsde.GeometricBrownian(spot, RATE, SIGMA)
    return bsde.Problem(
        forward, 1, lambda t, x, y, z: -RATE * y, compute_payoff, obstacle=lambda t, x: compute_payoff(x)
    )


def solve_by_binomial_tree(spot, steps=2000):
    """Return the value, and the highest price at which to stop at t = ½."""
    up = np.exp(SIGMA / np.sqrt(steps))
    growth = np.exp(RATE / steps)
    up_probability = (growth - 1 / up) / (up - 1 / up)
    value = np.zeros(steps + 2)
    for step in range(steps, -1, -1):
        prices = spot * up ** np.arange(-step, step + 1, 2.0)
        continuation_value = (up_probability * value[1:] + (1 - up_probability) * value[:-1]) / growth
        value = np.maximum(continuation_value, STRIKE - prices)
        if step == steps // 2:
            boundary = prices[value > continuation_value].max()
    return value[0], boundary


@pytest.fixture(scope="module")
def solution():
    return bsde.solve(build_put(36), steps=40, paths=20000)


def test_value_matches_binomial_tree(solution):
    # Without extrapolation, 40 exercise times would lose 0.011.
    assert solution.y0 == pytest.approx(solve_by_binomial_tree(36)[0], abs=0.004)
    assert solution.bias == pytest.approx(-0.011, abs=0.004)


def test_stopping_rule_matches_binomial_tree(solution):
    boundary = solve_by_binomial_tree(36)[1]
    prices = np.linspace(26, 52, 261)[:, None]
    is_stopped = solution.stop(0.5, prices)
    assert is_stopped.dtype == bool
    assert is_stopped[prices[:, 0] < boundary].all()
    # Stopping is possible only at grid times, which moves the boundary up.
    assert not is_stopped[prices[:, 0] > boundary + 1].any()
    assert np.all(solution.y(0.5, prices) >= compute_payoff(prices))
    assert not solution.stop(0, [36.0])
    assert solution.stop(1, prices).all()


def test_deep_in_the_money_put_stops_immediately():
    solution = bsde.solve(build_put(28), steps=8, paths=2000)
    assert solution.y0 == 12
    assert solution.stop(0, [28.0])


def test_obstacle_of_simulated_process_receives_data():
    def simulate_prices(times, increments):
        drift = (RATE - SIGMA**2 / 2) * times[:, None, None]
        prices = 36 * np.exp(drift + SIGMA * np.insert(increments.cumsum(axis=0), 0, 0, axis=0))
        return bsde.Paths(np.log(prices), data=prices)

    problem = bsde.Problem(
        bsde.Simulated(simulate_prices),
        horizon=1,
        driver=lambda t, x, y, z, data: -RATE * y,
        terminal=lambda x, data: compute_payoff(data),
        obstacle=lambda t, x, data: compute_payoff(data),
    )
    solution = bsde.solve(problem, steps=16, paths=4000, regressor=None)
    assert solution.y0 == pytest.approx(solve_by_binomial_tree(36)[0], rel=0.003)
    prices = np.array([[31.0], [39.0]])
    assert solution.stop(0.5, np.log(prices), prices).tolist() == [True, False]
