"""Events in time: detection, breakpoints, exercise times, and the grids that include them."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.interpolate import interp1d
from scipy.stats import norm

import bsde
from tests.support.bsde_coverage_cases import (
    build_discount_driver,
    build_stopping_problem,
    compute_call_value,
    get_price,
    simulate_walk,
)

SMALL = {"steps": 8, "paths": 64, "regressor": None}
DATES = np.arange(1, 10) / 3


def compute_max_call_payoff(x):
    return np.maximum(x.max(axis=1) - 100, 0)


MAX_CALL = build_stopping_problem(
    bsde.GeometricBrownian([100, 100], -0.05, 0.2), 3, 0.05, compute_max_call_payoff, exercise_times=DATES
)


def build_source_problem(source, **fields):
    """Return a problem whose Y₀ is the integral of `source(t)` over [0, 1]."""
    return bsde.Problem(
        bsde.Brownian(0),
        1,
        lambda t, x, y, z: np.full(len(x), source(t)),
        lambda x: np.zeros(len(x)),
        **fields,
    )


def test_default_solve_finds_one_month_pulse():
    problem = bsde.Problem(
        bsde.GeometricBrownian(1, 0.02, 0.2),
        10,
        lambda t, x, y, z: 12 * x[:, 0] * (5 <= t < 5 + 1 / 12) - 0.05 * y,
        get_price,
    )
    solution = bsde.solve(problem)
    expected = np.exp(-0.3) + 12 * np.exp(-0.15) * -np.expm1(-0.03 / 12) / 0.03
    assert expected == pytest.approx(1.6005, abs=5e-5)
    assert abs(solution.y0 - expected) <= 3 * solution.stderr + abs(solution.bias) < 3e-4


def test_tolerance_holds_across_rate_jump():
    problem = bsde.Problem(
        bsde.GeometricBrownian(100, 0, 0.1),
        10,
        lambda t, x, y, z: -(0.02 if t < 3.7 else 0.08) * y,
        get_price,
    )
    solution = bsde.solve(problem, tolerance=0.01)
    assert solution.y0 == pytest.approx(56.1019, abs=0.01)
    assert 3.7 in solution.times


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    start=st.floats(0, 0.9),
    log_length=st.floats(np.log(1 / 2000), np.log(0.1)),
    slope=st.floats(-30, 30),
    is_closed=st.booleans(),
    grid=st.sampled_from(["uniform", "graded", np.linspace(0, 1, 9) ** 2]),
)
def test_any_pulse_above_resolution_is_integrated_exactly(start, log_length, slope, is_closed, grid):
    end = start + np.exp(log_length)

    def evaluate_source(t):
        return slope * t + 7 * (start <= t <= end if is_closed else start < t < end)

    solution = bsde.solve(build_source_problem(evaluate_source), grid=grid, **SMALL)
    assert solution.y0 == pytest.approx(slope / 2 + 7 * (end - start), abs=3e-6)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        pytest.param(lambda t: np.cos(16 * np.pi * t) ** 2, 0.5, id="aliased with the grid"),
        pytest.param(lambda t: max(1 - abs(t - 0.4) / 0.003, 0), 0.003, id="narrow triangle"),
        pytest.param(lambda t: np.floor(3650 * t) / 3650, 0.5 - 0.5 / 3650, id="daily staircase"),
        pytest.param(lambda t: np.sqrt(t), 2 / 3, id="singular slope"),
    ],
)
def test_fast_continuous_change_is_resolved(source, expected):
    solution = bsde.solve(build_source_problem(source), **SMALL)
    assert (
        abs(solution.y0 - expected)
        <= 3 * solution.stderr + abs(solution.bias) + 1e-4 * expected
        < expected / 30
    )


def test_pulse_is_found_when_driver_nearly_underflows_at_horizon():
    problem = build_source_problem(lambda t: np.finfo(float).tiny * t + 7 * (0 < t < 0.05))
    assert bsde.solve(problem, **SMALL).y0 == pytest.approx(0.35, abs=3e-6)


def test_smooth_driver_keeps_requested_grid():
    problem = replace(build_source_problem(abs), driver=lambda t, x, y, z: np.sin(6 * t + x[:, 0]) + t**8)
    assert bsde.solve(problem, **SMALL).times == pytest.approx(np.linspace(0, 1, 9))


def test_moving_barrier_is_not_a_breakpoint():
    problem = replace(build_source_problem(abs), driver=lambda t, x, y, z: 1.0 * (x[:, 0] > t - 0.5))
    assert bsde.solve(problem, steps=16, paths=64, regressor=None).times == pytest.approx(
        np.linspace(0, 1, 17)
    )


def test_declared_breakpoints_resolve_pulse_below_resolution():
    problem = build_source_problem(lambda t: 1e5 * (0.5 <= t < 0.50001))
    with pytest.raises(bsde.ConvergenceError, match=r"driver has a pulse at t = 0\.5 .* breakpoints"):
        bsde.solve(problem, **SMALL)
    assert bsde.solve(replace(problem, breakpoints=[0.50001, 0.5]), **SMALL).y0 == pytest.approx(1)


def test_unresolved_change_is_counted_in_standard_error():
    rates = 0.03 + 3e-4 * np.random.default_rng(0).standard_normal(2521).cumsum()
    problem = bsde.Problem(
        bsde.Brownian(0), 10, lambda t, x, y, z: -rates[int(252 * t)] * y, lambda x: np.ones(len(x))
    )
    solution = bsde.solve(problem, **SMALL)
    assert (
        abs(solution.y0 - np.exp(-rates[:-1].sum() / 252)) <= 3 * solution.stderr + abs(solution.bias) < 1e-3
    )
    solution = bsde.solve(build_source_problem(lambda t: np.sin(3000 * t)), **SMALL)
    assert abs(solution.y0 - (1 - np.cos(3000)) / 3000) <= 3 * solution.stderr + abs(solution.bias)


def get_zeros(x):
    return np.zeros(len(x))


def build_window_call(obstacle):
    forward = bsde.GeometricBrownian(100, 0.05, 0.2)
    return bsde.Problem(forward, 1, build_discount_driver(0.05), get_zeros, obstacle=obstacle)


def compute_call_price(strike, t):
    return np.exp(-0.05 * t) * compute_call_value(100 * np.exp(0.05 * t), strike, 0.04 * t)


@pytest.mark.parametrize(
    ("problem", "expected"),
    [
        pytest.param(
            build_window_call(lambda t, x: np.maximum(x[:, 0] - 130, 0) * (0.8 <= t <= 0.81)),
            compute_call_price(130, 0.81),
            id="in the tail of x",
        ),
        pytest.param(
            build_window_call(
                lambda t, x: (
                    np.maximum(x[:, 0] - (100 if t <= 0.41 else 300), 0) - 1e9 * (not 0.3 <= t <= 0.8)
                )
            ),
            compute_call_price(100, 0.41),
            id="beside a huge negative obstacle",
        ),
        pytest.param(
            bsde.Problem(
                bsde.Brownian(0),
                1,
                lambda t, x, y, z: 2 * (t > 0.5) - 50 * np.maximum(y - 0.5, 0) * (0.3 <= t < 0.31),
                get_zeros,
            ),
            0.5 + 0.5 * np.exp(-0.5),
            id="at a distant y",
        ),
        pytest.param(
            bsde.Problem(
                bsde.Brownian(0), 1, lambda t, x, y, z: 1e4 * (x[:, 0] > 1.3) * (t < 0.1), get_zeros
            ),
            quad(lambda t: 1e4 * norm.sf(1.3 / np.sqrt(t)), 0, 0.1)[0],
            id="rare and early",
        ),
    ],
)
def test_event_is_found_away_from_ordinary_states(problem, expected):
    solution = bsde.solve(problem, steps=16, paths=2000, regressor=None)
    assert abs(solution.y0 - expected) <= 3 * solution.stderr + abs(solution.bias)
    assert solution.y0 == pytest.approx(expected, rel=0.05 if expected > 0.1 else 1)


def test_obstacle_on_one_calendar_day_requires_exercise_times():
    problem = build_window_call(lambda t, x: np.maximum(x[:, 0] - 100, 0) * np.isclose(t, 91 / 365))
    with pytest.raises(bsde.ConvergenceError, match=r"pulse at t = 0\.249315 .* exercise_times"):
        bsde.solve(problem)


def test_functions_may_be_tables_with_limited_range():
    payoff = interp1d([20, 100, 400], [0, 0, 300])
    rates = dict.fromkeys(np.linspace(0, 1, 9).tolist(), 0.05)
    forward = bsde.GeometricBrownian(100, 0.05, 0.2)
    problem = bsde.Problem(forward, 1, lambda t, x, y, z: -rates[t] * y, lambda x: payoff(x[:, 0]))
    solution = bsde.solve(problem, grid=list(rates), paths=2000, regressor=None)
    assert solution.y0 == pytest.approx(compute_call_price(100, 1), abs=3 * solution.stderr)


@pytest.mark.parametrize("to_index", [int, round])
def test_simulated_process_with_step_table_is_simulated_once(to_index):
    step_counts = []
    rates = np.linspace(0, 0.1, 9)

    def simulate_and_count(times, increments):
        step_counts.append(len(increments))
        return simulate_walk(times, increments)

    problem = bsde.Problem(
        bsde.Simulated(simulate_and_count), 1, lambda t, x, y, z: -rates[to_index(8 * t)] * y, get_price
    )
    bsde.solve(problem, **SMALL)
    assert step_counts == [8]


def test_simulated_process_rejects_grid_that_misses_pulse():
    problem = replace(
        build_source_problem(lambda t: 100.0 * (0.3 <= t < 0.31)), forward=bsde.Simulated(simulate_walk)
    )
    with pytest.raises(bsde.ConvergenceError, match="grid does not resolve"):
        bsde.solve(problem, grid=np.linspace(0, 1, 9), paths=64)
    assert bsde.solve(problem, **SMALL).y0 == pytest.approx(1)


def test_bermudan_max_call_matches_published_value():
    """Andersen and Broadie (2004) give 13.902."""
    solution = bsde.solve(MAX_CALL, steps=18, paths=40_000, regressor=None)
    assert abs(solution.y0 - 13.902) <= 3 * solution.stderr < 0.06
    assert solution.times == pytest.approx(np.linspace(0, 3, 19))


@pytest.mark.parametrize("sizes", [{}, {"steps": 9}])
def test_obstacle_on_isolated_dates_requires_exercise_times(sizes):
    problem = replace(
        MAX_CALL,
        exercise_times=None,
        obstacle=lambda t, x: compute_max_call_payoff(x) * np.isclose(t, DATES).any(),
    )
    with pytest.raises(bsde.ConvergenceError, match="give Problem the dates as exercise_times"):
        bsde.solve(problem, **sizes)


def test_detected_breakpoints_are_saved(tmp_path):
    problem = build_source_problem(lambda t: 1.0 * (0 < t <= 0.5))
    solution = bsde.solve(problem, **SMALL)
    solution.save(tmp_path / "source.bsde")
    assert (
        bsde.load(tmp_path / "source.bsde", problem).y(0.5, [0.0])
        == solution.y(0.5, [0.0])
        == pytest.approx(0)
    )
