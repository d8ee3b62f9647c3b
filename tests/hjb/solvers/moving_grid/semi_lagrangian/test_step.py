"""The semi-Lagrangian step between samples: its bands against independent values, and its step counts."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest

import hjb
from hjb.expectations import bounds
from hjb.expectations.objective import Aversion
from hjb.pde.status import IntegrationStatus
from hjb.solvers.equation_factory import create_equation_on, discretize_problem
from hjb.solvers.moving_grid.family import GridFamily
from hjb.solvers.moving_grid.value_grids import interpolate_kappa
from hjb.solvers.problem import Settings
from hjb.solvers.registry import create_problem

MODEL = hjb.Model(alpha=-0.2, beta=1)
PRIOR = hjb.SamplePrior(40)
PENALTY = hjb.Penalty(hjb.QuadraticCost(100, 20), PRIOR)
CELL_COUNT = 32
MAX_STEPS_PER_INTERVAL = 35
BAND_TOLERANCE = 0.01  # of the band's width


class Solution(NamedTuple):
    bands: np.ndarray  # the lower and upper bound of the mean at each output time
    values: np.ndarray
    steps_per_interval: float


def simulate_samples(signal_to_noise, count=8):
    rng = np.random.default_rng(0)
    signal = rng.normal(size=count)
    for index in range(1, count):
        signal[index] += math.exp(MODEL.alpha) * signal[index - 1]
    noise = rng.normal(size=count) / math.sqrt(signal_to_noise)
    return hjb.Samples(np.arange(float(count)), signal + noise, 1 / signal_to_noise)


def build_equation(model, penalty, data, times, semi_lagrangian=True, **settings):
    problem = create_problem(model, penalty, data, Settings(grid=CELL_COUNT, **settings))
    margin = problem.cutoff if penalty.learning else 0.0
    equation = create_equation_on(problem, discretize_problem(problem, times), margin)
    return replace(equation, semi_lagrangian=semi_lagrangian)


def solve_equation(equation, penalty, times, cell_count):
    nodes = equation.discretized_model.time_nodes.searchsorted(times)
    grids, end = equation.advance(equation.create_initial_checkpoint(cell_count), nodes, int(nodes[-1]))
    aversion = Aversion(penalty.k, penalty.exponent)
    band_edges = [
        compute_bound(hjb.identity, GridFamily(grids), aversion).value
        for compute_bound in (bounds.compute_lower, bounds.compute_upper)
    ]
    return Solution(np.column_stack(band_edges), grids.values, end.state.step_count / nodes[-1])


def solve_on_grid(model, penalty, data, times=None, cell_count=CELL_COUNT, **options):
    times = data.t if times is None else times
    return solve_equation(build_equation(model, penalty, data, times, **options), penalty, times, cell_count)


def compute_direct_band(model, penalty, data, time):
    return np.array([hjb.direct_bound(model, penalty, data, time, side=side) for side in ("lower", "upper")])


def assert_band_is_close(actual, expected, tolerance=BAND_TOLERANCE):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.ptp(expected, axis=-1).mean())


@pytest.mark.parametrize("signal_to_noise", [1, 1e2, 1e4])
@pytest.mark.parametrize("alpha_weight", [100, math.inf])
def test_step_count_does_not_grow_with_signal_to_noise_ratio(signal_to_noise, alpha_weight):
    penalty = hjb.Penalty(hjb.QuadraticCost(alpha_weight, 20), PRIOR)
    data = simulate_samples(signal_to_noise)
    solution = solve_on_grid(MODEL, penalty, data)
    assert solution.steps_per_interval < MAX_STEPS_PER_INTERVAL
    assert_band_is_close(solution.bands[-1], compute_direct_band(MODEL, penalty, data, data.t[-1]))


@pytest.mark.parametrize("variance", [1e6, 1e20])
def test_step_count_does_not_grow_with_prior_variance(variance):
    rng = np.random.default_rng(3)
    times = np.cumsum(rng.uniform(0.1, 0.6, 40))
    data = hjb.Samples(times, np.sin(times) + 0.5 * rng.normal(size=40), 0.25)
    penalty = hjb.Penalty(hjb.QuadraticCost(20, 20), PRIOR)
    model = hjb.Model(-0.4, 0.8, variance=variance)
    solution = solve_on_grid(model, penalty, data)
    assert solution.steps_per_interval < MAX_STEPS_PER_INTERVAL
    assert_band_is_close(solution.bands[-1], compute_direct_band(model, penalty, data, times[-1]))


def test_cost_of_variance_matches_closed_form_when_alpha_is_known():
    # From a known prior, the cheapest δb(t) is proportional to e^{2α(1 − t)}.
    alpha = -0.45
    beta_weight = 20
    model = hjb.Model(alpha, 1, variance=1e-3)
    penalty = hjb.Penalty(hjb.QuadraticCost(math.inf, beta_weight), hjb.QuadraticPrior(1e3, math.inf))
    data = hjb.Samples([0, 1, 2], [np.nan, np.nan, 0], 1)
    equation = build_equation(model, penalty, data, data.t)
    grids, end = equation.advance(equation.create_initial_checkpoint(CELL_COUNT), np.array([1]), 1)
    deviations = np.linspace(-0.24, 0.24, 9)
    expected = beta_weight * deviations**2 * 4 * alpha / math.expm1(4 * alpha)
    actual = interpolate_kappa(grids, 0, np.zeros(9), grids.variance[0] + deviations)
    assert end.state.step_count < MAX_STEPS_PER_INTERVAL
    np.testing.assert_allclose(
        actual, expected, rtol=0, atol=0.02
    )  # constant controls would have an error of 0.16


@pytest.mark.parametrize(
    ("cost", "tolerance"),
    [
        pytest.param(hjb.QuadraticCost(200, 40, 60), BAND_TOLERANCE, id="positive cross weight"),
        pytest.param(hjb.QuadraticCost(200, 40, -60), BAND_TOLERANCE, id="negative cross weight"),
        # Only the variation of α within an interval then changes R, so the quadratic cost is least accurate.
        pytest.param(hjb.QuadraticCost(100, math.inf), 0.02, id="known beta"),
        pytest.param(hjb.QuadraticCost(100, 20, beta_bounds=(1, 1)), 0.02, id="closed beta bounds"),
        pytest.param(hjb.QuadraticCost(100, 20, alpha_bounds=(-0.2, -0.2)), 0.01, id="closed alpha bounds"),
        # An active bound makes κ discontinuous, which costs up to a cell of the grid.
        pytest.param(hjb.QuadraticCost(100, 20, beta_bounds=(0.9, 1.2)), 0.04, id="active beta bounds"),
    ],
)
def test_bands_match_direct_optimization_for_each_running_cost(cost, tolerance):
    penalty = hjb.Penalty(cost, PRIOR)
    data = simulate_samples(30)
    solution = solve_on_grid(MODEL, penalty, data)
    assert solution.steps_per_interval < MAX_STEPS_PER_INTERVAL
    assert_band_is_close(solution.bands[-1], compute_direct_band(MODEL, penalty, data, data.t[-1]), tolerance)


def test_bands_match_direct_optimization_when_zero_beta_is_affordable():
    penalty = hjb.Penalty(hjb.QuadraticCost(100, 2), PRIOR)
    data = simulate_samples(1)
    solution = solve_on_grid(MODEL, penalty, data)
    assert solution.steps_per_interval < 2 * MAX_STEPS_PER_INTERVAL
    assert_band_is_close(solution.bands[-1], compute_direct_band(MODEL, penalty, data, data.t[-1]), 0.04)


def test_bands_match_direct_optimization_when_the_mean_is_at_the_level():
    data = hjb.Samples(np.arange(6.0), np.array([0, 0, 1, 0, 0, 0.0]), 0.1)
    solution = solve_on_grid(MODEL, PENALTY, data)
    assert solution.steps_per_interval < MAX_STEPS_PER_INTERVAL
    for index in (1, 5):
        assert_band_is_close(solution.bands[index], compute_direct_band(MODEL, PENALTY, data, data.t[index]))


def test_bands_match_direct_optimization_between_samples_and_in_a_gap():
    complete = simulate_samples(100)
    data = hjb.Samples(complete.t, np.where(np.isin(complete.t, [3, 4, 5]), np.nan, complete.y), 0.01)
    times = np.array([1.3, 5.0, 6.0])
    solution = solve_on_grid(MODEL, PENALTY, data, times)
    assert solution.steps_per_interval < MAX_STEPS_PER_INTERVAL
    for band, time in zip(solution.bands, times, strict=True):
        assert_band_is_close(band, compute_direct_band(MODEL, PENALTY, data, time))


def test_interval_longer_than_the_signal_memory_is_split():
    model = hjb.Model(alpha=-1.4, beta=1)
    data = simulate_samples(1e3)
    solution = solve_on_grid(model, PENALTY, data)
    assert solution.steps_per_interval < 3 * MAX_STEPS_PER_INTERVAL
    assert_band_is_close(solution.bands[-1], compute_direct_band(model, PENALTY, data, data.t[-1]))


@pytest.mark.parametrize("options", [{"learning": True}, {"c_weight": 300}], ids=["learning", "uncertain c"])
def test_bands_match_time_stepping_when_observations_add_cost(options):
    penalty = replace(PENALTY, **options)
    data = simulate_samples(10)
    solution = solve_on_grid(MODEL, penalty, data)
    expected = solve_on_grid(
        MODEL, penalty, data, cell_count=64, semi_lagrangian=False
    )  # 32 cells have a 1% error
    assert solution.steps_per_interval < MAX_STEPS_PER_INTERVAL
    assert_band_is_close(solution.bands, expected.bands)


def test_double_precision_agrees_with_single_precision():
    data = simulate_samples(100)
    single = solve_on_grid(MODEL, PENALTY, data)
    double = solve_on_grid(MODEL, PENALTY, data, tolerance=1e-5)
    assert (single.values.dtype, double.values.dtype) == (np.float32, np.float64)
    assert_band_is_close(single.bands, double.bands, 1e-3)


def test_replay_from_a_checkpoint_is_exact():
    data = simulate_samples(100)
    equation = build_equation(MODEL, PENALTY, data, data.t)
    nodes = np.arange(len(data.t))
    expected, expected_end = equation.advance(equation.create_initial_checkpoint(CELL_COUNT), nodes, 7)
    checkpoint = equation.advance(equation.create_initial_checkpoint(CELL_COUNT), nodes[:0], 3)[1]
    actual, actual_end = equation.advance(checkpoint, nodes[3:], 7)
    np.testing.assert_array_equal(actual.values, expected.values[3:])
    np.testing.assert_array_equal(actual.coordinate_maps, expected.coordinate_maps[3:])
    assert actual_end.state == expected_end.state


def test_max_steps_counts_the_cost_of_semi_lagrangian_steps():
    data = simulate_samples(100)
    equation = build_equation(MODEL, PENALTY, data, data.t)
    start = equation.create_initial_checkpoint(CELL_COUNT)
    equation.advance(start, np.array([7]), 7, max_steps=7 * MAX_STEPS_PER_INTERVAL)
    with pytest.raises(hjb.SolverError, match="too fast to follow"):
        equation.advance(start, np.array([7]), 7, max_steps=100)


def test_failed_step_falls_back_to_time_stepping(monkeypatch):
    failed_nodes = []

    def reject_step(values, state, *_):
        failed_nodes.append(state.node)
        return state._replace(status=IntegrationStatus.RUNNING.value), False

    monkeypatch.setattr("hjb.solvers.moving_grid.equation.take_semi_lagrangian_step", reject_step)
    data = simulate_samples(10)
    solution = solve_on_grid(MODEL, PENALTY, data)
    assert failed_nodes == list(range(7))
    assert_band_is_close(solution.bands[-1], compute_direct_band(MODEL, PENALTY, data, data.t[-1]))


@pytest.mark.parametrize(
    ("penalty", "data", "settings"),
    [
        pytest.param(PENALTY, simulate_samples(1e-3), {}, id="low signal-to-noise ratio"),
        pytest.param(PENALTY, hjb.ObservedPath([0, 2, 4], [0, 1, 0]), {}, id="path"),
        pytest.param(PENALTY, simulate_samples(3, 3), {"order": 1}, id="order 1"),
        pytest.param(
            hjb.Penalty(lambda t, a, b: 100 * (a + 0.2) ** 2 + 20 * (b - 1) ** 2, PRIOR),
            simulate_samples(3, 3),
            {},
            id="tabulated cost",
        ),
    ],
)
def test_time_stepping_is_unchanged_where_the_step_does_not_apply(penalty, data, settings):
    actual = solve_on_grid(MODEL, penalty, data, **settings)
    expected = solve_on_grid(MODEL, penalty, data, semi_lagrangian=False, **settings)
    np.testing.assert_array_equal(actual.values, expected.values)
